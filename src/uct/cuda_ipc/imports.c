#include "uct/cuda_ipc/imports.h"

#include "ucs/clock.h"
#include "ucs/containers/map.h"
#include "uct/cuda/context.h"
#include "uct/cuda_ipc/fd_client.h"
#include "uct/cuda_ipc/sweeper.h"

#include <pthread.h>
#include <stdlib.h>

/* Between regular sweeps: while mappings are being used or closed, and otherwise. */
#define SHORT_INTERVAL (500 * UCS_MILLISECOND)
#define LONG_INTERVAL  (2 * UCS_SECOND)

enum {
    /* What has been idle for this many regular sweeps has for over a second. Counting sweeps spares
     * each message a look at the clock. */
    SETTLED_SWEEPS = 3,
    /* While this many mappings wait to be closed, no further handle is opened. */
    DOOMED_MAX = 1024
};

/* Shared by those who are closing mappings, so that an opener can wait for them all. */
static pthread_rwlock_t closing_lock = PTHREAD_RWLOCK_INITIALIZER;

/* Guards what follows, and is never held across a driver call. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t opener_left = PTHREAD_COND_INITIALIZER;
static ucs_map_t imports, openers;                /* the second by owner */
static ucs_list_t idle = UCS_LIST_INIT(idle);     /* the longest idle first */
static ucs_list_t doomed = UCS_LIST_INIT(doomed); /* idle and condemned */
static size_t doomed_count;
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

/* Needs `lock`. */
static void doom(uct_cuda_import_t *import)
{
    ucs_list_remove(&import->node);
    ucs_list_append(&doomed, &import->node);
    import->idle_sweeps = 0;
    doomed_count++;
}

/* Needs `lock`. */
static void condemn(uct_cuda_import_t *import)
{
    if (!import->condemned && !import->users)
        doom(import);
    import->condemned = true;
}

/* The mappings that overlap a range of a process's addresses. */
static void condemn_range(uint64_t process, uint64_t base, uint64_t size)
{
    pthread_mutex_lock(&lock);
    ucs_map_for_each (uct_cuda_import_t, import, &imports) {
        const uct_cuda_span_t *span = &import->span;
        if (import->process == process &&
            (span->base - base < size || base - span->base < span->size))
            condemn(import);
    }
    pthread_mutex_unlock(&lock);
}

/* The longest idle of those that are over a limit. Needs `lock`. */
static void condemn_excess(size_t limit)
{
    while (imports.count - doomed_count > limit && !ucs_list_empty(&idle))
        condemn(ucs_list_first(&idle, uct_cuda_import_t, node));
}

/* Closing. */

/* Pieces are unmapped at once. Handles wait for their context, so each context's go together. */
static bool close_together(const uct_cuda_mapping_t *one, const uct_cuda_mapping_t *other)
{
    return one->in_pieces == other->in_pieces &&
           (one->in_pieces || one->context_id == other->context_id);
}

/* Those that go with a sample, or without one all. */
static void close_doomed(const uct_cuda_mapping_t *sample)
{
    ucs_list_t evicted = UCS_LIST_INIT(evicted);
    pthread_rwlock_rdlock(&closing_lock);
    pthread_mutex_lock(&lock);
    ucs_list_for_each (uct_cuda_import_t, import, &doomed, node) {
        if (sample && !close_together(&import->mapping, sample))
            continue;
        ucs_map_remove(&imports, name_of(import));
        ucs_list_remove(&import->node);
        ucs_list_append(&evicted, &import->node);
        doomed_count--;
        counts.evictions++;
    }
    pthread_mutex_unlock(&lock);
    ucs_list_for_each (uct_cuda_import_t, import, &evicted, node) {
        uct_cuda_mapping_close(&import->mapping);
        free(import);
    }
    pthread_rwlock_unlock(&closing_lock);
}

/* Leaves no more than `limit` mappings if it can, and none that is doomed or half closed. */
static void make_way(size_t limit)
{
    pthread_mutex_lock(&lock);
    condemn_excess(limit);
    pthread_mutex_unlock(&lock);
    close_doomed(NULL);
    pthread_rwlock_wrlock(&closing_lock);
    pthread_rwlock_unlock(&closing_lock);
}

