/* The records that protocols exchange over a link. Changing one changes UCT_WIRE_VERSION. */
#pragma once

#include "uct/types.h"

typedef enum {
    UCP_RECORD_ACK,    /* uint64_t: how many records have arrived. These two are not counted */
    UCP_RECORD_RESUME, /* ucp_resume_t */

    UCP_RECORD_ADDRESS, /* uct_address_t with no secret, so that the other side can connect too */
    UCP_RECORD_IDLE,    /* these three are empty; see core/parting.h */
    UCP_RECORD_AGREE,
    UCP_RECORD_KEEP,
    UCP_RECORD_FETCH, /* the sender's transfer: a flush waits for its RTS, so take it now */
    UCP_RECORD_OPEN,  /* channel: a listener's client is ready; CLOSE answers if it is late */
    UCP_RECORD_CLOSE, /* channel */
    UCP_RECORD_FLUSH, /* ucp_question_t; echoed by FLUSHED */
    UCP_RECORD_FLUSHED,
    UCP_RECORD_FAULT, /* ucp_refusal_t */

    UCP_RECORD_TAG,     /* tag; body */
    UCP_RECORD_TAG_RTS, /* ucp_tag_rts_t */
    UCP_RECORD_CANCEL,  /* the sender's transfer; END answers if nothing had taken up its RTS */
    UCP_RECORD_AM,      /* ucp_am_header_t, the caller's header; body */
    UCP_RECORD_AM_RTS,  /* ucp_am_rts_t; the caller's header as the body */
    UCP_RECORD_STREAM,  /* channel; body */

    UCP_RECORD_TAG_ASK, /* ucp_credit_note_t, in all six */
    UCP_RECORD_TAG_GRANT,
    UCP_RECORD_AM_ASK,
    UCP_RECORD_AM_GRANT,
    UCP_RECORD_STREAM_ASK,
    UCP_RECORD_STREAM_GRANT,

    UCP_RECORD_CTS,     /* ucp_cts_t */
    UCP_RECORD_DECLINE, /* ucp_verdict_at_t: the sender stops there; no error if it never began */
    UCP_RECORD_DATA,    /* ucp_data_header_t; body */
    UCP_RECORD_STRIPE,  /* ucp_stripe_header_t; body */
    UCP_RECORD_STRIPE_ACK,  /* ucp_stripe_ack_t */
    UCP_RECORD_BUFFER,      /* ucp_buffer_offer_t */
    UCP_RECORD_BUFFER_DONE, /* ucp_verdict_at_t */
    UCP_RECORD_FIN,         /* ucp_fin_t */
    UCP_RECORD_END,         /* ucp_verdict_t: the other side is done with a transfer */

    /* Without a list of ucp_block_t, an access is to one block at its own address. The target's
     * blocks may be followed by as many of the origin's, which pairs them. */
    UCP_RECORD_PUT,     /* ucp_access_t, blocks; body */
    UCP_RECORD_PUT_RTS, /* ucp_put_rts_t; blocks as the body */
    UCP_RECORD_GET,     /* ucp_get_header_t; blocks as the body */
    UCP_RECORD_GET_RTS, /* ucp_get_rts_t */
    UCP_RECORD_ATOMIC,  /* ucp_atomic_header_t */

    UCP_RECORD_LIST_OFFER, /* ucp_list_offer_t; paired blocks as the body */
    UCP_RECORD_LIST_DONE,  /* ucp_verdict_t, from a target that claimed the list */
} ucp_record_id_t;

/* Begins each lane of a session but the first. */
typedef struct UCS_WIRE {
    uint64_t session;
    uint64_t next;     /* the number of the record that follows */
    uint64_t received; /* as in an ACK */
} ucp_resume_t;

/* A channel numbers an endpoint among those between two workers. Records carry the receiver's. */
typedef uint64_t ucp_channel_t;

enum {
    UCP_CHANNEL_SIDE = 1,    /* tells the two ends of a crossed channel apart */
    UCP_CHANNEL_CROSSED = 2, /* its ends differ, so that both can be in one worker */
    UCP_CHANNEL_CALLED = 4,  /* made through a listener, not in order from an address */
    UCP_CHANNEL_STEP = 8,
};

