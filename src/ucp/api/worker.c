/* A worker's life, and its address. */
#include "ucp/am/am.h"
#include "ucp/api/drain.h"
#include "ucp/api/protocols.h"
#include "ucp/api/survey.h"
#include "ucp/core/background.h"
#include "ucp/core/fork.h"
#include "ucp/core/listener.h"
#include "ucs/sys/fd.h"
#include "uct/wireup/wireup.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>

/* MPICH copies this much from an address, whatever its length. */
enum {
    ADDRESS_BUFFER_SIZE = 4096
};

static void init_containers(ucp_worker_t *worker)
{
    ucs_list_t *lists[] = {&worker->completed, &worker->notices,     &worker->stirred_eps,
                           &worker->pollers,   &worker->flushes,     &worker->loose_eps,
                           &worker->busy_eps,  &worker->listeners,   &worker->sessions.sessions,
                           &worker->all_peers, &worker->unfenced_eps};
    for (size_t i = 0; i < countof(lists); i++)
        ucs_list_init(lists[i]);
    ucp_request_pool_init(worker);
}

static ucp_worker_t *allocate(const ucp_protocol_ops_t *const *protocols)
{
    size_t size = ucp_state_room(sizeof(ucp_worker_t));
    for (const ucp_protocol_ops_t *const *each = protocols; *each; each++)
        size += ucp_state_room((*each)->worker_size);
    ucp_worker_t *worker = calloc(1, size);
    if (worker)
        worker->protocols = protocols;
    return worker;
}

static void open_protocols(ucp_worker_t *worker)
{
    char *state = (char *)worker + ucp_state_room(sizeof(*worker));
    for (const ucp_protocol_ops_t *const *each = worker->protocols; *each; each++) {
        if ((*each)->open)
            (*each)->open(worker, state);
        state += ucp_state_room((*each)->worker_size);
    }
}

/* What a peer may send as tagged messages before it hears from us. A threshold that the user has
 * set must hold from the first message on. */
static uint32_t first_credit(const ucs_settings_t *settings)
{
    size_t credit = UCP_CREDIT_RESERVE;
    size_t thresholds[] = {settings->rndv_thresh_intra, settings->rndv_thresh_inter};
    for (size_t i = 0; i < countof(thresholds); i++)
        if (thresholds[i] != UCS_SIZE_AUTO)
            credit = ucs_max(credit, ucp_credit_cost(ucs_min(thresholds[i], UCP_EAGER_LIMIT)));
    return ucs_min(credit, settings->unexpected_budget / 4);
}

static ucs_status_t read_params(ucp_worker_t *worker, const ucp_worker_params_t *params)
{
    worker->thread_mode =
        ucp_field(params, UCP_WORKER_PARAM_FIELD_THREAD_MODE, thread_mode, UCS_THREAD_MODE_SINGLE);
    worker->am_alignment = ucp_field(params, UCP_WORKER_PARAM_FIELD_AM_ALIGNMENT, am_alignment, 1);
    worker->client_id = ucp_field(params, UCP_WORKER_PARAM_FIELD_CLIENT_ID, client_id, 0);
    ucp_name_object(worker->name, ucp_field(params, UCP_WORKER_PARAM_FIELD_NAME, name, NULL),
                    worker);

    if ((unsigned)worker->thread_mode >= UCS_THREAD_MODE_LAST)
        return ucp_invalid("ucp_worker_create: %d is not a thread mode", worker->thread_mode);
    if (__builtin_popcountl(worker->am_alignment) != 1 || worker->am_alignment > UCS_MIB)
        return ucp_invalid("ucp_worker_create: am_alignment is %zu, not a power of two up to 1 MiB",
                           worker->am_alignment);
    bool traced = ucs_log_enabled(UCS_LOG_LEVEL_TRACE_REQ);
    worker->request_flags = UCP_REQUEST_STARTING | (traced ? UCP_REQUEST_TRACED : 0);
    worker->is_shared = worker->thread_mode == UCS_THREAD_MODE_MULTI;
    worker->guards = (worker->is_shared ? UCP_GUARD_LOCK : 0) |
                     (traced || worker->features & UCP_FEATURE_WAKEUP ? UCP_GUARD_WATCH : 0);
    return UCS_OK;
}

/* The application may bring an epoll set of its own, to be woken through. */
static ucs_status_t join_event_set(ucp_worker_t *worker, const ucp_worker_params_t *params)
{
    if (!(params->field_mask & UCP_WORKER_PARAM_FIELD_EVENT_FD) || !worker->uct.may_sleep)
        return UCS_OK;
    bool edge = ucp_field(params, UCP_WORKER_PARAM_FIELD_EVENTS, events, 0) & UCP_WAKEUP_EDGE;
    struct epoll_event event = {
        .events = EPOLLIN | (edge ? EPOLLET : 0),
        .data.ptr = ucp_field(params, UCP_WORKER_PARAM_FIELD_USER_DATA, user_data, NULL)};
    if (epoll_ctl(params->event_fd, EPOLL_CTL_ADD, worker->uct.event_fd, &event))
        return ucp_invalid("ucp_worker_create: event_fd %d is not a usable epoll descriptor: %s",
                           params->event_fd, ucs_errno_text(errno));
    worker->event_set = params->event_fd;
    return UCS_OK;
}