/* A helper's task: closes the doomed handles of a sample's context, whose gate is claimed. */
static void close_handles(const uct_cuda_mapping_t *sample)
{
    uct_cuda_gate_t *gate = uct_cuda_context_gate(sample->context_id);
    uct_cuda_visit_t visit;
    if (uct_cuda_mapping_enter(sample, &visit)) {
        if (uct_cuda_gate_rehearse(gate, &uct_cuda_sweeper_exiting))
            close_doomed(sample);
        if (!uct_cuda_sweeper_exiting)
            uct_cuda_leave(&visit);
    }
    uct_cuda_gate_release(gate);
}

/* Sweeping. */

/* Finds a doomed handle, in the context whose id is the lowest from `first_id` on. */
static bool find_doomed(unsigned long long first_id, uct_cuda_mapping_t *sample)
{
    bool found = false;
    pthread_mutex_lock(&lock);
    ucs_list_for_each (uct_cuda_import_t, import, &doomed, node) {
        const uct_cuda_mapping_t *mapping = &import->mapping;
        if (!mapping->in_pieces && mapping->context_id >= first_id &&
            (!found || mapping->context_id < sample->context_id)) {
            *sample = *mapping;
            found = true;
        }
    }
    pthread_mutex_unlock(&lock);
    return found;
}

static bool is_doomed(const uct_cuda_mapping_t *handle)
{
    uct_cuda_mapping_t first = {0};
    return find_doomed(handle->context_id, &first) && first.id == handle->id;
}

static void delegate_closing(const uct_cuda_mapping_t *sample)
{
    uct_cuda_gate_t *gate = uct_cuda_context_gate(sample->context_id);
    if (uct_cuda_gate_claim(gate) && !uct_cuda_sweeper_delegate(close_handles, sample))
        uct_cuda_gate_release(gate);
}

