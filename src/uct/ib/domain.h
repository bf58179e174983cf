/* What the workers of a context share: the ports that it uses, its rails, and their registrations.
 * All rails are on one fabric and of one speed, so any may carry an equal share. */
#pragma once

#include "ucs/sys/service.h"
#include "uct/ib/port.h"
#include "uct/ib/rcache.h"

#include <pthread.h>

enum {
    IB_RAILS_MAX = 4,
    IB_GPUS_MAX = 16
};

/* Hears each event of the NICs on the service thread, while the object that it names exists. */
typedef struct ib_listener {
    ucs_list_t node;
    void (*hear)(struct ib_listener *listener, const struct ibv_async_event *event);
} ib_listener_t;

typedef struct {
    char bus_id[UCT_BUS_ID_SIZE];
    unsigned rails; /* as bits: those that have proved to reach its memory */
} ib_gpu_t;

typedef struct ib_domain {
    const uct_context_t *context;
    unsigned rail_count;
    ib_port_t ports[IB_RAILS_MAX];
    unsigned device_count;
    uct_device_t devices[UCT_DEVICES_MAX]; /* also the ports that were passed over */
    char bus_ids[UCT_DEVICES_MAX][UCT_IB_BUS_ID_SIZE];

    uct_ib_rcache_t *cache;
    atomic_bool sweeping, told_of_refusal;

    pthread_mutex_t gpu_lock;
    unsigned gpu_count;
    ib_gpu_t gpus[IB_GPUS_MAX];

    /* Under the service lock. */
    ucs_list_t listeners;
    struct ib_event_source {
        ucs_watch_t watch;
        struct ib_domain *domain;
    } sources[IB_RAILS_MAX];
    ucs_timer_t sweep;
    int last_refusal;
} ib_domain_t;

bool ib_attach(uct_context_t *context, uct_transport_id_t id, uct_reason_t why);
void ib_detach(void *shared);
unsigned ib_devices(const uct_context_t *context, uct_device_t *devices, uct_reason_t why);
void ib_print_device(const uct_context_t *context, unsigned device, FILE *stream);
ib_domain_t *ib_domain(const uct_context_t *context);

/* These two need the service lock, and may be repeated. */
void ib_domain_listen(ib_domain_t *domain, ib_listener_t *listener);
void ib_domain_stop_listening(ib_domain_t *domain, ib_listener_t *listener);

/* The cache has something in it, which must not stay for long once it is unmapped. */
void ib_domain_sweep_later(ib_domain_t *domain);

/* A worker has gone. Sweeps end with the last that listens, so then the cache is emptied. */
void ib_domain_tidy(ib_domain_t *domain);
