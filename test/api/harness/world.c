#include "harness.h"

world_t me;
atomic_int request_inits;
atomic_int request_cleanups;

static void init_request(void *request)
{
    HERE();
    *(request_area_t *)request = (request_area_t){.initialised = REQUEST_INITIALISED};
    request_inits++;
}

static void clean_up_request(void *request)
{
    request_area_t *area = request;
    CHECK_EQ(area->initialised, REQUEST_INITIALISED);
    area->initialised = 0;
    request_cleanups++;
}

static void note_error(void *arg, ucp_ep_h ep, ucs_status_t status)
{
    CHECK(arg == &me);
    me.error.calls++;
    me.error.ep = ep;
    me.error.status = status;
}

ucp_params_t context_params(void)
{
    return (ucp_params_t){
        .field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_REQUEST_SIZE |
                      UCP_PARAM_FIELD_REQUEST_INIT | UCP_PARAM_FIELD_REQUEST_CLEANUP,
        .features = UCP_FEATURE_TAG | UCP_FEATURE_RMA | UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64 |
                    UCP_FEATURE_AM | UCP_FEATURE_STREAM | (test->wakes_up ? UCP_FEATURE_WAKEUP : 0),
        .request_size = sizeof(request_area_t),
        .request_init = init_request,
        .request_cleanup = clean_up_request};
}

static ucs_thread_mode_t thread_mode(void)
{
    if (test->threaded) {
        return UCS_THREAD_MODE_MULTI;
    }
    return setup.tests == ON_SELF ? UCS_THREAD_MODE_SERIALIZED : UCS_THREAD_MODE_SINGLE;
}

ucp_worker_h new_worker(void)
{
    ucp_worker_params_t params = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                  .thread_mode = thread_mode()};
    ucp_worker_h worker;
    CHECK_OK(ucp_worker_create(me.context, &params, &worker));
    return worker;
}

ucp_ep_params_t endpoint_params(const void *address)
{
    ucp_ep_params_t params = {.field_mask = address ? UCP_EP_PARAM_FIELD_REMOTE_ADDRESS : 0,
                              .address = address};
    if (test->handles_errors) {
        params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
        params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
        params.err_handler = (ucp_err_handler_t){.cb = note_error, .arg = &me};
    }
    return params;
}

ucp_ep_h new_endpoint(int rank)
{
    ucp_ep_params_t params = endpoint_params(stage->ranks[rank].address);
    ucp_ep_h ep;
    CHECK_OK(ucp_ep_create(me.worker, &params, &ep));
    return ep;
}

void publish_address(ucp_worker_h worker)
{
    ucp_worker_attr_t attr = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    CHECK_OK(ucp_worker_query(worker, &attr));
    CHECK(attr.address_length <= ADDRESS_SLOT);
    memcpy(stage->ranks[me.rank].address, attr.address, attr.address_length);
    ucp_worker_release_address(worker, attr.address);
}

void open_worker(void)
{
    /* UCX looks for a CUDA context when it starts; Weft need not. */
    if (setup.tests == ON_GPU && !on_weft()) {
        buffer_free(buffer_blank(1));
    }
    ucp_params_t params = context_params();
    CHECK_OK(ucp_init(&params, NULL, &me.context));
    me.worker = new_worker();
    publish_address(me.worker);
}

void start_worker(void)
{
    open_worker();
    IDLE_BARRIER();
}

void replace_worker(const ucp_worker_params_t *params)
{
    ucp_worker_destroy(me.worker);
    CHECK_OK(ucp_worker_create(me.context, params, &me.worker));
    publish_address(me.worker);
    IDLE_BARRIER();
}

void connect_all(void)
{
    for (int rank = 0; rank < me.ranks; rank++) {
        if (rank != me.rank || me.ranks == 1) {
            me.eps[rank] = new_endpoint(rank);
        }
    }
    me.ep = me.eps[(me.rank + 1) % me.ranks];
    IDLE_BARRIER();
}

ucp_ep_h endpoint_to(int rank)
{
    return setup.tests == ON_SELF ? me.ep : me.eps[rank];
}

ucp_ep_h take_endpoint(ucp_ep_h ep)
{
    for (int rank = 0; rank < MAX_RANKS; rank++) {
        if (me.eps[rank] == ep) {
            me.eps[rank] = NULL;
        }
    }
    if (me.ep == ep) {
        me.ep = NULL;
    }
    return ep;
}

ucs_status_t close_endpoint(ucp_ep_h ep, unsigned flags)
{
    return finish(ucp_ep_close_nbx(take_endpoint(ep), WITH_FLAGS(flags)));
}

void close_all(void)
{
    /* The status depends on who closes first. Tests about closing check it themselves. */
    if (me.ep) {
        close_endpoint(me.ep, 0);
    }
    for (int rank = 0; rank < MAX_RANKS; rank++) {
        if (me.eps[rank]) {
            close_endpoint(me.eps[rank], 0);
        }
    }
}

void stop_worker(void)
{
    if (me.worker) {
        ucp_worker_destroy(me.worker);
    }
    if (me.context) {
        ucp_cleanup(me.context);
    }
    me = (world_t){.rank = me.rank, .ranks = me.ranks, .error = me.error};
}

void leave_together(void)
{
    BARRIER();
    close_all();
    BARRIER();
    stop_worker();
}

void progress(void)
{
    give_way(ucp_worker_progress(me.worker) == 0);
}

void progress_a_while(void)
{
    for (int poll = 0; poll < 50; poll++) {
        progress();
    }
}
