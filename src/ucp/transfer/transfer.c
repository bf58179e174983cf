#include "ucp/transfer/transfer.h"

#include <inttypes.h>
#include <stdlib.h>

static void abort_request(ucp_request_t *request, ucs_status_t status)
{
    ucp_transfer_abort(request->transfer, status);
}

bool ucp_transfer_cancel(ucp_request_t *request)
{
    if (request->kind != UCP_REQUEST_SEND || request->abort != abort_request)
        return false;
    ucp_transfer_t *transfer = request->transfer;
    if (!request->rts)
        return true;
    request->rts = 0;
    if (request->ep)
        ucp_ep_disown(request);
    bool decided_here = transfer->claim;
    if (decided_here && !ucp_claim_cancel(transfer))
        return true;
    ucp_peer_tell(transfer->peer, UCP_RECORD_CANCEL, &transfer->id, sizeof(transfer->id));
    if (decided_here)
        ucp_transfer_abort(transfer, UCS_ERR_CANCELED);
    return true;
}

ucp_transfer_t *ucp_transfer_new(ucp_peer_t *peer, ucp_request_t *request, bool sending)
{
    ucp_worker_t *worker = peer->worker;
    ucp_transfer_t *transfer = ucs_pool_get(&worker->bulk->transfers);
    uint64_t id = transfer ? ucs_ids_add(&worker->bulk->ids, transfer) : 0;
    if (!id) {
        if (transfer)
            ucs_pool_put(&worker->bulk->transfers, transfer);
        ucp_request_complete(request, UCS_ERR_NO_MEMORY);
        return NULL;
    }
    memset(transfer, 0, offsetof(ucp_transfer_t, header));
    transfer->peer = ucp_peer_hold(peer);
    transfer->request = request;
    transfer->id = id;
    transfer->length = request->data.length;
    transfer->sending = sending;
    ucs_list_init(&transfer->node);
    ucs_list_init(&transfer->loans);
    ucs_list_init(&transfer->chunks);
    ucs_list_append(&peer->bulk->transfers, &transfer->peer_node);
    worker->bulk->count++;
    request->transfer = transfer;
    request->abort = abort_request;
    return transfer;
}

ucp_transfer_t *ucp_transfer_find(ucp_peer_t *peer, uint64_t id)
{
    ucp_transfer_t *transfer = ucs_ids_get(&peer->worker->bulk->ids, id);
    return transfer && transfer->peer == peer ? transfer : NULL;
}

static void enqueue(ucs_list_t *queue, ucp_transfer_t *transfer, void (*step)(ucp_transfer_t *))
{
    transfer->step = step;
    ucs_list_remove(&transfer->node);
    ucs_list_append(queue, &transfer->node);
    ucp_poller_start(transfer->peer->worker, &transfer->peer->worker->bulk->poller);
}

void ucp_transfer_schedule(ucp_transfer_t *transfer, void (*step)(ucp_transfer_t *))
{
    enqueue(&transfer->peer->worker->bulk->runnable, transfer, step);
}

void ucp_transfer_stand_by(ucp_transfer_t *transfer, uint64_t delay, void (*step)(ucp_transfer_t *))
{
    ucs_list_t *queue = &transfer->peer->worker->bulk->standing_by, *later = queue;
    ucs_list_remove(&transfer->node);
    transfer->deadline = ucs_after(delay);
    while (later->prev != queue &&
           container_of(later->prev, ucp_transfer_t, node)->deadline > transfer->deadline)
        later = later->prev;
    enqueue(later, transfer, step);
}

/* What a step may have the CPU copy, in bytes. */
static size_t cost_of_step(const ucp_transfer_t *transfer)
{
    if (transfer->request->data.memory == UCS_MEMORY_TYPE_HOST)
        return transfer->length + 1;
    /* A lender that copies too must look for returns in between, or the borrower runs dry. */
    return transfer->lender && transfer->may_copy ? UCP_BYTES_PER_STEP : UCS_KIB;
}

unsigned ucp_transfers_progress(ucp_worker_t *worker)
{
    uint64_t now = ucs_list_empty(&worker->bulk->standing_by) ? 0 : ucs_now();
    while (!ucs_list_empty(&worker->bulk->standing_by)) {
        ucp_transfer_t *transfer = ucs_list_first(&worker->bulk->standing_by, ucp_transfer_t, node);
        if (transfer->deadline > now)
            break;
        ucp_transfer_schedule(transfer, transfer->step);
    }

    unsigned count = 0;
    for (size_t bytes = 0; bytes < UCP_BYTES_PER_STEP && !ucs_list_empty(&worker->bulk->runnable);
         count++) {
        ucp_transfer_t *transfer =
            container_of(ucs_list_pop(&worker->bulk->runnable), ucp_transfer_t, node);
        bytes += cost_of_step(transfer);
        transfer->step(transfer);
    }
    if (!worker->bulk->poller.is_busy(worker))
        ucs_list_remove(&worker->bulk->poller.node);
    return count;
}

/* What went through the link has left, but the peer may not have it yet. */
static void note_written(const ucp_transfer_t *transfer)
{
    ucp_ep_t *ep = transfer->request->ep;
    ucp_peer_t *peer = transfer->peer;
    if (ep) {
        ucp_ep_note_written(ep, peer->link, transfer->record);
        ucp_ep_mark_busy(ep);
    } else {
        peer->sent_until = *peer->link->written;
    }
}

/* It may outlive its transfer, and if the link breaks, its peer. */
typedef struct {
    uct_record_t record;
    ucp_peer_t *peer;
    uint64_t transfer;
    char header[];
} queued_report_t;

