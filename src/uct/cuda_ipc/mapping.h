/* A peer's allocation or span, mapped into one of our contexts. */
#pragma once

#include "uct/cuda/allocation.h"
#include "uct/cuda_ipc/key.h"

typedef struct {
    CUdeviceptr address; /* of the first byte, in this process */
    size_t size;
    bool in_pieces;
    CUcontext context;
    unsigned long long context_id;
    unsigned long long id; /* the mapping's own allocation id, unless it is in pieces */
} uct_cuda_mapping_t;

/* Maps it beside a local allocation, unless its owner has freed it. `same_network` says that the
 * owner's descriptor server can be reached for as long as it is open. */
CUresult uct_cuda_mapping_open(uct_cuda_mapping_t *mapping, const uct_cuda_key_t *key,
                               bool same_network, const uct_cuda_allocation_t *local);

/* Unless it is in pieces, this stalls its context: see cuda/context.h. */
void uct_cuda_mapping_close(const uct_cuda_mapping_t *mapping);

/* Enters the context of a mapping whose closing would stall it. False for pieces, and for a mapping
 * that has gone with its context. */
bool uct_cuda_mapping_enter(const uct_cuda_mapping_t *mapping, uct_cuda_visit_t *visit);
