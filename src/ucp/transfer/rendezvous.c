/* RTS and CTS: announcing a message, and starting to move it as the planner says. */
#include "ucp/transfer/transfer.h"

#include "ucs/sys/cpu.h"

#include <inttypes.h>

/* Well past a core's own cache. */
#define BULK_MIN (4 * UCS_MIB)

/* After a one-way stream of this many messages, the hop that is saved by copying them here has been
 * worth more than any change of copier costs. */
enum {
    ONE_WAY_MIN = 512,
    ONE_WAY_MAX = 2 * ONE_WAY_MIN
};

static ucs_rndv_scheme_t scheme_of(const ucp_peer_t *peer)
{
    return ucp_worker_settings(peer->worker)->rndv_scheme;
}

static uct_iface_t *direct_for(ucp_peer_t *peer, const ucp_data_t *data)
{
    bool suitable = data->layout == UCP_DATATYPE_CONTIG && data->length;
    int id = ucp_paths_rndv_direct(&peer->paths, ucp_worker_settings(peer->worker), data->memory);
    return suitable && id >= 0 ? uct_worker_iface(&peer->worker->uct, id) : NULL;
}

/* Copying all of a key is several times faster than copying a part of unknown length. */
static void copy_key(uct_key_t *to, const uct_key_t *from)
{
    if (from->length)
        *to = *from;
    else
        memcpy(to, from, offsetof(uct_key_t, bytes));
}

static bool pack_key(ucp_transfer_t *transfer, uct_key_t *key)
{
    const uct_iface_t *iface = transfer->iface;
    if (transfer->holds_key) { /* a receiver that falls back sends another CTS */
        copy_key(key, &transfer->own_key);
        return true;
    }
    key->transport = iface->id;
    unsigned access = transfer->sending ? UCT_ACCESS_READ : UCT_ACCESS_WRITE;
    if (iface->ops.copier.pack_key(iface->worker->context, transfer->request->data.buffer,
                                   transfer->length, access, key) != UCS_OK) {
        key->length = 0;
        return false;
    }
    transfer->holds_key = iface->ops.copier.keys_need_release;
    if (transfer->holds_key)
        copy_key(&transfer->own_key, key);
    return true;
}

static uct_copier_t copier_for(const ucp_transfer_t *transfer, const uct_key_t *key)
{
    uct_iface_t *iface = transfer->iface;
    if (!iface || key->transport != iface->id)
        return UCT_COPIER_NONE;
    return iface->ops.copier.who_copies(iface, transfer->peer->link, key,
                                        transfer->request->data.buffer, transfer->length);
}

static bool suits_relay(const ucp_transfer_t *transfer)
{
    return transfer->length >= ucp_plan_relay_from(scheme_of(transfer->peer)) &&
           transfer->request->data.layout == UCP_DATATYPE_CONTIG;
}

static uct_iface_t *stager_for(const ucp_transfer_t *transfer)
{
    ucs_memory_type_t memory = transfer->request->data.memory;
    return memory == UCS_MEMORY_TYPE_HOST ? NULL : ucp_stager(transfer->peer->worker, memory);
}

/* Lets the lender of host buffers share the copying between them and the borrower's own. */
static void help_borrower(ucp_transfer_t *transfer, const uct_key_t *key, uint64_t address)
{
    uct_iface_t *iface = ucp_peer_direct(transfer->peer, UCS_MEMORY_TYPE_HOST);
    transfer->may_copy = iface && key->transport == iface->id &&
                         iface->ops.copier.who_copies(iface, transfer->peer->link, key, NULL,
                                                      UCT_STAGE_SIZE) == UCT_COPIER_BOTH;
    transfer->far_address = address;
    copy_key(&transfer->key, key);
}

/* The sender. */

