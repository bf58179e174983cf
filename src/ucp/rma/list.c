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
    peer->rma->has_put = false;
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

/* Whatever has begun on the endpoint since, such as a flush or a fence, divides the list. */
static bool is_last(const ucp_list_t *list, const ucp_ep_t *ep)
{
    return ep->sending.prev == &list->request->node;
}

/* A thread that spins on progress, as NIXL's does, would cut another's burst into crumbs. */
static bool is_being_filled(ucp_list_t *list)
{
    bool has_grown = list->member_count != list->seen;
    list->seen = list->member_count;
    return has_grown && list->attributes & UCP_OP_ATTR_FLAG_MULTI_SEND &&
           is_last(list, list->request->ep) && !pthread_equal(list->poster, pthread_self());
}

unsigned ucp_lists_progress(ucp_worker_t *worker)
{
    unsigned count = 0;
    ucs_list_for_each (ucp_rma_peer_t, rma, &worker->rma->active_peers, node) {
        if (rma->list && is_being_filled(rma->list)) {
            worker->is_in_the_way = !worker->uct.in_background;
            continue;
        }
        count += rma->list != NULL;
        ucs_list_remove(&rma->node);
        ucp_list_send(rma->peer);
    }
    if (ucs_list_empty(&worker->rma->active_peers))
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
    *list = (ucp_list_t){.blocks = {.segments = segments,
                                    .live_secret = rkey->live_secret,
                                    .secret = rkey->packed.secret},
                         .request = request,
                         .memh = memh,
                         .put = put,
                         .poster = pthread_self(),
                         .bytes_max = bytes_max,
                         .capacity = capacity,
                         .members = (ucp_request_t **)(segments + capacity)};
    if (memh) {
        list->blocks.region = memh->address;
        list->blocks.region_length = memh->length;
    }
    request->data =
        (ucp_data_t){.buffer = &list->blocks, .layout = UCP_DATA_BLOCKS, .memory = first->memory};
    ucp_request_note_region(request, memh);
    request->operation = put ? UCP_OP_PUT : UCP_OP_GET;
    ucp_ep_enlist(ep, request, epoch);
    ucp_request_hold_key(request, rkey);
    request->atomic.access = ucp_rkey_access(rkey, address, ep, epoch);
    ucp_fence_note(ep, UCP_ORDER_TRANSFERS);
    request->abort = abort_open;
    peer->rma->list = list;
    peer->worker->rma->open_lists++;
    return list;
}

static bool takes(const ucp_list_t *list, const ucp_ep_t *ep, const ucp_rkey_t *rkey,
                  const ucp_region_t *memh, bool put)
{
    const ucp_request_t *request = list->request;
    return is_last(list, ep) && request->rkey == rkey && list->put == put && list->memh == memh;
}

UCS_HOT_INLINE void append(ucp_blocks_t *blocks, uct_segment_t block)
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

UCS_HOT_INLINE void join(ucp_peer_t *peer, ucp_list_t *list, ucp_request_t *request,
                         uct_segment_t block)
{
    append(&list->blocks, block);
    request->flags |= UCP_REQUEST_LISTED;
    request->abort = NULL;
    request->slot = &list->members[list->member_count++];
    *request->slot = request;
    list->request->data.length += block.length;
    if (list->member_count == list->capacity || list->request->data.length >= list->bytes_max) {
        ucp_count(&peer->worker->polls, 1); /* the progress thread would only be in the way */
        ucp_list_send(peer);
    }
}

void ucp_list_add(ucp_ep_t *ep, ucp_request_t *request, ucp_rkey_t *rkey, uint64_t address,
                  uint32_t epoch, const ucp_request_param_t *param, bool put)
{
    const ucp_data_t *data = &request->data;
    const ucp_region_t *memh = ucp_param_region(param);
    ucp_list_t *list = ep->peer->rma->list;
    if (unlikely(!list || !takes(list, ep, rkey, memh, put) ||
                 list->request->data.memory != data->memory) &&
        !(list = open_list(ep, data, rkey, address, epoch, memh, put))) {
        ucp_ep_blame(ep, epoch, UCS_ERR_NO_MEMORY);
        ucp_request_complete(request, UCS_ERR_NO_MEMORY);
        return;
    }
    list->attributes = param->op_attr_mask;
    join(ep->peer, list, request, (uct_segment_t){data->buffer, address, data->length});
}

/* With a handle and nothing else said of it, a buffer is bytes of the same memory as the last. */
static bool repeats_call(const ucp_list_t *list, const ucp_request_param_t *param)
{
    const uint32_t of_buffer = UCP_MEMORY_HINTS | UCP_OP_ATTR_FIELD_DATATYPE;
    return param->op_attr_mask == list->attributes &&
           (list->attributes & of_buffer) == UCP_OP_ATTR_FIELD_MEMH && param->memh;
}

bool ucp_list_continue(ucp_ep_t *ep, void *buffer, size_t length, uint64_t address,
                       const ucp_rkey_t *rkey, const ucp_request_param_t *param, bool put,
                       ucs_status_ptr_t *result)
{
    const uct_segment_t block = {buffer, address, length};
    ucp_list_t *list = ep->link ? ep->peer->rma->list : NULL;
    if (!list || !repeats_call(list, param) || !takes(list, ep, rkey, param->memh, put) ||
        !block.local || block.length - 1 >= UCP_LISTED_MAX ||
        !ucp_range_within(block.far, block.length, rkey->packed.address, rkey->packed.length))
        return false;
    ucp_request_t *request = ucp_request_new(ep->worker, param, UCP_REQUEST_SEND);
    if (unlikely(!request))
        return false;
    ucp_data_init_host(&request->data, block.local, block.length);
    request->data.memory = list->request->data.memory;
    join(ep->peer, list, request, block);
    *result = ucp_request_return(request, param);
    return true;
}