static inline ucp_channel_t ucp_channel_opposite(ucp_channel_t channel)
{
    return channel & UCP_CHANNEL_CROSSED ? channel ^ UCP_CHANNEL_SIDE : channel;
}

typedef struct UCS_WIRE {
    uint64_t subject;
    ucs_status_t status;
} ucp_verdict_t;

/* The same, of a place in a transfer. */
typedef struct UCS_WIRE {
    ucp_verdict_t verdict;
    uint64_t offset;
} ucp_verdict_at_t;

/* The channel is the asker's own. The number tells this question from one that was given up. */
typedef struct UCS_WIRE {
    ucp_channel_t channel;
    uint64_t number;
} ucp_question_t;

/* A put or an atomic was refused. The verdict is for the origin's channel. */
typedef struct UCS_WIRE {
    ucp_verdict_t verdict;
    uint32_t epoch;
} ucp_refusal_t;

/* The credit that a sender has left, or that it is given. Only a stream has a channel. */
typedef struct UCS_WIRE {
    ucp_channel_t channel;
    int64_t bytes;
} ucp_credit_note_t;

enum {
    UCP_RTS_PULLABLE = 1,          /* the key is good for reading the sender's buffer */
    UCP_RTS_PUSHABLE = 2,          /* the sender can write with the key's transport */
    UCP_RTS_CLAIMED = 4,           /* `claim` and `generation` name a claim word */
    UCP_RTS_SMALL = 8,             /* the application expects it to complete without a receive */
    UCP_RTS_DEVICE_STAGEABLE = 16, /* the payload is a device's, and the sender can stage it */
    UCP_RTS_HOST_STAGEABLE = 32,   /* it is the host's, and the sender can fill staging buffers */
    UCP_RTS_PREFERS_RING = 64,     /* the sender would rather write its chunks into the link */
};

/* Announces a message whose payload waits with the sender. The key's unused bytes are not sent. */
typedef struct UCS_WIRE {
    uint64_t transfer;
    uint64_t length;
    uint64_t address;
    uint32_t generation;
    uint16_t claim;
    uint8_t flags;
    uct_key_t key;
} ucp_rts_t;

typedef struct UCS_WIRE {
    uint64_t tag;
    ucp_rts_t rts;
} ucp_tag_rts_t;

typedef struct UCS_WIRE {
    ucp_channel_t channel;
    uint16_t id;
    uint8_t wants_reply;
    uint8_t padding[5]; /* keeps the caller's header aligned in a ring */
} ucp_am_header_t;

typedef struct UCS_WIRE {
    ucp_am_header_t am;
    ucp_rts_t rts;
} ucp_am_rts_t;

/* The kinds of plan, in the order in which they are tried. */
typedef enum {
    UCP_TIER_DIRECT, /* between the two buffers */
    UCP_TIER_STAGED, /* through one side's staging buffers, which the other can reach */
    UCP_TIER_LINK,
} ucp_tier_t;

/* How a side moves the chunks that it begins. */
typedef enum {
    UCP_MOVE_NONE,          /* it begins none */
    UCP_MOVE_COPIER,        /* with a key for the peer's buffer */
    UCP_MOVE_HOST_BUFFER,   /* it offers the peer a staging buffer to copy to or from */
    UCP_MOVE_DEVICE_BUFFER, /* the same, in device memory */
    UCP_MOVE_LINK,
} ucp_move_t;

/* If both sides begin chunks, they take them from a claim word. */
typedef struct UCS_WIRE {
    uint64_t chunk; /* the size of a direct one */
    uint32_t tier : 8;
    uint32_t sender : 8, receiver : 8; /* ucp_move_t */
    uint32_t receiver_waits : 1;       /* and begins only if the sender is slow to, or declines */
    uint32_t unordered : 7; /* chunks through the link may come in any order, and so be striped */
} ucp_plan_t;

