/* A worker's address: who it is, its secret, and a section for each way of reaching it. */
#pragma once

#include "ucs/siphash.h"
#include "uct/preamble.h"
#include "uct/worker.h"

enum {
    UCT_ADDRESS_MAX = 1024
};

/* Each section is a uct_section_t and its bytes. */
typedef struct UCS_WIRE uct_address {
    uct_preamble_t preamble;
    uct_identity_t identity;
    ucs_siphash_t secret; /* see proof.h */
    uint8_t sections[];
} uct_address_t;

/* Writes at most UCT_ADDRESS_MAX bytes, and returns how many. */
size_t uct_address_pack(uct_worker_t *worker, bool network_only, uct_address_t *address);

/* For one whose bytes have been changed. */
void uct_address_seal(uct_address_t *address, size_t length);

typedef enum {
    UCT_DISTANCE_SELF,
    UCT_DISTANCE_HOST,
    UCT_DISTANCE_CONTAINER, /* this host, but another network namespace */
    UCT_DISTANCE_NETWORK,
} uct_distance_t;

/* The address that a worker like this one would have at that distance. It leads nowhere. */
void uct_address_imagine(uct_worker_t *worker, uct_distance_t distance, uct_address_t *address);

/* Returns what is wrong with bytes that came from outside, or null. */
const char *uct_address_fault(const uct_address_t *address);

/* Null if the address has no section for the transport. */
const void *uct_address_section(const uct_address_t *address, uct_transport_id_t id,
                                size_t *length);
