/* Exported handles, on the side that borrows the memory. Its addresses are the exporter's, and mean
 * nothing in this process: only the functions here may follow them. */
#pragma once

#include "ucp/context/export.h"

typedef struct ucp_import {
    ucp_packed_export_t packed; /* less what the importer's own protection withholds */
    ucp_gate_t *gate;
    char *local; /* the memory in our address space; if null, the kernel copies */
    bool attached;
    atomic_bool told_of_failure;
    atomic_uint references; /* the region's, and one for each operation */
} ucp_import_t;

/* Makes a blank region the one that a handle from ucp_export_pack() names. */
ucs_status_t ucp_import_open(ucp_region_t *region, const ucp_mem_map_params_t *params);
void ucp_import_release(ucp_import_t *import);

/* For the buffer of an operation that is about to start. */
ucs_status_t ucp_import_check(ucp_import_t *import, const void *address, size_t length,
                              bool writing);

/* These take a range that has been checked. They fail once the exporter has unmapped it or ended.
 */
ucs_status_t ucp_import_copy(ucp_import_t *import, uint64_t address, void *host, size_t length,
                             bool writing);
ucs_status_t ucp_import_atomic(ucp_import_t *import, const ucp_atomic_header_t *atomic,
                               uint64_t *old);