#define UCP_PLAN_LINK ((ucp_plan_t){.tier = UCP_TIER_LINK, .sender = UCP_MOVE_LINK})

/* Gives the sender the plan for the bytes from `offset` to `length`. With an address, it may write
 * into the receiver's buffer. */
typedef struct UCS_WIRE {
    uint64_t transfer, reply_to;
    uint64_t offset, length;
    uint64_t address;
    ucp_plan_t plan;
    uct_key_t key;
} ucp_cts_t;

/* A staging buffer that holds the bytes at `offset`, or is to be filled with them. */
typedef struct UCS_WIRE {
    uint64_t transfer;
    uint64_t offset, length;
    uint64_t far;
    uct_key_t key;
} ucp_buffer_offer_t;

/* One side has copied `bytes` more of the `length` that the receiver takes. Without
 * `confirm_to`, which is sent only if it is set, two of these share a cache line. */
typedef struct UCS_WIRE {
    uint64_t transfer;
    uint64_t bytes, length;
    uint64_t confirm_to; /* a reader with no claim word asks whether the buffer was still good */
} ucp_fin_t;

typedef struct UCS_WIRE {
    uint64_t transfer;
    uint64_t offset;
} ucp_data_header_t;

/* A peer has this many striped chunks on their way at most. */
enum {
    UCP_STRIPE_SLOTS = 64
};

/* A chunk is new if its number is higher than any that has come in its slot. */
typedef struct UCS_WIRE {
    uint64_t number;
    uint32_t lane; /* that this copy is sent on, as the sender counts them */
    uint8_t slot;
} ucp_stripe_mark_t;

typedef struct UCS_WIRE {
    ucp_data_header_t data;
    ucp_stripe_mark_t mark;
} ucp_stripe_header_t;

typedef struct UCS_WIRE {
    ucp_stripe_mark_t mark;
    uint32_t length;
} ucp_stripe_ack_t;

typedef struct UCS_WIRE {
    uint64_t region, secret;
    uint64_t reply_to; /* a transfer if a result is due, else the origin's channel */
    uint32_t epoch;    /* the origin's, for a refusal to name */
    uint64_t address;
} ucp_access_t;

/* A list of them fits a record's header. */
enum {
    UCP_BLOCKS_MAX = 512
};

typedef struct UCS_WIRE {
    uint64_t address, length;
} ucp_block_t;

typedef struct UCS_WIRE {
    ucp_access_t access;
    ucp_rts_t rts;
} ucp_put_rts_t;

typedef struct UCS_WIRE {
    ucp_access_t access;
    uint64_t length;
    uint8_t by_rendezvous; /* GET_RTS answers, and not DATA */
    uint8_t unordered;     /* as in a plan */
} ucp_get_header_t;

typedef struct UCS_WIRE {
    uint64_t reply_to;
    ucp_rts_t rts;
} ucp_get_rts_t;

/* The target may copy a list by itself, if it is the first to claim it. */
typedef struct UCS_WIRE {
    ucp_access_t access;
    uint64_t length;
    uint32_t generation;
    uint16_t claim;
    uint8_t put;
} ucp_list_offer_t;

typedef struct UCS_WIRE {
    ucp_access_t access;
    uint64_t operand, replacement; /* for a compare-and-swap, what to expect and what to store */
    uint8_t operation, size, fetch;
} ucp_atomic_header_t;

static inline size_t ucp_key_size(const uct_key_t *key)
{
    return offsetof(uct_key_t, bytes) + key->length;
}

/* Copies a header that ends in a key into its full-sized structure, if it is well-formed. */
static inline bool ucp_read_keyed(void *full, size_t key_offset, const void *header, size_t length)
{
    if (length < key_offset + offsetof(uct_key_t, bytes) || length > key_offset + sizeof(uct_key_t))
        return false;
    memcpy(full, header, length); /* first, as one in a ring is still the peer's to write */
    return length == key_offset + ucp_key_size((const void *)((char *)full + key_offset));
}

static inline uint64_t ucp_read_word(const void *header)
{
    uint64_t word;
    memcpy(&word, header, sizeof(word));
    return word;
}
