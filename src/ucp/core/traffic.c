#include "ucp/core/peer.h"

#include <weft/weft.h>

#include <inttypes.h>

static const char *const protocol_names[UCP_PROTOCOLS] = {
    [UCP_PROTOCOL_EAGER] = "eager",
    [UCP_PROTOCOL_RNDV_GET] = "rndv_get",
    [UCP_PROTOCOL_RNDV_PUT] = "rndv_put",
    [UCP_PROTOCOL_RNDV_BOTH] = "rndv_both",
    [UCP_PROTOCOL_RNDV_FED] = "rndv_fed",
    [UCP_PROTOCOL_RNDV_COPY] = "rndv_copy",
    [UCP_PROTOCOL_RNDV_RELAY] = "rndv_relay",
    [UCP_PROTOCOL_STREAM] = "stream",
    [UCP_PROTOCOL_PUT] = "put",
    [UCP_PROTOCOL_GET] = "get",
    [UCP_PROTOCOL_ATOMIC] = "atomic",
};

/* The workers whose counts are yet to be logged, by their addresses. */
static pthread_mutex_t unlogged_lock = PTHREAD_MUTEX_INITIALIZER;
static ucs_map_t unlogged;

static void add_up(ucp_traffic_t *sum, ucp_traffic_t part)
{
    sum->messages += part.messages;
    sum->bytes += part.bytes;
}

ucp_traffic_t ucp_traffic_of(const ucp_peer_t *peer)
{
    ucp_traffic_t sum = peer->counts.in_worker;
    for (unsigned protocol = 0; protocol < UCP_PROTOCOLS; protocol++)
        add_up(&sum, peer->traffic[protocol]);
    return sum;
}

void ucp_traffic_hand_over(ucp_peer_t *peer)
{
    peer->counts.in_worker = ucp_traffic_of(peer);
    for (unsigned protocol = 0; protocol < UCP_PROTOCOLS; protocol++)
        add_up(&peer->worker->traffic[peer->transport][protocol], peer->traffic[protocol]);
    memset(peer->traffic, 0, sizeof(peer->traffic));
}

void ucp_traffic_add_copied(ucp_peer_t *peer, uct_transport_id_t copier, ucp_protocol_t protocol,
                            size_t bytes)
{
    ucp_traffic_add(&peer->worker->traffic[copier][protocol], bytes);
    ucp_traffic_add(&peer->counts.in_worker, bytes);
    peer->counts.copiers |= UCS_BIT(copier);
}

/* The thread that exits may be reading the list of a worker that logs. */
static void list_peer(ucp_peer_t *peer, bool listed)
{
    bool logs = ucp_worker_settings(peer->worker)->stats;
    if (logs)
        pthread_mutex_lock(&unlogged_lock);
    if (listed)
        ucs_list_append(&peer->worker->all_peers, &peer->counts.node);
    else
        ucs_list_remove(&peer->counts.node);
    if (logs)
        pthread_mutex_unlock(&unlogged_lock);
}

void ucp_traffic_add_peer(ucp_peer_t *peer)
{
    list_peer(peer, true);
}

void ucp_traffic_remove_peer(ucp_peer_t *peer)
{
    ucp_traffic_hand_over(peer);
    list_peer(peer, false);
}

static size_t read_counters(const ucp_worker_t *worker, weft_traffic_t *entries, size_t capacity)
{
    ucp_traffic_t sums[UCT_TRANSPORTS_MAX][UCP_PROTOCOLS];
    memcpy(sums, worker->traffic, sizeof(sums));
    ucs_list_for_each (ucp_peer_t, peer, &worker->all_peers, counts.node)
        for (unsigned protocol = 0; protocol < UCP_PROTOCOLS; protocol++)
            add_up(&sums[peer->transport][protocol], peer->traffic[protocol]);

    size_t count = 0;
    for (unsigned id = 0; id < uct_transport_count; id++) {
        for (unsigned protocol = 0; protocol < UCP_PROTOCOLS; protocol++) {
            const ucp_traffic_t *counter = &sums[id][protocol];
            if (counter->messages && entries && count < capacity)
                entries[count] =
                    (weft_traffic_t){uct_transports[id]->name, protocol_names[protocol],
                                     counter->messages, counter->bytes};
            count += counter->messages != 0;
        }
    }
    return count;
}

size_t weft_worker_traffic(ucp_worker_h worker, weft_traffic_t *entries, size_t capacity)
{
    if (!worker)
        return 0;
    ucp_worker_enter(worker);
    size_t count = read_counters(worker, entries, capacity);
    ucp_worker_leave(worker);
    return count;
}

