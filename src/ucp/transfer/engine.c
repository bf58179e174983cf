/* Which transfer runs, and which chunks it begins. */
#include "ucp/transfer/rendezvous.h"
#include "ucp/transfer/stripe.h"

#include <inttypes.h>

/* Staging buffers that nobody has returned for this long are with a peer that is busy elsewhere. */
#define BUFFER_PATIENCE UCS_SECOND

/* What the CPU packs at a time, which stays in its cache. */
#define PACKED_CHUNK (64 * UCS_KIB)

/* How often a transfer looks whether the stripe lane that it waits for is up. */
#define LANE_POLL_TIME (50 * UCS_MICROSECOND)

/* After a small message. They outlast the wait for its answer. */
enum {
    SHORT_STEPS = 4
};

/* How many chunks a transfer has in flight. */
static const unsigned windows[] = {[UCP_MOVE_COPIER] = 1,
                                   [UCP_MOVE_HOST_BUFFER] = 12,
                                   [UCP_MOVE_DEVICE_BUFFER] = 12,
                                   [UCP_MOVE_LINK] = 4};

static void enqueue(ucs_list_t *before, ucp_transfer_t *transfer)
{
    ucp_worker_t *worker = transfer->peer->worker;
    ucs_list_append(before, &transfer->node);
    ucp_poller_add(worker, &worker->bulk->poller);
    ucp_transfer_page(transfer);
}

void ucp_transfer_schedule(ucp_transfer_t *transfer)
{
    ucs_list_unlink(&transfer->node);
    enqueue(&transfer->peer->worker->bulk->runnable, transfer);
}

static void schedule_first(ucp_transfer_t *transfer)
{
    ucs_list_unlink(&transfer->node);
    enqueue(transfer->peer->worker->bulk->runnable.next, transfer);
}

void ucp_transfer_stand_by(ucp_transfer_t *transfer, uint64_t delay)
{
    ucs_list_t *queue = &transfer->peer->worker->bulk->standing_by, *later = queue;
    ucs_list_unlink(&transfer->node);
    transfer->deadline = ucs_after(delay);
    while (later->prev != queue &&
           container_of(later->prev, ucp_transfer_t, node)->deadline > transfer->deadline)
        later = later->prev;
    enqueue(later, transfer);
}

/* The pools are shared by all transfers, so one that finds none free waits its turn. */
static void do_without_buffer(ucp_transfer_t *transfer, ucs_status_t status)
{
    ucp_peer_t *peer = transfer->peer;
    if (transfer->plan.tier != UCP_TIER_STAGED) {
        ucp_transfer_fail(transfer, status);
    } else if (status == UCS_ERR_BUSY &&
               ucs_now() - peer->worker->bulk->buffer_found_at < BUFFER_PATIENCE) {
        ucp_staging_await_buffer(transfer);
    } else if (!transfer->chunk_count) {
        if (status == UCS_ERR_BUSY && !peer->bulk->staging.crowded_out)
            ucs_diag("a peer that makes no progress holds the staging buffers, so GPU data for "
                     "worker %016" PRIx64 " goes through the link",
                     peer->id);
        peer->bulk->staging.crowded_out |= status == UCS_ERR_BUSY;
        ucp_transfer_refuse(transfer, status);
    }
}

/* Puts and gets go further in a step, as the call that posts them may be the last for a while. */
static bool steps_as_message(const ucp_transfer_t *transfer)
{
    return transfer->kind == &ucp_rndv_kind && transfer->plan.tier != UCP_TIER_STAGED &&
           ucp_data_is_plain(&transfer->request->data);
}

static size_t step_of(const ucp_transfer_worker_t *bulk)
{
    return bulk->short_steps ? UCP_STEP / UCP_STEP_PARTS : UCP_STEP;
}

/* Short steps cost a tenth of the bandwidth, so they are taken only among small messages. */
static void choose_step(ucp_peer_t *peer)
{
    ucp_transfer_worker_t *bulk = peer->worker->bulk;
    uint64_t sent = peer->traffic[UCP_PROTOCOL_EAGER].messages;
    bulk->short_steps = ucs_max(bulk->short_steps, 1) - 1;
    if (sent != peer->bulk->eager_sent)
        bulk->short_steps = ucs_max(bulk->short_steps, SHORT_STEPS);
    peer->bulk->eager_sent = sent;
}

/* Whether small messages will come beside a very long one is not yet known. */
void ucp_transfer_begin_gently(const ucp_transfer_t *transfer)
{
    if (transfer->length >= 4 * UCP_BYTES_PER_STEP)
        transfer->peer->worker->bulk->short_steps = 2 * SHORT_STEPS;
}

