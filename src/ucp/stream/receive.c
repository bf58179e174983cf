#include "ucp/stream/stream.h"

#include <stdlib.h>

/* The credit for data that is dropped as it arrives. */
#define CREDIT_TO_NOWHERE (4 * UCS_MIB)

/* Bytes that came before a receive for them. */
typedef struct {
    ucs_list_t node;
    ucp_channel_t channel;
    size_t start, end;
    alignas(max_align_t) char bytes[];
} segment_t;

static ucp_stream_t *stream_of(ucp_ep_t *ep)
{
    ucp_stream_t *stream = ep->stream;
    if (!stream && (stream = ep->stream = malloc(sizeof(*stream)))) {
        *stream = (ucp_stream_t){.ep = ep};
        ucs_list_init(&stream->segments);
        ucs_list_init(&stream->receives);
        ucs_list_init(&stream->ready_node);
    }
    return stream;
}

static ucp_request_t *first_receive(const ucp_stream_t *stream)
{
    return ucs_list_empty(&stream->receives)
               ? NULL
               : ucs_list_first(&stream->receives, ucp_request_t, node);
}

/* How many of some bytes a receive takes now. */
static size_t appetite(const ucp_request_t *request, size_t available)
{
    size_t length = ucs_min(available, request->data.length - request->info.length);
    return request->flags & UCP_REQUEST_WAIT_ALL ? length : length - length % request->element_size;
}

/* Completes the first receive if it has enough, and returns whether it did. */
static bool settle(ucp_request_t *request, ucs_status_t status)
{
    bool satisfied = request->info.length == request->data.length ||
                     (request->info.length && !(request->flags & UCP_REQUEST_WAIT_ALL));
    if (status == UCS_OK && !satisfied)
        return false;
    ucs_list_remove(&request->node);
    request->flags &= ~UCP_REQUEST_READING;
    ucp_request_complete(request, status);
    return true;
}

static ucs_status_t append(ucp_request_t *request, const void *bytes, size_t length)
{
    request->info.length += length;
    return ucp_data_unpack(&request->data, request->worker, request->info.length - length, bytes,
                           length);
}

/* Uses up bytes of the first segment. If that was all of them, removes it and returns it. */
static segment_t *take(ucp_stream_t *stream, size_t length)
{
    segment_t *first = ucs_list_first(&stream->segments, segment_t, node);
    stream->available -= length;
    if (!(stream->ep->has_input = stream->available))
        ucs_list_remove(&stream->ready_node);
    first->start += length;
    if (first->start < first->end)
        return NULL;
    stream->ep->worker->budget.stored -= ucp_credit_cost(first->end);
    return container_of(ucs_list_pop(&stream->segments), segment_t, node);
}

static void grant(ucp_peer_t *peer, ucp_channel_t channel, size_t bytes)
{
    ucp_peer_grant(peer, UCP_RECORD_STREAM_GRANT, ucp_channel_opposite(channel), bytes);
}

/* Two endpoints that both close with unread data must not wait for each other. */
void ucp_stream_resume_reading(ucp_ep_t *ep)
{
    ucp_stream_t *stream = ep->stream;
    if (!stream || !stream->allowance.due)
        return;
    bool hungry = !stream->available || first_receive(stream) || ep->closer;
    size_t bytes = ucp_allowance_renew(&stream->allowance, &ep->worker->budget, hungry);
    if (bytes)
        grant(ep->peer, ep->channel, bytes);
}

/* Gives what has arrived to the receives that wait. */
static void serve_receives(ucp_stream_t *stream)
{
    for (ucp_request_t *request; (request = first_receive(stream));) {
        ucs_status_t status = UCS_OK;
        for (size_t left = appetite(request, stream->available); left && status == UCS_OK;) {
            segment_t *segment = ucs_list_first(&stream->segments, segment_t, node);
            size_t length = ucs_min(left, segment->end - segment->start);
            status = append(request, segment->bytes + segment->start, length);
            free(take(stream, length));
            left -= length;
        }
        if (!settle(request, status))
            break;
    }
    ucp_stream_resume_reading(stream->ep);
}

/* Null if the endpoint is closed, or memory ran out. */
static ucp_stream_t *stream_for_record(ucp_peer_t *peer, ucp_channel_t channel)
{
    ucp_ep_t *ep = ucp_ep_for_record(peer, channel, false);
    if (!ep || ep->status != UCS_OK || ep->revived)
        return NULL;
    ucp_stream_t *stream = stream_of(ep) ?: ucp_peer_out_of_memory(peer, sizeof(ucp_stream_t));
    bool unwanted = stream && ep->closer && !first_receive(stream) &&
                    ucp_budget_room(&peer->worker->budget) < UCT_STAGE_SIZE;
    return unwanted ? NULL : stream;
}

