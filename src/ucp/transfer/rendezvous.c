#include "ucp/transfer/rendezvous.h"

#include "ucp/transfer/stripe.h"

#include <inttypes.h>

/* After a one-way stream of this many messages, the hop that is saved by copying them here has been
 * worth more than any change of copier costs. */
enum {
    ONE_WAY_MIN = 512,
    ONE_WAY_MAX = 2 * ONE_WAY_MIN
};

static ucs_rndv_scheme_t scheme_of(const ucp_transfer_t *transfer)
{
    return ucp_worker_settings(transfer->peer->worker)->rndv_scheme;
}

static uct_iface_t *copier_for(const ucp_transfer_t *transfer)
{
    ucp_peer_t *peer = transfer->peer;
    const ucp_data_t *data = &transfer->request->data;
    int id = ucp_paths_rndv_direct(&peer->paths, ucp_worker_settings(peer->worker), data->memory);
    bool suitable = data->layout != UCP_DATATYPE_GENERIC && data->length;
    return suitable && id >= 0 ? uct_worker_iface(&peer->worker->uct, id) : NULL;
}

/* The key of the sender's memory handle, which stays the handle's to release. */
static bool borrow_key(const ucp_transfer_t *transfer, uct_key_t *key)
{
    const ucp_request_t *request = transfer->request;
    if (!(request->flags & UCP_REQUEST_HAS_REGION) ||
        !transfer->copier->ops.copier.has_exact_keys || !transfer->sending ||
        request->data.layout != UCP_DATATYPE_CONTIG)
        return false;
    ucp_regions_t *regions = &request->worker->context->regions;
    pthread_rwlock_rdlock(&regions->lock);
    const uct_key_t *kept =
        ucp_region_key_for(regions, request->region, request->data.buffer, transfer->length, true);
    if (kept)
        ucp_key_copy(key, kept);
    pthread_rwlock_unlock(&regions->lock);
    return kept;
}

/* A peer that stages can help to copy such blocks, as it knows where they are. */
static bool is_paired_on_host(const ucp_data_t *data)
{
    return ucp_data_is_paired(data) && data->memory == UCS_MEMORY_TYPE_HOST;
}

/* Otherwise only a contiguous buffer can have a key. */
static bool pack_key(ucp_transfer_t *transfer, uct_key_t *key)
{
    const uct_iface_t *copier = transfer->copier;
    const ucp_data_t *data = &transfer->request->data;
    if (transfer->holds_key) { /* a receiver that takes the next plan sends another CTS */
        ucp_key_copy(key, &transfer->own_key);
        return true;
    }
    if (borrow_key(transfer, key))
        return true;
    key->transport = copier->id;
    key->length = 0;
    if (is_paired_on_host(data)) /* if their addresses will do */
        return !copier->ops.copier.keys_need_release;
    unsigned access = transfer->sending ? UCT_ACCESS_READ : UCT_ACCESS_WRITE;
    if (data->layout != UCP_DATATYPE_CONTIG ||
        copier->ops.copier.pack_key(copier->worker->context, data->buffer, transfer->length, access,
                                    key) != UCS_OK) {
        key->length = 0;
        return false;
    }
    transfer->holds_key = copier->ops.copier.keys_need_release;
    if (transfer->holds_key)
        ucp_key_copy(&transfer->own_key, key);
    return true;
}

static void keep_key(ucp_transfer_t *transfer, const uct_key_t *key, uint64_t address)
{
    transfer->far_address = address;
    ucp_key_copy(&transfer->far_key, key);
}

static uct_copier_t who_copies(const ucp_transfer_t *transfer, const uct_key_t *key)
{
    ucp_data_t *data = &transfer->request->data;
    return ucp_data_suits_copier(data)
               ? ucp_peer_who_copies(transfer->peer, transfer->copier, key,
                                     ucp_data_piece(data, 0, transfer->length))
               : UCT_COPIER_NONE;
}

/* With a key, the side that stages can share the copying between its buffers and the peer's own. */
static void keep_key_to_help(ucp_transfer_t *transfer, const uct_key_t *key, uint64_t address)
{
    uct_iface_t *copier = ucp_peer_direct(transfer->peer, UCS_MEMORY_TYPE_HOST);
    if (ucp_peer_who_copies(transfer->peer, copier, key,
                            (uct_segment_t){.length = UCT_STAGE_SIZE}) == UCT_COPIER_BOTH)
        keep_key(transfer, key, address);
}

