/* Relaying: device memory that the peer cannot reach goes through buffers that it can.
 *
 * The side that has the device is the lender. It stages each chunk in a buffer and makes a LOAN of
 * that. The borrower copies between the buffer and its own, and RETURNs it. Only the lender counts,
 * and says END when all has moved, so a chunk that was read after a withdrawal is never trusted.
 *
 * The origin of a put or a get lends in the same way, to a target that trusts every chunk. */
#include "ucp/transfer/transfer.h"

#include "ucs/clock.h"
#include "ucs/memory/bulk_copy.h"
#include "ucs/sys/fd.h"
#include "ucs/sys/shmem.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>

/* Buffers that nobody has returned for this long are with a peer that is busy elsewhere. */
#define PATIENCE UCS_SECOND

/* A longer message would push its own start out of the cache. */
#define CACHED_MAX (8 * UCS_MIB)

enum {
    LOANS_PER_TRANSFER = 12,
    /* Enough to keep the peer busy while we copy a chunk ourselves, which is slower. */
    BACKLOG = 6,
};

typedef enum {
    LOAN_READY, /* for the copy between the buffer and the borrower's */
    LOAN_LENT,
    LOAN_COPYING,
} loan_state_t;

typedef struct {
    ucs_list_t node;
    ucp_transfer_t *transfer;
    loan_state_t state;
    size_t offset;
    uct_segment_t segment;
    uct_copy_t copy;
    uct_buffer_t buffer; /* the lender's only */
} loan_t;

static loan_t *loan_new(ucp_transfer_t *transfer, size_t offset)
{
    loan_t *loan = malloc(sizeof(*loan));
    if (loan) {
        *loan = (loan_t){.transfer = transfer, .state = LOAN_COPYING, .offset = offset};
        ucs_list_append(&transfer->loans, &loan->node);
        transfer->chunks_in_flight++;
    }
    return loan;
}

static void loan_free(loan_t *loan)
{
    ucs_list_remove(&loan->node);
    loan->transfer->chunks_in_flight--;
    free(loan);
}

static char *place_of(const loan_t *loan)
{
    return (char *)loan->transfer->request->data.buffer + loan->offset;
}

/* The lender. */

static void lend_step(ucp_transfer_t *transfer);

static void wake_one_waiting(ucp_worker_t *worker)
{
    ucs_list_for_each (ucp_transfer_t, transfer, &worker->bulk->standing_by, node) {
        if (transfer->step == lend_step) {
            ucp_transfer_schedule(transfer, lend_step);
            return;
        }
    }
}

static void set_state(loan_t *loan, loan_state_t state)
{
    loan->transfer->peer->bulk->relay.backlog += (state == LOAN_LENT) - (loan->state == LOAN_LENT);
    loan->state = state;
}

static void give_back(loan_t *loan)
{
    uct_iface_t *lender = loan->transfer->lender;
    set_state(loan, LOAN_READY);
    lender->ops.memory.put_buffer(lender, loan->buffer.address, loan->buffer.length);
    wake_one_waiting(loan->transfer->peer->worker);
    loan_free(loan);
}

/* One of a loan's two copies has ended. */
static void advance(loan_t *loan, bool last, ucs_status_t status)
{
    ucp_transfer_t *transfer = loan->transfer;
    transfer->relay_failed |= status != UCS_OK;
    if (transfer->relay_failed || transfer->status != UCS_OK) {
        give_back(loan);
    } else if (last) {
        transfer->moved += loan->buffer.length;
        give_back(loan);
    } else {
        set_state(loan, LOAN_READY);
    }

    if (transfer->status != UCS_OK)
        ucp_transfer_settle(transfer);
    else
        ucp_transfer_schedule(transfer, lend_step);
}

static void staged(uct_copy_t *copy, ucs_status_t status)
{
    advance(container_of(copy, loan_t, copy), !copy->outbound, status);
}

static void stage(loan_t *loan)
{
    uct_iface_t *lender = loan->transfer->lender;
    set_state(loan, LOAN_COPYING);
    loan->segment =
        (uct_segment_t){place_of(loan), (uintptr_t)loan->buffer.address, loan->buffer.length};
    loan->copy = uct_copy_of(&loan->segment, loan->transfer->sending, staged);
    ucs_status_t status = lender->ops.memory.stage(lender, &loan->copy);
    if (status != UCS_INPROGRESS)
        staged(&loan->copy, status);
}