void ucp_stream_asked(uct_link_t *link, const uct_arrival_t *record)
{
    ucp_peer_t *peer = ucp_peer_of(link);
    const ucp_credit_note_t *ask = record->header;
    ucp_stream_t *stream = stream_for_record(peer, ask->channel);
    if (stream) {
        ucp_allowance_asked(&stream->allowance, ask);
        ucp_stream_resume_reading(stream->ep);
    } else {
        grant(peer, ask->channel, CREDIT_TO_NOWHERE);
    }
}

/* The receive that can take all of a record's bytes as they come, if there is one. */
static ucp_request_t *direct_receive(const ucp_stream_t *stream, size_t length)
{
    ucp_request_t *request = stream && !stream->available ? first_receive(stream) : NULL;
    return request && appetite(request, length) == length ? request : NULL;
}

static segment_t *segment_new(ucp_peer_t *peer, const uct_arrival_t *record)
{
    segment_t *segment = malloc(sizeof(*segment) + record->body_length);
    if (!segment)
        return ucp_peer_out_of_memory(peer, record->body_length);
    *segment = (segment_t){.channel = ucp_read_word(record->header), .end = record->body_length};
    return segment;
}

static void store(ucp_stream_t *stream, segment_t *segment)
{
    ucs_list_append(&stream->segments, &segment->node);
    stream->available += segment->end;
    stream->ep->has_input = true;
    stream->ep->worker->budget.stored += ucp_credit_cost(segment->end);
    if (!ucs_list_linked(&stream->ready_node))
        ucs_list_append(&stream->ep->worker->stream->ready, &stream->ready_node);
    serve_receives(stream);
}

void ucp_stream_arrived(uct_link_t *link, const uct_arrival_t *record)
{
    ucp_peer_t *peer = ucp_peer_of(link);
    size_t length = record->body_length;
    ucp_stream_t *stream = length ? stream_for_record(peer, ucp_read_word(record->header)) : NULL;
    ucp_request_t *request = direct_receive(stream, length);
    segment_t *segment;
    if (request) {
        if (settle(request, append(request, record->body, length)))
            serve_receives(stream);
    } else if (stream && (segment = segment_new(peer, record))) {
        memcpy(segment->bytes, record->body, length);
        store(stream, segment);
    }
}

static void received_in_place(ucp_peer_t *peer, ucs_status_t status)
{
    ucp_stream_t *stream = peer->inbound.target;
    if (status != UCS_OK)
        return; /* the endpoint fails next, and the receive with it */
    first_receive(stream)->info.length += peer->inbound.length;
    serve_receives(stream);
}

static void collected(ucp_peer_t *peer, ucs_status_t status)
{
    segment_t *segment = peer->inbound.target;
    ucp_stream_t *stream = status == UCS_OK ? stream_for_record(peer, segment->channel) : NULL;
    if (stream)
        store(stream, segment);
    else
        free(segment);
}

void *ucp_stream_place(ucp_peer_t *peer, const uct_arrival_t *record)
{
    size_t length = record->body_length;
    if (!length || length > UCT_STAGE_SIZE)
        return NULL;
    ucp_stream_t *stream = stream_for_record(peer, ucp_read_word(record->header));
    ucp_request_t *request = direct_receive(stream, length);
    if (request && ucp_data_is_plain(&request->data)) {
        peer->inbound = (ucp_inbound_t){received_in_place, stream, .length = length};
        return (char *)request->data.buffer + request->info.length;
    }
    segment_t *segment = segment_new(peer, record);
    if (segment)
        peer->inbound = (ucp_inbound_t){collected, segment, .length = length};
    return segment ? segment->bytes : NULL;
}

void ucp_stream_abort(ucp_ep_t *ep)
{
    if (!ep->stream)
        return;
    if (ep->peer)
        ucp_peer_drop_inbound(ep->peer, ep->stream);
    if (ep->peer && ep->stream->allowance.due)
        grant(ep->peer, ep->channel, CREDIT_TO_NOWHERE);
    ucp_allowance_revoke(&ep->stream->allowance, &ep->worker->budget);
    for (ucp_request_t *request; (request = first_receive(ep->stream));)
        settle(request, ep->status);
}

bool ucp_stream_cancel(ucp_request_t *request)
{
    if (!(request->flags & UCP_REQUEST_READING))
        return false;
    ucp_stream_t *stream = request->stream;
    const ucp_peer_t *peer = stream->ep->peer;
    bool being_served = peer && request == first_receive(stream);
    if (request->info.length || (being_served && ucp_peer_is_filling(peer, stream)))
        return true;
    settle(request, UCS_ERR_CANCELED);
    if (being_served)
        serve_receives(stream); /* the next may take smaller elements */
    return true;
}

void ucp_stream_discard_data(ucs_list_t *segments)
{
    while (!ucs_list_empty(segments))
        free(container_of(ucs_list_pop(segments), segment_t, node));
}

void ucp_stream_destroy(ucp_ep_t *ep)
{
    if (!ep->stream)
        return;
    ucs_list_for_each (segment_t, segment, &ep->stream->segments, node)
        ep->worker->budget.stored -= ucp_credit_cost(segment->end);
    ucp_stream_discard_data(&ep->stream->segments);
    ucs_list_remove(&ep->stream->ready_node);
    free(ep->stream);
}