static void allow_direct_copies(ucp_transfer_t *transfer, ucp_rts_t *rts)
{
    ucp_peer_t *peer = transfer->peer;
    if (transfer->request->data.memory != UCS_MEMORY_TYPE_HOST)
        peer->bulk->one_way_run = 0;
    rts->key.transport = transfer->iface->id;
    rts->address = (uintptr_t)transfer->request->data.buffer;
    if (scheme_of(peer) != UCS_RNDV_GET)
        rts->flags |= UCP_RTS_PUSHABLE;

    /* Within a process, reading a buffer that was withdrawn and freed would be a crash. */
    bool safe = transfer->claim || peer->link->peer.process != peer->worker->uct.identity.process;
    if (safe && scheme_of(peer) != UCS_RNDV_PUT && pack_key(transfer, &rts->key))
        rts->flags |= UCP_RTS_PULLABLE;
    if (scheme_of(peer) == UCS_RNDV_AUTO && ucp_feed_choose(transfer))
        rts->flags |= UCP_RTS_FEEDS;
}

size_t ucp_rndv_make_rts(ucp_request_t *request, ucp_rts_t *rts, bool small)
{
    ucp_ep_t *ep = request->ep;
    ucp_transfer_t *transfer = ucp_transfer_new(ep->peer, request, true);
    if (!transfer)
        return 0;
    transfer->counter = &ep->peer->traffic[UCP_PROTOCOL_RNDV_COPY];
    if (!small)
        ucp_ep_set_aside(request);

    memset(rts, 0, offsetof(ucp_rts_t, key.bytes));
    rts->transfer = transfer->id;
    rts->length = transfer->length;
    rts->flags = small ? UCP_RTS_SMALL : 0;
    if (suits_relay(transfer))
        rts->flags |= ucp_data_is_plain(&request->data) ? UCP_RTS_BORROWS : UCP_RTS_LENDS;
    request->rts = transfer->id;
    ucp_trace(request, "sends an RTS for %zu bytes of %s memory", transfer->length,
              ucs_memory_type_names[request->data.memory]);
    ucp_claim_open(transfer);
    if (transfer->claim) {
        rts->flags |= UCP_RTS_CLAIMED;
        rts->claim = transfer->claim - ep->peer->link->own_claims;
        rts->generation = transfer->generation;
    }
    transfer->iface = direct_for(ep->peer, &request->data);
    if (transfer->iface)
        allow_direct_copies(transfer, rts);
    return offsetof(ucp_rts_t, key) + ucp_key_size(&rts->key);
}

static void send_pipelined(ucp_transfer_t *transfer)
{
    if (ucp_data_is_plain(&transfer->request->data))
        ucp_paths_doubt_direct(&transfer->peer->paths);
    transfer->counter = &transfer->peer->traffic[UCP_PROTOCOL_RNDV_COPY];
    ucp_data_header_t header = {.transfer = transfer->far_id};
    ucp_pipeline_send(transfer, UCP_RECORD_DATA, &header, sizeof(header));
}

static void send_relayed(ucp_transfer_t *transfer, const ucp_cts_t *cts)
{
    ucp_peer_t *peer = transfer->peer;
    transfer->relay = cts->relay;
    transfer->may_copy = false;
    transfer->counter = &peer->traffic[UCP_PROTOCOL_RNDV_RELAY];
    if (cts->relay == UCP_RELAY_RECEIVER_HOST) {
        transfer->mode = UCP_TRANSFER_RELAYED;
    } else if (cts->relay == UCP_RELAY_SENDER_HOST) {
        if (cts->address)
            help_borrower(transfer, &cts->key, cts->address);
        ucp_relay_lend(transfer, stager_for(transfer));
    } else {
        transfer->counter = &peer->worker->traffic[transfer->iface->id][UCP_PROTOCOL_RNDV_RELAY];
        ucp_relay_lend(transfer, transfer->iface);
    }
}