/* The copy between the buffer and the borrower's has ended, whoever made it. */
static void carried(loan_t *loan, ucs_status_t status)
{
    const ucp_transfer_t *transfer = loan->transfer;
    if (transfer->sending || status != UCS_OK || transfer->status != UCS_OK)
        advance(loan, true, status);
    else
        stage(loan);
}

static void carried_by_us(uct_copy_t *copy, ucs_status_t status)
{
    loan_t *loan = container_of(copy, loan_t, copy);
    const ucp_transfer_t *transfer = loan->transfer;
    bool withdrawn = !transfer->sending && !(transfer->claim && ucp_claim_is_open(transfer));
    carried(loan, withdrawn ? UCS_ERR_CONNECTION_RESET : status);
}

static void carry(loan_t *loan)
{
    ucp_transfer_t *transfer = loan->transfer;
    uct_iface_t *direct = ucp_peer_direct(transfer->peer, UCS_MEMORY_TYPE_HOST);
    set_state(loan, LOAN_COPYING);
    loan->segment = (uct_segment_t){loan->buffer.address, transfer->far_address + loan->offset,
                                    loan->buffer.length};
    loan->copy = uct_copy_of(&loan->segment, transfer->sending, carried_by_us);
    ucs_status_t status =
        transfer->sending || ucp_claim_is_open(transfer)
            ? direct->ops.copier.copy(direct, transfer->peer->link, &transfer->key, &loan->copy)
            : UCS_ERR_CONNECTION_RESET;
    if (status != UCS_INPROGRESS)
        carried_by_us(&loan->copy, status);
}

/* Lends the buffers that are ready. When the peer has plenty, we copy one ourselves. */
static void hand_out(ucp_transfer_t *transfer)
{
    ucs_list_for_each (loan_t, loan, &transfer->loans, node) {
        if (loan->state != LOAN_READY)
            continue;
        if (transfer->may_copy && transfer->peer->bulk->relay.backlog >= BACKLOG) {
            ucp_transfer_schedule(transfer, lend_step);
            carry(loan);
            return;
        }
        set_state(loan, LOAN_LENT);
        const uct_buffer_t *buffer = &loan->buffer;
        transfer->borrower->tell(transfer, &(ucp_loan_t){transfer->far_id, loan->offset,
                                                         buffer->length, buffer->far, buffer->key});
    }
}

static ucs_status_t begin_chunk(ucp_transfer_t *transfer)
{
    loan_t *loan = loan_new(transfer, transfer->next_offset);
    if (!loan)
        return UCS_ERR_NO_MEMORY;
    uct_iface_t *lender = transfer->lender;
    loan->buffer.length = transfer->length - loan->offset;
    loan->buffer.key.transport = lender->id;
    ucs_status_t status = lender->ops.memory.get_buffer(lender, place_of(loan), &loan->buffer);
    if (status != UCS_OK) {
        loan_free(loan);
        return status;
    }
    transfer->peer->worker->bulk->last_loan = ucs_now();
    transfer->next_offset += loan->buffer.length;
    if (transfer->sending)
        stage(loan);
    else
        set_state(loan, LOAN_READY);
    return UCS_OK;
}

/* The buffers are shared by all transfers, so one that finds none free waits its turn. */
static void begin_chunks(ucp_transfer_t *transfer)
{
    ucp_worker_t *worker = transfer->peer->worker;
    ucs_status_t status = UCS_OK;
    unsigned before = transfer->chunks_in_flight;
    while (status == UCS_OK && !transfer->relay_failed &&
           transfer->next_offset < transfer->length &&
           transfer->chunks_in_flight < LOANS_PER_TRANSFER)
        status = begin_chunk(transfer);

    if (status == UCS_OK) {
        if (transfer->chunks_in_flight > before)
            wake_one_waiting(worker);
    } else if (status == UCS_ERR_BUSY && ucs_now() - worker->bulk->last_loan < PATIENCE) {
        ucp_transfer_stand_by(transfer, UCP_STAND_BY_TIME, lend_step);
    } else if (!transfer->chunks_in_flight) {
        if (status == UCS_ERR_BUSY && !transfer->peer->bulk->relay.crowded_out)
            ucs_diag("a peer that makes no progress holds the staging buffers, so GPU data for "
                     "worker %016" PRIx64 " goes through the link",
                     transfer->peer->id);
        transfer->peer->bulk->relay.crowded_out |= status == UCS_ERR_BUSY;
        transfer->relay_failed = true;
    }
}

/* Starts over through the link, once every buffer is back. */
static void give_up(ucp_transfer_t *transfer)
{
    ucp_relay_stop(transfer);
    if (transfer->chunks_in_flight)
        return;
    ucs_list_remove(&transfer->node);
    transfer->lender = NULL;
    transfer->may_copy = false;
    transfer->borrower->do_without(transfer);
}

