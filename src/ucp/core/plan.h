/* The planner: how a payload moves. It is a pure function, so that the side that acts on a plan and
 * `weft_info --explain`, which prints it, cannot disagree. ucp_plan_t is in wire.h. */
#pragma once

#include "ucp/wire.h"
#include "ucs/config/settings.h"
#include "uct/copier.h"
#include "uct/memory.h"

/* The most that the sender writes into a ring for one claim. */
#define UCP_RING_CHUNK (64 * UCS_KIB)

/* What a progress call copies of a message, while records and callbacks wait. Where both sides
 * copy, it is claimed in several parts, so that a step can also be shorter. */
#define UCP_STEP (512 * UCS_KIB)
enum {
    UCP_STEP_PARTS = 4
};

/* What is known of a payload and of the two sides. */
typedef struct {
    size_t length;
    uint8_t scheme; /* ucs_rndv_scheme_t */
    bool from_device, to_device;

    /* Direct copies. All are false unless both sides have the same copier for their memory. */
    bool has_key;        /* the receiver has one for the sender's buffer */
    uint8_t copier;      /* uct_copier_t: who should copy with that key */
    bool sender_can_put; /* with a key for the receiver's */
    bool has_claim_word; /* so the two can share the copying */
    bool prefers_ring;   /* the sender would rather write its share into the link */
    bool both_ways;      /* the receiver is sending too, so the sender is busy receiving */
    bool one_way;        /* the sender streams, so a CTS costs more than the slower copier does */

    /* Staging buffers. */
    bool stageable;      /* neither buffer is of a generic datatype */
    bool device_buffers; /* the copier that both sides have has some */
    bool host_buffers;   /* the side on a device has some, which the other can map */
} ucp_facts_t;

/* The best plan of that tier or a later one. The last tier is always possible. */
ucp_plan_t ucp_plan(const ucp_facts_t *facts, ucp_tier_t first);

/* Payloads are staged for the peer from this size. Less is through the link before another process
 * has had its turn on a GPU. */
static inline size_t ucp_plan_staged_from(ucs_rndv_scheme_t scheme)
{
    return scheme == UCS_RNDV_COPY ? SIZE_MAX : UCT_STAGE_SIZE;
}
