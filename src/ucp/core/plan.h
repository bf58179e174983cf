/* The planner: how a rendezvous moves. It is a pure function, so that the receiver that acts on a
 * plan and `weft_info --explain`, which prints it, cannot disagree. */
#pragma once

#include "ucp/wire.h"
#include "ucs/config/settings.h"
#include "uct/copier.h"
#include "uct/memory.h"

/* The most that the sender writes into the link for one claim. */
#define UCP_FEED_CHUNK (64 * UCS_KIB)

/* What is known of a message and of the two sides. */
typedef struct {
    ucs_rndv_scheme_t scheme;
    size_t length;
    bool from_device, to_device;

    /* Direct copies. All are false unless both sides have the same copier for their memory. */
    bool has_key;        /* the sender gave one for its buffer */
    uct_copier_t copier; /* who should copy with that key */
    bool sender_can_put;
    bool has_claim_word; /* so the two can share the copying */
    bool sender_feeds;   /* it would rather write its share into the link */
    bool one_way;        /* the sender streams, so a CTS costs more than the slower copier does */

    /* Staging buffers. */
    bool contiguous;     /* both buffers are */
    bool device_buffers; /* the copier that both sides have has some */
    bool host_buffers;   /* the side on a device has some, which the other can map */
} ucp_rndv_facts_t;

typedef enum {
    UCP_PLAN_INDIRECT,   /* nobody copies between the two buffers */
    UCP_PLAN_GET,        /* the receiver does */
    UCP_PLAN_PUT,        /* the sender does */
    UCP_PLAN_PUT_OR_GET, /* the sender does, unless it is slow to begin or declines */
    UCP_PLAN_BOTH,       /* each claims chunks */
    UCP_PLAN_FED,        /* the same, but the sender's chunks go through the link */
} ucp_plan_copy_t;

/* A payload is copied directly, failing that relayed, and failing that sent through the link. */
typedef struct {
    ucp_plan_copy_t copy;
    size_t chunk; /* how much a direct copy claims at a time */
    ucp_relay_t relay;
} ucp_plan_t;

ucp_plan_t ucp_plan(const ucp_rndv_facts_t *facts);

/* Payloads are relayed from this size. Less is through the link before another process has had its
 * turn on a GPU. */
static inline size_t ucp_plan_relay_from(ucs_rndv_scheme_t scheme)
{
    return scheme == UCS_RNDV_COPY ? SIZE_MAX : UCT_STAGE_SIZE;
}
