#include "uct/cuda_ipc/imports.h"

#include "ucs/map.h"
#include "uct/cuda/sweeper.h"

#include <pthread.h>
#include <stdlib.h>

/* Held while mappings are opened or closed, which is slow. It is taken before `lock`. */
static pthread_mutex_t driver_lock = PTHREAD_MUTEX_INITIALIZER;

/* Guards what follows, and is never held across a driver call. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static ucs_map_t imports;
static ucs_list_t idle = UCS_LIST_INIT(idle); /* the longest idle first */
static uint64_t sweeps;
static uct_cuda_import_counts_t counts;

static uint64_t name_of(uint64_t process, uint64_t allocation, uint64_t context_id)
{
    return (process ^ context_id << 48) + allocation;
}

/* Closing. */

/* Enters the mapping's context unless that has been destroyed, and the mapping with it. */
static bool enter(const uct_cuda_import_t *import, uct_cuda_visit_t *visit)
{
    /* Pieces outlive any context, so nothing shows whether theirs is still there. */
    if (import->in_pieces) {
        CUcontext primary = uct_cuda_primary_context(import->device);
        return primary && !uct_cuda_enter(primary, visit);
    }
    return uct_cuda_allocation_id(import->address) == import->id &&
           !uct_cuda_enter(import->context, visit);
}

/* Moves an idle mapping out of the cache, for close_all(). Needs `lock`. */
static void evict(uct_cuda_import_t *import, ucs_list_t *evicted)
{
    ucs_map_remove(&imports, name_of(import->process, import->allocation, import->context_id));
    ucs_list_remove(&import->node);
    ucs_list_append(evicted, &import->node);
    counts.evictions++;
}

static void close_all(ucs_list_t *evicted)
{
    ucs_list_for_each (uct_cuda_import_t, import, evicted, node) {
        uct_cuda_visit_t visit;
        if (import->in_pieces) {
            uct_cuda_desk_unmap(import->address, import->size);
        } else if (enter(import, &visit)) {
            cuIpcCloseMemHandle(import->address);
            uct_cuda_leave(&visit);
        }
        free(import);
    }
}

/* Needs `driver_lock`, as do the next two. */
static void trim(size_t limit)
{
    ucs_list_t evicted = UCS_LIST_INIT(evicted);
    pthread_mutex_lock(&lock);
    while (imports.count > limit && !ucs_list_empty(&idle))
        evict(ucs_list_first(&idle, uct_cuda_import_t, node), &evicted);
    pthread_mutex_unlock(&lock);
    close_all(&evicted);
}

/* An expired mapping in the context with the lowest id from `lowest` on. */
static const uct_cuda_import_t *next_expired(unsigned long long lowest)
{
    const uct_cuda_import_t *next = NULL;
    pthread_mutex_lock(&lock);
    ucs_list_for_each (uct_cuda_import_t, import, &idle, node)
        if (import->expiry <= sweeps && import->context_id >= lowest &&
            (!next || import->context_id < next->context_id))
            next = import;
    pthread_mutex_unlock(&lock);
    return next;
}

/* Closing waits for a context's kernels, so a busy context's mappings are left for a later sweep.
 */
static void close_expired(void)
{
    unsigned long long context_id = 0;
    for (const uct_cuda_import_t *sample; (sample = next_expired(context_id)); context_id++) {
        context_id = sample->context_id;
        uct_cuda_visit_t visit;
        if (enter(sample, &visit)) {
            bool busy = !uct_cuda_context_idle();
            uct_cuda_leave(&visit);
            if (busy)
                continue;
        }

        ucs_list_t evicted = UCS_LIST_INIT(evicted);
        pthread_mutex_lock(&lock);
        ucs_list_for_each (uct_cuda_import_t, import, &idle, node)
            if (import->expiry <= sweeps && import->context_id == context_id)
                evict(import, &evicted);
        pthread_mutex_unlock(&lock);
        close_all(&evicted);
    }
}

/* Lets the mappings that overlap a range of a process's addresses expire at once. */
static void condemn(uint64_t process, uint64_t base, uint64_t size)
{
    pthread_mutex_lock(&lock);
    ucs_map_for_each (uct_cuda_import_t, import, &imports)
        if (import->process == process &&
            (import->base - base < size || base - import->base < import->size))
            import->expiry = 0;
    pthread_mutex_unlock(&lock);
}

/* Expiry. */

static bool has_imports(void)
{
    pthread_mutex_lock(&lock);
    bool any = imports.count;
    pthread_mutex_unlock(&lock);
    return any;
}

static void sweep(void)
{
    pthread_mutex_lock(&lock);
    sweeps++;
    pthread_mutex_unlock(&lock);
    if (pthread_mutex_trylock(&driver_lock) == 0) {
        close_expired();
        pthread_mutex_unlock(&driver_lock);
    }
}

static uct_cuda_sweeper_t sweeper = {.needed = has_imports, .sweep = sweep};

/* Opening. */

/* CUDA_ERROR_NOT_FOUND on a miss. */
static CUresult look_up(const uct_cuda_key_t *key, uint64_t context_id, uct_cuda_import_t **found)
{
    CUresult result = CUDA_SUCCESS;
    pthread_mutex_lock(&lock);
    uct_cuda_import_t *import =
        ucs_map_get(&imports, name_of(key->process, key->allocation, context_id));
    if (unlikely(!import)) {
        result = CUDA_ERROR_NOT_FOUND;
    } else if (unlikely(!uct_cuda_import_matches(import, key, context_id))) {
        result = CUDA_ERROR_INVALID_HANDLE;
    } else {
        ucs_list_remove(&import->node);
        import->users++;
        import->expiry = UINT64_MAX;
        counts.hits++;
        *found = import;
    }
    pthread_mutex_unlock(&lock);
    return result;
}

