#include "bench.h"

#include "crew.h"
#include "crowd.h"
#include "workloads.h"

#include <stdlib.h>

const ucp_request_param_t no_parameters = {0};

ucp_context_h must_init(uint64_t features)
{
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = features};
    ucp_context_h context;
    must_succeed(ucp_init(&params, NULL, &context), "ucp_init");
    return context;
}

static ucp_worker_h create_worker(ucp_context_h context, ucs_thread_mode_t mode)
{
    ucp_worker_params_t params = {
        .field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
        .thread_mode = mode,
    };
    ucp_worker_h worker;
    must_succeed(ucp_worker_create(context, &params, &worker), "ucp_worker_create");
    return worker;
}

ucp_worker_h must_create_worker(ucp_context_h context)
{
    return create_worker(context, UCS_THREAD_MODE_SINGLE);
}

/* A library that was built without threads grants a lower mode, and reports no error. */
static ucp_worker_h create_shared_worker(ucp_context_h context)
{
    ucp_worker_h worker = create_worker(context, UCS_THREAD_MODE_MULTI);
    ucp_worker_attr_t granted = {.field_mask = UCP_WORKER_ATTR_FIELD_THREAD_MODE};
    must_succeed(ucp_worker_query(worker, &granted), "ucp_worker_query");
    if (granted.thread_mode != UCS_THREAD_MODE_MULTI)
        fail("this library has no UCS_THREAD_MODE_MULTI, which --threads needs");
    return worker;
}

ucp_ep_h must_create_ep(ucp_worker_h worker, const ucp_address_t *address)
{
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = address};
    ucp_ep_h ep;
    must_succeed(ucp_ep_create(worker, &params, &ep), "ucp_ep_create");
    return ep;
}

/* Features narrow a library's choice of transports, so ask only for those in use. */
static uint64_t features_for(const job_t *job)
{
    return UCP_FEATURE_TAG | (workloads[job->test].one_sided ? UCP_FEATURE_RMA : 0) |
           (job->test == FETCH_ADD ? UCP_FEATURE_AMO64 : 0) |
           (job->flags & JOB_SLEEP ? UCP_FEATURE_WAKEUP : 0);
}

/* A failure reaches us as a request's status or a hang-up, and at the end it is only a goodbye. */
static void ignore_peer_error(void *argument, ucp_ep_h ep, ucs_status_t status)
{
}

static void connect_to_peer(bench_t *bench)
{
    ucp_address_t *address;
    size_t length;
    must_succeed(ucp_worker_get_address(bench->worker, &address, &length),
                 "ucp_worker_get_address");
    channel_must_send_blob(bench->channel, address, length);
    ucp_worker_release_address(bench->worker, address);

    address = channel_must_receive_blob(bench->channel);
    ucp_ep_params_t ep = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = address};
    if (bench->job.flags & JOB_PEER_ERRORS) {
        ep.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
        ep.err_mode = UCP_ERR_HANDLING_MODE_PEER;
        ep.err_handler.cb = ignore_peer_error;
    }
    must_succeed(ucp_ep_create(bench->worker, &ep, &bench->ep), "ucp_ep_create");
    bench->channel->worker = bench->worker;
    if (bench->job.idle_peers)
        bench->crowd = crowd_gather(bench, address);
    free(address);
}

static void create_buffers(bench_t *bench)
{
    const workload_t *workload = &workloads[bench->job.test];
    flow_t flow = workload->flow;
    if (flow == WITHIN_LEADER && bench->role != LEADER)
        return;
    bool is_both = flow == BOTH_WAYS || flow == WITHIN_LEADER;
    bool is_source = (flow == TO_FOLLOWER) == (bench->role == LEADER);
    memory_t type = bench->job.memory[bench->role];
    if (is_both || is_source)
        bench->out = buffers_create(type, bench->job.size, bench->window);
    if (is_both || !is_source)
        bench->in = buffers_create(type, bench->job.size, bench->window);
    size_t requests_each = bench->job.test == FLUSH_BURST ? 2 : 1;
    bench->requests = allocate(requests_each * bench->window, sizeof(*bench->requests));
    if (workload->scattered) {
        bench->order = shuffled(bench->window, 1);
        bench->in.sources = bench->sources = shuffled(bench->window, 2);
    }
}

