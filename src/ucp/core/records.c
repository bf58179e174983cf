/* Hands each record to its protocol, and finds a place for long bodies. */
#include "ucp/core/listener.h"

#include <stdlib.h>

/* The longest body of the records that have no place of their own. */
#define ASSEMBLED_MAX UCT_STAGE_SIZE

/* A record that is collected whole, and then handled like one that came so. */
typedef struct {
    unsigned id;
    uct_arrival_t record;
    char bytes[];
} assembly_t;

static void assembled(ucp_peer_t *peer, ucs_status_t status)
{
    assembly_t *assembly = peer->inbound.target;
    if (status == UCS_OK)
        ucp_upcalls.handlers[assembly->id].receive(peer->link, &assembly->record);
    free(assembly);
}

static void *assemble(ucp_peer_t *peer, unsigned id, const uct_arrival_t *record)
{
    if (record->body_length > ASSEMBLED_MAX) {
        uct_link_violation(peer->link, "an oversized record");
        return NULL;
    }
    assembly_t *assembly = malloc(sizeof(*assembly) + record->header_length + record->body_length);
    if (!assembly)
        return ucp_peer_out_of_memory(peer, record->body_length);
    char *body = assembly->bytes + record->header_length;
    assembly->id = id;
    assembly->record =
        (uct_arrival_t){memcpy(assembly->bytes, record->header, record->header_length),
                        record->header_length, body, record->body_length};
    peer->inbound = (ucp_inbound_t){assembled, assembly, .length = record->body_length,
                                    .outlasts_endpoints = true};
    return body;
}

static void *(*placers[UCT_RECORD_IDS])(ucp_peer_t *, const uct_arrival_t *);

static void *body_begins(uct_link_t *link, unsigned id, const uct_arrival_t *record)
{
    ucp_peer_t *peer = ucp_peer_of(link);
    void *place = placers[id] ? placers[id](peer, record) : NULL;
    link->rx_in_pieces = peer->inbound.finish && peer->inbound.take;
    return peer->inbound.finish || link->status != UCS_OK ? place : assemble(peer, id, record);
}

static void body_piece(uct_link_t *link, const void *data, size_t length)
{
    ucp_peer_t *peer = ucp_peer_of(link);
    peer->inbound.take(peer, peer->inbound.length - link->rx_remaining, data, length);
}

static void body_ends(uct_link_t *link)
{
    ucp_peer_t *peer = ucp_peer_of(link);
    void (*finish)(ucp_peer_t *, ucs_status_t) = peer->inbound.finish;
    peer->inbound.finish = NULL;
    if (finish)
        finish(peer, UCS_OK);
}

static void fetch_asked(uct_link_t *link, const uct_arrival_t *record)
{
    ucp_peer_t *peer = ucp_peer_of(link);
    ucp_protocols_call(peer->worker, fetch, peer, ucp_read_word(record->header));
}

static void cancel_asked(uct_link_t *link, const uct_arrival_t *record)
{
    ucp_peer_t *peer = ucp_peer_of(link);
    ucp_protocols_call(peer->worker, withdraw, peer, ucp_read_word(record->header));
}

uct_upcalls_t ucp_upcalls = {
    .handlers =
        {
            [UCP_RECORD_ADDRESS] = {sizeof(uct_address_t), ucp_peer_introduced},
            [UCP_RECORD_IDLE] = {0, ucp_parting_asked},
            [UCP_RECORD_AGREE] = {0, ucp_parting_agreed},
            [UCP_RECORD_KEEP] = {0, ucp_parting_declined},
            [UCP_RECORD_FETCH] = {sizeof(uint64_t), fetch_asked},
            [UCP_RECORD_CANCEL] = {sizeof(uint64_t), cancel_asked},
            [UCP_RECORD_OPEN] = {sizeof(ucp_channel_t), ucp_client_opened},
            [UCP_RECORD_CLOSE] = {sizeof(ucp_channel_t), ucp_ep_closed_by_peer},
            [UCP_RECORD_FLUSH] = {sizeof(ucp_question_t), ucp_flush_asked},
            [UCP_RECORD_FLUSHED] = {sizeof(ucp_question_t), ucp_flush_answered},
            [UCP_RECORD_FAULT] = {sizeof(ucp_refusal_t), ucp_flush_refused},
        },
    .body_begins = body_begins,
    .body_piece = body_piece,
    .body_ends = body_ends,
    .connected = ucp_peer_connected,
    .unreachable = ucp_peer_unreachable,
    .broken = ucp_peer_broken,
    .conn_request_changed = ucp_conn_request_changed,
};

void ucp_records_register(const ucp_protocol_ops_t *const *protocols)
{
    for (; *protocols; protocols++) {
        for (unsigned id = 0; id < UCT_RECORD_IDS; id++) {
            const ucp_record_ops_t *ops = &(*protocols)->records[id];
            if (ops->receive) {
                ucp_upcalls.handlers[id] = (uct_handler_t){ops->header_min, ops->receive};
                placers[id] = ops->place;
            }
        }
    }
}
