/* One thread's worth of transports: their progress, their links, and sleeping until they have
 * something to say. */
#pragma once

#include "ucs/clock.h"
#include "ucs/sys/service.h"
#include "uct/alarm.h"
#include "uct/context.h"
#include "uct/link.h"
#include "uct/pager.h"

struct uct_address;
struct uct_conn_request;

/* How the protocol layer hears of events. These run inside uct_worker_progress(), except that a
 * worker's link to itself is reported as soon as it is asked for. */
typedef struct {
    uct_handler_t handlers[UCT_RECORD_IDS];

    /* A record's body will come in pieces: says where to put it, or null to discard it. */
    void *(*body_begins)(uct_link_t *link, unsigned id, const uct_arrival_t *record);
    void (*body_piece)(uct_link_t *link, const void *data, size_t length);
    void (*body_ends)(uct_link_t *link);

    /* A link is up, whichever side connected. One that it replaces has been reported broken. */
    void (*connected)(uct_worker_t *worker, uct_link_t *link);
    void (*unreachable)(uct_worker_t *worker, uint64_t peer, ucs_status_t status);

    /* The link is about to be freed. Records that are still queued afterwards fail. */
    void (*broken)(uct_link_t *link);

    /* A call to or from a listener has changed state. */
    void (*conn_request_changed)(uct_worker_t *worker, struct uct_conn_request *request);
} uct_upcalls_t;

/* What a transport has found of a link on which the peer's kernel owes it an answer. */
typedef enum {
    UCT_DOUBT_NONE,    /* it has come after all */
    UCT_DOUBT_CUT_OFF, /* nothing at all comes back over that path */
    UCT_DOUBT_STUCK,   /* the path works, but the connection has long been silent */
} uct_doubt_t;

/* What makes a worker's links. It builds on the worker, which knows it only by these. */
typedef struct {
    bool (*create)(uct_worker_t *worker); /* sets worker->wireup, or errno */
    void (*destroy)(uct_worker_t *worker);

    /* Reports the connections that were made or have failed meanwhile, and returns how many. */
    unsigned (*report)(uct_worker_t *worker);
    void (*link_ended)(const uct_link_t *link);

    /* The rest are for a link that has a token. This one gives it the way to connect again. */
    void (*introduce)(const uct_link_t *link, const struct uct_address *peer);

    /* Under the service lock. While a link is in doubt, it is replaced if another can be had. */
    void (*doubt)(const uct_link_t *link, uct_doubt_t doubt, uint64_t round_trip);

    /* Looks for another in the place of one that was lost, and perhaps had carried nothing. If it
     * returns true, either `connected` or `unreachable` follows. */
    bool (*replace)(const uct_link_t *lost, bool fruitless);

    /* Connects the stripe lanes that are missing, up to `most` in all. Each that comes up is
     * `connected`. */
    void (*stripe)(const uct_link_t *link, unsigned most);
} uct_connector_t;

enum {
    UCT_NICS_MAX = 32
};

struct uct_worker {
    uct_iface_t *polled[UCT_TRANSPORTS_MAX];
    unsigned polled_count;
    atomic_bool attention; /* descriptors, mail or broken links need a look */
    atomic_bool armed;     /* by the application */
    bool in_background;    /* the progress thread has the worker */
    bool may_sleep;        /* the application asked for wake-up */

    uct_pager_t pager;

    const uct_context_t *context;
    const uct_upcalls_t *upcalls;
    uct_identity_t identity;
    uct_iface_t *ifaces[UCT_TRANSPORTS_MAX];
    uct_transport_set_t failed; /* those whose module is missing */
    ucs_list_t links, broken_links;

    int epoll_fd; /* the transports' descriptors */
    int event_fd; /* if it may sleep: those, and the bell */
    int bell;
    atomic_bool signalled;
    ucs_timer_t alarm;
    const uct_connector_t *connector;
    struct uct_wireup *wireup; /* the connector's */
    ucs_list_t due_alarms;
    atomic_bool has_due_alarms;
    uct_nic_t nics[UCT_NICS_MAX]; /* the first stands for any that has no entry */
};