/* A NIC copies by itself, and shared chunks are whole parts of the plan's. */
static size_t direct_chunk_size(const ucp_transfer_t *transfer)
{
    size_t chunk = transfer->plan.chunk;
    size_t most = steps_as_message(transfer) && !ucp_transfer_ends_with_link(transfer)
                      ? step_of(transfer->peer->worker->bulk)
                      : SIZE_MAX;
    if (!ucp_transfer_is_shared(transfer))
        return ucs_min(chunk, most);
    bool has_parts = transfer->plan.sender == UCP_MOVE_COPIER && chunk <= UCP_STEP / UCP_STEP_PARTS;
    return has_parts ? ucs_min(most / chunk, UCP_STEP_PARTS) * chunk : chunk;
}

/* A staging pool may shorten it. */
static size_t chunk_size(const ucp_transfer_t *transfer)
{
    const ucp_data_t *data = &transfer->request->data;
    if (transfer->plan.tier != UCP_TIER_LINK)
        return transfer->plan.tier == UCP_TIER_DIRECT ? direct_chunk_size(transfer) : SIZE_MAX;
    unsigned lanes = ucp_stripes_for(transfer);
    if (lanes && data->memory == UCS_MEMORY_TYPE_HOST)
        return ucs_min(
            ucs_max((transfer->length - 1) / lanes + 1, ucp_striped_from(transfer->peer) / 2),
            UCT_STAGE_SIZE);
    if (data->memory == UCS_MEMORY_TYPE_HOST) {
        /* Each chunk of a list is a system call, unless the link is a ring, which must hold it. */
        bool is_ring = transfer->peer->link->iface->ops.lane.rivals_copier;
        bool is_long = ucp_data_is_plain(data) || (ucp_data_is_scattered_on_host(data) && !is_ring);
        return is_long ? UCT_STAGE_SIZE : PACKED_CHUNK;
    }
    /* A few chunks, so that the device and the link work at once. */
    return ucs_min(ucs_max(transfer->length / 4, PACKED_CHUNK), UCT_STAGE_SIZE);
}

/* Returns its length, or zero if it could not begin. */
static size_t begin_chunk(ucp_transfer_t *transfer)
{
    ucp_chunk_t *chunk = ucp_chunk_new(transfer, transfer->next, 0, ucp_transfer_move(transfer));
    if (unlikely(!chunk)) {
        ucp_transfer_fail(transfer, UCS_ERR_NO_MEMORY);
        return 0;
    }
    size_t size = chunk_size(transfer);
    chunk->length = ucp_transfer_is_shared(transfer)
                        ? ucp_claim_chunks(transfer, size / transfer->plan.chunk, &chunk->offset)
                        : ucs_min(size, transfer->length - chunk->offset);
    if (!chunk->length)
        transfer->next = transfer->length;
    chunk->striped = ucp_stripes_for(transfer);
    ucs_status_t status = chunk->length ? ucp_staging_get(chunk) : UCS_OK;
    size_t length = chunk->length;
    if (unlikely(status != UCS_OK || !length)) {
        ucp_chunk_free(chunk);
        if (status != UCS_OK)
            do_without_buffer(transfer, status);
        return 0;
    }
    if (transfer->plan.tier == UCP_TIER_STAGED)
        transfer->peer->worker->bulk->buffer_found_at = ucs_now();
    transfer->next += length;
    ucp_chunk_advance(chunk, UCS_OK);
    if (transfer->credit && transfer->state == UCP_TRANSFER_MOVING)
        ucp_credit_spend(transfer->credit, length, transfer->peer->link, UCP_RECORD_STREAM_ASK,
                         ucp_ep_far_channel(transfer->request->ep));
    return length;
}

static unsigned window_of(const ucp_transfer_t *transfer)
{
    unsigned lanes = ucp_stripes_for(transfer);
    if (lanes) /* only a device's chunks hold memory while they are on their way */
        return transfer->request->data.memory == UCS_MEMORY_TYPE_HOST ? UCP_STRIPE_SLOTS
                                                                      : 4 + 2 * lanes;
    /* Behind a queued chunk, the next could not be gathered. */
    return ucp_transfer_move(transfer) && ucp_data_is_gathered(&transfer->request->data)
               ? 1
               : windows[ucp_transfer_move(transfer)];
}

static bool may_begin_chunk(const ucp_transfer_t *transfer)
{
    return transfer->state == UCP_TRANSFER_MOVING && transfer->next < transfer->length &&
           transfer->moved < transfer->length && transfer->chunk_count < window_of(transfer) &&
           (!transfer->credit || ucp_request_has_credit(transfer->request, transfer->credit));
}

/* One that has its turn keeps it for several steps, or the first of many messages would be as
 * late as the last. */
