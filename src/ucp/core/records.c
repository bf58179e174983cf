/* Which protocol handles each record, and where long bodies go. */
#include "ucp/am/am.h"
#include "ucp/core/credit.h"
#include "ucp/core/listener.h"
#include "ucp/rma/target.h"
#include "ucp/rndv/transfer.h"
#include "ucp/stream/stream.h"
#include "ucp/tag/tag.h"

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
        uct_link_deliver(peer->link, assembly->id, &assembly->record);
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
    peer->inbound = (ucp_inbound_t){assembled, assembly, record->body_length};
    return body;
}

/* Each sets the peer's `inbound` and returns where the body goes, null for nowhere. Or it passes.
 */
static void *(*const placers[UCT_RECORD_IDS])(ucp_peer_t *, const uct_arrival_t *) = {
    [UCP_RECORD_TAG] = ucp_tag_place,       [UCP_RECORD_AM] = ucp_am_place,
    [UCP_RECORD_STREAM] = ucp_stream_place, [UCP_RECORD_DATA] = ucp_data_place,
    [UCP_RECORD_FEED] = ucp_feed_place,
};

static void *body_begins(uct_link_t *link, unsigned id, const uct_arrival_t *record)
{
    ucp_peer_t *peer = ucp_peer_of(link);
    void *place = placers[id] ? placers[id](peer, record) : NULL;
    return peer->inbound.finish || link->status != UCS_OK ? place : assemble(peer, id, record);
}

static void body_ends(uct_link_t *link)
{
    ucp_peer_t *peer = ucp_peer_of(link);
    void (*finish)(ucp_peer_t *, ucs_status_t) = peer->inbound.finish;
    peer->inbound.finish = NULL;
    if (finish)
        finish(peer, UCS_OK);
}

/* The offer is one or the other's, or is being received already. */
static void fetch_asked(uct_link_t *link, const uct_arrival_t *record)
{
    ucp_tag_fetch(ucp_peer_of(link), ucp_read_word(record->header));
    ucp_am_fetch(ucp_peer_of(link), ucp_read_word(record->header));
}

const uct_upcalls_t ucp_upcalls = {
    .handlers =
        {
            [UCP_RECORD_FETCH] = {sizeof(uint64_t), fetch_asked},
            [UCP_RECORD_CREDIT] = {sizeof(uint64_t), ucp_credit_granted},
            [UCP_RECORD_OPEN] = {sizeof(ucp_channel_t), ucp_client_opened},
            [UCP_RECORD_CLOSE] = {sizeof(ucp_channel_t), ucp_ep_closed_by_peer},
            [UCP_RECORD_FLUSH] = {sizeof(ucp_question_t), ucp_flush_asked},
            [UCP_RECORD_FLUSHED] = {sizeof(ucp_question_t), ucp_flush_answered},
            [UCP_RECORD_FAULT] = {sizeof(ucp_refusal_t), ucp_flush_refused},
            [UCP_RECORD_TAG] = {sizeof(ucp_tag_t), ucp_tag_arrived},
            [UCP_RECORD_TAG_OFFER] = {0, ucp_tag_offered},
            [UCP_RECORD_CANCEL] = {sizeof(uint64_t), ucp_tag_cancelled},
            [UCP_RECORD_AM] = {sizeof(ucp_am_header_t), ucp_am_arrived},
            [UCP_RECORD_AM_OFFER] = {0, ucp_am_offered},
            [UCP_RECORD_STREAM] = {sizeof(ucp_channel_t), ucp_stream_arrived},
            [UCP_RECORD_STREAM_ASK] = {sizeof(ucp_credit_note_t), ucp_stream_asked},
            [UCP_RECORD_STREAM_GRANT] = {sizeof(ucp_credit_note_t), ucp_stream_granted},
            [UCP_RECORD_AM_ASK] = {sizeof(ucp_credit_note_t), ucp_am_asked},
            [UCP_RECORD_AM_GRANT] = {sizeof(ucp_credit_note_t), ucp_am_granted},
            [UCP_RECORD_INVITE] = {0, ucp_rndv_invited},
            [UCP_RECORD_DECLINE] = {sizeof(ucp_verdict_t), ucp_rndv_declined},
            [UCP_RECORD_MOVED] = {offsetof(ucp_moved_t, confirm_to), ucp_direct_moved},
            [UCP_RECORD_DATA] = {sizeof(ucp_data_header_t), ucp_data_arrived},
            [UCP_RECORD_FEED] = {sizeof(ucp_data_header_t), ucp_feed_arrived},
            [UCP_RECORD_END] = {sizeof(ucp_verdict_t), ucp_transfer_ended},
            [UCP_RECORD_LOAN] = {0, ucp_relay_lent},
            [UCP_RECORD_RETURN] = {sizeof(ucp_return_t), ucp_relay_returned},
            [UCP_RECORD_PUT] = {sizeof(ucp_access_t), ucp_target_put},
            [UCP_RECORD_GET] = {sizeof(ucp_get_header_t), ucp_target_get},
            [UCP_RECORD_ATOMIC] = {sizeof(ucp_atomic_header_t), ucp_target_atomic},
            [UCP_RECORD_ACCESS_LOAN] = {0, ucp_target_borrow},
        },
    .body_begins = body_begins,
    .body_ends = body_ends,
    .connected = ucp_peer_connected,
    .unreachable = ucp_peer_unreachable,
    .broken = ucp_peer_broken,
    .call_changed = ucp_call_changed,
};
