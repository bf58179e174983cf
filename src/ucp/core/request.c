#include "ucp/core/request.h"

#include "ucp/core/ep.h"

static const ucp_context_t *context_of(ucs_pool_t *pool)
{
    return container_of(pool, ucp_worker_t, requests)->context;
}

static void construct(ucs_pool_t *pool, void *request)
{
    if (context_of(pool)->request_init)
        context_of(pool)->request_init(ucp_request_handle(request));
}

static void destruct(ucs_pool_t *pool, void *request)
{
    if (context_of(pool)->request_cleanup)
        context_of(pool)->request_cleanup(ucp_request_handle(request));
}

void ucp_request_pool_init(ucp_worker_t *worker)
{
    size_t size = UCP_REQUEST_SIZE + worker->context->request_size;
    ucs_pool_init(&worker->requests, &worker->pools, ucs_round_up(size, UCS_CACHE_LINE / 2),
                  construct, destruct);
    ucs_pool_init(&worker->internal_requests, &worker->pools, UCP_REQUEST_SIZE, NULL, NULL);
    ucs_list_init(&worker->quarantine);
}

ucp_request_t *ucp_request_internal(ucp_worker_t *worker, void (*ended)(ucp_request_t *),
                                    void *user_data)
{
    ucp_request_t *request = ucs_pool_get(&worker->internal_requests);
    if (request) {
        ucp_request_init(request, worker, UCP_REQUEST_SEND);
        request->flags ^= UCP_REQUEST_STARTING | UCP_REQUEST_INTERNAL;
        request->callback.internal = ended;
        request->user_data = user_data;
        request->data = ucp_data_of_host(NULL, 0);
    }
    return request;
}

static void recycle(ucp_request_t *request)
{
    ucs_pool_put(&request->worker->requests, request);
}

/* When MPICH 5 connects two jobs, it releases a send in its callback and again after progress has
 * returned. By then another callback could have been given the same request, and the second release
 * would take it from its new owner. So such a send is not reused until more have followed it than
 * one call of progress delivers. */
static UCS_OUT_OF_LINE void quarantine(ucp_request_t *request)
{
    ucp_worker_t *worker = request->worker;
    request->flags |= UCP_REQUEST_QUARANTINED;
    ucs_list_append(&worker->quarantine, &request->node);
    if (worker->quarantine_length < UCP_CALLBACK_BATCH)
        worker->quarantine_length++;
    else
        recycle(container_of(ucs_list_pop(&worker->quarantine), ucp_request_t, node));
}