static void post(ucp_stream_t *stream, ucp_request_t *request, const ucp_request_param_t *param)
{
    uint32_t given = param->op_attr_mask;
    bool contiguous = given & UCP_OP_ATTR_FIELD_DATATYPE &&
                      (param->datatype & UCP_DATATYPE_CLASS_MASK) == UCP_DATATYPE_CONTIG;
    request->element_size = contiguous ? ucs_max(param->datatype >> UCP_DATATYPE_SHIFT, 1) : 1;
    if (given & UCP_OP_ATTR_FIELD_FLAGS && param->flags & UCP_STREAM_RECV_FLAG_WAITALL)
        request->flags |= UCP_REQUEST_WAIT_ALL;

    bool first = !first_receive(stream);
    size_t ready = first ? appetite(request, stream->available) : 0;
    bool would_wait =
        ready < request->data.length && (!ready || request->flags & UCP_REQUEST_WAIT_ALL);
    if (given & UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL && would_wait) {
        ucp_request_complete(request, stream->ep->status ?: UCS_ERR_NO_RESOURCE);
        return;
    }
    ucp_trace(request, "reads up to %zu bytes from the stream of endpoint %p", request->data.length,
              stream->ep);
    request->stream = stream;
    request->flags |= UCP_REQUEST_READING;
    ucs_list_append(&stream->receives, &request->node);
    if (first)
        serve_receives(stream);
    if (stream->ep->status != UCS_OK)
        ucp_stream_abort(stream->ep);
}

ucs_status_ptr_t ucp_stream_recv_nbx(ucp_ep_h ep, void *buffer, size_t count, size_t *length,
                                     const ucp_request_param_t *param)
{
    ucp_worker_t *worker = ucp_ep_enter(ep, param, UCP_FEATURE_STREAM, __func__);
    if (!worker)
        return UCS_STATUS_PTR(UCS_ERR_INVALID_PARAM);
    ucp_stream_t *stream = stream_of(ep);
    ucp_request_t *request = NULL;
    ucs_status_t status = UCS_ERR_NO_MEMORY;
    if (stream)
        request =
            ucp_request_new_receive(worker, buffer, count, param, UCP_REQUEST_RECEIVE, &status);
    ucs_status_ptr_t result = UCS_STATUS_PTR(status);
    if (request) {
        request->operation = UCP_OP_STREAM_RECEIVE;
        post(stream, request, param);
        if (length && request->flags & UCP_REQUEST_ENDED)
            *length = request->info.length;
        result = ucp_request_return(request, param);
    }
    ucp_worker_leave(worker);
    return result;
}

ucs_status_ptr_t ucp_stream_recv_data_nb(ucp_ep_h ep, size_t *length)
{
    ucp_worker_t *worker = ucp_ep_enter(ep, length, UCP_FEATURE_STREAM, __func__);
    if (!worker)
        return UCS_STATUS_PTR(UCS_ERR_INVALID_PARAM);
    ucs_status_ptr_t result = UCS_STATUS_PTR(ep->status);
    ucp_stream_t *stream = ep->stream;
    if (stream && stream->available) {
        segment_t *segment = ucs_list_first(&stream->segments, segment_t, node);
        *length = segment->end - segment->start;
        result = memmove(segment->bytes, segment->bytes + segment->start, *length);
        take(stream, *length);
        ucs_list_append(&worker->stream->held, &segment->node);
        ucp_stream_resume_reading(ep);
    }
    ucp_worker_leave(worker);
    return result;
}

void ucp_stream_data_release(ucp_ep_h ep, void *data)
{
    ucp_worker_t *worker = ucp_ep_worker(ep);
    if (ucp_call_check(worker, data, UCP_FEATURE_STREAM, __func__) != UCS_OK)
        return;
    segment_t *segment = container_of(data, segment_t, bytes);
    ucp_worker_enter(worker);
    ucs_list_remove(&segment->node);
    ucp_worker_leave(worker);
    free(segment);
}

ssize_t ucp_stream_worker_poll(ucp_worker_h worker, ucp_stream_poll_ep_t *poll_eps, size_t max_eps,
                               unsigned flags)
{
    ucs_status_t status = ucp_call_check(worker, poll_eps, UCP_FEATURE_STREAM, __func__);
    if (status != UCS_OK)
        return status;
    size_t count = 0;
    ucp_worker_enter(worker);
    ucs_list_for_each (ucp_stream_t, stream, &worker->stream->ready, ready_node) {
        if (count == max_eps)
            break;
        /* An endpoint that the application has yet to create is named once it has. */
        if (stream->ep->known && !stream->ep->closer) {
            ucs_list_remove(&stream->ready_node);
            poll_eps[count++] =
                (ucp_stream_poll_ep_t){.ep = stream->ep, .user_data = stream->ep->user_data};
        }
    }
    ucp_worker_leave(worker);
    return (ssize_t)count;
}
