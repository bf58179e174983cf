#include "ucp/rma/target.h"

#include "ucp/context/atomic.h"
#include "ucp/context/import.h"
#include "ucp/rma/rkey.h"
#include "ucp/rma/turns.h"
#include "ucp/transfer/rendezvous.h"
#include "ucp/transfer/stripe.h"

#include <stdlib.h>

#define IMMEDIATE_REPLY_MAX (4 * UCS_KIB)

static ucp_data_t data_at(const ucp_region_t *region, uint64_t address, size_t length)
{
    return (ucp_data_t){
        .buffer = (void *)(uintptr_t)address, .length = length, .memory = region->type};
}

/* The region is looked up afresh for each piece, so that none is touched after it is unmapped. */
static ucs_status_t copy_checked(ucp_worker_t *worker, const ucp_access_t *access, void *host,
                                 size_t length, bool put)
{
    ucp_regions_t *regions = &worker->context->regions;
    pthread_rwlock_rdlock(&regions->lock);
    const ucp_region_t *region =
        ucp_region_for(regions, access, length, ucp_access_protection(put));
    ucs_status_t status = UCS_ERR_INVALID_ADDR;
    if (region && region->import) {
        status = ucp_import_copy(region->import, access->address, host, length, put);
    } else if (region) {
        ucp_data_t data = data_at(region, access->address, length);
        status = put ? ucp_data_unpack(&data, worker, 0, host, length)
                     : ucp_data_pack_all(&data, worker, host);
    }
    pthread_rwlock_unlock(&regions->lock);
    return status;
}

static void refuse(ucp_peer_t *peer, const ucp_access_t *access, ucs_status_t status)
{
    ucp_refusal_t refusal = {
        {access->reply_to, status == UCS_ERR_CANCELED ? UCS_ERR_CONNECTION_RESET : status},
        access->epoch};
    ucp_peer_tell(peer, UCP_RECORD_FAULT, &refusal, sizeof(refusal));
}

/* The blocks that a record lists, or without any, the one that its access names. */
typedef struct {
    const ucp_access_t *access;
    const ucp_block_t *blocks;
    size_t blocks_size;
    size_t length;
    bool put;
} wanted_t;

static ucs_status_t check_blocks(const ucp_regions_t *regions, const wanted_t *wanted,
                                 ucp_data_t *data)
{
    ucp_blocks_t *blocks = data->buffer;
    const ucp_region_t *region =
        ucp_region_for(regions, &blocks->guard, 0, ucp_access_protection(wanted->put));
    if (!region)
        return UCS_ERR_INVALID_ADDR;
    data->memory = region->type;
    blocks->region = region->address;
    blocks->region_length = region->length;
    size_t left = wanted->length, count = 0;
    for (; left && count < blocks->count; count++) {
        ucp_block_t block = wanted->blocks[count];
        if (!block.length || block.length > left ||
            !ucp_range_within(block.address, block.length, (uintptr_t)region->address,
                              region->length))
            return UCS_ERR_INVALID_ADDR;
        blocks->segments[count] =
            (uct_segment_t){.local = (void *)(uintptr_t)block.address, .length = block.length};
        left -= block.length;
    }
    blocks->paired = 2 * count == blocks->count && !region->import;
    if (left || (count != blocks->count && !blocks->paired))
        return UCS_ERR_INVALID_ADDR;
    for (size_t i = 0; blocks->paired && i < count; i++)
        blocks->segments[i].far = wanted->blocks[count + i].address;
    data->count = blocks->count = count;
    return UCS_OK;
}

/* Makes the data that an access reaches. On success the caller frees its `buffer`. */
static ucs_status_t reach(ucp_worker_t *worker, wanted_t wanted, ucp_data_t *data)
{
    const ucp_block_t only = {wanted.access->address, wanted.length};
    size_t count = wanted.blocks_size / sizeof(ucp_block_t);
    if (!count) {
        wanted.blocks = &only;
        count = 1;
    }
    ucp_blocks_t *blocks = malloc(sizeof(*blocks) + count * sizeof(uct_segment_t));
    if (!blocks)
        return UCS_ERR_NO_MEMORY;
    *blocks = (ucp_blocks_t){
        .count = count, .segments = (uct_segment_t *)(blocks + 1), .guard = *wanted.access};
    blocks->guard.address = wanted.blocks->address;
    *data = (ucp_data_t){
        .buffer = blocks, .length = wanted.length, .layout = UCP_DATA_BLOCKS, .count = count};

    ucp_regions_t *regions = &worker->context->regions;
    pthread_rwlock_rdlock(&regions->lock);
    ucs_status_t status = check_blocks(regions, &wanted, data);
    pthread_rwlock_unlock(&regions->lock);
    if (status != UCS_OK)
        free(blocks);
    return status;
}

