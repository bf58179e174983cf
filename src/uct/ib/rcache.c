#include "uct/ib/rcache.h"

#include "ucs/containers/list.h"
#include "ucs/sys/fd.h"
#include "uct/ib/monitor.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

/* How many sweeps an idle region outlasts. Nothing tells of freed GPU memory. */
enum {
    HOST_SWEEPS = 8,
    GPU_SWEEPS = 1
};

typedef struct {
    uct_ib_region_t region;
    uct_ib_range_t range;
    ucs_list_t node; /* idle or retired, while it has no users */
    unsigned users;
    bool cached;
    unsigned idle_sweeps;
} entry_t;

struct uct_ib_rcache {
    uct_ib_rcache_params_t params;
    unsigned fork_generation;
    ucs_list_t node;

    pthread_mutex_t lock; /* for the rest; never held over a callback */

    /* Entries may overlap but none contains another, so their starts and ends rise together. They
     * are not merged: pages outside a caller's buffer may be in the middle of being freed. */
    entry_t **sorted;
    size_t count, capacity, bytes;

    ucs_list_t idle; /* least recently used first */
    size_t idle_count, idle_bytes;
    ucs_list_t retired; /* to be deregistered on unlocking */

    enum {
        MONITOR_UNTRIED,
        MONITOR_RUNNING,
        MONITOR_ABSENT,
    } monitor;
    uct_ib_monitor_cursor_t cursor;
};

/* Taken before any cache's lock. */
static pthread_mutex_t caches_lock = PTHREAD_MUTEX_INITIALIZER;
static ucs_list_t caches = UCS_LIST_INIT(caches);

static bool is_inherited(const uct_ib_rcache_t *cache)
{
    return cache->fork_generation != ucs_fork_generation();
}

static bool contains(uct_ib_range_t outer, uct_ib_range_t inner)
{
    return outer.start <= inner.start && inner.end <= outer.end;
}

static size_t host_bytes(const entry_t *entry)
{
    return entry->region.allocation_id == UCT_IB_HOST_MEMORY ? entry->region.length : 0;
}