static char *map_buffers(bench_t *bench)
{
    const buffers_t *buffers = bench->in.count ? &bench->in : &bench->out;
    ucp_mem_map_params_t range = {
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH,
        .address = buffers->base,
        .length = buffers->stride * buffers->count,
    };
    must_succeed(ucp_mem_map(bench->context, &range, &bench->mapping), "ucp_mem_map");
    return buffers->base;
}

static void expose_buffers(bench_t *bench)
{
    uint64_t base = (uintptr_t)map_buffers(bench);
    void *key;
    size_t length;
    must_succeed(ucp_rkey_pack(bench->context, bench->mapping, &key, &length), "ucp_rkey_pack");
    channel_must_send(bench->channel, &base, sizeof(base));
    channel_must_send_blob(bench->channel, key, length);
    ucp_rkey_buffer_release(key);
}

static void reach_exposed_buffers(bench_t *bench)
{
    channel_must_receive(bench->channel, &bench->remote_base, sizeof(bench->remote_base));
    void *key = channel_must_receive_blob(bench->channel);
    must_succeed(ucp_ep_rkey_unpack(bench->ep, key, &bench->remote_key), "ucp_ep_rkey_unpack");
    free(key);
    if (workloads[bench->job.test].scattered)
        map_buffers(bench);
}

void bench_open(bench_t *bench, const job_t *job, role_t role, channel_t *channel)
{
    *bench = (bench_t){.job = *job, .role = role, .channel = channel};
    bench->window = job_window(job) * (job->threads ?: 1);
    if (job->threads)
        bench->crew = crew_create(bench);

    /* As in a GPU application, the host side of a mixed pair has a context too if it can. */
    if (job->memory[role] != HOST || (job_uses_gpu(job) && !gpu_unavailable()))
        gpu_open();
    create_buffers(bench);
    bench->context = must_init(features_for(job));
    bench->worker = (job->threads ? create_shared_worker : must_create_worker)(bench->context);
    connect_to_peer(bench);

    if (workloads[job->test].one_sided)
        (role == FOLLOWER ? expose_buffers : reach_exposed_buffers)(bench);
    if (bench->crew)
        crew_start(bench->crew, bench);
}

void bench_close(bench_t *bench)
{
    if (bench->crew)
        crew_destroy(bench->crew);
    if (bench->remote_key)
        ucp_rkey_destroy(bench->remote_key);
    /* Closing need not wake a sleeper, and may report that the peer closed first. */
    bench->job.flags &= ~JOB_SLEEP;
    if (bench->crowd)
        crowd_disperse(bench->crowd, bench);
    bench_wait(bench, ucp_ep_close_nbx(bench->ep, &no_parameters));
    channel_barrier(bench->channel);

    bench->channel->worker = NULL;
    if (bench->mapping)
        must_succeed(ucp_mem_unmap(bench->context, bench->mapping), "ucp_mem_unmap");
    ucp_worker_destroy(bench->worker);
    ucp_cleanup(bench->context);

    /* GPU memory may be freed only when the peer has dropped its mappings of it. */
    channel_barrier(bench->channel);
    buffers_destroy(&bench->out);
    buffers_destroy(&bench->in);
    free(bench->requests);
    free(bench->order);
    free(bench->sources);
}

void bench_keep_away(bench_t *bench)
{
    bool spin = bench->job.flags & JOB_COMPUTING;
    bench->stalled = bench->absence > 0 && !channel_await(bench->channel, bench->absence, spin);
    channel_must_receive(bench->channel, NULL, 0);
}

void bench_call_back(const bench_t *bench)
{
    channel_must_send(bench->channel, NULL, 0);
}
