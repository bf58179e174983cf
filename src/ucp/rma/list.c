#include "ucp/rma/origin.h"

#include <stdlib.h>

enum {
    CAPACITY_MIN = 16
};

bool ucp_list_is_due(ucp_peer_t *peer, bool more_follow)
{
    if (likely(ucs_list_linked(&peer->rma->node)))
        return true;
    ucp_rma_worker_t *rma = peer->worker->rma;
    ucs_list_append(&rma->active_peers, &peer->rma->node);
    ucp_poller_start(peer->worker, &rma->poller);
    return more_follow;
}

static void ended(ucp_request_t *request)
{
    ucp_list_t *list = request->user_data;
    for (unsigned i = 0; i < list->member_count; i++) {
        if (list->members[i]) {
            list->members[i]->flags &= ~UCP_REQUEST_LISTED;
            ucp_request_complete_simple(list->members[i], request->result);
        }
    }
    free(list);
}

static void close_list(ucp_peer_t *peer)
{
    ucp_rma_peer_t *rma = peer->rma;
    rma->last_list_length = rma->list->member_count;
    rma->list = NULL;
    peer->worker->rma->open_lists--;
}

static void abort_open(ucp_request_t *request, ucs_status_t status)
{
    close_list(request->ep->peer);
    ucp_request_complete(request, status);
}

void ucp_list_send(ucp_peer_t *peer)
{
    ucp_list_t *list = peer->rma->list;
    if (!list)
        return;
    close_list(peer);
    ucp_request_t *request = list->request;
    request->abort = NULL;
    if (list->blocks.count == 1) {
        request->data.layout = UCP_DATATYPE_CONTIG;
        request->data.buffer = list->blocks.segments->local;
    }
    request->data.count = list->blocks.count;
    bool is_full = request->data.length >= list->bytes_max;
    ucp_access_move(request, list->put, is_full ? &list->blocks : NULL);
}

unsigned ucp_lists_progress(ucp_worker_t *worker)
{
    unsigned count = worker->rma->open_lists;
    while (!ucs_list_empty(&worker->rma->active_peers))
        ucp_list_send(
            container_of(ucs_list_pop(&worker->rma->active_peers), ucp_rma_peer_t, node)->peer);
    ucs_list_remove(&worker->rma->poller.node);
    return count;
}

/* Each list of a burst is longer than the last, so that a short burst takes little memory. */
static UCS_OUT_OF_LINE ucp_list_t *open_list(ucp_ep_t *ep, const ucp_data_t *first,
                                             ucp_rkey_t *rkey, uint64_t address, uint32_t epoch,
                                             const ucp_region_t *memh, bool put)
{
    ucp_peer_t *peer = ep->peer;
    ucp_list_send(peer);
    bool on_host = first->memory == UCS_MEMORY_TYPE_HOST && rkey->packed.type == first->memory;
    size_t bytes_max = on_host ? UCP_HOST_LIST_BYTES : UCP_DEVICE_LIST_BYTES;
    unsigned capacity =
        ucs_min(4 * (size_t)peer->rma->last_list_length, bytes_max / first->length + 1);
    capacity = ucs_min(ucs_max(capacity, CAPACITY_MIN), UCP_BLOCKS_MAX);
    ucp_list_t *list =
        malloc(sizeof(*list) + capacity * (sizeof(uct_segment_t) + sizeof(ucp_request_t *)));
    ucp_request_t *request = list ? ucp_request_internal(ep->worker, ended, list) : NULL;
    if (!request) {
        free(list);
        return NULL;
    }
    uct_segment_t *segments = (uct_segment_t *)(list + 1);
    *list = (ucp_list_t){.blocks = {.segments = segments},
                         .request = request,
                         .memh = memh,
                         .put = put,
                         .bytes_max = bytes_max,
                         .capacity = capacity,
                         .members = (ucp_request_t **)(segments + capacity)};
    if (memh) {
        list->blocks.region = memh->address;
        list->blocks.region_length = memh->length;
    }
    request->data =
        (ucp_data_t){.buffer = &list->blocks, .layout = UCP_DATA_BLOCKS, .memory = first->memory};
    ucp_ep_enlist(ep, request, epoch);
    ucp_request_hold_key(request, rkey);
    request->atomic.access = ucp_rkey_access(rkey, address, ep, epoch);
    ep->rma_unfenced = true;
    request->abort = abort_open;
    peer->rma->list = list;
    peer->worker->rma->open_lists++;
    return list;
}

/* Whatever has begun on the endpoint since, such as a flush or a fence, divides the list. */
static bool takes(const ucp_list_t *list, const ucp_ep_t *ep, const ucp_data_t *data,
                  const ucp_rkey_t *rkey, const ucp_region_t *memh, bool put)
{
    const ucp_request_t *request = list->request;
    return ep->sending.prev == &request->node && request->rkey == rkey && list->put == put &&
           list->memh == memh && request->data.memory == data->memory;
}

static void append(ucp_blocks_t *blocks, uct_segment_t block)
{
    uct_segment_t *next = &blocks->segments[blocks->count];
    if (blocks->count && (char *)next[-1].local + next[-1].length == block.local &&
        next[-1].far + next[-1].length == block.far) {
        next[-1].length += block.length;
    } else {
        *next = block;
        blocks->count++;
    }
    if (unlikely(!ucp_range_within((uintptr_t)block.local, block.length, (uintptr_t)blocks->region,
                                   blocks->region_length)))
        blocks->region_length = 0;
}

void ucp_list_add(ucp_ep_t *ep, ucp_request_t *request, ucp_rkey_t *rkey, uint64_t address,
                  uint32_t epoch, const ucp_region_t *memh, bool put)
{
    const ucp_data_t *data = &request->data;
    ucp_list_t *list = ep->peer->rma->list;
    if (unlikely(!list || !takes(list, ep, data, rkey, memh, put)) &&
        !(list = open_list(ep, data, rkey, address, epoch, memh, put))) {
        ucp_ep_blame(ep, epoch, UCS_ERR_NO_MEMORY);
        ucp_request_complete(request, UCS_ERR_NO_MEMORY);
        return;
    }
    append(&list->blocks, (uct_segment_t){data->buffer, address, data->length});
    request->flags |= UCP_REQUEST_LISTED;
    request->abort = NULL;
    request->slot = &list->members[list->member_count++];
    *request->slot = request;
    list->request->data.length += data->length;
    if (list->member_count == list->capacity || list->request->data.length >= list->bytes_max)
        ucp_list_send(ep->peer);
}