void ucp_request_trace(const ucp_request_t *request, const char *format, ...)
{
    char step[UCP_REQUEST_TEXT_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(step, sizeof(step), format, arguments);
    va_end(arguments);
    ucs_log_line(UCS_LOG_LEVEL_TRACE_REQ, "request %p: %s", ucp_request_handle((void *)request),
                 step);
}

static void finish_data(ucp_request_t *request)
{
    ucs_status_t status = ucp_data_finish(&request->data);
    if (unlikely(status != UCS_OK) && request->result == UCS_OK)
        request->result = status;
}

void ucp_request_deliver(ucp_request_t *request)
{
    finish_data(request); /* if it ended in the background */
    ucs_assert((request->flags & (UCP_REQUEST_ENDED | UCP_REQUEST_DELIVERED)) == UCP_REQUEST_ENDED);
    /* An external request is the caller's to reuse as soon as it shows its result. */
    bool external = request->flags & UCP_REQUEST_EXTERNAL;
    ucp_request_kind_t kind = request->kind;
    ucs_status_t status = request->result;
    __auto_type callback = request->callback;
    void *user_data = request->user_data;
    ucp_tag_recv_info_t info = request->info;
    atomic_store_explicit(&request->status, status, memory_order_release);

    if (callback.send && kind == UCP_REQUEST_SEND)
        callback.send(ucp_request_handle(request), status, user_data);
    else if (callback.send && kind == UCP_REQUEST_TAG_RECEIVE)
        callback.tag(ucp_request_handle(request), status, &info, user_data);
    else if (callback.send)
        callback.receive(ucp_request_handle(request), status, info.length, user_data);

    if (external)
        return;
    request->flags |= UCP_REQUEST_DELIVERED;
    if (!(request->flags & UCP_REQUEST_RELEASED))
        return;
    if (kind == UCP_REQUEST_SEND && callback.send)
        quarantine(request);
    else
        recycle(request);
}

void ucp_request_complete_other(ucp_request_t *request)
{
    ucs_assert(!(request->flags & UCP_REQUEST_ENDED));
    ucp_trace(request, "ended: %s", ucs_status_string(request->result));
    request->flags |= UCP_REQUEST_ENDED;
    bool waits = ucp_data_must_wait(&request->data, request->worker);
    if (!waits)
        finish_data(request);
    if (request->ep)
        ucp_ep_release(request);

    if (request->flags & UCP_REQUEST_INTERNAL) {
        if (request->callback.internal)
            request->callback.internal(request);
        ucs_pool_put(&request->worker->internal_requests, request);
    } else if (request->flags & UCP_REQUEST_STARTING) {
        return;
    } else if (request->callback.send || waits ||
               (request->flags & UCP_REQUEST_FLUSH && ucp_callbacks_are_overdue(request->worker))) {
        ucs_list_append(&request->worker->completed, &request->node);
    } else {
        ucp_request_deliver(request);
    }
}

ucs_status_ptr_t ucp_request_return_ended(ucp_request_t *request, const ucp_request_param_t *param)
{
    ucs_status_t status = request->result;
    bool wants_request = param->op_attr_mask & UCP_OP_ATTR_FLAG_NO_IMM_CMPL;

    if (request->flags & UCP_REQUEST_FLUSH && ucp_call_is_ahead_of_callbacks(request->worker)) {
        ucs_list_append(&request->worker->completed, &request->node);
        return ucp_request_handle(request);
    }

    /* A receive calls back inside its call. A send must not: clients fill it in afterwards. */
    if (wants_request && (request->kind != UCP_REQUEST_SEND || status == UCS_OK)) {
        bool later =
            request->kind == UCP_REQUEST_SEND || request->flags & UCP_REQUEST_CALLS_BACK_LATER;
        if (later && request->callback.send)
            ucs_list_append(&request->worker->completed, &request->node);
        else
            ucp_request_deliver(request);
        return ucp_request_handle(request);
    }

    if (param->op_attr_mask & UCP_OP_ATTR_FIELD_RECV_INFO && param->recv_info.length) {
        if (request->kind == UCP_REQUEST_TAG_RECEIVE)
            *param->recv_info.tag_info = request->info;
        else if (request->kind == UCP_REQUEST_RECEIVE)
            *param->recv_info.length = request->info.length;
    }
    if (request->flags & UCP_REQUEST_EXTERNAL)
        atomic_store_explicit(&request->status, status, memory_order_relaxed);
    else
        recycle(request);
    return UCS_STATUS_PTR(status);
}

ucp_request_t *ucp_compound_new(ucp_worker_t *worker, const ucp_request_param_t *param)
{
    ucp_request_t *compound = ucp_request_new(worker, param, UCP_REQUEST_SEND);
    if (compound) {
        compound->data = ucp_data_of_host(NULL, 0);
        compound->result = UCS_OK;
        compound->children = 1;
        compound->abort = NULL; /* it cannot be cancelled */
    }
    return compound;
}

void ucp_compound_seal(ucp_request_t *compound, ucs_status_t status)
{
    ucs_assert(compound->children);
    compound->result = compound->result ?: status;
    if (--compound->children == 0)
        ucp_request_complete_other(compound);
}

static void part_ended(ucp_request_t *part)
{
    ucp_compound_seal(part->user_data, part->result);
}

ucp_request_t *ucp_compound_add(ucp_request_t *compound)
{
    ucp_request_t *part = ucp_request_internal(compound->worker, part_ended, compound);
    if (part)
        compound->children++;
    else
        compound->result = UCS_ERR_NO_MEMORY;
    return part;
}

bool ucp_is_request(const void *handle, const char *call)
{
    if (unlikely(!UCS_PTR_IS_PTR(handle)))
        ucs_error("%s: %p is not a request", call, handle);
    return UCS_PTR_IS_PTR(handle);
}

ucs_status_t ucp_request_check_status(void *request)
{
    if (!ucp_is_request(request, __func__))
        return UCS_ERR_INVALID_PARAM;
    return atomic_load_explicit(&ucp_request_of(request)->status, memory_order_acquire);
}

ucs_status_t ucp_tag_recv_request_test(void *request, ucp_tag_recv_info_t *info)
{
    ucs_status_t status = ucp_request_check_status(request);
    if (status != UCS_INPROGRESS && info && UCS_PTR_IS_PTR(request) &&
        ucp_request_of(request)->kind == UCP_REQUEST_TAG_RECEIVE)
        *info = ucp_request_of(request)->info;
    return status;
}

ucs_status_t ucp_stream_recv_request_test(void *request, size_t *length_p)
{
    ucs_status_t status = ucp_request_check_status(request);
    if (status != UCS_INPROGRESS && length_p && UCS_PTR_IS_PTR(request))
        *length_p = ucp_request_of(request)->info.length;
    return status;
}

static UCS_OUT_OF_LINE void let_go(void *handle, bool keep_callback, const char *call)
{
    if (!ucp_is_request(handle, call))
        return;
    ucp_request_t *request = ucp_request_of(handle);
    ucp_worker_t *worker = request->worker;
    if (unlikely(!worker)) { /* its slab has been trimmed */
        ucs_error("%s: request %p was freed already", call, handle);
        return;
    }
    if (unlikely(ucp_worker_is_inherited(worker)))
        return; /* the fork may have caught the progress thread with a list half changed */
    ucp_worker_enter(worker);
    ucp_request_fetch_follower(request, worker);
    if (unlikely(request->flags & UCP_REQUEST_RELEASED)) {
        if (!(request->flags & UCP_REQUEST_QUARANTINED))
            ucs_error("%s: request %p was freed already", call, handle);
    } else if (likely(!(request->flags & UCP_REQUEST_EXTERNAL))) {
        request->flags |= UCP_REQUEST_RELEASED;
        if (!keep_callback)
            request->callback.send = NULL;
        if (request->ep)
            ucp_ep_request_freed(request);
        bool leaves_list = request->flags & UCP_REQUEST_LISTED && !request->callback.send;
        if (leaves_list)
            *request->slot = NULL;
        if (leaves_list || request->flags & UCP_REQUEST_DELIVERED)
            recycle(request);
    }
    ucp_worker_leave(worker);
}

static bool is_spent(const ucp_request_t *request)
{
    unsigned fate = UCP_REQUEST_DELIVERED | UCP_REQUEST_RELEASED | UCP_REQUEST_EXTERNAL;
    return (request->flags & fate) == UCP_REQUEST_DELIVERED;
}

static bool is_listed(const ucp_request_t *request)
{
    unsigned fate = UCP_REQUEST_LISTED | UCP_REQUEST_RELEASED | UCP_REQUEST_EXTERNAL;
    return (request->flags & fate) == UCP_REQUEST_LISTED;
}

void ucp_request_free(void *handle)
{
    ucp_request_t *request = UCS_PTR_IS_PTR(handle) ? ucp_request_of(handle) : NULL;
    ucp_worker_t *worker = request ? request->worker : NULL;
    if (likely(worker && ucp_worker_enter_simply(worker))) {
        bool spent = is_spent(request);
        if (!spent && (spent = is_listed(request)))
            *request->slot = NULL;
        if (likely(spent)) {
            request->flags |= UCP_REQUEST_RELEASED;
            recycle(request);
        }
        ucp_worker_leave_simply(worker);
        if (likely(spent))
            return;
    }
    let_go(handle, false, __func__);
}

void ucp_request_release(void *request)
{
    let_go(request, true, __func__);
}

ucs_status_t ucp_request_query(void *handle, ucp_request_attr_t *attr)
{
    static const char *const kinds[] = {[UCP_REQUEST_SEND] = "send",
                                        [UCP_REQUEST_TAG_RECEIVE] = "tagged recv",
                                        [UCP_REQUEST_RECEIVE] = "recv"};
    if (!ucp_is_request(handle, __func__) || !attr)
        return ucp_invalid("ucp_request_query needs a request and attributes");
    const ucp_request_t *request = ucp_request_of(handle);
    ucs_status_t status = ucp_request_check_status(handle);

    if (attr->field_mask & UCP_REQUEST_ATTR_FIELD_INFO_STRING) {
        if (!(attr->field_mask & UCP_REQUEST_ATTR_FIELD_INFO_STRING_SIZE) || !attr->debug_string)
            return ucp_invalid("ucp_request_query: the text needs a buffer and its size");
        snprintf(attr->debug_string, attr->debug_string_size, "%s length %zu %s memory: %s",
                 kinds[request->kind], request->data.length,
                 ucs_memory_type_names[request->data.memory], ucs_status_string(status));
    }
    if (attr->field_mask & UCP_REQUEST_ATTR_FIELD_STATUS)
        attr->status = status;
    if (attr->field_mask & UCP_REQUEST_ATTR_FIELD_MEM_TYPE)
        attr->mem_type = request->data.memory;
    return UCS_OK;
}