void weft_worker_background(ucp_worker_h worker, weft_background_t *report)
{
    if (!worker || !report)
        return;
    ucp_worker_enter(worker);
    const ucp_background_t *background = &worker->background;
    bool takes_lock =
        ucp_worker_guards(worker) & UCP_GUARD_LOCK && worker->thread_mode != UCS_THREAD_MODE_MULTI;
    *report = (weft_background_t){background->runs, takes_lock, background->turns,
                                  background->events, background->busy_ns};
    ucp_worker_leave(worker);
}

static size_t read_lanes(const ucp_worker_t *worker, weft_lane_t *entries, size_t capacity)
{
    size_t count = 0;
    for (const uct_nic_t *nic = worker->uct.nics; nic < worker->uct.nics + UCT_NICS_MAX; nic++) {
        if (nic->opened && entries && count < capacity) {
            entries[count] = (weft_lane_t){uct_transports[nic->transport]->name,
                                           "",
                                           nic->opened,
                                           nic->lost,
                                           nic->bytes,
                                           nic->resent};
            memcpy(entries[count].device, nic->device, sizeof(entries->device));
        }
        count += nic->opened != 0;
    }
    return count;
}

size_t weft_worker_lanes(ucp_worker_h worker, weft_lane_t *entries, size_t capacity)
{
    if (!worker)
        return 0;
    ucp_worker_enter(worker);
    ucs_service_lock();
    size_t count = read_lanes(worker, entries, capacity);
    ucs_service_unlock();
    ucp_worker_leave(worker);
    return count;
}

static void log_lanes(const ucp_worker_t *worker)
{
    weft_lane_t entries[UCT_NICS_MAX];
    size_t count = read_lanes(worker, entries, countof(entries));
    for (const weft_lane_t *lane = entries; lane < entries + count; lane++)
        ucs_log_line(UCS_LOG_LEVEL_PRINT,
                     "lanes: worker=%s transport=%s device=%s opened=%" PRIu64 " lost=%" PRIu64
                     " bytes=%" PRIu64 " resent=%" PRIu64,
                     worker->name, lane->transport, lane->device, lane->opened, lane->lost,
                     lane->bytes, lane->resent);
}

static void log_counters(const ucp_worker_t *worker)
{
    weft_traffic_t entries[UCT_TRANSPORTS_MAX * UCP_PROTOCOLS];
    size_t count = read_counters(worker, entries, countof(entries));
    for (const weft_traffic_t *entry = entries; entry < entries + count; entry++)
        ucs_log_line(
            UCS_LOG_LEVEL_PRINT,
            "stats: worker=%s transport=%s protocol=%s messages=%" PRIu64 " bytes=%" PRIu64,
            worker->name, entry->transport, entry->protocol, entry->messages, entry->bytes);
    log_lanes(worker);
    const ucp_background_t *background = &worker->background;
    if (background->turns)
        ucs_log_line(UCS_LOG_LEVEL_PRINT,
                     "background: worker=%s turns=%" PRIu64 " events=%" PRIu64 " busy_us=%" PRIu64,
                     worker->name, background->turns, background->events,
                     background->busy_ns / 1000);
}

/* This runs after the program's own exit handlers, which may yet destroy its workers. It waits for
 * no lock, as the thread that holds one may never run again. */
static __attribute__((destructor)) void log_at_exit(void)
{
    if (pthread_mutex_trylock(&unlogged_lock))
        return;
    ucs_map_for_each (ucp_worker_t, worker, &unlogged)
        log_counters(worker);
    ucs_map_destroy(&unlogged);
    pthread_mutex_unlock(&unlogged_lock);
}

/* They are the parent's to log. Another thread may have been changing the table. */
static void forget_in_child(void)
{
    pthread_mutex_init(&unlogged_lock, NULL);
    unlogged = (ucs_map_t){0};
}

static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_in_child);
}

void ucp_traffic_start(ucp_worker_t *worker)
{
    if (!ucp_worker_settings(worker)->stats)
        return;
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    pthread_mutex_lock(&unlogged_lock);
    if (!ucs_map_put(&unlogged, (uintptr_t)worker, worker))
        ucs_warn("out of memory, so worker %s will log no statistics", worker->name);
    pthread_mutex_unlock(&unlogged_lock);
}

void ucp_traffic_end(ucp_worker_t *worker)
{
    if (!ucp_worker_settings(worker)->stats)
        return;
    pthread_mutex_lock(&unlogged_lock);
    if (ucs_map_get(&unlogged, (uintptr_t)worker))
        log_counters(worker);
    ucs_map_remove(&unlogged, (uintptr_t)worker);
    pthread_mutex_unlock(&unlogged_lock);
}