static void report_sent(uct_record_t *record, ucs_status_t status)
{
    queued_report_t *report = container_of(record, queued_report_t, record);
    ucp_transfer_t *transfer =
        status == UCS_OK ? ucp_transfer_find(report->peer, report->transfer) : NULL;
    free(report);
    if (!transfer)
        return;
    transfer->reports_queued--;
    note_written(transfer);
    ucp_transfer_settle(transfer);
}

void ucp_transfer_report(ucp_transfer_t *transfer, ucp_record_id_t id, const void *header,
                         size_t length)
{
    ucp_peer_t *peer = transfer->peer;
    if (!transfer->sending || !peer->link) {
        ucp_peer_tell(peer, id, header, length);
        return;
    }
    if (likely(uct_link_try(peer->link, id | UCT_RECORD_URGENT | UCT_RECORD_LAST_WORD, header,
                            length, NULL, 0))) {
        note_written(transfer);
        return;
    }
    transfer->reports_queued++;
    queued_report_t *report = malloc(sizeof(*report) + length);
    if (!report) {
        ucs_error("out of memory while queueing a record for worker %016" PRIx64, peer->id);
        uct_link_break(peer->link, UCS_ERR_NO_MEMORY);
        return;
    }
    *report = (queued_report_t){
        {.id = id, .header_length = length, .header = report->header, .sent = report_sent},
        peer,
        transfer->id};
    memcpy(report->header, header, length);
    uct_link_post(peer->link, &report->record);
}

static void finish(ucp_transfer_t *transfer)
{
    ucp_peer_t *peer = transfer->peer;
    ucp_worker_t *worker = peer->worker;
    ucs_status_t status = transfer->status;
    ucs_assert(!transfer->copying && !transfer->chunks_in_flight);
    ucs_assert(peer->bulk->accepted >= transfer->accepted);
    peer->bulk->accepted -= transfer->accepted;
    if (transfer->sending)
        ucp_claim_close(transfer);
    if (transfer->fed || transfer->timed)
        ucp_feed_end(transfer);
    if (transfer->holds_key)
        transfer->iface->ops.copier.release_key(worker->uct.context, &transfer->own_key);
    if (status != UCS_OK && transfer->far_id && peer->status == UCS_OK)
        ucp_peer_tell_verdict(peer, UCP_RECORD_END, transfer->far_id,
                              status == UCS_ERR_CANCELED ? UCS_ERR_CONNECTION_RESET : status);
    if (status == UCS_OK && transfer->sending &&
        (transfer->mode == UCP_TRANSFER_PIPELINED || transfer->fed))
        note_written(transfer);
    if (status == UCS_OK && transfer->counter)
        ucp_traffic_add(transfer->counter, transfer->length);
    if (status == UCS_OK && transfer->truncated)
        status = UCS_ERR_MESSAGE_TRUNCATED;

    ucp_request_t *request = transfer->request;
    if (unlikely(status != UCS_OK) && status != UCS_ERR_CANCELED &&
        request->flags & UCP_REQUEST_ORPHAN)
        worker->orphan_fault = status;
    ucs_list_remove(&transfer->node);
    ucs_list_remove(&transfer->peer_node);
    ucs_ids_remove(&worker->bulk->ids, transfer->id);
    ucs_pool_put(&worker->bulk->transfers, transfer);
    worker->bulk->count--;
    ucp_request_complete(request, status);
    ucp_peer_release(peer);
}

void ucp_transfer_settle(ucp_transfer_t *transfer)
{
    if (transfer->copying || transfer->chunks_in_flight) {
        if (unlikely(transfer->status != UCS_OK) && transfer->lender)
            ucp_relay_release_caller(transfer);
        return;
    }
    bool all_moved = transfer->moved >= transfer->length;
    if (transfer->status == UCS_OK
            ? all_moved && !transfer->unconfirmed && !transfer->reports_queued
            : all_moved || !transfer->sender_may_write)
        finish(transfer);
}

void ucp_transfer_abort(ucp_transfer_t *transfer, ucs_status_t status)
{
    ucp_peer_t *peer = transfer->peer;
    bool first = transfer->status == UCS_OK;
    transfer->status = transfer->status ?: status;
    ucs_list_remove(&transfer->node);
    ucp_relay_stop(transfer);
    ucp_pipeline_stop(transfer);

    /* The buffer stays ours until whatever the sender has claimed is written, or it is dead. */
    if (peer->status != UCS_OK)
        transfer->sender_may_write = false;
    if (transfer->sender_may_write && transfer->shared && first)
        transfer->length = ucp_claim_rest(transfer);
    if (transfer->sending)
        ucp_claim_close(transfer);
    if (peer->status != UCS_OK)
        transfer->claim = NULL; /* it is about to be unmapped */
    ucp_transfer_settle(transfer);
}

void ucp_transfer_ended(uct_link_t *link, const uct_arrival_t *record)
{
    const ucp_verdict_t *verdict = record->header;
    ucp_transfer_t *transfer = ucp_transfer_find(ucp_peer_of(link), verdict->subject);
    if (!transfer)
        return;
    transfer->far_id = 0;
    transfer->sender_may_write = false;
    ucs_status_t status = ucp_verdict_status(verdict);
    if (status == UCS_OK && transfer->sending && transfer->mode == UCP_TRANSFER_RTS_SENT) {
        transfer->length = 0; /* the receiver wants none of it */
        ucp_transfer_settle(transfer);
    } else if (status == UCS_OK && transfer->mode == UCP_TRANSFER_RELAYED && !transfer->lender) {
        transfer->moved = transfer->length;
        ucp_transfer_settle(transfer);
    } else {
        ucp_transfer_abort(transfer, status ?: UCS_ERR_IO_ERROR);
    }
}