/* The same as a request's, for a transfer. `ended` frees the blocks. */
static ucs_status_t reach_by_request(ucp_peer_t *peer, wanted_t wanted,
                                     void (*ended)(ucp_request_t *), ucp_request_t **request)
{
    ucp_data_t data;
    ucs_status_t status = reach(peer->worker, wanted, &data);
    if (status != UCS_OK)
        return status;
    if (peer->worker->closing || !(*request = ucp_request_internal(peer->worker, ended, peer))) {
        free(data.buffer);
        return peer->worker->closing ? UCS_ERR_CONNECTION_RESET : UCS_ERR_NO_MEMORY;
    }
    (*request)->data = data;
    return UCS_OK;
}

static wanted_t wanted_by_put(const uct_arrival_t *record)
{
    const ucp_access_t *access = record->header;
    return (wanted_t){access, (const ucp_block_t *)(access + 1),
                      record->header_length - sizeof(*access), record->body_length, .put = true};
}

void ucp_target_put(uct_link_t *link, const uct_arrival_t *record)
{
    ucp_peer_t *peer = ucp_peer_of(link);
    const ucp_access_t *access = record->header;
    wanted_t wanted = wanted_by_put(record);
    ucp_data_t data;
    ucs_status_t status;
    atomic_thread_fence(memory_order_release); /* the origin's fences rely on this order */
    if (!wanted.blocks_size) {
        status = copy_checked(peer->worker, access, (void *)record->body, wanted.length, true);
    } else if ((status = reach(peer->worker, wanted, &data)) == UCS_OK) {
        status = ucp_data_unpack(&data, peer->worker, 0, record->body, wanted.length);
        free(data.buffer);
    }
    if (status != UCS_OK)
        refuse(peer, access, status);
}

static void apply_piece(ucp_peer_t *peer, size_t offset, const void *piece, size_t length)
{
    ucp_rma_peer_t *rma = peer->rma;
    if (rma->arriving_status == UCS_OK)
        rma->arriving_status =
            ucp_data_unpack(&rma->arriving_put, peer->worker, offset, piece, length);
}

static void pieces_applied(ucp_peer_t *peer, ucs_status_t status)
{
    ucp_rma_peer_t *rma = peer->rma;
    if (rma->arriving_status != UCS_OK && status == UCS_OK)
        refuse(peer, &ucp_data_blocks(&rma->arriving_put)->guard, rma->arriving_status);
    free(rma->arriving_put.buffer);
}

/* What is bound for a device, or will be refused, is collected first. */
void *ucp_target_place_put(ucp_peer_t *peer, const uct_arrival_t *record)
{
    ucp_data_t *data = &peer->rma->arriving_put;
    atomic_thread_fence(memory_order_release);
    if (reach(peer->worker, wanted_by_put(record), data) != UCS_OK)
        return NULL;
    peer->rma->arriving_status = UCS_OK;
    if (data->memory == UCS_MEMORY_TYPE_HOST)
        peer->inbound = (ucp_inbound_t){pieces_applied, data, data->length, apply_piece,
                                        .outlasts_endpoints = true};
    else
        free(data->buffer);
    return NULL;
}

/* The origin may have taken the put for complete, so its next flush must hear of a failure. */
static void put_ended(ucp_request_t *request)
{
    if (request->result != UCS_OK)
        refuse(request->user_data, &ucp_data_blocks(&request->data)->guard, request->result);
    free(request->data.buffer);
}

