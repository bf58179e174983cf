#include "uct/cuda_ipc/imports.h"

#include "ucs/containers/map.h"
#include "uct/cuda/context.h"
#include "uct/cuda_ipc/fd_client.h"
#include "uct/cuda_ipc/sweeper.h"

#include <pthread.h>
#include <stdlib.h>

/* What has been idle for this many regular sweeps has for over a second. Counting sweeps spares
 * each message a look at the clock. */
enum {
    TRANSIENT_SWEEPS = 3
};

/* Held while mappings are opened, and while they are closed. They are taken in this order. */
static pthread_mutex_t opening_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t closing_lock = PTHREAD_MUTEX_INITIALIZER;

/* Guards what follows, and is never held across a driver call. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static ucs_map_t imports;
static ucs_list_t idle = UCS_LIST_INIT(idle); /* the longest idle first */
static bool sweep_wanted;                     /* once the copies now under way have ended */
static uct_cuda_import_counts_t counts;

static uint64_t name_for(uint64_t process, uint64_t allocation, uint64_t context_id)
{
    return (process ^ context_id << 48) + allocation;
}

static uint64_t name_of(const uct_cuda_import_t *import)
{
    return name_for(import->process, import->span.id, import->mapping.context_id);
}

/* Condemning. */

/* The mappings that overlap a range of a process's addresses. */
static void condemn_range(uint64_t process, uint64_t base, uint64_t size)
{
    pthread_mutex_lock(&lock);
    ucs_map_for_each (uct_cuda_import_t, import, &imports) {
        const uct_cuda_span_t *span = &import->span;
        if (import->process == process &&
            (span->base - base < size || base - span->base < span->size))
            import->condemned = sweep_wanted = true;
    }
    pthread_mutex_unlock(&lock);
}

/* The longest idle of those that are over a limit. Needs `lock`. */
static void condemn_excess(size_t limit)
{
    size_t kept = imports.count;
    ucs_list_for_each (uct_cuda_import_t, import, &idle, node) {
        if (kept-- <= limit)
            break;
        import->condemned = sweep_wanted = true;
    }
}

/* Closing. */

/* Pieces are unmapped at once. Handles wait for their context, so each context's go together. */
static bool close_together(const uct_cuda_mapping_t *one, const uct_cuda_mapping_t *other)
{
    return one->in_pieces == other->in_pieces && one->context_id == other->context_id;
}

/* Closes the idle mappings that are condemned: those that go with a sample, or without one all. */
static void close_condemned(void *sample)
{
    ucs_list_t evicted = UCS_LIST_INIT(evicted);
    pthread_mutex_lock(&closing_lock);
    pthread_mutex_lock(&lock);
    ucs_list_for_each (uct_cuda_import_t, import, &idle, node) {
        if (!import->condemned || (sample && !close_together(&import->mapping, sample)))
            continue;
        ucs_map_remove(&imports, name_of(import));
        ucs_list_remove(&import->node);
        ucs_list_append(&evicted, &import->node);
        counts.evictions++;
    }
    pthread_mutex_unlock(&lock);
    ucs_list_for_each (uct_cuda_import_t, import, &evicted, node) {
        uct_cuda_mapping_close(&import->mapping);
        free(import);
    }
    pthread_mutex_unlock(&closing_lock);
}

static void close_idle(void)
{
    pthread_mutex_lock(&lock);
    condemn_excess(0);
    pthread_mutex_unlock(&lock);
    close_condemned(NULL);
}

/* Sweeping. */

/* Finds an idle mapping that is condemned, and one in pieces if there is any. */
static bool find_condemned(uct_cuda_mapping_t *sample)
{
    bool found = false;
    pthread_mutex_lock(&lock);
    ucs_list_for_each (uct_cuda_import_t, import, &idle, node) {
        if (import->condemned && (!found || import->mapping.in_pieces)) {
            *sample = import->mapping;
            found = true;
        }
    }
    pthread_mutex_unlock(&lock);
    return found;
}

/* Closes one context's worth. Returns false if there was nothing to close. */
static bool close_some_condemned(void)
{
    uct_cuda_mapping_t sample;
    uct_cuda_visit_t visit;
    if (!find_condemned(&sample))
        return false;
    if (uct_cuda_mapping_enter(&sample, &visit)) {
        uct_cuda_context_after_queued_work(sample.context_id, close_condemned, &sample);
        uct_cuda_leave(&visit);
    } else {
        close_condemned(&sample);
    }
    return true;
}

