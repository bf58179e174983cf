/* What the workers of a context share: its ports, what is known of them, and their registrations.
 */
#pragma once

#include "ucs/sys/service.h"
#include "uct/ib/port.h"
#include "uct/ib/rcache.h"

enum {
    IB_RAILS_MAX = 4, /* ports that one transfer is striped over */
    IB_GPUS_MAX = UCT_PLACEMENTS_MAX - 1,
};

/* Hears each event of the NICs on the service thread, while the object that it names exists. */
typedef struct ib_listener {
    ucs_list_t node;
    void (*hear)(struct ib_listener *listener, const struct ibv_async_event *event);
} ib_listener_t;

/* Whether a port may be in another state, or at another address, after such an event. */
bool ib_event_is_of_port(enum ibv_event_type type);

/* Where memory is, seen from each port: in the host, or in one GPU. */
typedef struct {
    uint8_t rank[IB_PORTS_MAX];
    uint8_t distance[IB_PORTS_MAX];    /* to a GPU; any port will do for the host */
    _Atomic ib_ports_t passed, failed; /* a GPU's self-test */
    char bus_id[UCT_BUS_ID_SIZE];      /* a GPU's */
} ib_locality_t;

typedef struct ib_domain {
    const uct_context_t *context;
    unsigned port_count, top_speed;
    ib_port_t ports[IB_PORTS_MAX];
    ib_locality_t host;
    _Atomic ib_ports_t link_ports; /* those that have carried records */

    /* Until when a pair of ports, ours and a peer's, is tried last. A cluster's hosts are alike, so
     * what failed with one peer will probably fail with the next. */
    _Atomic uint64_t doubts[IB_PORTS_MAX][IB_PORTS_MAX];

    uct_ib_rcache_t *cache;
    atomic_bool sweeping, told_of_refusal;

    pthread_mutex_t gpu_lock;
    unsigned gpu_count;
    ib_locality_t gpus[IB_GPUS_MAX];
    uint32_t gpus_told; /* of a failed self-test, as bits */

    /* Under the service lock. */
    ucs_list_t listeners;
    struct ib_event_source {
        ucs_watch_t watch;
        struct ib_domain *domain;
    } sources[IB_PORTS_MAX];
    ucs_timer_t sweep;
    int last_refusal;
} ib_domain_t;

bool ib_attach(uct_context_t *context, uct_transport_id_t id, uct_reason_t why);
void ib_detach(void *shared);
ib_domain_t *ib_domain(const uct_context_t *context);

/* These three need the service lock, and may be repeated. Opening gives zero or an errno, which is
 * ENETDOWN for a port that is not up. */
int ib_domain_open_port(ib_domain_t *domain, unsigned index);
void ib_domain_listen(ib_domain_t *domain, ib_listener_t *listener);
void ib_domain_stop_listening(ib_domain_t *domain, ib_listener_t *listener);

/* As the first of those, without the lock. */
int ib_domain_need_port(ib_domain_t *domain, unsigned index);

/* The cache has something idle in it, which must not stay for long. */
void ib_domain_sweep_later(ib_domain_t *domain);

/* A worker has gone. Sweeps end with the last that listens, so then the cache is emptied. */
void ib_domain_tidy(ib_domain_t *domain);