static void lend_step(ucp_transfer_t *transfer)
{
    if (transfer->moved == transfer->length) {
        if (!transfer->borrower->trusting)
            ucp_transfer_report(transfer, UCP_RECORD_END,
                                &(ucp_verdict_t){transfer->far_id, UCS_OK}, sizeof(ucp_verdict_t));
        ucp_transfer_settle(transfer);
        return;
    }
    begin_chunks(transfer);
    if (transfer->relay_failed)
        give_up(transfer);
    else
        hand_out(transfer);
}

void ucp_relay_lend_to(ucp_transfer_t *transfer, uct_iface_t *lender,
                       const ucp_borrower_t *borrower)
{
    transfer->mode = UCP_TRANSFER_RELAYED;
    ucp_trace(transfer->request, "stages the data in buffers of %s",
              uct_transports[lender->id]->name);
    transfer->lender = lender;
    transfer->borrower = borrower;
    transfer->moved = transfer->next_offset = 0;
    ucp_transfer_schedule(transfer, lend_step);
}

static void tell_of_loan(const ucp_transfer_t *transfer, const ucp_loan_t *loan)
{
    ucp_peer_tell(transfer->peer, UCP_RECORD_LOAN, loan,
                  offsetof(ucp_loan_t, key) + ucp_key_size(&loan->key));
}

static void refuse(const ucp_transfer_t *transfer)
{
    tell_of_loan(transfer, &(ucp_loan_t){.transfer = transfer->far_id});
}

static void start_message_over(ucp_transfer_t *transfer)
{
    if (transfer->sending)
        refuse(transfer);
    else
        ucp_rndv_fall_back(transfer);
}

void ucp_relay_lend(ucp_transfer_t *transfer, uct_iface_t *lender)
{
    static const ucp_borrower_t other_side = {tell_of_loan, start_message_over, .trusting = false};
    if (!lender || !lender->ops.memory.has_buffers || transfer->copying)
        refuse(transfer);
    else
        ucp_relay_lend_to(transfer, lender, &other_side);
}

static bool may_recall(const ucp_transfer_t *transfer)
{
    if (transfer->peer->status != UCS_OK)
        return true;
    /* A borrower that only reads, and will not believe it, does no harm to a buffer's next user. */
    return !transfer->borrower->trusting &&
           (!transfer->far_id || (transfer->sending && transfer->status != UCS_OK));
}

void ucp_relay_stop(ucp_transfer_t *transfer)
{
    if (!transfer->lender)
        return;
    /* A target that we have given up waiting for may still wake up, and use its buffers. */
    bool forfeit = transfer->borrower->trusting && transfer->peer->worker->closing &&
                   transfer->peer->status == UCS_ERR_CANCELED;
    bool recall = may_recall(transfer);
    ucs_list_for_each (loan_t, loan, &transfer->loans, node) {
        if (loan->state == LOAN_LENT && forfeit)
            loan_free(loan);
        else if (loan->state == LOAN_READY || (loan->state == LOAN_LENT && recall))
            give_back(loan);
    }
}

void ucp_relay_release_caller(ucp_transfer_t *transfer)
{
    ucp_request_t *request = transfer->request;
    bool released = !request->data.length; /* the stand-in below has no data */
    if (!transfer->borrower->trusting || released)
        return;
    ucs_list_for_each (loan_t, loan, &transfer->loans, node)
        if (loan->state != LOAN_LENT)
            return;
    ucp_request_t *stand_in = ucp_request_internal(request->worker, NULL, NULL);
    if (stand_in) {
        transfer->request = stand_in;
        ucp_request_complete(request, transfer->status);
    }
}

void ucp_relay_returned(uct_link_t *link, const uct_arrival_t *record)
{
    const ucp_return_t *header = record->header;
    ucp_transfer_t *transfer = ucp_transfer_find(ucp_peer_of(link), header->verdict.subject);
    if (!transfer)
        return;
    ucs_status_t status = ucp_verdict_status(&header->verdict);
    transfer->peer->bulk->relay.unmappable |= status == UCS_ERR_SHMEM_SEGMENT;
    ucs_list_for_each (loan_t, loan, &transfer->loans, node) {
        if (loan->state == LOAN_LENT && loan->offset == header->offset) {
            carried(loan, status);
            return;
        }
    }
}

/* The borrower. */

