/* Copying straight between the two buffers of a rendezvous, on whichever side. */
#include "ucp/transfer/transfer.h"

static bool is_active(const ucp_transfer_t *transfer)
{
    return transfer->status == UCS_OK && transfer->mode == UCP_TRANSFER_DIRECT;
}

static void count_by_share(ucp_transfer_t *transfer)
{
    ucp_protocol_t protocol = !transfer->own                      ? UCP_PROTOCOL_RNDV_GET
                              : transfer->own == transfer->length ? UCP_PROTOCOL_RNDV_PUT
                                                                  : UCP_PROTOCOL_RNDV_BOTH;
    if (transfer->sending && transfer->iface)
        transfer->counter = &transfer->peer->worker->traffic[transfer->iface->id][protocol];
}

static void report(ucp_transfer_t *transfer)
{
    if (!transfer->unreported)
        return;
    transfer->unconfirmed = !transfer->sending && !transfer->claim;
    ucp_fin_t fin = {.transfer = transfer->far_id,
                     .bytes = transfer->unreported,
                     .length = transfer->length,
                     .confirm_to = transfer->unconfirmed ? transfer->id : 0};
    transfer->unreported = 0;
    ucp_transfer_report(transfer, UCP_RECORD_FIN, &fin,
                        fin.confirm_to ? sizeof(fin) : offsetof(ucp_fin_t, confirm_to));
    count_by_share(transfer);
}

/* A sender that was closed by force has let go of its buffer, so what we read may be anything. */
static bool withdrawn(const ucp_transfer_t *transfer)
{
    return !transfer->sending && transfer->claim && !ucp_claim_is_open(transfer);
}

/* Books a copy that has ended. Returns false if the transfer has taken another course. */
static bool book(ucp_transfer_t *transfer, ucs_status_t status)
{
    if (withdrawn(transfer)) {
        transfer->sender_may_write = false; /* as we copied this chunk, it has none in flight */
        ucp_transfer_abort(transfer, UCS_ERR_CONNECTION_RESET);
    } else if (status == UCS_OK && transfer->may_copy) {
        transfer->moved += transfer->copy.length;
        transfer->own += transfer->copy.length;
        transfer->own_directly += transfer->copy.length;
        transfer->unreported += transfer->copy.length;
        return true;
    } else if (transfer->sending) {
        transfer->may_copy = false;
        ucp_peer_tell_verdict(transfer->peer, UCP_RECORD_DECLINE, transfer->far_id, status);
    } else {
        ucp_rndv_fall_back(transfer);
    }
    return false;
}

static void copy_ended(uct_copy_t *copy, ucs_status_t status)
{
    ucp_transfer_t *transfer = container_of(copy, ucp_transfer_t, copy);
    transfer->copying = false;
    if (transfer->status != UCS_OK) {
        transfer->moved += copy->length;
        ucp_transfer_settle(transfer);
    } else if (transfer->mode == UCP_TRANSFER_PIPELINED) {
        ucp_transfer_schedule(transfer, transfer->step);
    } else if (book(transfer, status)) {
        ucp_direct_step(transfer);
    }
}

static bool next_chunk(ucp_transfer_t *transfer, size_t *offset)
{
    if (transfer->own == transfer->length)
        return false;
    if (transfer->shared)
        return ucp_claim_chunk(transfer, offset);
    *offset = transfer->next_offset;
    transfer->next_offset += transfer->chunk;
    return *offset < transfer->length;
}

void ucp_direct_step(ucp_transfer_t *transfer)
{
    if (!is_active(transfer) || transfer->copying)
        return;
    if (!transfer->shared && !transfer->own && withdrawn(transfer)) {
        ucp_transfer_abort(transfer, UCS_ERR_CONNECTION_RESET);
        return;
    }

    size_t offset, copied = 0;
    for (; copied < UCP_BYTES_PER_STEP && next_chunk(transfer, &offset);
         copied += transfer->chunk) {
        transfer->segment = (uct_segment_t){(char *)transfer->request->data.buffer + offset,
                                            transfer->far_address + offset,
                                            ucs_min(transfer->chunk, transfer->length - offset)};
        transfer->copy = uct_copy_of(&transfer->segment, transfer->sending, copy_ended);
        uct_iface_t *iface = transfer->iface;
        ucp_trace(transfer->request, "copies %zu bytes directly, by %s", transfer->copy.length,
                  uct_transports[iface->id]->name);
        uint64_t start = transfer->timed ? ucs_now() : 0;
        ucs_status_t status =
            iface->ops.copier.copy(iface, transfer->peer->link, &transfer->key, &transfer->copy);
        if (transfer->timed)
            transfer->busy_ns += ucs_now() - start;
        transfer->copying = status == UCS_INPROGRESS;
        if (transfer->copying || !book(transfer, status))
            return;
    }

    /* The sender reports after each step, as its application may not call progress again soon. */
    bool more = copied >= UCP_BYTES_PER_STEP && transfer->moved < transfer->length;
    if (more)
        ucp_transfer_schedule(transfer, ucp_direct_step);
    if (!more || transfer->sending)
        report(transfer);
    ucp_transfer_settle(transfer);
}

void ucp_direct_peer_copied(ucp_transfer_t *transfer, size_t bytes)
{
    transfer->moved += bytes;
    if (transfer->moved >= transfer->length && transfer->status == UCS_OK)
        report(transfer);
    ucp_transfer_settle(transfer);
}

void ucp_direct_fin_arrived(uct_link_t *link, const uct_arrival_t *record)
{
    ucp_peer_t *peer = ucp_peer_of(link);
    const ucp_fin_t *fin = record->header;
    ucp_transfer_t *transfer = ucp_transfer_find(peer, fin->transfer);
    uint64_t confirm_to = record->header_length >= sizeof(*fin) ? fin->confirm_to : 0;
    if (confirm_to && transfer && transfer->status == UCS_OK)
        ucp_transfer_report(transfer, UCP_RECORD_FIN, &(ucp_fin_t){.transfer = confirm_to},
                            sizeof(*fin));
    else if (confirm_to)
        ucp_peer_tell_verdict(peer, UCP_RECORD_END, confirm_to, UCS_ERR_CONNECTION_RESET);
    if (!transfer || transfer->mode == UCP_TRANSFER_RELAYED ||
        transfer->mode == UCP_TRANSFER_PIPELINED)
        return;

    if (transfer->sending)
        transfer->length = ucs_min(transfer->length, fin->length);
    transfer->unconfirmed = false;
    count_by_share(transfer);
    ucp_direct_peer_copied(transfer, fin->bytes);
}
