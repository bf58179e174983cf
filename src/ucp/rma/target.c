#include "ucp/rma/target.h"

#include "ucp/context/atomic.h"
#include "ucp/context/import.h"
#include "ucp/transfer/transfer.h"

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
    ucp_refusal_t refusal = {{access->reply_to, status}, access->epoch};
    ucp_peer_tell(peer, UCP_RECORD_FAULT, &refusal, sizeof(refusal));
}

void ucp_target_put(uct_link_t *link, const uct_arrival_t *record)
{
    ucp_peer_t *peer = ucp_peer_of(link);
    const ucp_access_t *access = record->header;
    ucs_status_t status =
        copy_checked(peer->worker, access, (void *)record->body, record->body_length, true);
    if (status != UCS_OK)
        refuse(peer, access, status);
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

/* A long get is served like a send of a generic datatype, whose packing makes the check. */
typedef struct {
    ucp_worker_t *worker;
    ucp_access_t access;
} reading_t;

static size_t pack_checked(void *state, size_t offset, void *to, size_t length)
{
    const reading_t *reading = state;
    ucp_access_t access = reading->access;
    access.address += offset;
    return copy_checked(reading->worker, &access, to, length, false) == UCS_OK ? length : 0;
}

static ucs_status_t serve_long_get(ucp_peer_t *peer, const ucp_get_header_t *get)
{
    static const ucp_generic_dt_ops_t checked = {.pack = pack_checked, .finish = free};
    char first;
    ucs_status_t status = copy_checked(peer->worker, &get->access, &first, 0, false);
    if (status != UCS_OK || peer->worker->closing)
        return status ?: UCS_ERR_CONNECTION_RESET;

    reading_t *reading = malloc(sizeof(*reading));
    ucp_request_t *request = reading ? ucp_request_internal(peer->worker, NULL, NULL) : NULL;
    if (!request) {
        free(reading);
        return UCS_ERR_NO_MEMORY;
    }
    *reading = (reading_t){peer->worker, get->access};
    request->data = (ucp_data_t){.buffer = reading,
                                 .length = get->length,
                                 .layout = UCP_DATATYPE_GENERIC,
                                 .generic = &checked};
    ucp_transfer_t *transfer = ucp_transfer_new(peer, request, true);
    if (!transfer)
        return UCS_ERR_NO_MEMORY;
    transfer->far_id = get->access.reply_to;
    ucp_pipeline_send(transfer, UCP_RECORD_DATA, &(ucp_data_header_t){.transfer = transfer->far_id},
                      sizeof(ucp_data_header_t));
    return UCS_OK;
}

void ucp_target_get(uct_link_t *link, const uct_arrival_t *record)
{
    ucp_peer_t *peer = ucp_peer_of(link);
    const ucp_get_header_t get = *(const ucp_get_header_t *)record->header;
    char data[IMMEDIATE_REPLY_MAX];
    ucs_status_t status;
    if (get.length <= sizeof(data))
        reply(peer, get.access.reply_to, data, get.length,
              copy_checked(peer->worker, &get.access, data, get.length, false));
    else if ((status = serve_long_get(peer, &get)) != UCS_OK)
        reply(peer, get.access.reply_to, NULL, 0, status);
}

/* The copy is waited for, as the region may be unmapped once the lock is let go. */
static ucs_status_t copy_with_loan(ucp_peer_t *peer, const ucp_region_t *region,
                                   const ucp_access_loan_t *piece)
{
    const uct_key_t *key = &piece->loan.key;
    uct_segment_t segment = {(void *)(uintptr_t)piece->access.address, piece->loan.far,
                             piece->loan.length};
    uct_copy_t copy = uct_copy_of(&segment, !piece->put, NULL);
    uct_iface_t *direct = ucp_peer_direct(peer, region->type);
    if (!direct || !direct->ops.memory.has_buffers || key->transport != direct->id ||
        direct->ops.copier.who_copies(direct, peer->link, key, segment.local, copy.length) ==
            UCT_COPIER_NONE)
        return UCS_ERR_UNREACHABLE;
    return direct->ops.copier.copy(direct, peer->link, key, &copy);
}

/* Whatever is refused here, the origin tries again through the link, which reports it. */
void ucp_target_borrow(uct_link_t *link, const uct_arrival_t *record)
{
    ucp_peer_t *peer = ucp_peer_of(link);
    ucp_access_loan_t piece;
    if (!ucp_take_keyed(link, record, &piece, offsetof(ucp_access_loan_t, loan.key),
                        "a malformed loan"))
        return;
    piece.access.address += piece.loan.offset;

    ucp_regions_t *regions = &peer->worker->context->regions;
    pthread_rwlock_rdlock(&regions->lock);
    const ucp_region_t *region =
        ucp_region_for(regions, &piece.access, piece.loan.length, ucp_access_protection(piece.put));
    ucs_status_t status = region ? copy_with_loan(peer, region, &piece) : UCS_ERR_INVALID_ADDR;
    pthread_rwlock_unlock(&regions->lock);
    ucp_peer_tell(peer, UCP_RECORD_RETURN,
                  &(ucp_return_t){{piece.loan.transfer, status}, piece.loan.offset},
                  sizeof(ucp_return_t));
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