static bool is_stageable(const ucp_transfer_t *transfer)
{
    return transfer->length >= ucp_plan_staged_from(scheme_of(transfer)) &&
           transfer->request->data.layout != UCP_DATATYPE_GENERIC;
}

static bool is_on_device(const ucp_transfer_t *transfer)
{
    return transfer->request->data.memory != UCS_MEMORY_TYPE_HOST;
}

/* The sender. */

static void allow_direct_copies(ucp_transfer_t *transfer, ucp_rts_t *rts)
{
    ucp_peer_t *peer = transfer->peer;
    ucs_rndv_scheme_t scheme = scheme_of(transfer);
    if (is_on_device(transfer))
        peer->bulk->one_way_run = 0;
    rts->key.transport = transfer->copier->id;
    const ucp_data_t *data = &transfer->request->data;
    if (!ucp_data_suits_copier(data) && !is_paired_on_host(data))
        return;
    rts->address = (uintptr_t)data->buffer;
    if (is_paired_on_host(data)) {
        rts->flags |= transfer->claim.word && pack_key(transfer, &rts->key) ? UCP_RTS_PULLABLE : 0;
        return;
    }
    if (scheme != UCS_RNDV_GET)
        rts->flags |= UCP_RTS_PUSHABLE;

    /* Within a process, reading a buffer that was withdrawn and freed would be a crash. */
    bool safe =
        transfer->claim.word || peer->link->peer.process != peer->worker->uct.identity.process;
    if (safe && scheme != UCS_RNDV_PUT && pack_key(transfer, &rts->key))
        rts->flags |= UCP_RTS_PULLABLE;
    if (scheme == UCS_RNDV_AUTO && rts->flags & UCP_RTS_PULLABLE && ucp_ring_copy_choose(transfer))
        rts->flags |= UCP_RTS_PREFERS_RING;
}

size_t ucp_rndv_announce(ucp_transfer_t *transfer, ucp_rts_t *rts)
{
    transfer->kind = &ucp_rndv_kind;
    memset(rts, 0, offsetof(ucp_rts_t, key.bytes));
    rts->transfer = transfer->id;
    rts->length = transfer->length;
    if (is_stageable(transfer))
        rts->flags = is_on_device(transfer) ? UCP_RTS_DEVICE_STAGEABLE : UCP_RTS_HOST_STAGEABLE;
    ucp_trace(transfer->request, "sends an RTS for %zu bytes of %s memory", transfer->length,
              ucs_memory_type_names[transfer->request->data.memory]);
    ucp_claim_open(transfer);
    if (transfer->claim.word) {
        rts->flags |= UCP_RTS_CLAIMED;
        rts->claim = transfer->claim.word - transfer->peer->link->own_claims;
        rts->generation = transfer->claim.generation;
    }
    transfer->copier = copier_for(transfer);
    if (transfer->copier)
        allow_direct_copies(transfer, rts);
    return offsetof(ucp_rts_t, key) + ucp_key_size(&rts->key);
}

size_t ucp_rndv_make_rts(ucp_request_t *request, ucp_rts_t *rts, bool small)
{
    ucp_transfer_t *transfer = ucp_transfer_new_message(request->ep->peer, request, true);
    if (!transfer)
        return 0;
    if (!small)
        ucp_ep_set_aside(request);
    request->rts = transfer->id;
    size_t size = ucp_rndv_announce(transfer, rts);
    rts->flags |= small ? UCP_RTS_SMALL : 0;
    return size;
}

static bool can_follow(const ucp_transfer_t *transfer, const ucp_plan_t *plan)
{
    if (plan->tier == UCP_TIER_DIRECT)
        return plan->chunk && (plan->sender == UCP_MOVE_COPIER ||
                               (plan->sender == UCP_MOVE_LINK && transfer->trial.timed &&
                                plan->chunk <= UCP_RING_CHUNK));
    if (plan->tier != UCP_TIER_STAGED)
        return plan->tier == UCP_TIER_LINK && plan->sender == UCP_MOVE_LINK;
    if (!is_stageable(transfer) || !plan->sender == !plan->receiver)
        return false;
    if (plan->sender == UCP_MOVE_DEVICE_BUFFER)
        return is_on_device(transfer) && transfer->copier;
    /* A buffer's key names memory of this host, so only a peer that may share it has a use for it.
     */
    return (is_on_device(transfer) ? plan->sender : plan->receiver) == UCP_MOVE_HOST_BUFFER &&
           uct_transports[transfer->peer->transport]->shares_mappings;
}

