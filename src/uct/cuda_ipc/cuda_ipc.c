/* The direct transport between GPU buffers on one host. */

#include "ucs/containers/map.h"
#include "ucs/log/log.h"
#include "ucs/sys/service.h"
#include "ucs/sys/shmem.h"
#include "uct/cuda/gpus.h"
#include "uct/cuda/iface.h"
#include "uct/cuda_ipc/fd_server.h"
#include "uct/cuda_ipc/imports.h"
#include "uct/cuda_ipc/staging_pool.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>

/* Copies in a row through one mapping acquire it once, since that takes the process's lock. A
 * copy's own word of scratch names the hold that it shares, if any. */
typedef struct {
    uct_cuda_import_t *import;
    size_t copies;
    uint64_t reuses;
} hold_t;

/* How one of our GPUs reaches the memory of another, which a peer uses. */
typedef struct {
    uint64_t process;
    CUdevice local;
    CUuuid far;
    const char *link; /* null if it does not */
} route_t;

typedef struct {
    uct_cuda_iface_t cuda;
    size_t cache_limit;
    hold_t *recent_hold;

    ucs_map_t explained; /* the processes for which a failure has been logged */
    bool pool_explained;
    ucs_map_t foreigners; /* the processes of other PID namespaces whose handles do not open */
    route_t *routes;
    unsigned route_count;
} ipc_iface_t;

static ipc_iface_t *iface_of(uct_iface_t *iface)
{
    return container_of(iface, ipc_iface_t, cuda.super);
}

static void retire(uct_cuda_iface_t *cuda, uct_copy_t *copy)
{
    ipc_iface_t *iface = iface_of(&cuda->super);
    hold_t *hold = (hold_t *)(uintptr_t)copy->scratch[UCT_CUDA_OWN];
    if (!hold || --hold->copies)
        return;
    if (iface->recent_hold == hold)
        iface->recent_hold = NULL;
    uct_cuda_import_release(hold->import, hold->reuses, iface->cache_limit);
    free(hold);
}

/* What the ifaces of a process share lasts until the last of them closes. */
static pthread_mutex_t ifaces_lock = PTHREAD_MUTEX_INITIALIZER;
static unsigned iface_count;

static void join(void)
{
    uct_cuda_fd_server_hold();
    pthread_mutex_lock(&ifaces_lock);
    iface_count++;
    pthread_mutex_unlock(&ifaces_lock);
}

static void leave(const ucs_settings_t *settings)
{
    uct_cuda_import_counts_t counts = {0};
    uct_cuda_fd_server_release();
    pthread_mutex_lock(&ifaces_lock);
    if (--iface_count == 0)
        counts = uct_cuda_imports_empty();
    pthread_mutex_unlock(&ifaces_lock);
    if (counts.opens)
        ucs_log_line(settings->stats ? UCS_LOG_LEVEL_PRINT : UCS_LOG_LEVEL_DEBUG,
                     "cuda_ipc cache: hits=%" PRIu64 " opens=%" PRIu64 " evictions=%" PRIu64,
                     counts.hits, counts.opens, counts.evictions);
}

/* A region's key is used whether or not any worker here ever moves GPU memory. */
static bool attach(uct_context_t *context, uct_transport_id_t id, uct_reason_t why)
{
    if (ucs_service_acquire() != UCS_OK) {
        snprintf(why, UCT_REASON_MAX, "the service thread cannot start");
        return false;
    }
    uct_cuda_fd_server_hold();
    context->shared[id] = context;
    return true;
}

static void detach(void *shared)
{
    uct_cuda_fd_server_release();
    ucs_service_release();
}

static ucs_status_t open_iface(uct_iface_t *super)
{
    ipc_iface_t *iface = iface_of(super);
    const ucs_settings_t *settings = &super->worker->context->settings;
    uct_cuda_iface_init(&iface->cuda);
    iface->cuda.retire = retire;
    iface->cache_limit = settings->cuda_ipc_cache ? settings->cuda_ipc_cache_regions : 0;
    join();
    return UCS_OK;
}

static void close_iface(uct_iface_t *super)
{
    ipc_iface_t *iface = iface_of(super);
    uct_cuda_iface_cleanup(&iface->cuda);
    uct_cuda_pool_leave(super);
    leave(&super->worker->context->settings);
    ucs_map_destroy(&iface->explained);
    ucs_map_destroy(&iface->foreigners);
    free(iface->routes);
}

