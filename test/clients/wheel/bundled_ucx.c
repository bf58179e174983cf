/* Plays each library of the UCX in a wheel. Like the real libucs, it calls its own functions as it
 * is loaded. */
#include <stdio.h>

const char *ucp_get_version_string(void);
void ucs_config_parser_fill_opts(void);
void ucs_unknown_to_weft(void);

const char *ucp_get_version_string(void)
{
    return "bundled";
}

void ucs_config_parser_fill_opts(void)
{
}

void ucs_unknown_to_weft(void)
{
}

__attribute__((constructor)) static void start(void)
{
    ucs_config_parser_fill_opts();
    puts("the bundled UCX has started");
}