/* Closing our descriptor is not enough while a copy of it lives, as in a new child. */
static void leave_event_set(const ucp_worker_t *worker)
{
    if (worker->event_set >= 0)
        epoll_ctl(worker->event_set, EPOLL_CTL_DEL, worker->uct.event_fd, NULL);
}

ucs_status_t ucp_worker_create(ucp_context_h context, const ucp_worker_params_t *params,
                               ucp_worker_h *worker_p)
{
    if (!context || !params || !worker_p)
        return ucp_invalid("ucp_worker_create: the context, parameters or result pointer are null");
    if (ucp_context_is_inherited(context))
        return ucp_fork_refusal(__func__);
    uct_context_prepare_gpu(&context->uct, NULL, true);
    ucp_worker_t *worker = allocate(ucp_protocols());
    if (!worker)
        return UCS_ERR_NO_MEMORY;
    worker->context = context;
    worker->event_set = -1;
    worker->budget.limit = context->uct.settings.unexpected_budget;
    worker->features = context->features;
    worker->may_see_gpu = context->uct.gpu_driver;
    worker->fork_generation = ucs_fork_generation();

    ucs_status_t status =
        read_params(worker, params)
            ?: uct_worker_init(&worker->uct, &context->uct, &uct_wireup_connector, &ucp_upcalls,
                               context->features & UCP_FEATURE_WAKEUP,
                               first_credit(&context->uct.settings));
    if (status != UCS_OK) {
        free(worker);
        return status;
    }
    init_containers(worker);
    open_protocols(worker);
    ucp_ticks_init(worker);
    ucp_fork_watch(worker);
    ucp_survey_join(worker);
    ucp_traffic_start(worker);
    status = ucp_background_start(worker);
    if (status == UCS_OK)
        status = join_event_set(worker, params);
    if (status == UCS_OK)
        *worker_p = worker;
    else
        ucp_worker_destroy(worker);
    return status;
}

/* Whatever is still pending is dropped without its callback: the application has let go. */
void ucp_worker_destroy(ucp_worker_h worker)
{
    if (!worker || ucp_worker_is_inherited(worker))
        return;
    ucp_background_stop(worker);
    ucp_survey_leave();
    ucp_fork_unwatch(worker);
    leave_event_set(worker);
    worker->closing = worker->dispatching = true;
    ucp_listeners_destroy(worker);
    ucp_protocols_call(worker, stop, worker);
    ucp_peers_abandon(worker);
    uct_wireup_stop(&worker->uct);
    ucp_worker_drain(worker);
    ucp_traffic_end(worker);

    ucp_peers_destroy(worker);
    ucp_ticks_cleanup(worker);
    uct_worker_cleanup(&worker->uct);
    ucp_protocols_call(worker, close, worker);
    ucs_assert(!worker->budget.peers && !worker->budget.promised);
    ucs_list_for_each (ucp_request_t, request, &worker->completed, node)
        ucp_data_finish(&request->data);
    ucs_pool_destroy(&worker->internal_requests);
    ucs_pool_destroy(&worker->requests);
    free(worker);
}

ucs_status_t ucp_worker_query(ucp_worker_h worker, ucp_worker_attr_t *attr)
{
    if (!worker || !attr)
        return ucp_invalid("ucp_worker_query: the worker or the attributes are null");
    if (attr->field_mask & UCP_WORKER_ATTR_FIELD_THREAD_MODE)
        attr->thread_mode = worker->thread_mode;
    if (attr->field_mask & UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER)
        attr->max_am_header = worker->features & UCP_FEATURE_AM ? UCP_AM_HEADER_MAX : 0;
    if (attr->field_mask & UCP_WORKER_ATTR_FIELD_NAME)
        memcpy(attr->name, worker->name, sizeof(attr->name));
    if (attr->field_mask & UCP_WORKER_ATTR_FIELD_MAX_INFO_STRING)
        attr->max_debug_string = UCP_REQUEST_TEXT_MAX;
    if (attr->field_mask & UCP_WORKER_ATTR_FIELD_ADDRESS) {
        uint32_t flags = ucp_field(attr, UCP_WORKER_ATTR_FIELD_ADDRESS_FLAGS, address_flags, 0);
        void *address = calloc(1, ADDRESS_BUFFER_SIZE);
        if (!address)
            return UCS_ERR_NO_MEMORY;
        attr->address = address;
        attr->address_length =
            uct_address_pack(&worker->uct, flags & UCP_WORKER_ADDRESS_FLAG_NET_ONLY, address);
    }
    return UCS_OK;
}

void ucp_worker_release_address(ucp_worker_h worker, ucp_address_t *address)
{
    free(address);
}

ucs_status_t ucp_worker_address_query(ucp_address_t *address, ucp_worker_address_attr_t *attr)
{
    if (!address || !attr)
        return ucp_invalid("ucp_worker_address_query: the address or the attributes are null");
    const uct_address_t *parsed = (const uct_address_t *)address;
    const char *fault = uct_address_fault(parsed);
    if (fault) {
        ucs_error("ucp_worker_address_query: the address is refused: %s", fault);
        return UCS_ERR_INVALID_ADDR;
    }
    if (attr->field_mask & UCP_WORKER_ADDRESS_ATTR_FIELD_UID)
        attr->worker_uid = parsed->identity.worker;
    return UCS_OK;
}