static bool fits_rts(const ucp_transfer_t *transfer, const ucp_cts_t *cts)
{
    if (!transfer->sending || transfer->mode == UCP_TRANSFER_PIPELINED || transfer->lender ||
        !cts->length || cts->length > transfer->length || cts->chunk > cts->length)
        return false;
    if (cts->chunk)
        return transfer->mode == UCP_TRANSFER_RTS_SENT &&
               (!cts->fed || (transfer->timed && cts->chunk <= UCP_FEED_CHUNK));
    if (cts->relay == UCP_RELAY_NONE)
        return true;
    if (!suits_relay(transfer) || transfer->relay != UCP_RELAY_NONE)
        return false;
    bool on_device = !ucp_data_is_plain(&transfer->request->data);
    if (cts->relay == UCP_RELAY_SENDER_DEVICE)
        return on_device && transfer->iface;
    /* A loan names memory of this host, so only a peer that may share it is asked for one. */
    return cts->relay == (on_device ? UCP_RELAY_SENDER_HOST : UCP_RELAY_RECEIVER_HOST) &&
           uct_transports[transfer->peer->transport]->shares_mappings;
}

void ucp_rndv_cts_arrived(uct_link_t *link, const uct_arrival_t *record)
{
    ucp_peer_t *peer = ucp_peer_of(link);
    ucp_cts_t cts;
    if (!ucp_take_keyed(link, record, &cts, offsetof(ucp_cts_t, key), "a malformed CTS"))
        return;
    ucp_transfer_t *transfer = ucp_transfer_find(peer, cts.transfer);
    if (!transfer || transfer->status != UCS_OK) {
        ucp_peer_tell_verdict(peer, UCP_RECORD_END, cts.reply_to, UCS_ERR_CONNECTION_RESET);
        return;
    }
    if (!fits_rts(transfer, &cts)) {
        uct_link_violation(link, "a CTS that does not fit the RTS");
        return;
    }

    ucp_trace(transfer->request, "is cleared to send");
    transfer->request->rts = 0;
    transfer->far_id = cts.reply_to;
    transfer->length = cts.length;
    if (!cts.chunk) {
        if (cts.relay)
            send_relayed(transfer, &cts);
        else
            send_pipelined(transfer);
        return;
    }
    transfer->mode = UCP_TRANSFER_DIRECT;
    if (copier_for(transfer, &cts.key) == UCT_COPIER_NONE) {
        ucp_peer_tell_verdict(peer, UCP_RECORD_DECLINE, transfer->far_id, UCS_OK);
        return;
    }
    transfer->may_copy = true;
    transfer->shared = transfer->claim;
    transfer->chunk = cts.chunk;
    transfer->far_address = cts.address;
    copy_key(&transfer->key, &cts.key);
    transfer->fed = cts.fed;
    if (transfer->fed)
        transfer->counter = &peer->traffic[UCP_PROTOCOL_RNDV_FED];
    ucp_transfer_schedule(transfer, transfer->fed ? ucp_feed_step : ucp_direct_step);
}

/* The receiver. */

/* A closing worker waits for the writes that it has cleared, but cannot wait for a sibling, which
 * may need this very thread. So a sibling gets only those that end in its call, or can be stopped.
 */
static bool may_send_cts(const ucp_transfer_t *transfer)
{
    return !ucp_peer_is_sibling(transfer->peer) || ucp_transfer_ends_with_link(transfer) ||
           (transfer->claim && ucp_data_is_plain(&transfer->request->data));
}

/* With no chunk size, the CTS is for the transfer's relay, or for DATA. */
static bool send_cts(ucp_transfer_t *transfer, size_t chunk)
{
    ucp_cts_t header;
    memset(&header, 0, offsetof(ucp_cts_t, key.bytes));
    header.transfer = transfer->far_id;
    header.reply_to = transfer->id;
    header.length = transfer->length;
    header.chunk = chunk;
    if (chunk) {
        if (!pack_key(transfer, &header.key))
            return false;
        header.address = (uintptr_t)transfer->request->data.buffer;
        header.fed = transfer->fed;
        transfer->chunk = chunk;
        transfer->sender_may_write = true;
        transfer->shared = transfer->claim;
    } else if ((header.relay = transfer->relay) == UCP_RELAY_SENDER_HOST && transfer->iface &&
               scheme_of(transfer->peer) != UCS_RNDV_GET && !ucp_peer_is_sibling(transfer->peer) &&
               pack_key(transfer, &header.key)) {
        header.address = (uintptr_t)transfer->request->data.buffer;
        transfer->sender_may_write = true;
    }
    ucp_peer_tell(transfer->peer, UCP_RECORD_CTS, &header,
                  offsetof(ucp_cts_t, key) + ucp_key_size(&header.key));
    return true;
}