static void close_handles_in_each_context(void)
{
    uct_cuda_mapping_t sample;
    for (unsigned long long id = 0; find_doomed(id, &sample); id = sample.context_id + 1) {
        if (uct_cuda_allocation_id(sample.address) == sample.id)
            delegate_closing(&sample);
        else if (is_doomed(&sample)) /* nobody has closed it, so its context has gone */
            close_doomed(&sample);
    }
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

/* Lists the idle mappings. The caller frees the list. */
static size_t list_inquiries(inquiry_t **listed)
{
    size_t count = 0;
    pthread_mutex_lock(&lock);
    inquiry_t *inquiries = *listed = calloc(imports.count + 1, sizeof(*inquiries));
    ucs_list_for_each (uct_cuda_import_t, import, &idle, node)
        if (inquiries)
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
    if (status != UCS_OK && status != UCS_ERR_UNREACHABLE) { /* we have learnt nothing */
        while (count < available && inquiries[count].server == server)
            count++;
        return count;
    }

    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < count; i++) {
        uct_cuda_import_t *import = ucs_map_get(&imports, inquiries[i].name);
        if (!import || alive & UCS_BIT(i))
            continue;
        if (status == UCS_OK || (server && import->same_network))
            condemn(import);
        else
            import->transient = true; /* nobody will tell us when it is freed */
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

/* Returns the time to the next sweep, or zero if none is needed. */
static uint64_t age(void)
{
    size_t settled = 0;
    pthread_mutex_lock(&lock);
    ucs_list_for_each (uct_cuda_import_t, import, &idle, node) {
        bool unused = ++import->idle_sweeps >= SETTLED_SWEEPS;
        if (unused && import->transient)
            condemn(import);
        else
            settled += unused;
    }
    ucs_list_for_each (uct_cuda_import_t, import, &doomed, node)
        settled += ++import->idle_sweeps > 2 * SETTLED_SWEEPS; /* its first tries come quickly */
    uint64_t interval = settled < imports.count ? SHORT_INTERVAL : settled ? LONG_INTERVAL : 0;
    pthread_mutex_unlock(&lock);
    return interval;
}

/* Closing handles holds up copies, so that is left to the regular sweeps. */
static void sweep(bool regular)
{
    if (regular) {
        ask_owners();
        uint64_t interval = age();
        if (interval)
            uct_cuda_sweeper_schedule(interval);
        close_handles_in_each_context();
    }
    close_doomed(&(uct_cuda_mapping_t){.in_pieces = true});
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
        doomed_count -= import->condemned && !import->users;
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
        make_way(SIZE_MAX);
        result = uct_cuda_mapping_open(mapping, key, same_network, local);
    }
    if (crowded_out(result)) {
        make_way(0);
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

static bool is_backed_up(void)
{
    pthread_mutex_lock(&lock);
    bool backed_up = doomed_count >= DOOMED_MAX;
    pthread_mutex_unlock(&lock);
    return backed_up;
}

static CUresult open_import(const uct_cuda_key_t *key, bool same_network,
                            const uct_cuda_allocation_t *local, uct_cuda_import_t **opened)
{
    /* What the peer had at these addresses before, it has freed. Only spans may overlap. */
    if (!key->in_pieces)
        condemn_range(key->process, key->base, key->size);
    if (!key->in_pieces && is_backed_up())
        return CUDA_ERROR_OUT_OF_MEMORY;

    uct_cuda_import_t *import = uct_cuda_sweeper_start(sweep) ? malloc(sizeof(*import)) : NULL;
    if (!import)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *import = (uct_cuda_import_t){.process = key->process,
                                  .span = uct_cuda_key_span(key),
                                  .pass = key->pass,
                                  .same_network = same_network,
                                  .users = 1};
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
    uct_cuda_sweeper_schedule(SHORT_INTERVAL);
    *opened = import;
    return CUDA_SUCCESS;
}

CUresult uct_cuda_import_acquire(const uct_cuda_key_t *key, bool same_network,
                                 const uct_cuda_allocation_t *local, uct_cuda_import_t **acquired)
{
    CUresult result = look_up(key, local->context_id, acquired);
    if (likely(result != CUDA_ERROR_NOT_FOUND))
        return result;

    /* Opening waits for the owner, so only threads that want the same owner's take turns. */
    pthread_mutex_lock(&lock);
    while (ucs_map_get(&openers, key->process))
        pthread_cond_wait(&opener_left, &lock);
    bool turn = ucs_map_put(&openers, key->process, acquired);
    pthread_mutex_unlock(&lock);
    if (!turn)
        return CUDA_ERROR_OUT_OF_MEMORY;

    result = look_up(key, local->context_id, acquired); /* another worker may have been first */
    if (result == CUDA_ERROR_NOT_FOUND)
        result = open_import(key, same_network, local, acquired);
    pthread_mutex_lock(&lock);
    ucs_map_remove(&openers, key->process);
    pthread_cond_broadcast(&opener_left);
    pthread_mutex_unlock(&lock);
    return result;
}

void uct_cuda_import_release(uct_cuda_import_t *import, uint64_t reuses, size_t limit)
{
    pthread_mutex_lock(&lock);
    counts.hits += reuses;
    size_t doomed_before = doomed_count;
    if (--import->users == 0) {
        if (unlikely(import->condemned))
            doom(import);
        else
            ucs_list_append(&idle, &import->node);
        condemn_excess(limit);
    }
    bool tidy = doomed_count > doomed_before;
    pthread_mutex_unlock(&lock);

    if (unlikely(tidy) && limit)
        uct_cuda_sweeper_wake();
    else if (unlikely(tidy))
        close_doomed(NULL);
}

void uct_cuda_imports_review(void)
{
    pthread_mutex_lock(&lock);
    bool any = imports.count;
    pthread_mutex_unlock(&lock);
    if (any)
        uct_cuda_sweeper_schedule(SHORT_INTERVAL);
}

uct_cuda_import_counts_t uct_cuda_imports_empty(void)
{
    uct_cuda_sweeper_stop();
    uct_cuda_import_counts_t totals = counts;
    make_way(0);
    uct_cuda_fd_client_cleanup();
    ucs_map_destroy(&imports);
    ucs_map_destroy(&openers);
    counts = (uct_cuda_import_counts_t){0};
    return totals;
}