/* `may_sleep` must be true if the worker will ever be armed. */
ucs_status_t uct_worker_init(uct_worker_t *worker, const uct_context_t *context,
                             const uct_connector_t *connector, const uct_upcalls_t *upcalls,
                             bool may_sleep, uint32_t first_credit);

/* Whether records are queued, or written but not yet safe from a disconnect. */
bool uct_worker_lingering(uct_worker_t *worker);

/* Breaks every link, and reports it before returning. */
void uct_worker_break_links(uct_worker_t *worker, ucs_status_t status);
void uct_worker_cleanup(uct_worker_t *worker);

/* Opens a usable transport on first need. Null if it cannot be, which is logged. */
uct_iface_t *uct_worker_iface(uct_worker_t *worker, uct_transport_id_t id);

/* Reports and frees the links that have broken. */
unsigned uct_worker_bury_links(uct_worker_t *worker);
unsigned uct_worker_attend(uct_worker_t *worker);

UCS_HOT_INLINE unsigned uct_worker_progress(uct_worker_t *worker)
{
    unsigned events = 0;
    for (unsigned i = 0; i < worker->polled_count; i++)
        events += worker->polled[i]->ops.progress(worker->polled[i]);
    if (unlikely(atomic_load_explicit(&worker->attention, memory_order_relaxed)))
        events += uct_worker_attend(worker);
    return events;
}

/* Returns false if there is work, or a signal, that the caller must not sleep on. */
bool uct_worker_arm(uct_worker_t *worker);

/* The part of that which the progress thread needs. It leaves the bell and signals alone. */
bool uct_worker_arm_ifaces(uct_worker_t *worker);

/* Whether anyone waits on its descriptors. */
static inline bool uct_worker_has_sleepers(const uct_worker_t *worker)
{
    return worker->may_sleep || worker->pager.timer >= 0;
}

/* Unknown only if no transport can tell. */
uct_input_t uct_worker_input(uct_worker_t *worker);

/* Safe on any thread. Both wake the worker; a signal also fails the next arm. */
void uct_worker_notify(uct_worker_t *worker);
void uct_worker_signal(uct_worker_t *worker);

/* Wakes the worker after a delay, for an event that no descriptor announces. */
void uct_worker_notify_after(uct_worker_t *worker, uint64_t delay);

/* How long a link may be silent, or a session without one. */
static inline uint64_t uct_keepalive_time(const uct_worker_t *worker)
{
    return 2 * ucs_min(ucs_max(worker->context->settings.keepalive_ns, UCS_SECOND), UINT64_MAX / 4);
}

/* Finds or makes the entry of a device. Needs the service lock. */
uct_nic_t *uct_worker_nic(uct_worker_t *worker, uct_transport_id_t id, const char *device);

/* Says that a call left work for progress, which another thread may be sleeping on. */
UCS_HOT_INLINE void uct_worker_kick(uct_worker_t *worker)
{
    uct_pager_alert(&worker->pager);
    if (unlikely(atomic_load_explicit(&worker->armed, memory_order_relaxed))) {
        worker->armed = false;
        uct_worker_notify(worker);
    }
}

/* For transports. */

/* Turns calls of the iface's progress() and arm() on or off. Turning them on wakes the worker. */
void uct_iface_poll(uct_iface_t *iface, bool on);

/* Adds a descriptor to those that wake the worker, changes its events, or with none removes it.
 * The handler runs from progress only, and may not free any watch. On failure errno says why. */
bool uct_worker_watch(uct_worker_t *worker, ucs_watch_t *watch, uint32_t epoll_events);

/* Runs the handlers of the descriptors that are ready, and returns how many. */
unsigned uct_worker_poll_descriptors(uct_worker_t *worker);