void ucp_target_put_rts(uct_link_t *link, const uct_arrival_t *record)
{
    ucp_peer_t *peer = ucp_peer_of(link);
    ucp_put_rts_t header;
    if (!ucp_take_keyed(link, record, &header, offsetof(ucp_put_rts_t, rts.key), "a malformed RTS"))
        return;
    ucp_request_t *request;
    wanted_t wanted = {&header.access, record->body, record->body_length, header.rts.length,
                       .put = true};
    ucs_status_t status = reach_by_request(peer, wanted, put_ended, &request);
    if (status == UCS_OK) {
        ucp_rndv_accept(peer, &header.rts, request);
    } else {
        refuse(peer, &header.access, status);
        ucp_peer_tell_verdict(peer, UCP_RECORD_END, header.rts.transfer, status);
    }
}

static void reply(ucp_peer_t *peer, uint64_t transfer, const void *data, size_t length,
                  ucs_status_t status)
{
    if (status == UCS_OK)
        uct_link_send(peer->link, UCP_RECORD_DATA, &(ucp_data_header_t){.transfer = transfer},
                      sizeof(ucp_data_header_t), data, length);
    else
        ucp_peer_tell_verdict(peer, UCP_RECORD_END, transfer, status);
}

static void get_ended(ucp_request_t *request)
{
    free(request->data.buffer);
}

static ucs_status_t serve_long_get(ucp_peer_t *peer, const ucp_get_header_t *get,
                                   const uct_arrival_t *record)
{
    ucp_request_t *request;
    wanted_t wanted = {&get->access, record->body, record->body_length, get->length, .put = false};
    ucs_status_t status = reach_by_request(peer, wanted, get_ended, &request);
    if (status != UCS_OK)
        return status;
    ucp_transfer_t *transfer = ucp_transfer_new(peer, request, true, &ucp_rndv_kind, UCP_PROTOCOLS);
    if (!transfer)
        return UCS_ERR_NO_MEMORY;
    if (get->by_rendezvous) {
        ucp_get_rts_t header;
        header.reply_to = get->access.reply_to;
        size_t size = ucp_rndv_announce(transfer, &header.rts);
        ucp_peer_tell(peer, UCP_RECORD_GET_RTS, &header, sizeof(header.reply_to) + size);
    } else {
        transfer->far_id = get->access.reply_to;
        ucp_transfer_plan(transfer, UCP_PLAN_LINK, 0);
        transfer->plan.unordered = get->unordered;
        ucp_stripes_expect(peer, transfer->length);
        ucp_turn_take(transfer);
    }
    return UCS_OK;
}

void ucp_target_get(uct_link_t *link, const uct_arrival_t *record)
{
    ucp_peer_t *peer = ucp_peer_of(link);
    const ucp_get_header_t get = *(const ucp_get_header_t *)record->header;
    char data[IMMEDIATE_REPLY_MAX];
    ucs_status_t status;
    if (get.length <= sizeof(data) && !record->body_length)
        reply(peer, get.access.reply_to, data, get.length,
              copy_checked(peer->worker, &get.access, data, get.length, false));
    else if ((status = serve_long_get(peer, &get, record)) != UCS_OK)
        reply(peer, get.access.reply_to, NULL, 0, status);
}

/* Lists on offer; see offer.c. The origin copies any that is not claimed here. */

static void offer_ended(ucp_request_t *request)
{
    if (request->result != UCS_ERR_CANCELED)
        ucp_peer_tell_verdict(request->user_data, UCP_RECORD_LIST_DONE,
                              ucp_data_blocks(&request->data)->guard.reply_to, request->result);
    free(request->data.buffer);
}

static ucs_status_t needs_no_key(ucp_transfer_t *transfer)
{
    return UCS_OK;
}

static void leave_to_origin(ucp_transfer_t *transfer)
{
    ucp_transfer_abort(transfer, transfer->status);
}

static const ucp_transfer_kind_t offer_kind = {NULL, needs_no_key, leave_to_origin};