void ucp_rndv_fall_back(ucp_transfer_t *transfer)
{
    if (transfer->shared)
        ucp_claim_rest(transfer);
    ucs_list_remove(&transfer->node);
    if (transfer->mode == UCP_TRANSFER_RELAYED)
        transfer->relay = UCP_RELAY_NONE;
    transfer->mode = transfer->relay ? UCP_TRANSFER_RELAYED : UCP_TRANSFER_PIPELINED;
    transfer->may_copy = transfer->sender_may_write = transfer->shared = transfer->unconfirmed =
        false;
    transfer->moved = 0;
    ucp_trace(transfer->request, "asks for the data %s",
              transfer->relay ? "by staging buffers" : "through the link");
    send_cts(transfer, 0);
}

static void receive_indirectly(ucp_transfer_t *transfer, const ucp_rts_t *rts)
{
    ucp_rndv_fall_back(transfer);
    if (transfer->relay != UCP_RELAY_RECEIVER_HOST)
        return;
    if (rts->flags & UCP_RTS_PULLABLE && transfer->claim)
        help_borrower(transfer, &rts->key, rts->address);
    ucp_relay_lend(transfer, stager_for(transfer));
}

/* Counts the message. One that comes alone counts against a stream: ranks in a ring also send one
 * way, but wait at each step, and then every further process that copies costs them all a turn. */
static bool continues_stream(const ucp_transfer_t *transfer)
{
    ucp_peer_t *peer = transfer->peer;
    if (peer->bulk->accepted > transfer->accepted)
        peer->bulk->one_way_run += peer->bulk->one_way_run < ONE_WAY_MAX;
    else
        peer->bulk->one_way_run -= peer->bulk->one_way_run > 0;
    return peer->bulk->one_way_run > ONE_WAY_MIN;
}

static bool has_host_buffers(const ucp_transfer_t *transfer)
{
    const ucp_peer_t *peer = transfer->peer;
    if (!uct_transports[peer->transport]->shares_mappings || peer->bulk->relay.unmappable)
        return false;
    if (transfer->request->data.memory == UCS_MEMORY_TYPE_HOST)
        return true; /* they are the sender's */
    const uct_iface_t *stager = stager_for(transfer);
    return stager && stager->ops.memory.has_buffers;
}

static ucp_rndv_facts_t gather_facts(const ucp_transfer_t *transfer, const ucp_rts_t *rts)
{
    ucp_rndv_facts_t facts = {
        .scheme = scheme_of(transfer->peer),
        .length = transfer->length,
        .from_device = rts->flags & UCP_RTS_LENDS,
        .to_device = transfer->request->data.memory != UCS_MEMORY_TYPE_HOST,
        .contiguous = rts->flags & (UCP_RTS_LENDS | UCP_RTS_BORROWS) && suits_relay(transfer),
    };
    if (facts.contiguous && facts.from_device != facts.to_device)
        facts.host_buffers = has_host_buffers(transfer);
    if (!transfer->iface || rts->key.transport != transfer->iface->id)
        return facts;

    facts.has_key = rts->flags & UCP_RTS_PULLABLE;
    facts.copier = facts.has_key ? copier_for(transfer, &rts->key) : UCT_COPIER_NONE;
    facts.sender_can_put = rts->flags & UCP_RTS_PUSHABLE && may_send_cts(transfer);
    facts.has_claim_word = transfer->claim;
    facts.sender_feeds = rts->flags & UCP_RTS_FEEDS;
    facts.one_way =
        facts.sender_can_put && facts.copier == UCT_COPIER_PEER && continues_stream(transfer);
    facts.device_buffers = transfer->iface->ops.memory.has_buffers;
    return facts;
}