/* An idle mapping, as it was when a sweep began. */
typedef struct {
    uint64_t server, name;
    uct_cuda_grant_t grant;
} inquiry_t;

static int by_server(const void *left, const void *right)
{
    const inquiry_t *one = left, *other = right;
    return (one->server > other->server) - (one->server < other->server);
}

/* Lists the idle mappings that are not yet condemned. The caller frees the list. */
static size_t list_inquiries(inquiry_t **listed)
{
    size_t count = 0;
    pthread_mutex_lock(&lock);
    inquiry_t *inquiries = *listed = calloc(imports.count + 1, sizeof(*inquiries));
    ucs_list_for_each (uct_cuda_import_t, import, &idle, node)
        if (inquiries && !import->condemned)
            inquiries[count++] = (inquiry_t){
                import->pass.server, name_of(import), {import->span, import->pass.proof}};
    pthread_mutex_unlock(&lock);
    if (count)
        qsort(inquiries, count, sizeof(*inquiries), by_server);
    return count;
}

/* Asks the owner of the first inquiries about as many as fit, and returns how many that is. */
static size_t inquire(const inquiry_t *inquiries, size_t available)
{
    uct_cuda_question_t question = {0};
    size_t count = 0;
    uint64_t server = inquiries->server, alive = 0;
    for (; count < ucs_min(available, UCT_CUDA_GRANTS_MAX) && inquiries[count].server == server;
         count++)
        question.grants[count] = inquiries[count].grant;

    /* The question is soon repeated, and those for other peers wait behind it. */
    ucs_status_t status = uct_cuda_fd_server_check(server, false, &question, count, &alive);
    if (status == UCS_ERR_TIMED_OUT) { /* a peer that is stopped frees nothing */
        while (count < available && inquiries[count].server == server)
            count++;
        return count;
    }

    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < count; i++) {
        uct_cuda_import_t *import = ucs_map_get(&imports, inquiries[i].name);
        if (import && status != UCS_OK)
            import->transient = true; /* nobody will tell us when it is freed */
        else if (import && !(alive & UCS_BIT(i)))
            import->condemned = true;
    }
    pthread_mutex_unlock(&lock);
    return count;
}

static void ask_owners(void)
{
    inquiry_t *inquiries;
    size_t count = list_inquiries(&inquiries);
    for (size_t done = 0; done < count;)
        done += inquire(inquiries + done, count - done);
    free(inquiries);
}

static void age(void)
{
    pthread_mutex_lock(&lock);
    ucs_list_for_each (uct_cuda_import_t, import, &idle, node)
        import->condemned |= ++import->idle_sweeps >= TRANSIENT_SWEEPS && import->transient;
    pthread_mutex_unlock(&lock);
}

static void sweep(bool regular)
{
    if (regular) {
        age();
        ask_owners();
    }
    /* Each round is a sweep of its own, so that steady evictions cannot put off the asking. */
    if (close_some_condemned())
        uct_cuda_sweeper_wake();
    pthread_mutex_lock(&lock);
    bool any_left = imports.count;
    pthread_mutex_unlock(&lock);
    if (any_left)
        uct_cuda_sweeper_schedule();
}

/* Opening. */

/* CUDA_ERROR_NOT_FOUND on a miss. */
static CUresult look_up(const uct_cuda_key_t *key, uint64_t context_id, uct_cuda_import_t **found)
{
    CUresult result = CUDA_SUCCESS;
    pthread_mutex_lock(&lock);
    uct_cuda_import_t *import =
        ucs_map_get(&imports, name_for(key->process, key->allocation, context_id));
    if (unlikely(!import)) {
        result = CUDA_ERROR_NOT_FOUND;
    } else if (unlikely(!uct_cuda_import_matches(import, key, context_id))) {
        result = CUDA_ERROR_INVALID_HANDLE;
    } else {
        ucs_list_remove(&import->node);
        import->users++;
        import->idle_sweeps = 0;
        import->condemned = false;
        counts.hits++;
        *found = import;
    }
    pthread_mutex_unlock(&lock);
    return result;
}

/* Whether other mappings may be what stands in the way. Some drivers refuse a handle while an older
 * one is open for the same addresses, or for a neighbour in the same block. */
static bool crowded_out(CUresult result)
{
    return result == CUDA_ERROR_ALREADY_MAPPED || result == CUDA_ERROR_MAP_FAILED ||
           result == CUDA_ERROR_OUT_OF_MEMORY || result == CUDA_ERROR_TOO_MANY_PEERS;
}