static ucs_status_t refuse(ipc_iface_t *iface, const uct_link_t *link, const char *action,
                           CUresult result)
{
    uint64_t process = link->peer.process;
    if (result != CUDA_ERROR_DEINITIALIZED && !ucs_map_get(&iface->explained, process)) {
        ucs_map_put(&iface->explained, process, iface);
        ucs_diag("cuda_ipc cannot %s (%s); GPU data for worker %016" PRIx64 " is staged", action,
                 uct_cuda_error_name(result), link->peer.worker);
    }
    return uct_cuda_status(result);
}

/* Null unless the key is whole, and the peer's own. */
static const uct_cuda_key_t *unpack(const uct_link_t *link, const uct_key_t *packed)
{
    const uct_cuda_key_t *key = (const uct_cuda_key_t *)packed->bytes;
    return packed->length == sizeof(*key) && key->process == link->peer.process ? key : NULL;
}

static bool is_ours(const ipc_iface_t *iface, const uct_cuda_key_t *key)
{
    return key->process == iface->cuda.super.worker->context->process;
}

static bool is_foreign(const ipc_iface_t *iface, const uct_cuda_key_t *key)
{
    return !key->in_pieces && unlikely(ucs_map_get(&iface->foreigners, key->process));
}

/* The manual names no error for a handle from another PID namespace, so any lasting one counts. */
static void note_if_foreign(ipc_iface_t *iface, const uct_link_t *link, const uct_cuda_key_t *key,
                            CUresult result)
{
    if (key->in_pieces || result == CUDA_ERROR_OUT_OF_MEMORY ||
        result == CUDA_ERROR_DEINITIALIZED || key->pid_namespace == ucs_pid_namespace())
        return;
    if (ucs_map_put(&iface->foreigners, key->process, iface))
        ucs_diag("cuda_ipc cannot open the IPC handles of worker %016" PRIx64 " (%s), which is in "
                 "another PID namespace; its cudaMalloc memory is staged, on the device for long "
                 "transfers",
                 link->peer.worker, uct_cuda_error_name(result));
}

static CUresult acquire(ipc_iface_t *iface, const uct_link_t *link, const uct_cuda_key_t *key,
                        const uct_cuda_allocation_t *local, uct_cuda_import_t **import)
{
    if (is_foreign(iface, key))
        return CUDA_ERROR_NOT_SUPPORTED;
    bool same_network = link->peer.network == iface->cuda.super.worker->identity.network;
    CUresult result = uct_cuda_import_acquire(key, same_network, local, import);
    if (unlikely(result))
        note_if_foreign(iface, link, key, result);
    return result;
}

static CUresult try_route(ipc_iface_t *iface, const uct_link_t *link,
                          const uct_cuda_allocation_t *local, const uct_cuda_key_t *key,
                          CUdevice far)
{
    int reachable = 0;
    if (far >= 0)
        return cuDeviceCanAccessPeer(&reachable, local->device, far)
                   ?: (reachable ? CUDA_SUCCESS : CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);

    /* The driver answers no question about a hidden GPU, but may still map its memory. */
    uct_cuda_import_t *import;
    CUresult result = acquire(iface, link, key, local, &import);
    if (!result)
        uct_cuda_import_release(import, 0, iface->cache_limit);
    return result;
}

/* The driver does not name a link, but only NVLink carries every kind of atomic operation. */
static const char *link_between(CUdevice local, CUdevice far)
{
    int atomics = 0;
    if (far < 0 || cuDeviceGetP2PAttribute(
                       &atomics, CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED, local, far))
        return "a link that the driver does not describe";
    return atomics ? "NVLink" : "PCIe";
}

static void print_peer(uct_iface_t *super, const uct_identity_t *peer, const char *prefix,
                       FILE *stream)
{
    const ipc_iface_t *iface = iface_of(super);
    for (unsigned i = 0; i < iface->route_count; i++) {
        const route_t *route = &iface->routes[i];
        if (route->process == peer->process)
            fprintf(stream, "%scuda_ipc between cuda%d and a GPU of the peer's: %s\n", prefix,
                    route->local, route->link ?: "no peer access, so data is staged");
    }
}

