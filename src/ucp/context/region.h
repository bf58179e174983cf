/* Memory that the application has opened to its peers. */
#pragma once

#include "ucp/context/page_locks.h"
#include "ucp/types.h"
#include "ucp/wire.h"
#include "ucs/containers/ids.h"
#include "ucs/sys/shmem.h"
#include "uct/types.h"

#include <pthread.h>
#include <stdatomic.h>

enum {
    UCP_REGIONS_MAX = 1 << 20
};

#define UCP_KEY_TABLE_SIZE (UCP_REGIONS_MAX * sizeof(uint64_t))

typedef struct ucp_mem {
    void *address;
    size_t length;
    ucs_memory_type_t type;
    unsigned protection;
    uint64_t id, secret;
    ucp_context_t *context;
    struct ucp_import *import; /* if set, `address` is in another process; see import.h */
    struct ucp_gate *gate;     /* if it has been exported; see export.h */
    int gate_fd;
    bool allocated;
    bool published; /* in the key table */
    int fd;         /* of allocated memory that local peers can map, or -1 */
    uct_key_t
        *_Atomic checked_key;   /* made when the first key is packed, and revoked by unmapping */
    uct_key_t *_Atomic own_key; /* for this side's transfers; it lets peers only read */
    atomic_bool has_no_own_key;
    bool locked; /* in memory, by us */
} ucp_region_t;

typedef struct {
    pthread_rwlock_t lock;
    ucs_ids_t ids;
    ucp_page_locks_t page_locks;

    /* Each region's secret, for as long as it is mapped. Local peers read this before they touch
     * the memory directly, where nobody on this side could check their key. */
    _Atomic uint64_t *key_table;
    int key_table_fd;
    size_t keys_committed; /* the part of it that may be touched */
} ucp_regions_t;

void ucp_regions_init(ucp_regions_t *regions);
void ucp_regions_destroy(ucp_regions_t *regions);

/* A key that a transport's hardware checks, so that it serves peers on any host. Null for none. */
const uct_key_t *ucp_region_checked_key(ucp_region_t *region);

/* Such a key that is to serve for a transfer with the region's handle, if that holds the buffer.
 * With `for_peer`, it allows no writes. The caller holds the lock while it uses the key. */
const uct_key_t *ucp_region_key_for(ucp_regions_t *regions, uint64_t id, const void *buffer,
                                    size_t length, bool for_peer);

static inline bool ucp_range_within(uint64_t address, size_t length, uint64_t start, size_t size)
{
    return address >= start && length <= size && address - start <= size - length;
}

static inline unsigned ucp_access_protection(bool put)
{
    return put ? UCP_MEM_MAP_PROT_REMOTE_WRITE : UCP_MEM_MAP_PROT_REMOTE_READ;
}

/* The region that allows an access, or null. The caller holds the lock while it uses the memory. */
const ucp_region_t *ucp_region_for(const ucp_regions_t *regions, const ucp_access_t *access,
                                   size_t length, unsigned protection);