/* Returns false if neither side can copy directly. */
static bool receive_directly(ucp_transfer_t *transfer, const ucp_rts_t *rts, ucp_plan_t plan)
{
    if (plan.copy == UCP_PLAN_INDIRECT)
        return false;
    if (plan.copy == UCP_PLAN_PUT)
        return send_cts(transfer, plan.chunk);

    transfer->may_copy = true;
    transfer->far_address = rts->address;
    copy_key(&transfer->key, &rts->key);
    transfer->fed = plan.copy == UCP_PLAN_FED;
    bool cts_sent = plan.copy != UCP_PLAN_GET && send_cts(transfer, plan.chunk);
    if (transfer->fed)
        ucp_feed_await(transfer);
    else if (!cts_sent || plan.copy == UCP_PLAN_BOTH)
        ucp_transfer_schedule(transfer, ucp_direct_step);
    else if (transfer->shared)
        ucp_transfer_stand_by(transfer, UCP_STAND_BY_TIME, ucp_direct_step);
    return true;
}

void ucp_rndv_accept(ucp_peer_t *peer, const ucp_rts_t *rts, ucp_request_t *request)
{
    size_t length = ucs_min(rts->length, request->data.length);
    bool truncated = length < rts->length;
    if (peer->status != UCS_OK || !length) {
        ucp_peer_tell_verdict(peer, UCP_RECORD_END, rts->transfer, UCS_OK);
        ucs_status_t status = rts->length ? peer->status : UCS_OK;
        ucp_request_complete(request, status ?: truncated ? UCS_ERR_MESSAGE_TRUNCATED : UCS_OK);
        return;
    }
    ucp_transfer_t *transfer = ucp_transfer_new(peer, request, false);
    if (!transfer) {
        ucp_peer_tell_verdict(peer, UCP_RECORD_END, rts->transfer, UCS_ERR_NO_MEMORY);
        return;
    }
    ucp_trace(request, "takes %zu bytes by rendezvous from worker %016" PRIx64, length, peer->id);
    transfer->far_id = rts->transfer;
    transfer->length = transfer->chunk = transfer->accepted = length;
    peer->bulk->accepted += length;
    transfer->in_bulk = peer->bulk->accepted >= BULK_MIN && ucs_cpu_shares_slowly();
    transfer->truncated = truncated;
    transfer->mode = UCP_TRANSFER_DIRECT;
    transfer->claim = ucp_rts_claim(peer, rts);
    transfer->generation = rts->generation;
    if (rts->flags & (UCP_RTS_PULLABLE | UCP_RTS_PUSHABLE | UCP_RTS_LENDS))
        transfer->iface = direct_for(peer, &request->data);
    ucp_rndv_facts_t facts = gather_facts(transfer, rts);
    ucp_plan_t plan = ucp_plan(&facts);
    transfer->relay = plan.relay;
    if (!receive_directly(transfer, rts, plan))
        receive_indirectly(transfer, rts);
}

void ucp_rndv_declined(uct_link_t *link, const uct_arrival_t *record)
{
    const ucp_verdict_t *verdict = record->header;
    ucp_transfer_t *transfer = ucp_transfer_find(ucp_peer_of(link), verdict->subject);
    if (!transfer || !transfer->sender_may_write || transfer->mode != UCP_TRANSFER_DIRECT)
        return;
    transfer->sender_may_write = false;
    if (transfer->status != UCS_OK) {
        ucp_transfer_settle(transfer);
    } else if (verdict->status == UCS_OK && transfer->may_copy) {
        ucp_transfer_schedule(transfer, ucp_direct_step);
    } else if (transfer->copying) {
        transfer->may_copy = false; /* it falls back when that copy ends */
    } else {
        ucp_rndv_fall_back(transfer);
    }
}