/* Each CTS names a later tier than the last, and none comes while we stage for the receiver. */
static bool fits_rts(const ucp_transfer_t *transfer, const ucp_cts_t *cts)
{
    bool staging = transfer->plan.tier == UCP_TIER_STAGED && transfer->plan.sender;
    return transfer->sending && transfer->kind == &ucp_rndv_kind && !staging && cts->reply_to &&
           (!transfer->far_id || cts->plan.tier > transfer->plan.tier) &&
           cts->offset < cts->length && cts->length <= transfer->length &&
           cts->plan.chunk <= cts->length && can_follow(transfer, &cts->plan);
}

static void decline(ucp_transfer_t *transfer, ucs_status_t status, size_t offset)
{
    transfer->plan.sender = UCP_MOVE_NONE;
    transfer->state = UCP_TRANSFER_MOVING;
    transfer->status = UCS_OK;
    transfer->unreported = 0;
    ucp_peer_tell(transfer->peer, UCP_RECORD_DECLINE,
                  &(ucp_verdict_at_t){{transfer->far_id, status}, offset},
                  sizeof(ucp_verdict_at_t));
}

void ucp_rndv_cts_arrived(uct_link_t *link, const uct_arrival_t *record)
{
    ucp_peer_t *peer = ucp_peer_of(link);
    ucp_cts_t cts;
    if (!ucp_take_keyed(link, record, &cts, offsetof(ucp_cts_t, key), "a malformed CTS"))
        return;
    ucp_transfer_t *transfer = ucp_transfer_find(peer, cts.transfer);
    if (!transfer || transfer->state == UCP_TRANSFER_FAILED) {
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
    transfer->far_address = 0;
    transfer->length = cts.length;
    ucp_transfer_plan(transfer, cts.plan, cts.offset);
    if (cts.plan.tier == UCP_TIER_LINK) {
        if (ucp_data_is_plain(&transfer->request->data))
            ucp_paths_doubt_direct(&peer->paths);
        ucp_stripes_expect(peer, transfer->length);
        ucp_transfer_run(transfer);
    } else if (cts.plan.tier == UCP_TIER_STAGED) {
        if (cts.address && cts.plan.sender == UCP_MOVE_HOST_BUFFER)
            keep_key_to_help(transfer, &cts.key, cts.address);
        ucp_transfer_schedule(transfer);
    } else if (who_copies(transfer, &cts.key) == UCT_COPIER_NONE) {
        decline(transfer, UCS_OK, 0);
    } else {
        keep_key(transfer, &cts.key, cts.address);
        ucp_transfer_schedule(transfer);
    }
}

/* The receiver. */

/* A closing worker waits for the writes that it has cleared, but cannot wait for a sibling, which
 * may need this thread. So a sibling gets only those that end in its call, or can be stopped. */
static bool may_be_written(const ucp_transfer_t *transfer)
{
    const ucp_data_t *data = &transfer->request->data;
    return data->layout == UCP_DATATYPE_CONTIG &&
           (!ucp_peer_is_sibling(transfer->peer) || ucp_transfer_ends_with_link(transfer) ||
            (transfer->claim.word && ucp_data_is_plain(data)));
}

/* Returns false if the plan needs a key that cannot be had. */
static bool send_cts(ucp_transfer_t *transfer)
{
    const ucp_plan_t *plan = &transfer->plan;
    ucp_cts_t cts;
    memset(&cts, 0, offsetof(ucp_cts_t, key.bytes));
    cts.transfer = transfer->far_id;
    cts.reply_to = transfer->id;
    cts.offset = transfer->next;
    cts.length = transfer->length;
    cts.plan = *plan;
    cts.plan.unordered = ucp_data_takes_any_order(&transfer->request->data);
    bool may_help = plan->sender == UCP_MOVE_HOST_BUFFER && scheme_of(transfer) != UCS_RNDV_GET &&
                    !ucp_peer_is_sibling(transfer->peer);
    if ((plan->tier == UCP_TIER_DIRECT || may_help) && transfer->copier &&
        pack_key(transfer, &cts.key)) {
        cts.address = (uintptr_t)transfer->request->data.buffer;
        transfer->peer_may_write = true; /* also under a later plan, until it follows that */
    } else if (plan->tier == UCP_TIER_DIRECT) {
        return false;
    }
    ucp_peer_tell(transfer->peer, ucp_transfer_record(transfer, UCP_RECORD_CTS), &cts,
                  offsetof(ucp_cts_t, key) + ucp_key_size(&cts.key));
    return true;
}

static void take_plan(ucp_transfer_t *transfer, ucp_tier_t first, size_t offset)
{
    ucp_transfer_plan(transfer, ucp_plan(&transfer->facts, first), offset);
    const ucp_plan_t *plan = &transfer->plan;
    bool needs_sender = plan->sender || plan->tier != UCP_TIER_DIRECT;
    if (needs_sender && !send_cts(transfer)) {
        transfer->facts.sender_can_put = false;
        take_plan(transfer, first, offset);
    } else if (plan->receiver && !plan->receiver_waits) {
        ucp_transfer_schedule(transfer);
    } else if (plan->sender == UCP_MOVE_LINK && plan->receiver) {
        ucp_transfer_stand_by(transfer, ucp_ring_copy_patience(transfer, true));
    } else if (plan->receiver && ucp_transfer_is_shared(transfer)) {
        ucp_transfer_stand_by(transfer, UCP_STAND_BY_TIME);
    }
}

/* Counts the message. One that comes alone counts against a stream: ranks in a ring also send one
 * way, but wait at each step, and then every further process that copies costs them all a turn. */
static bool continues_stream(const ucp_transfer_t *transfer)
{
    ucp_transfer_peer_t *peer = transfer->peer->bulk;
    if (peer->accepted > transfer->length)
        peer->one_way_run += peer->one_way_run < ONE_WAY_MAX;
    else
        peer->one_way_run -= peer->one_way_run > 0;
    return peer->one_way_run > ONE_WAY_MIN;
}

bool ucp_rndv_has_host_buffers(const ucp_transfer_t *transfer)
{
    const ucp_peer_t *peer = transfer->peer;
    if (!uct_transports[peer->transport]->shares_mappings || peer->bulk->staging.unmappable)
        return false;
    if (!is_on_device(transfer))
        return true; /* they are the peer's */
    const uct_iface_t *pool = ucp_staging_host_pool(transfer);
    return pool && pool->ops.memory.has_buffers;
}

static void gather_facts(ucp_transfer_t *transfer, const ucp_rts_t *rts)
{
    ucp_facts_t *facts = &transfer->facts;
    transfer->peer->bulk->accepted += transfer->length;
    *facts = (ucp_facts_t){
        .scheme = scheme_of(transfer),
        .length = transfer->length,
        .from_device = rts->flags & UCP_RTS_DEVICE_STAGEABLE,
        .to_device = is_on_device(transfer),
        .stageable = rts->flags & (UCP_RTS_DEVICE_STAGEABLE | UCP_RTS_HOST_STAGEABLE) &&
                     is_stageable(transfer),
    };
    if (facts->stageable && facts->from_device != facts->to_device)
        facts->host_buffers = ucp_rndv_has_host_buffers(transfer);
    bool has_key = rts->flags & UCP_RTS_PULLABLE;
    if (has_key && facts->host_buffers && facts->to_device && transfer->claim.word)
        keep_key_to_help(transfer, &rts->key, rts->address);
    if (!transfer->copier || rts->key.transport != transfer->copier->id)
        return;

    facts->device_buffers = transfer->copier->ops.memory.has_buffers;
    facts->has_key = has_key && ucp_data_suits_copier(&transfer->request->data);
    if (facts->has_key) {
        facts->copier = who_copies(transfer, &rts->key);
        keep_key(transfer, &rts->key, rts->address);
    }
    facts->sender_can_put = rts->flags & UCP_RTS_PUSHABLE && may_be_written(transfer);
    facts->has_claim_word = transfer->claim.word;
    facts->both_ways = transfer->peer->worker->bulk->exchanging;
    facts->prefers_ring = rts->flags & UCP_RTS_PREFERS_RING;
    facts->one_way =
        facts->sender_can_put && facts->copier == UCT_COPIER_PEER && continues_stream(transfer);
}

void ucp_rndv_receive(ucp_transfer_t *transfer, const ucp_rts_t *rts)
{
    transfer->kind = &ucp_rndv_kind;
    transfer->far_id = rts->transfer;
    transfer->far_address = 0;
    transfer->claim.word = ucp_rts_word(transfer->peer, rts);
    transfer->claim.generation = rts->generation;
    bool may_use_copier =
        rts->flags & (UCP_RTS_PULLABLE | UCP_RTS_PUSHABLE | UCP_RTS_DEVICE_STAGEABLE);
    transfer->copier = may_use_copier ? copier_for(transfer) : NULL;
    gather_facts(transfer, rts);
    take_plan(transfer, UCP_TIER_DIRECT, 0);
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
    ucp_transfer_t *transfer = ucp_transfer_new_message(peer, request, false);
    if (!transfer) {
        ucp_peer_tell_verdict(peer, UCP_RECORD_END, rts->transfer, UCS_ERR_NO_MEMORY);
        return;
    }
    ucp_trace(request, "takes %zu bytes by rendezvous from worker %016" PRIx64, length, peer->id);
    request->flags |= truncated ? UCP_REQUEST_TRUNCATED : 0;
    transfer->length = length;
    ucp_rndv_receive(transfer, rts);
}

void ucp_rndv_declined(uct_link_t *link, const uct_arrival_t *record)
{
    const ucp_verdict_at_t header = *(const ucp_verdict_at_t *)record->header;
    ucp_transfer_t *transfer = ucp_transfer_find(ucp_peer_of(link), header.verdict.subject);
    if (!transfer)
        return;
    if (transfer->sending || transfer->kind != &ucp_rndv_kind || !transfer->plan.sender ||
        transfer->plan.tier == UCP_TIER_LINK || header.offset >= transfer->length) {
        uct_link_violation(link, "a DECLINE of no plan that it was given");
        return;
    }
    transfer->peer_may_write = false;
    if (transfer->state == UCP_TRANSFER_MOVING && header.verdict.status == UCS_OK &&
        transfer->plan.receiver) {
        ucp_transfer_schedule(transfer); /* it had not begun, so we copy it all */
        return;
    }
    transfer->next = header.offset;
    ucp_transfer_refuse(transfer, UCS_ERR_UNREACHABLE);
    ucp_transfer_settle(transfer);
}

/* Both sides. */

/* A sender that was closed by force has let go of its buffer, as has a target that unmaps it. */
static ucs_status_t check_key(ucp_transfer_t *transfer)
{
    const ucp_data_t *data = &transfer->request->data;
    const ucp_blocks_t *blocks = ucp_data_blocks(data);
    if (ucp_data_is_paired(data) && blocks->live_secret && *blocks->live_secret != blocks->secret)
        return UCS_ERR_INVALID_ADDR;
    bool withdrawn =
        !transfer->sending && transfer->claim.word && !ucp_claim_is_open(&transfer->claim);
    return withdrawn ? UCS_ERR_CONNECTION_RESET : UCS_OK;
}

/* Where both sides took chunks, neither knows which have moved, so the next plan moves them all. */
static void refused(ucp_transfer_t *transfer)
{
    bool shared = ucp_transfer_is_shared(transfer);
    size_t offset = shared ? 0 : transfer->next;
    if (transfer->sending) {
        decline(transfer, transfer->status, offset);
        return;
    }
    if (shared)
        ucp_claim_rest(transfer);
    /* Under a new id, it is not found by what the sender has yet to say of the old plan. */
    ucp_peer_drop_inbound(transfer->peer, transfer);
    transfer->id = ucs_ids_renew(&transfer->peer->worker->bulk->ids, transfer->id);
    take_plan(transfer, transfer->plan.tier + 1, offset);
}

const ucp_transfer_kind_t ucp_rndv_kind = {ucp_chunk_label_data, check_key, refused};
