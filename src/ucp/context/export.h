/* Exported handles, on the side that owns the memory. An importer on this host copies to and from
 * it unaided, so each copy passes a gate, which unmapping shuts. */
#pragma once

#include "ucp/context/region.h"
#include "uct/preamble.h"

/* What ucp_memh_pack() makes begins with one of these. */
#define UCP_KEY_MAGIC    "WftK"
#define UCP_EXPORT_MAGIC "WftX"

typedef struct UCS_WIRE {
    uct_preamble_t preamble;
    uint64_t host, process;
    uint64_t address, length;
    uint16_t protection;
    ucs_shmem_handle_t gate, memory; /* the second only where it can be mapped */
} ucp_packed_export_t;

/* In memory that the exporter and its importers share. */
typedef struct ucp_gate {
    atomic_bool open;
    pthread_mutex_t lock; /* held during a copy, and robust against its holder's death */
} ucp_gate_t;

/* Takes the lock. Fails only if its holder has been stopped for a long time. */
bool ucp_gate_lock(ucp_gate_t *gate);

/* The caller frees `*buffer_p`. Of an imported region, this passes the owner's handle on. */
ucs_status_t ucp_export_pack(ucp_region_t *region, void **buffer_p, size_t *size_p);

/* On success no importer touches the region again. It may never have been exported. */
ucs_status_t ucp_export_withdraw(ucp_region_t *region);