static bool reaches(ipc_iface_t *iface, const uct_link_t *link, const uct_cuda_allocation_t *local,
                    const uct_cuda_key_t *key, CUdevice far)
{
    for (unsigned i = 0; i < iface->route_count; i++) {
        const route_t *route = &iface->routes[i];
        if (route->process == key->process && route->local == local->device &&
            !memcmp(&route->far, &key->gpu, sizeof(route->far)))
            return route->link;
    }

    CUresult result = try_route(iface, link, local, key, far);
    if (far < 0 && is_foreign(iface, key))
        return true; /* the copy gives way to staging, whose key shows whether there is a route */
    const char *name = result ? NULL : link_between(local->device, far);
    bool asked = iface->cuda.super.worker->context->settings.proto_info;
    if (result)
        refuse(iface, link, "reach the peer's GPU", result);
    else
        ucs_log_line(asked ? UCS_LOG_LEVEL_PRINT : UCS_LOG_LEVEL_INFO,
                     "cuda_ipc copies between cuda%d and the GPU of worker %016" PRIx64 " over %s",
                     local->device, link->peer.worker, name);
    /* These are the fault of one buffer or one moment, not of the pair of GPUs. */
    if (result == CUDA_ERROR_INVALID_VALUE || result == CUDA_ERROR_OUT_OF_MEMORY ||
        result == CUDA_ERROR_OPERATING_SYSTEM)
        return false;

    route_t *routes = realloc(iface->routes, (iface->route_count + 1) * sizeof(*routes));
    if (routes) {
        routes[iface->route_count++] = (route_t){key->process, local->device, key->gpu, name};
        iface->routes = routes;
    }
    return !result;
}

static uct_copier_t who_copies(uct_iface_t *super, uct_link_t *link, const uct_key_t *packed,
                               const void *buffer, size_t length)
{
    ipc_iface_t *iface = iface_of(super);
    const uct_cuda_key_t *key = unpack(link, packed);
    if (unlikely(!key))
        return UCT_COPIER_NONE;
    if (is_ours(iface, key))
        return UCT_COPIER_LOCAL;

    const uct_cuda_gpus_t *gpus = uct_cuda_gpus();
    CUuuid gpu = key->gpu;
    CUdevice far = uct_cuda_gpu_find(gpus, &gpu);
    if (far < 0 || gpus->count > 1) {
        uct_cuda_allocation_t local;
        if (uct_cuda_allocation_of(buffer, length, &local))
            return UCT_COPIER_NONE;
        if (local.device != far)
            return reaches(iface, link, &local, key, far) ? UCT_COPIER_LOCAL : UCT_COPIER_NONE;
    }
    /* Processes take turns on a GPU, and a turn costs ten small copies. So one does them all. */
    return super->worker->context->process < key->process ? UCT_COPIER_LOCAL : UCT_COPIER_PEER;
}

