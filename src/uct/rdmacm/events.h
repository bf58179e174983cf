/* The process's one rdmacm channel, which is open while any id is on it. The service thread hands
 * each event to the owner of its id. All of this needs the service lock. */
#pragma once

#include <rdma/rdma_cma.h>
#include <stdbool.h>

typedef struct cm_party {
    struct rdma_cm_id *id;
    /* The event has been acknowledged, so this may destroy any id. */
    void (*hear)(struct cm_party *party, const struct rdma_cm_event *event);
} cm_party_t;

/* Gives the party a new id. On failure errno says why. */
bool cm_party_join(cm_party_t *party);

/* Gives it the id that came with a connection request. */
void cm_party_adopt(cm_party_t *party, struct rdma_cm_id *id);

/* Destroys its id, if it has one. */
void cm_party_leave(cm_party_t *party);

/* Whether this is a forked child of a process that has used librdmacm. The library keeps devices
 * open, and those are the parent's. */
bool cm_is_inherited(void);
