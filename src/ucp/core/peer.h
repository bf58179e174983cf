/* Another worker, as this one knows it: the link, and what all endpoints to it share. */
#pragma once

#include "ucp/core/parting.h"
#include "ucp/core/paths.h"
#include "ucp/core/worker.h"
#include "ucp/session/session.h"
#include "ucp/wire.h"
#include "uct/wireup/address.h"

/* The record whose body is arriving in pieces. */
typedef struct {
    /* Runs once: when the body is whole, or with an error if the link broke first. */
    void (*finish)(ucp_peer_t *peer, ucs_status_t status);
    void *target;
    size_t length;
    /* For a body that has no one place: takes each piece as it comes. After a lane was lost, the
     * pieces begin again. */
    void (*take)(ucp_peer_t *peer, size_t offset, const void *piece, size_t length);
    bool outlasts_endpoints; /* it is bound for no buffer that a closing worker gives back */
} ucp_inbound_t;

struct ucp_peer {
    uct_link_t *link;        /* null until it is up, and after it broke */
    ucp_credit_t tag_credit; /* here, so that a small send need look no further */
    ucp_paths_t paths;
    ucp_traffic_t traffic[UCP_PROTOCOLS]; /* by the link's transport */
    ucp_peer_counts_t counts;

    ucp_worker_t *worker;
    uint64_t id;
    unsigned references;
    ucs_status_t status;
    bool connect_started;
    uct_transport_id_t transport; /* the link's, or until it is up, the expected one */
    uct_address_t *address;       /* kept until the link is up */
    uct_route_t *shortcut;        /* too, if it came while the last link was being closed */

    ucp_session_t *session; /* if its link can be replaced */
    ucp_parting_t parting;

    ucs_list_t eps;
    ucs_map_t channels;            /* indexes `eps` once there are several */
    ucp_channel_t next_channel[2]; /* plain and crossed */
    ucp_inbound_t inbound;
    uint64_t sent_until; /* as an endpoint's, for those that are gone */

    /* Each protocol's own. */
    struct ucp_tag_peer *tag;
    struct ucp_am_peer *am;
    struct ucp_rma_peer *rma;
    struct ucp_transfer_peer *bulk;
};

static inline ucp_peer_t *ucp_peer_of(const uct_link_t *link)
{
    return link->owner;
}

/* Whether a connected peer is another worker of this process. */
static inline bool ucp_peer_is_sibling(const ucp_peer_t *peer)
{
    const uct_identity_t *self = &peer->worker->uct.identity;
    return peer->link->peer.process == self->process && peer->id != self->worker;
}

/* Finds or makes a peer. Null if memory ran out. One that gains no endpoint must be pruned. */
ucp_peer_t *ucp_peer_get(ucp_worker_t *worker, uint64_t id);
void ucp_peer_prune(ucp_peer_t *peer);

/* Endpoints pair up by their numbers, so their count must outlast the peer. This tells whether
 * there is room for it. */
bool ucp_peer_can_be_forgotten(const ucp_peer_t *peer);

/* Whether operations may start. */
static inline bool ucp_peer_is_open(const ucp_peer_t *peer)
{
    return peer->link && peer->parting.state != UCP_PARTING_AGREED;
}

/* As ucp_peer_get(), and makes sure that there is a way to it. */
ucs_status_t ucp_peer_at(ucp_worker_t *worker, const uct_address_t *address,
                         const uct_route_t *shortcut, ucp_peer_t **peer);

/* A failed peer leaves the worker's table at once, and is freed when nothing refers to it. */
static inline ucp_peer_t *ucp_peer_hold(ucp_peer_t *peer)
{
    peer->references++;
    return peer;
}

void ucp_peer_release(ucp_peer_t *peer);

/* Starts connecting, unless that is done or under way. A failure fails the peer. */
void ucp_peer_connect(ucp_peer_t *peer, const uct_route_t *shortcut);

/* Sends a record with no body. It is dropped if the peer has failed. */
static inline void ucp_peer_tell(ucp_peer_t *peer, unsigned id, const void *header, size_t length)
{
    if (likely(peer->link))
        uct_link_send(peer->link, id, header, length, NULL, 0);
}

static inline void ucp_peer_tell_verdict(ucp_peer_t *peer, ucp_record_id_t id, uint64_t subject,
                                         ucs_status_t status)
{
    ucp_peer_tell(peer, id, &(ucp_verdict_t){subject, status}, sizeof(ucp_verdict_t));
}

static inline void ucp_peer_grant(ucp_peer_t *peer, ucp_record_id_t id, ucp_channel_t channel,
                                  size_t bytes)
{
    ucp_peer_tell(peer, id, &(ucp_credit_note_t){channel, (int64_t)bytes},
                  sizeof(ucp_credit_note_t));
}

/* Reads a record whose header ends in a key. If it is malformed, breaks the link with `fault`. */
static inline bool ucp_take_keyed(uct_link_t *link, const uct_arrival_t *record, void *full,
                                  size_t key_offset, const char *fault)
{
    bool whole = ucp_read_keyed(full, key_offset, record->header, record->header_length);
    if (!whole)
        uct_link_violation(link, fault);
    return whole;
}

/* The status in a peer's verdict, held to those that can end an operation. */
static inline ucs_status_t ucp_verdict_status(const ucp_verdict_t *verdict)
{
    return verdict->status > UCS_OK || verdict->status <= UCS_ERR_LAST ? UCS_ERR_IO_ERROR
                                                                       : verdict->status;
}

/* The transport that copies a buffer directly to or from this peer's, or null. */
uct_iface_t *ucp_peer_direct(ucp_peer_t *peer, ucs_memory_type_t type);

/* A transport that makes links copies only over its own, and the peer's may have been replaced. */
static inline bool ucp_peer_is_in_reach(const ucp_peer_t *peer, const uct_iface_t *copier)
{
    return peer->link->iface == copier || !uct_transports[copier->id]->links;
}

static inline uct_copier_t ucp_peer_who_copies(ucp_peer_t *peer, uct_iface_t *copier,
                                               const uct_key_t *key, uct_segment_t first)
{
    return copier && key->transport == copier->id && ucp_peer_is_in_reach(peer, copier)
               ? copier->ops.copier.who_copies(copier, peer->link, key, first.local, first.length)
               : UCT_COPIER_NONE;
}

/* Whether the body now arriving is meant for `target`. */
static inline bool ucp_peer_is_filling(const ucp_peer_t *peer, const void *target)
{
    return peer->inbound.finish && peer->inbound.target == target;
}

/* If so, discards the rest of it without a word. */
void ucp_peer_drop_inbound(ucp_peer_t *peer, const void *target);

/* Gives up the arriving body for want of memory. Nothing may be lost silently, so the link goes. */
void *ucp_peer_out_of_memory(ucp_peer_t *peer, size_t length);

void ucp_peer_connected(uct_worker_t *worker, uct_link_t *link);
void ucp_peer_unreachable(uct_worker_t *worker, uint64_t id, ucs_status_t status);
void ucp_peer_broken(uct_link_t *link);
void ucp_peer_introduced(uct_link_t *link, const uct_arrival_t *record);

/* A peer that has failed is kept while it has endpoints that the application has yet to create,
 * with stream data in them. Call this when it has lost one. */
void ucp_peer_prune_departed(ucp_peer_t *peer);

/* For a closing worker: ends every endpoint and transfer, and later frees every peer. */
void ucp_peers_abandon(ucp_worker_t *worker);
void ucp_peers_destroy(ucp_worker_t *worker);