/* A process cannot open its own handles, and has no need to. */
static CUresult check_own(const uct_cuda_key_t *key, const uct_cuda_allocation_t *local,
                          unsigned *route)
{
    uct_cuda_span_t span = uct_cuda_key_span(key);
    if (key->in_pieces) { /* they belong to a GPU, and to no context */
        CUuuid gpu = key->gpu;
        if (uct_cuda_gpu_find(uct_cuda_gpus(), &gpu) != local->device)
            *route |= UCT_CUDA_UNMAPPED;
        uct_cuda_span_t now;
        bool alive = !uct_cuda_span_of(span.base, span.size, SIZE_MAX, &now) &&
                     !memcmp(&now, &span, sizeof(span));
        return alive ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
    }
    uct_cuda_allocation_t far;
    CUresult result = uct_cuda_allocation_of((void *)(uintptr_t)key->base, key->size, &far);
    if (far.context_id != local->context_id)
        *route |= UCT_CUDA_UNMAPPED;
    return result ?: far.id == span.id ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

/* Maps a key beside the local side that was located last. */
static CUresult take_hold(ipc_iface_t *iface, const uct_link_t *link, const uct_cuda_key_t *key,
                          hold_t **taken)
{
    const uct_cuda_allocation_t *local = &iface->cuda.recent;
    hold_t *hold = iface->recent_hold;
    if (hold && uct_cuda_import_matches(hold->import, key, local->context_id)) {
        hold->reuses++;
    } else {
        hold = calloc(1, sizeof(*hold));
        CUresult result =
            hold ? acquire(iface, link, key, local, &hold->import) : CUDA_ERROR_OUT_OF_MEMORY;
        if (unlikely(result)) {
            free(hold);
            return result;
        }
    }
    hold->copies++;
    *taken = iface->recent_hold = hold;
    return CUDA_SUCCESS;
}

static ucs_status_t start_copy(uct_iface_t *super, uct_link_t *link, const uct_key_t *packed,
                               uct_copy_t *copy)
{
    ipc_iface_t *iface = iface_of(super);
    const uct_cuda_key_t *key = unpack(link, packed);
    if (unlikely(!key || !uct_copy_far_within(copy, key->base, key->size)))
        return refuse(iface, link, "copy outside the peer's key", CUDA_ERROR_INVALID_VALUE);

    uct_cuda_stream_t *stream;
    unsigned route = 0;
    CUresult result = uct_cuda_iface_locate(&iface->cuda, copy, &stream, &route);
    if (unlikely(result))
        return refuse(iface, link, "use the local buffer", result);

    hold_t *hold = NULL;
    result = is_ours(iface, key) ? check_own(key, &iface->cuda.recent, &route)
                                 : take_hold(iface, link, key, &hold);
    if (unlikely(result))
        return is_foreign(iface, key) ? uct_cuda_status(result)
                                      : refuse(iface, link, "map the peer's buffer", result);
    copy->scratch[UCT_CUDA_OWN] = (uintptr_t)hold;
    return uct_cuda_iface_start(&iface->cuda, stream, copy, route,
                                hold ? hold->import->mapping.address - key->base : 0);
}

/* Staging. */

static ucs_status_t get_buffer(uct_iface_t *super, const void *device_memory, uct_buffer_t *buffer)
{
    ipc_iface_t *iface = iface_of(super);
    uct_cuda_allocation_t memory;
    /* Of a list, this is only the first block. The copy checks them all. */
    CUresult result = uct_cuda_allocation_of(device_memory, 1, &memory)
                          ?: uct_cuda_pool_take(super, &memory, buffer);
    if (result == CUDA_ERROR_NOT_READY)
        return UCS_ERR_BUSY;
    if (result) {
        if (!iface->pool_explained)
            ucs_diag("cuda_ipc has no device memory to stage in (%s), so GPU data that it cannot "
                     "export goes through the host",
                     uct_cuda_error_name(result));
        iface->pool_explained = true;
    }
    return uct_cuda_status(result);
}

static ucs_status_t stage(uct_iface_t *super, uct_copy_t *copy)
{
    uct_cuda_iface_t *iface = &iface_of(super)->cuda;
    uct_cuda_stream_t *stream;
    unsigned route = 0;
    CUresult result = uct_cuda_iface_locate(iface, copy, &stream, &route);
    if (unlikely(result))
        return uct_cuda_fail("prepare to copy GPU memory", result);
    copy->scratch[UCT_CUDA_OWN] = 0;
    return uct_cuda_iface_start(iface, stream, copy, route, 0);
}

static void forget(uct_iface_t *super, const uct_identity_t *peer)
{
    ipc_iface_t *iface = iface_of(super);
    for (unsigned i = iface->route_count; i--;)
        if (iface->routes[i].process == peer->process)
            iface->routes[i] = iface->routes[--iface->route_count];
    ucs_map_remove(&iface->explained, peer->process);
    ucs_map_remove(&iface->foreigners, peer->process);
    uct_cuda_imports_review();
}

const uct_ops_t uct_cuda_ipc_ops = {
    .progress = uct_cuda_iface_progress,
    .arm = uct_cuda_iface_arm,
    .iface_size = sizeof(ipc_iface_t),
    .open = open_iface,
    .close = close_iface,
    .attach = attach,
    .detach = detach,
    .describe.devices = uct_cuda_devices,
    .describe.print_peer = print_peer,
    .copier.pack_key = uct_cuda_key_pack,
    .copier.who_copies = who_copies,
    .copier.copy = start_copy,
    .copier.forget = forget,
    .memory.has_buffers = true,
    .memory.stage = stage,
    .memory.get_buffer = get_buffer,
    .memory.put_buffer = uct_cuda_pool_put,
};
