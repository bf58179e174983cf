/* weft_info: what this Weft is, what it can use here, and how it is set. */
#include "reports.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    EXIT_USAGE = 2
};

static const char usage[] =
    "Usage: weft_info OPTION...\n"
    "  -v, --version   the version, and what the build has and lacks\n"
    "  -d, --devices   transports and devices: what each can do, or why it is unusable\n"
    "  -c, --config    the settings in force, and variables that have no effect\n"
    "  -f, --full      the same, with help for each setting\n"
    "      --markdown  the reference page of the settings\n"
    "  -h, --help      this text\n";

static const struct option options[] = {
    {"version", no_argument, NULL, 'v'},
    {"devices", no_argument, NULL, 'd'},
    {"config", no_argument, NULL, 'c'},
    {"full", no_argument, NULL, 'f'},
    {"markdown", no_argument, NULL, 'm'},
    {"help", no_argument, NULL, 'h'},
    {0},
};

int main(int argc, char **argv)
{
    bool asked['z' + 1] = {false}; /* by option letter */
    bool any = false;
    for (int letter; (letter = getopt_long(argc, argv, "vdcfh", options, NULL)) != -1; any = true)
        asked[letter] = true;

    if (optind < argc)
        fprintf(stderr, "weft_info: unexpected argument '%s'\n", argv[optind]);
    if (!any || asked['?'] || optind < argc) {
        fputs(usage, stderr);
        return EXIT_USAGE;
    }

    bool ok = true;
    if (asked['h'])
        fputs(usage, stdout);
    if (asked['v'])
        ok &= report_version();
    if (asked['d'])
        ok &= report_transports();
    if (asked['c'] || asked['f'])
        ok &= report_settings(asked['f']);
    if (asked['m'])
        ok &= report_settings_page();

    if (fflush(stdout) != 0 || ferror(stdout)) {
        perror("weft_info: cannot write the output");
        ok = false;
    }
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
