/* UCP_MEM_MAP_LOCK. The kernel's locks do not nest and regions may share pages, so the holders of
 * each page are counted. Zeroed, it holds none. */
#pragma once

#include "ucp/types.h"
#include "ucs/containers/map.h"

typedef struct {
    ucs_map_t spans; /* of counts, by their number in the address space */
} ucp_page_locks_t;

/* Sets `held` if the range is to be unlocked later, which one that the application had locked is
 * not. */
ucs_status_t ucp_pages_lock(ucp_page_locks_t *locks, void *address, size_t length, bool *held);
void ucp_pages_unlock(ucp_page_locks_t *locks, void *address, size_t length);