static CUresult map_handle(uct_cuda_import_t *import, CUipcMemHandle handle)
{
    uct_cuda_visit_t visit;
    CUresult result = uct_cuda_enter(import->context, &visit);
    if (result)
        return result;
    result = cuIpcOpenMemHandle(&import->address, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    if (!result) {
        /* Copies are checked against the key's size, so it must be the truth. */
        CUdeviceptr base = 0;
        size_t size = 0;
        cuMemGetAddressRange(&base, &size, import->address);
        import->id = uct_cuda_allocation_id(import->address);
        if (!uct_cuda_range_holds(base, size, import->address, import->size)) {
            cuIpcCloseMemHandle(import->address);
            result = CUDA_ERROR_MAP_FAILED;
        }
    }
    uct_cuda_leave(&visit);
    return result;
}

static CUresult map(uct_cuda_import_t *import, const uct_cuda_key_t *key)
{
    if (!key->in_pieces)
        return map_handle(import, key->handle);
    uct_cuda_visit_t visit;
    CUresult result = uct_cuda_enter(import->context, &visit);
    if (result)
        return result;
    uct_cuda_span_t span = {key->allocation, key->base, key->size};
    result = uct_cuda_desk_map(&key->desk, &span, import->device, &import->address);
    uct_cuda_leave(&visit);
    return result;
}

/* Whether other mappings may be what stands in the way. Some drivers refuse a handle while an older
 * one is open for the same addresses, or for a neighbour in the same block. */
static bool crowded_out(CUresult result)
{
    return result == CUDA_ERROR_ALREADY_MAPPED || result == CUDA_ERROR_MAP_FAILED ||
           result == CUDA_ERROR_OUT_OF_MEMORY || result == CUDA_ERROR_TOO_MANY_PEERS;
}

/* Needs `driver_lock`. */
static CUresult open_import(const uct_cuda_key_t *key, const uct_cuda_allocation_t *local,
                            uct_cuda_import_t **opened)
{
    /* What the peer had at these addresses before, it has freed. Only spans may overlap. */
    if (!key->in_pieces) {
        condemn(key->process, key->base, key->size);
        close_expired();
    }

    uct_cuda_import_t *import = malloc(sizeof(*import));
    if (!import)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *import = (uct_cuda_import_t){.process = key->process,
                                  .allocation = key->allocation,
                                  .base = key->base,
                                  .size = key->size,
                                  .in_pieces = key->in_pieces,
                                  .device = local->device,
                                  .context = local->context,
                                  .context_id = local->context_id,
                                  .users = 1,
                                  .expiry = UINT64_MAX};
    ucs_list_init(&import->node);
    CUresult result = map(import, key);
    if (crowded_out(result)) {
        trim(0);
        result = map(import, key);
    }
    if (result) {
        free(import);
        return result;
    }

    pthread_mutex_lock(&lock);
    bool stored =
        ucs_map_put(&imports, name_of(key->process, key->allocation, local->context_id), import);
    counts.opens += stored;
    pthread_mutex_unlock(&lock);
    if (!stored) {
        ucs_list_t unwanted = UCS_LIST_INIT(unwanted);
        ucs_list_append(&unwanted, &import->node);
        close_all(&unwanted);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *opened = import;
    return CUDA_SUCCESS;
}

CUresult uct_cuda_import_acquire(const uct_cuda_key_t *key, const uct_cuda_allocation_t *local,
                                 uct_cuda_import_t **acquired)
{
    CUresult result = look_up(key, local->context_id, acquired);
    if (likely(result != CUDA_ERROR_NOT_FOUND))
        return result;

    pthread_mutex_lock(&driver_lock);
    result = look_up(key, local->context_id, acquired); /* another worker may have been first */
    if (result == CUDA_ERROR_NOT_FOUND)
        result = open_import(key, local, acquired);
    pthread_mutex_unlock(&driver_lock);
    uct_cuda_sweeper_update(&sweeper);
    return result;
}

void uct_cuda_import_release(uct_cuda_import_t *import, uint64_t reuses, size_t limit)
{
    pthread_mutex_lock(&lock);
    counts.hits += reuses;
    bool unused = --import->users == 0;
    if (unused) {
        import->expiry = ucs_min(import->expiry, sweeps + UCT_CUDA_IDLE_SWEEPS);
        ucs_list_append(&idle, &import->node);
    }
    bool crowded = unused && imports.count > limit;
    pthread_mutex_unlock(&lock);

    if (unlikely(crowded)) {
        pthread_mutex_lock(&driver_lock);
        trim(limit);
        pthread_mutex_unlock(&driver_lock);
    }
}

void uct_cuda_imports_forget(uint64_t process)
{
    pthread_mutex_lock(&driver_lock);
    condemn(process, 0, UINT64_MAX);
    close_expired();
    pthread_mutex_unlock(&driver_lock);
}

uct_cuda_import_counts_t uct_cuda_imports_empty(void)
{
    pthread_mutex_lock(&driver_lock);
    uct_cuda_import_counts_t totals = counts;
    trim(0);
    pthread_mutex_lock(&lock);
    ucs_map_destroy(&imports);
    counts = (uct_cuda_import_counts_t){0};
    pthread_mutex_unlock(&lock);
    pthread_mutex_unlock(&driver_lock);
    uct_cuda_sweeper_update(&sweeper);
    return totals;
}
