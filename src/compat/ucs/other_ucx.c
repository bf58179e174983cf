#include "compat/ucs/other_ucx.h"

#include <ucs/debug/log_def.h>

#include <fnmatch.h>
#include <link.h>
#include <string.h>
#include <unistd.h>

static int refuse_second(struct dl_phdr_info *loaded, size_t size, void *first_seen)
{
    const char **first = first_seen;
    if (fnmatch("libucs[-.]*", basename(loaded->dlpi_name), 0) != 0)
        return 0;
    if (!*first) {
        *first = loaded->dlpi_name;
        return 0;
    }
    ucs_log_dispatch(NULL, 0, NULL, UCS_LOG_LEVEL_ERROR, NULL,
                     "%s cannot share a process with %s. weft_run replaces a bundled UCX that "
                     "dlopen() loads; a program that links to one must run without Weft",
                     loaded->dlpi_name, *first);
    _exit(127);
}

void ucs_refuse_other_ucx(void)
{
    dl_iterate_phdr(refuse_second, &(const char *){NULL});
}