static size_t begin_chunks(ucp_transfer_t *transfer, bool has_turn)
{
    size_t step =
        steps_as_message(transfer) ? step_of(transfer->peer->worker->bulk) : UCP_BYTES_PER_STEP;
    size_t turn = transfer->next / UCP_BYTES_PER_STEP;
    bool on_host = transfer->request->data.memory == UCS_MEMORY_TYPE_HOST;
    size_t work = 0;
    while (may_begin_chunk(transfer)) {
        bool by_ring = ucp_transfer_move(transfer) == UCP_MOVE_LINK && transfer->trial.by_ring;
        if (work >= step || (by_ring && !ucp_ring_copy_admits(transfer))) {
            if (has_turn && work >= step && transfer->next / UCP_BYTES_PER_STEP == turn)
                schedule_first(transfer);
            else
                ucp_transfer_schedule(transfer);
            /* Our application may not call progress again soon. */
            if (transfer->sending)
                ucp_transfer_report(transfer);
            break;
        }
        size_t length = ucp_staging_admits(transfer) ? begin_chunk(transfer) : 0;
        if (!length)
            break;
        work += on_host && !ucp_stripes_for(transfer) ? length : UCS_KIB;
    }
    return work;
}

/* Returns whether it copied one. */
static bool help_peer(ucp_transfer_t *transfer)
{
    ucs_list_for_each (ucp_chunk_t, chunk, &transfer->chunks, node) {
        if (chunk->holder == UCP_HOLDER_ENGINE && ucp_chunk_help_peer(chunk)) {
            if (transfer->state == UCP_TRANSFER_MOVING)
                ucp_transfer_schedule(transfer);
            return true;
        }
    }
    return false;
}

/* How long it leaves the work to the sender, or waits for a better way. */
static uint64_t patience_of(ucp_transfer_t *transfer)
{
    if (transfer->plan.sender != UCP_MOVE_LINK)
        return 0;
    if (!transfer->sending)
        return ucp_ring_copy_patience(transfer, false);
    return ucp_stripes_are_awaited(transfer) ? LANE_POLL_TIME : 0;
}

static size_t run(ucp_transfer_t *transfer, bool has_turn)
{
    ucs_list_remove(&transfer->node);
    ucp_worker_t *worker = transfer->peer->worker;
    if (transfer->sending && ucp_data_must_wait(&transfer->request->data, worker)) {
        enqueue(&worker->bulk->packing, transfer);
        return 0;
    }
    uint64_t patience = patience_of(transfer);
    if (patience) {
        ucp_transfer_stand_by(transfer, patience);
        return 0;
    }
    uint64_t start = transfer->trial.timed ? ucs_now() : 0;
    size_t work = begin_chunks(transfer, has_turn);
    if (start && work)
        transfer->trial.busy_ns += ucs_now() - start;
    if (transfer->plan.tier == UCP_TIER_STAGED && help_peer(transfer))
        work = UCP_BYTES_PER_STEP;
    ucp_transfer_settle(transfer);
    return work;
}

size_t ucp_transfer_run(ucp_transfer_t *transfer)
{
    return run(transfer, false);
}

unsigned ucp_transfers_progress(ucp_worker_t *worker)
{
    ucp_transfer_worker_t *bulk = worker->bulk;
    /* The application hears of what came during one step before the next begins. */
    bool pauses = bulk->has_stepped && worker->has_news;
    bulk->has_stepped = false;
    if (pauses)
        return 1;

    uint64_t now = ucs_list_empty(&bulk->standing_by) ? 0 : ucs_now();
    ucs_list_for_each (ucp_transfer_t, transfer, &bulk->standing_by, node) {
        if (transfer->deadline > now)
            break;
        ucp_transfer_schedule(transfer);
    }

    while (!worker->uct.in_background && !ucs_list_empty(&bulk->packing))
        ucp_transfer_schedule(ucs_list_first(&bulk->packing, ucp_transfer_t, node));

    if (!ucs_list_empty(&bulk->runnable))
        choose_step(ucs_list_first(&bulk->runnable, ucp_transfer_t, node)->peer);

    unsigned count = !ucs_list_empty(&bulk->lines) && ucp_lines_progress(worker);

    /* Each runs once: one that is scheduled again goes behind this mark. */
    ucs_list_t mark;
    ucs_list_append(&bulk->runnable, &mark);
    size_t work = 0;
    for (; work < step_of(bulk) && bulk->runnable.next != &mark; count++)
        work += run(ucs_list_first(&bulk->runnable, ucp_transfer_t, node), true);
    ucs_list_unlink(&mark);
    unsigned striped = ucs_list_empty(&bulk->striping) ? 0 : ucp_stripes_progress(worker);

    if (!bulk->poller.is_busy(worker) && ucs_list_empty(&bulk->packing))
        ucs_list_remove(&bulk->poller.node);
    else
        bulk->has_stepped = work >= step_of(bulk) || striped;
    return count + striped;
}
