/* A chunk is a range of a transfer's bytes on its way. In every plan it passes these stages:
 *
 *   stage in    the sender's data is copied to a staging buffer
 *   move        by a copier, through the link, or by the peer, which is offered the buffer
 *   stage out   the staging buffer is copied to the receiver's data
 *
 * A chunk with no staging buffer only moves. */
#pragma once

#include "ucp/transfer/transfer.h"

typedef enum {
    UCP_CHUNK_STAGE_IN,
    UCP_CHUNK_MOVE,
    UCP_CHUNK_STAGE_OUT,
    UCP_CHUNK_DONE,
} ucp_chunk_stage_t;

/* Who has a chunk. */
typedef enum {
    UCP_HOLDER_COPY,   /* one that is under way, here or on a device, and cannot be stopped */
    UCP_HOLDER_ENGINE, /* until the transfer next runs */
    UCP_HOLDER_LINK,
    UCP_HOLDER_STRIPES, /* see stripe.h */
    UCP_HOLDER_PEER,
} ucp_chunk_holder_t;

struct ucp_chunk {
    ucs_list_t node;
    ucp_transfer_t *transfer;
    size_t offset, length;
    uint8_t stage; /* the next */
    uint8_t holder;
    uint8_t move;        /* ucp_move_t */
    bool is_peers;       /* the peer began it, and `buffer` is the peer's */
    bool striped, waits; /* the second, for a lane */
    struct ucp_stripe_lane *lane;

    char *staging;     /* null if it has no buffer of ours */
    uct_iface_t *pool; /* that the buffer is from, or null for the heap */
    size_t packed;     /* what it adds to that count of the peer's */
    void *long_header; /* from the heap, if its record needs more than `header` */
    ucp_copy_t copy;

    /* Not cleared at the start. */
    uct_record_t record;
    union {
        ucp_data_header_t data;
        ucp_stripe_header_t stripe;
        ucp_access_t access;
        ucp_channel_t channel;
        ucp_fin_t fin;
    } header;
    uct_buffer_t buffer;
};

/* chunk.c */

/* Null if memory ran out. */
ucp_chunk_t *ucp_chunk_new(ucp_transfer_t *transfer, size_t offset, size_t length, ucp_move_t move);
void ucp_chunk_free(ucp_chunk_t *chunk);

/* Takes the chunk as far as it goes without waiting. If that is its end, books and frees it. */
void ucp_chunk_advance(ucp_chunk_t *chunk, ucs_status_t status);

/* The same for a chunk that was waited for. It also settles the transfer. */
void ucp_chunk_resume(ucp_chunk_t *chunk, ucs_status_t status);

/* Goes on with a chunk that was left to the engine, as the peer had buffers enough. Returns whether
 * it still has, so that the chunk was copied here. */
bool ucp_chunk_help_peer(ucp_chunk_t *chunk);

/* Takes back the chunks of a failed plan or transfer that can be had. */
void ucp_chunks_recall(ucp_transfer_t *transfer);

/* Sends a FIN that the transfer's end waits for, as it does for a chunk. */
void ucp_chunk_send_fin(ucp_transfer_t *transfer, const ucp_fin_t *fin, size_t length);

/* Writes the record of a chunk of scattered host data straight from its pieces, if the link can.
 * Unless it is then `*written`, they are packed into its staging buffer. */
ucs_status_t ucp_chunk_gather(ucp_chunk_t *chunk, uct_link_t *link, bool *written);

/* For bytes that will arrive in pieces: in its staging buffer if it has one, or else in their
 * place. Null if memory ran out. */
ucp_chunk_t *ucp_chunk_to_fill(ucp_transfer_t *transfer, size_t offset, size_t length);

/* A `label` for DATA records. */
ucs_status_t ucp_chunk_label_data(ucp_chunk_t *chunk);

/* staging.c */

/* Gives a chunk the buffer that its move and its data call for, if any, and may shorten it to fit.
 * UCS_ERR_BUSY while peers have all the buffers that they can reach. */
ucs_status_t ucp_staging_get(ucp_chunk_t *chunk);
void ucp_staging_put(ucp_chunk_t *chunk);

/* Has a transfer wait in line until a buffer comes back. */
void ucp_staging_await_buffer(ucp_transfer_t *transfer);

/* Whether a transfer may begin a chunk. If not, it waits in line until the link has taken more of
 * what was packed for it. */
bool ucp_staging_admits(ucp_transfer_t *transfer);

/* The transport that stages a transfer's memory in host buffers. Null for host memory, or if it
 * cannot be opened. */
uct_iface_t *ucp_staging_host_pool(const ucp_transfer_t *transfer);

/* Copies between our data and the host buffer of a chunk that the peer began. */
ucs_status_t ucp_staging_copy_with_peer(ucp_chunk_t *chunk);
void ucp_staging_forget(ucp_peer_t *peer);