static void claim_and_copy(ucp_transfer_t *transfer, const ucp_list_offer_t *offer)
{
    uct_link_t *link = transfer->peer->link;
    ucp_transfer_plan(
        transfer,
        (ucp_plan_t){offer->length, UCP_TIER_DIRECT, UCP_MOVE_COPIER, .receiver = UCP_MOVE_COPIER},
        0);
    transfer->claim = (ucp_claim_t){&link->peer_claims[offer->claim % UCT_CLAIM_WORDS],
                                    .generation = offer->generation};
    bool claimed = ucp_claim_chunks(transfer, 1, &(size_t){0});
    transfer->claim.word = NULL;
    if (claimed)
        ucp_transfer_run(transfer);
    else
        ucp_transfer_abort(transfer, UCS_ERR_CANCELED);
}

void ucp_target_list_offer(uct_link_t *link, const uct_arrival_t *record)
{
    ucp_peer_t *peer = ucp_peer_of(link);
    const ucp_list_offer_t offer = *(const ucp_list_offer_t *)record->header;
    if (!link->peer_claims || !link->peer_presence) {
        uct_link_violation(link, "an impossible offer of a list");
        return;
    }
    wanted_t wanted = {&offer.access, record->body, record->body_length, offer.length, offer.put};
    uct_iface_t *copier = ucp_peer_direct(peer, UCS_MEMORY_TYPE_HOST);
    uct_key_t key = {.transport = link->iface->id};
    ucp_request_t *request;
    if (peer->worker->uct.in_background ||
        ucp_peer_who_copies(peer, copier, &key, (uct_segment_t){.length = offer.length}) ==
            UCT_COPIER_NONE ||
        reach_by_request(peer, wanted, offer_ended, &request) != UCS_OK)
        return;
    if (!ucp_data_is_paired(&request->data) || request->data.memory != UCS_MEMORY_TYPE_HOST) {
        ucp_request_complete(request, UCS_ERR_CANCELED);
        return;
    }
    ucp_transfer_t *transfer =
        ucp_transfer_new(peer, request, !offer.put, &offer_kind, UCP_PROTOCOLS);
    if (transfer) {
        transfer->copier = copier;
        ucp_key_copy(&transfer->far_key, &key);
        claim_and_copy(transfer, &offer);
    }
}

/* Atomic among all that reach the word through this process, though not towards GPU kernels. One
 * that changes nothing writes nothing, so that polling a word cannot undo a kernel's write. */
static ucs_status_t apply_on_device(ucp_worker_t *worker, ucp_data_t *word,
                                    const ucp_atomic_header_t *atomic, uint64_t *old)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    ucs_status_t status = ucp_data_pack_all(word, worker, old);
    uint64_t result = ucp_atomic_combine(*old, atomic);
    if (status == UCS_OK && memcmp(&result, old, word->length) != 0)
        status = ucp_data_unpack(word, worker, 0, &result, word->length);
    pthread_mutex_unlock(&lock);
    return status;
}

void ucp_target_atomic(uct_link_t *link, const uct_arrival_t *record)
{
    ucp_peer_t *peer = ucp_peer_of(link);
    const ucp_atomic_header_t atomic = *(const ucp_atomic_header_t *)record->header;
    if ((atomic.size != 4 && atomic.size != 8) || atomic.access.address % atomic.size ||
        atomic.operation >= UCP_ATOMIC_OP_LAST) {
        uct_link_violation(link, "a malformed atomic");
        return;
    }

    ucp_regions_t *regions = &peer->worker->context->regions;
    uint64_t old = 0;
    ucs_status_t status = UCS_ERR_INVALID_ADDR;
    pthread_rwlock_rdlock(&regions->lock);
    const ucp_region_t *region =
        ucp_region_for(regions, &atomic.access, atomic.size, ucp_atomic_protection(&atomic));
    if (region && region->import) {
        status = ucp_import_atomic(region->import, &atomic, &old);
    } else if (region) {
        ucp_data_t word = data_at(region, atomic.access.address, atomic.size);
        status = UCS_OK;
        if (ucp_data_is_plain(&word))
            old = ucp_atomic_apply(word.buffer, &atomic);
        else
            status = apply_on_device(peer->worker, &word, &atomic, &old);
    }
    pthread_rwlock_unlock(&regions->lock);

    if (atomic.fetch)
        reply(peer, atomic.access.reply_to, &old, atomic.size, status);
    else if (status != UCS_OK)
        refuse(peer, &atomic.access, status);
}
