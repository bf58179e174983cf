/* Facilities that a UCX can be built or run without. Clients ask for them whether they need them or
 * not, and carry on when told that they are off. */
#include "ucs/log/log.h"

#include <ucs/type/status.h>

#include <stddef.h>

const char *ucs_profile_mode_names[] = {"accum", "log", NULL};

ucs_status_t ucs_profile_init(unsigned mode, const char *file, size_t max_size, void **profile)
{
    *profile = NULL;
    if (mode)
        ucs_warn("no profile will be written to %s: Weft does not have UCX's profiler", file);
    return UCS_OK;
}

void ucs_profile_cleanup(void *profile)
{
}

void *ucs_stats_get_root(void)
{
    return NULL;
}

void ucs_memtrack_allocated(void *memory, size_t size, const char *purpose)
{
}

void ucs_memtrack_releasing(void *memory)
{
}

/* Weft asks the driver where an address lies, so libfabric has no cache to keep up to date. */

ucs_status_t ucs_memtype_cache_lookup(const void *address, size_t size, void *info)
{
    return UCS_ERR_UNSUPPORTED;
}

void ucs_memtype_cache_update(const void *address, size_t size, int type, int device)
{
}