/* A driver may let only one context of a GPU have a process's handles open. Closing them now would
 * stall that context, again and again if the two take turns. */
static void let_other_contexts_lapse(uint64_t process, uint64_t context_id)
{
    pthread_mutex_lock(&lock);
    ucs_map_for_each (uct_cuda_import_t, import, &imports)
        import->transient |= import->process == process && import->mapping.context_id != context_id;
    pthread_mutex_unlock(&lock);
}

/* Makes way if it must: first by closing what is condemned, and only then all that is idle. */
static CUresult open_mapping(uct_cuda_mapping_t *mapping, const uct_cuda_key_t *key,
                             bool same_network, const uct_cuda_allocation_t *local)
{
    CUresult result = uct_cuda_mapping_open(mapping, key, same_network, local);
    if (crowded_out(result)) {
        ask_owners();
        close_condemned(NULL);
        result = uct_cuda_mapping_open(mapping, key, same_network, local);
    }
    if (crowded_out(result)) {
        close_idle();
        result = uct_cuda_mapping_open(mapping, key, same_network, local);
    }
    if (result == CUDA_ERROR_INVALID_CONTEXT)
        let_other_contexts_lapse(key->process, local->context_id);
    return result;
}

static bool store(uct_cuda_import_t *import)
{
    pthread_mutex_lock(&lock);
    bool stored = ucs_map_put(&imports, name_of(import), import);
    counts.opens += stored;
    pthread_mutex_unlock(&lock);
    return stored;
}

/* Needs `opening_lock`. */
static CUresult open_import(const uct_cuda_key_t *key, bool same_network,
                            const uct_cuda_allocation_t *local, uct_cuda_import_t **opened)
{
    /* What the peer had at these addresses before, it has freed. Only spans may overlap. */
    if (!key->in_pieces)
        condemn_range(key->process, key->base, key->size);

    uct_cuda_import_t *import = uct_cuda_sweeper_start(sweep) ? malloc(sizeof(*import)) : NULL;
    if (!import)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *import = (uct_cuda_import_t){
        .process = key->process, .span = uct_cuda_key_span(key), .pass = key->pass, .users = 1};
    ucs_list_init(&import->node);
    CUresult result = open_mapping(&import->mapping, key, same_network, local);
    if (!result && !store(import)) {
        uct_cuda_mapping_close(&import->mapping);
        result = CUDA_ERROR_OUT_OF_MEMORY;
    }
    if (result) {
        free(import);
        return result;
    }
    uct_cuda_sweeper_schedule();
    *opened = import;
    return CUDA_SUCCESS;
}

CUresult uct_cuda_import_acquire(const uct_cuda_key_t *key, bool same_network,
                                 const uct_cuda_allocation_t *local, uct_cuda_import_t **acquired)
{
    CUresult result = look_up(key, local->context_id, acquired);
    if (likely(result != CUDA_ERROR_NOT_FOUND))
        return result;

    pthread_mutex_lock(&opening_lock);
    result = look_up(key, local->context_id, acquired); /* another worker may have been first */
    if (result == CUDA_ERROR_NOT_FOUND)
        result = open_import(key, same_network, local, acquired);
    pthread_mutex_unlock(&opening_lock);
    return result;
}

void uct_cuda_import_release(uct_cuda_import_t *import, uint64_t reuses, size_t limit)
{
    bool tidy = false;
    pthread_mutex_lock(&lock);
    counts.hits += reuses;
    if (--import->users == 0) {
        ucs_list_append(&idle, &import->node);
        if (unlikely(imports.count > limit))
            condemn_excess(limit);
        tidy = sweep_wanted || import->condemned;
        sweep_wanted = false;
    }
    pthread_mutex_unlock(&lock);

    if (unlikely(tidy) && limit)
        uct_cuda_sweeper_wake();
    else if (unlikely(tidy))
        close_condemned(NULL);
}

void uct_cuda_imports_forget(uint64_t process)
{
    condemn_range(process, 0, UINT64_MAX);
    uct_cuda_sweeper_wake();
}

uct_cuda_import_counts_t uct_cuda_imports_empty(void)
{
    uct_cuda_sweeper_stop();
    uct_cuda_import_counts_t totals = counts;
    close_idle();
    ucs_map_destroy(&imports);
    counts = (uct_cuda_import_counts_t){0};
    return totals;
}