static size_t first_ending_after(const uct_ib_rcache_t *cache, uintptr_t address)
{
    size_t low = 0, high = cache->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (cache->sorted[middle]->range.end > address)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

static entry_t *find_container(const uct_ib_rcache_t *cache, uct_ib_range_t range)
{
    size_t index = first_ending_after(cache, range.end - 1);
    bool found = index < cache->count && contains(cache->sorted[index]->range, range);
    return found ? cache->sorted[index] : NULL;
}

static void enter_idle(uct_ib_rcache_t *cache, entry_t *entry)
{
    ucs_list_append(&cache->idle, &entry->node);
    cache->idle_count++;
    cache->idle_bytes += host_bytes(entry);
}

static void leave_idle(uct_ib_rcache_t *cache, entry_t *entry)
{
    ucs_list_remove(&entry->node);
    cache->idle_count--;
    cache->idle_bytes -= host_bytes(entry);
}

/* An entry in use stays registered until it is put back. */
static void uncache(uct_ib_rcache_t *cache, entry_t *entry)
{
    size_t index = first_ending_after(cache, entry->range.end - 1);
    cache->count--;
    memmove(&cache->sorted[index], &cache->sorted[index + 1],
            (cache->count - index) * sizeof(*cache->sorted));
    cache->bytes -= host_bytes(entry);
    entry->cached = false;
    if (!entry->users) {
        leave_idle(cache, entry);
        ucs_list_append(&cache->retired, &entry->node);
    }
}

/* Uncaches what overlaps `range`. Given a newcomer, it spares those that can stand beside it. */
static void uncache_range(uct_ib_rcache_t *cache, uct_ib_range_t range, const entry_t *newcomer)
{
    size_t index = first_ending_after(cache, range.start);
    while (index < cache->count && cache->sorted[index]->range.start < range.end) {
        entry_t *entry = cache->sorted[index];
        if (newcomer && newcomer->region.allocation_id == entry->region.allocation_id &&
            !contains(range, entry->range))
            index++;
        else
            uncache(cache, entry);
    }
}

/* Returns the number of bytes. */
static size_t evict_oldest(uct_ib_rcache_t *cache)
{
    entry_t *entry = ucs_list_first(&cache->idle, entry_t, node);
    uncache(cache, entry);
    return entry->region.length;
}

static void uncache_losses(uct_ib_rcache_t *cache)
{
    uct_ib_range_t lost;
    while (cache->monitor == MONITOR_RUNNING && uct_ib_monitor_next_loss(&cache->cursor, &lost))
        uncache_range(cache, lost, NULL);
}

static void unlock_and_deregister(uct_ib_rcache_t *cache)
{
    ucs_list_t retired;
    ucs_list_move(&retired, &cache->retired);
    pthread_mutex_unlock(&cache->lock);
    ucs_list_for_each (entry_t, entry, &retired, node) {
        cache->params.deregister_region(cache->params.owner, &entry->region);
        free(entry);
    }
}

static bool fits(const uct_ib_rcache_t *cache, size_t count, size_t bytes, size_t length)
{
    return count < cache->params.max_regions && length <= cache->params.max_bytes - bytes;
}

static bool reserve_slot(uct_ib_rcache_t *cache)
{
    if (cache->count < cache->capacity)
        return true;
    size_t capacity = 2 * cache->capacity + 16;
    entry_t **sorted = reallocarray(cache->sorted, capacity, sizeof(*sorted));
    if (!sorted)
        return false;
    cache->sorted = sorted;
    cache->capacity = capacity;
    return true;
}

/* Caches an entry that is in use, if there is a place for it. */
static void admit(uct_ib_rcache_t *cache, entry_t *entry)
{
    uncache_range(cache, entry->range, entry);
    size_t length = host_bytes(entry);
    if (find_container(cache, entry->range) ||
        !fits(cache, cache->count - cache->idle_count, cache->bytes - cache->idle_bytes, length) ||
        !reserve_slot(cache))
        return;
    while (!fits(cache, cache->count, cache->bytes, length))
        evict_oldest(cache);

    size_t index = first_ending_after(cache, entry->range.end);
    memmove(&cache->sorted[index + 1], &cache->sorted[index],
            (cache->count - index) * sizeof(*cache->sorted));
    cache->sorted[index] = entry;
    cache->count++;
    cache->bytes += length;
    entry->cached = true;
}

static bool start_monitor(uct_ib_rcache_t *cache)
{
    if (cache->monitor == MONITOR_UNTRIED)
        cache->monitor = uct_ib_monitor_acquire(&cache->cursor) ? MONITOR_RUNNING : MONITOR_ABSENT;
    return cache->monitor == MONITOR_RUNNING;
}

static entry_t *reuse(uct_ib_rcache_t *cache, uct_ib_range_t range, uint64_t allocation_id)
{
    bool trusted = allocation_id != UCT_IB_HOST_MEMORY || uct_ib_monitor_vouches_for(range);
    uncache_losses(cache);
    entry_t *entry = find_container(cache, range);
    if (!entry)
        return NULL;
    if (!trusted || entry->region.allocation_id != allocation_id) {
        uncache(cache, entry);
        return NULL;
    }
    if (entry->users++ == 0)
        leave_idle(cache, entry);
    entry->idle_sweeps = 0;
    return entry;
}

static int add(uct_ib_rcache_t *cache, uct_ib_range_t range, uint64_t allocation_id, bool cacheable,
               const uct_ib_region_t **region)
{
    entry_t *entry = malloc(sizeof(*entry));
    if (!entry)
        return ENOMEM;
    *entry = (entry_t){
        .region = {(void *)range.start, range.end - range.start, allocation_id, NULL},
        .range = range,
        .users = 1,
    };
    size_t room = entry->region.length;
    int error;
    do
        errno = error = cache->params.register_region(cache->params.owner, &entry->region);
    while (ib_made_room(&room));
    if (error) {
        free(entry);
        return error;
    }

    /* The caller holds the buffer, so it cannot have been lost since the lock was let go. */
    if (cacheable && (allocation_id != UCT_IB_HOST_MEMORY || uct_ib_monitor_watch(range))) {
        pthread_mutex_lock(&cache->lock);
        uncache_losses(cache);
        admit(cache, entry);
        unlock_and_deregister(cache);
    }
    *region = &entry->region;
    return 0;
}

int uct_ib_rcache_get(uct_ib_rcache_t *cache, const void *address, size_t length,
                      uint64_t allocation_id, const uct_ib_region_t **region)
{
    if (is_inherited(cache))
        return ENODEV;

    bool host = allocation_id == UCT_IB_HOST_MEMORY;
    size_t unit = host ? getpagesize() : 1;
    uintptr_t start = (uintptr_t)address, end = start + length;
    uct_ib_range_t range = {start & ~(unit - 1), ucs_round_up(end, unit)};
    if (end <= start || range.end < end)
        return EINVAL;

    pthread_mutex_lock(&cache->lock);
    bool cacheable =
        fits(cache, 0, 0, host ? range.end - range.start : 0) && (!host || start_monitor(cache));
    entry_t *entry = cacheable ? reuse(cache, range, allocation_id) : NULL;
    unlock_and_deregister(cache);

    if (!entry)
        return add(cache, range, allocation_id, cacheable, region);
    *region = &entry->region;
    return 0;
}

void uct_ib_rcache_put(uct_ib_rcache_t *cache, const uct_ib_region_t *region)
{
    if (is_inherited(cache))
        return;

    entry_t *entry = container_of(region, entry_t, region);
    pthread_mutex_lock(&cache->lock);
    if (--entry->users == 0) {
        if (entry->cached)
            enter_idle(cache, entry);
        else
            ucs_list_append(&cache->retired, &entry->node);
    }
    unlock_and_deregister(cache);
}

bool uct_ib_rcache_sweep(uct_ib_rcache_t *cache)
{
    if (is_inherited(cache))
        return false;

    pthread_mutex_lock(&cache->lock);
    if (cache->monitor == MONITOR_RUNNING)
        uct_ib_monitor_settle();
    uncache_losses(cache);
    ucs_list_for_each (entry_t, entry, &cache->idle, node) {
        bool on_host = entry->region.allocation_id == UCT_IB_HOST_MEMORY;
        if (++entry->idle_sweeps > (on_host ? HOST_SWEEPS : GPU_SWEEPS))
            uncache(cache, entry);
    }
    bool any_left = cache->idle_count > 0;
    unlock_and_deregister(cache);
    return any_left;
}

void uct_ib_rcache_evict_all(uct_ib_rcache_t *cache)
{
    if (is_inherited(cache))
        return;

    pthread_mutex_lock(&cache->lock);
    while (cache->idle_count)
        evict_oldest(cache);
    unlock_and_deregister(cache);
}

bool ib_made_room(size_t *bytes)
{
    if (errno != ENOMEM)
        return false;
    size_t evicted = 0;
    pthread_mutex_lock(&caches_lock);
    ucs_list_for_each (uct_ib_rcache_t, cache, &caches, node) {
        pthread_mutex_lock(&cache->lock);
        while (evicted < *bytes && cache->idle_count)
            evicted += evict_oldest(cache);
        unlock_and_deregister(cache);
    }
    pthread_mutex_unlock(&caches_lock);
    *bytes *= 2;
    errno = ENOMEM;
    return evicted > 0;
}

static void reset_in_child(void)
{
    caches_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    ucs_list_init(&caches);
}

static void register_fork_handlers(void)
{
    ucs_fd_watch_forks();
    pthread_atfork(NULL, NULL, reset_in_child);
}

uct_ib_rcache_t *uct_ib_rcache_create(const uct_ib_rcache_params_t *params)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, register_fork_handlers);

    uct_ib_rcache_t *cache = malloc(sizeof(*cache));
    if (!cache)
        return NULL;
    *cache = (uct_ib_rcache_t){
        .params = *params,
        .fork_generation = ucs_fork_generation(),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .idle = UCS_LIST_INIT(cache->idle),
        .retired = UCS_LIST_INIT(cache->retired),
    };
    pthread_mutex_lock(&caches_lock);
    ucs_list_append(&caches, &cache->node);
    pthread_mutex_unlock(&caches_lock);
    return cache;
}

void uct_ib_rcache_destroy(uct_ib_rcache_t *cache)
{
    /* The registrations are the parent's, and the fork may have caught the rest half changed. */
    if (is_inherited(cache))
        return;

    pthread_mutex_lock(&caches_lock);
    ucs_list_remove(&cache->node);
    pthread_mutex_unlock(&caches_lock);

    uct_ib_rcache_evict_all(cache);
    if (cache->monitor == MONITOR_RUNNING)
        uct_ib_monitor_release();
    pthread_mutex_destroy(&cache->lock);
    free(cache->sorted);
    free(cache);
}