static void tell_of_return(const ucp_transfer_t *transfer, size_t offset, ucs_status_t status)
{
    ucp_peer_tell(transfer->peer, UCP_RECORD_RETURN,
                  &(ucp_return_t){{transfer->far_id, status}, offset}, sizeof(ucp_return_t));
}

static bool map_segment(ucp_peer_t *peer, const uct_key_t *key)
{
    if (peer->bulk->relay.segment || peer->bulk->relay.unmappable ||
        key->length != sizeof(ucs_shmem_handle_t))
        return peer->bulk->relay.segment;
    peer->bulk->relay.segment =
        ucs_shmem_attach((const ucs_shmem_handle_t *)key->bytes, UCT_STAGE_SEGMENT_SIZE, true);
    peer->bulk->relay.unmappable = !peer->bulk->relay.segment;
    if (peer->bulk->relay.unmappable)
        ucs_diag("cannot map the staging buffers of worker %016" PRIx64
                 " (%s), so its GPU data goes through the link",
                 peer->id, ucs_errno_text(errno));
    return peer->bulk->relay.segment;
}

void ucp_relay_forget(ucp_peer_t *peer)
{
    if (peer->bulk->relay.segment)
        munmap(peer->bulk->relay.segment, UCT_STAGE_SEGMENT_SIZE);
}

static ucs_status_t copy_on_host(const ucp_transfer_t *transfer, const ucp_loan_t *header)
{
    if (header->length > UCT_STAGE_SIZE || header->far > UCT_STAGE_SEGMENT_SIZE - header->length)
        return UCS_ERR_INVALID_PARAM;
    if (!map_segment(transfer->peer, &header->key))
        return UCS_ERR_SHMEM_SEGMENT;
    char *ours = (char *)transfer->request->data.buffer + header->offset;
    char *lent = transfer->peer->bulk->relay.segment + header->far;
    char *to = transfer->sending ? lent : ours;
    const char *from = transfer->sending ? ours : lent;
    if (transfer->length > CACHED_MAX)
        ucs_bulk_copy(to, from, header->length);
    else
        memcpy(to, from, header->length);
    return UCS_OK;
}

static void copied_on_device(uct_copy_t *copy, ucs_status_t status)
{
    loan_t *loan = container_of(copy, loan_t, copy);
    ucp_transfer_t *transfer = loan->transfer;
    tell_of_return(transfer, loan->offset, status);
    loan_free(loan);
    ucp_transfer_settle(transfer);
}

static ucs_status_t copy_on_device(ucp_transfer_t *transfer, const ucp_loan_t *header)
{
    loan_t *loan = loan_new(transfer, header->offset);
    if (!loan)
        return UCS_ERR_NO_MEMORY;
    loan->segment = (uct_segment_t){place_of(loan), header->far, header->length};
    loan->copy = uct_copy_of(&loan->segment, false, copied_on_device);
    uct_iface_t *direct = transfer->iface;
    uct_link_t *link = transfer->peer->link;
    ucs_status_t status = UCS_ERR_UNREACHABLE;
    if (direct->ops.copier.who_copies(direct, link, &header->key, loan->segment.local,
                                      header->length) != UCT_COPIER_NONE)
        status = direct->ops.copier.copy(direct, link, &header->key, &loan->copy);
    if (status != UCS_INPROGRESS)
        loan_free(loan);
    return status;
}

void ucp_relay_lent(uct_link_t *link, const uct_arrival_t *record)
{
    ucp_loan_t header;
    if (!ucp_take_keyed(link, record, &header, offsetof(ucp_loan_t, key), "a malformed loan"))
        return;
    ucp_transfer_t *transfer = ucp_transfer_find(ucp_peer_of(link), header.transfer);
    if (!transfer)
        return; /* the lender has been told of its end */
    if (transfer->mode != UCP_TRANSFER_RELAYED || transfer->relay == UCP_RELAY_NONE ||
        transfer->lender || header.offset > transfer->length ||
        header.length > transfer->length - header.offset || (!header.length && transfer->sending)) {
        uct_link_violation(link, "a loan that nobody asked for");
        return;
    }

    if (header.length) {
        ucs_status_t status = transfer->status;
        if (status == UCS_OK)
            status = transfer->relay == UCP_RELAY_SENDER_DEVICE ? copy_on_device(transfer, &header)
                                                                : copy_on_host(transfer, &header);
        if (status != UCS_INPROGRESS)
            tell_of_return(transfer, header.offset, status);
    } else if (transfer->status == UCS_OK) {
        ucp_rndv_fall_back(transfer);
    } else {
        transfer->sender_may_write = false;
        ucp_transfer_settle(transfer);
    }
}
