#include "uct/worker.h"

#include "ucs/clock.h"
#include "ucs/log/log.h"
#include "ucs/sys/fd.h"
#include "ucs/sys/host.h"
#include "ucs/sys/socket.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum {
    EVENTS_PER_POLL = 64
};

bool uct_worker_watch(uct_worker_t *worker, ucs_watch_t *watch, uint32_t epoll_events)
{
    struct epoll_event event = {.events = epoll_events, .data.ptr = watch};
    if (!epoll_events)
        return epoll_ctl(worker->epoll_fd, EPOLL_CTL_DEL, watch->fd, NULL) == 0;
    if (epoll_ctl(worker->epoll_fd, EPOLL_CTL_MOD, watch->fd, &event) == 0 ||
        (errno == ENOENT && epoll_ctl(worker->epoll_fd, EPOLL_CTL_ADD, watch->fd, &event) == 0))
        return true;
    if (errno == ENOSPC)
        errno = UCS_EWATCHES;
    return false;
}

unsigned uct_worker_poll_descriptors(uct_worker_t *worker)
{
    struct epoll_event events[EVENTS_PER_POLL];
    int count = TEMP_FAILURE_RETRY(epoll_wait(worker->epoll_fd, events, EVENTS_PER_POLL, 0));
    for (int i = 0; i < count; i++) {
        ucs_watch_t *watch = events[i].data.ptr;
        watch->ready(watch, events[i].events);
    }
    if (count == EVENTS_PER_POLL)
        atomic_store(&worker->attention, true);
    return count > 0 ? count : 0;
}

static void ring_bell(uct_worker_t *worker)
{
    if (worker->may_sleep)
        eventfd_write(worker->bell, 1);
}

void uct_worker_notify(uct_worker_t *worker)
{
    atomic_store(&worker->attention, true);
    ring_bell(worker);
    uct_pager_alert_first(&worker->pager);
}

static void alarm_expired(ucs_timer_t *alarm)
{
    uct_worker_notify(container_of(alarm, uct_worker_t, alarm));
}

void uct_worker_notify_after(uct_worker_t *worker, uint64_t delay)
{
    ucs_service_lock();
    ucs_service_schedule(&worker->alarm, ucs_after(delay));
    ucs_service_unlock();
}

void uct_worker_signal(uct_worker_t *worker)
{
    atomic_store(&worker->signalled, true);
    ring_bell(worker);
}

bool uct_worker_arm_ifaces(uct_worker_t *worker)
{
    if (atomic_load(&worker->attention))
        return false;
    for (unsigned i = 0; i < worker->polled_count; i++)
        if (!worker->polled[i]->ops.arm(worker->polled[i]))
            return false;
    return true;
}

/* Silences the bell, and returns whether any other descriptor is ready. */
static bool descriptors_ready(uct_worker_t *worker)
{
    struct epoll_event events[2];
    int count = TEMP_FAILURE_RETRY(epoll_wait(worker->event_fd, events, countof(events), 0));
    bool ready = false;
    for (int i = 0; i < count; i++) {
        eventfd_t rings;
        if (events[i].data.fd == worker->bell)
            eventfd_read(worker->bell, &rings);
        else
            ready = true;
    }
    return ready;
}

bool uct_worker_arm(uct_worker_t *worker)
{
    if (descriptors_ready(worker))
        atomic_store(&worker->attention, true);
    if (atomic_exchange(&worker->signalled, false) || !uct_worker_arm_ifaces(worker))
        return false;
    atomic_store_explicit(&worker->armed, true, memory_order_relaxed);
    return true;
}

uct_input_t uct_worker_input(uct_worker_t *worker)
{
    uct_input_t input = UCT_INPUT_UNKNOWN;
    for (unsigned i = 0; i < worker->polled_count && input != UCT_INPUT_WAITS; i++)
        input = ucs_max(input, worker->polled[i]->ops.input(worker->polled[i]));
    return input;
}

void uct_iface_poll(uct_iface_t *iface, bool on)
{
    uct_worker_t *worker = iface->worker;
    unsigned i = 0;
    while (i < worker->polled_count && worker->polled[i] != iface)
        i++;
    if (on && i == worker->polled_count)
        worker->polled[worker->polled_count++] = iface;
    else if (!on && i < worker->polled_count)
        worker->polled[i] = worker->polled[--worker->polled_count];
    if (on)
        uct_worker_kick(worker);
}

unsigned uct_worker_bury_links(uct_worker_t *worker)
{
    unsigned count = 0;
    for (; !ucs_list_empty(&worker->broken_links); count++) {
        uct_link_t *link = container_of(ucs_list_pop(&worker->broken_links), uct_link_t, node);
        worker->upcalls->broken(link);
        while (!ucs_list_empty(&link->queue))
            uct_link_retire(link, link->status);

        bool session_ends = !link->handed_over && link->role != UCT_LANE_STRIPE;
        for (unsigned id = 0; id < uct_transport_count && session_ends; id++)
            if (worker->ifaces[id])
                worker->ifaces[id]->ops.copier.forget(worker->ifaces[id], &link->peer);
        if (!link->handed_over)
            worker->connector->link_ended(link);
        if (!session_ends) /* closing it in good order would say that we have gone */
            ucs_socket_reset_on_close(link->lifeline);
        link->iface->ops.lane.disconnect(link);
    }
    return count;
}

unsigned uct_worker_attend(uct_worker_t *worker)
{
    atomic_exchange(&worker->attention, false);
    unsigned events = worker->connector->report(worker);
    events += uct_worker_poll_descriptors(worker);
    if (atomic_load(&worker->has_due_alarms))
        uct_alarms_ring(worker);
    return events + uct_worker_bury_links(worker);
}

static ucs_status_t open_iface(uct_worker_t *worker, uct_transport_id_t id)
{
    uct_reason_t why;
    const uct_ops_t *ops = uct_transport_ops(id, why);
    if (!ops) {
        int error = errno;
        ucs_error("%s: %s", uct_transports[id]->name, why);
        return ucs_errno_is_shortage(error) ? ucs_errno_status(error) : UCS_ERR_UNSUPPORTED;
    }
    uct_iface_t *iface = calloc(1, ops->iface_size);
    if (!iface) {
        ucs_error("%s: out of memory", uct_transports[id]->name);
        return UCS_ERR_NO_MEMORY;
    }
    *iface = (uct_iface_t){worker, id, uct_ops_with_defaults(ops)};
    ucs_status_t status = ops->open(iface);
    if (status != UCS_OK) {
        free(iface);
        return status;
    }
    ucs_service_lock(); /* the service thread looks up the ifaces of callers */
    worker->ifaces[id] = iface;
    ucs_service_unlock();
    return UCS_OK;
}

uct_iface_t *uct_worker_iface(uct_worker_t *worker, uct_transport_id_t id)
{
    if (unlikely(!worker->ifaces[id]) && !(worker->failed & UCS_BIT(id)) &&
        open_iface(worker, id) == UCS_ERR_UNSUPPORTED)
        worker->failed |= UCS_BIT(id);
    return worker->ifaces[id];
}

static uct_transport_set_t listening_transports(const uct_context_t *context)
{
    uct_transport_set_t set = 0;
    ucs_for_each_bit (id, context->usable) {
        const uct_transport_t *transport = uct_transports[id];
        if (transport->links)
            set |=
                UCS_BIT(id) | UCS_BIT(uct_transport_id(transport->connects_through ?: transport));
    }
    return set;
}

static bool join_event_set(const uct_worker_t *worker, int fd)
{
    struct epoll_event event = {.events = EPOLLIN, .data.fd = fd};
    bool joined = epoll_ctl(worker->event_fd, EPOLL_CTL_ADD, fd, &event) == 0;
    if (!joined && errno == ENOSPC)
        errno = UCS_EWATCHES;
    return joined;
}

/* Only the application's arming silences the bell, so the progress thread must not hear it. */
static bool open_event_set(uct_worker_t *worker)
{
    return (worker->event_fd = ucs_fd_track(epoll_create1(EPOLL_CLOEXEC))) >= 0 &&
           (worker->bell = ucs_fd_track(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK))) >= 0 &&
           join_event_set(worker, worker->bell) && join_event_set(worker, worker->epoll_fd);
}

static ucs_status_t open_parts(uct_worker_t *worker)
{
    if (!ucs_random(&worker->identity.worker, sizeof(worker->identity.worker)) ||
        !(worker->identity.network = ucs_network_id()) ||
        (worker->epoll_fd = ucs_fd_track(epoll_create1(EPOLL_CLOEXEC))) < 0 ||
        (worker->may_sleep && !open_event_set(worker)) ||
        !uct_pager_open(&worker->pager, worker->context->settings.background) ||
        !worker->connector->create(worker)) {
        ucs_error("cannot create a worker: %s", ucs_errno_text(errno));
        return ucs_errno_status(errno);
    }

    /* Links must be listening before anyone has the address. The rest wait until needed. */
    ucs_status_t status = UCS_OK;
    ucs_for_each_bit (id, listening_transports(worker->context))
        status = status ?: open_iface(worker, id);
    return status;
}

ucs_status_t uct_worker_init(uct_worker_t *worker, const uct_context_t *context,
                             const uct_connector_t *connector, const uct_upcalls_t *upcalls,
                             bool may_sleep, uint32_t first_credit)
{
    *worker = (uct_worker_t){
        .may_sleep = may_sleep,
        .context = context,
        .connector = connector,
        .upcalls = upcalls,
        .identity = {.host = context->host,
                     .process = ucs_process_id(),
                     .first_credit = first_credit,
                     .transports = context->usable},
        .epoll_fd = -1,
        .event_fd = -1,
        .bell = -1,
        .pager.timer = -1,
    };
    ucs_list_init(&worker->links);
    ucs_list_init(&worker->broken_links);
    ucs_list_init(&worker->due_alarms);
    ucs_timer_init(&worker->alarm, alarm_expired);

    ucs_status_t status = ucs_service_acquire();
    if (status == UCS_OK && (status = open_parts(worker)) != UCS_OK)
        uct_worker_cleanup(worker);
    return status;
}

uct_nic_t *uct_worker_nic(uct_worker_t *worker, uct_transport_id_t id, const char *device)
{
    for (uct_nic_t *nic = worker->nics + 1; nic < worker->nics + UCT_NICS_MAX; nic++) {
        if (!nic->opened) {
            nic->transport = id;
            snprintf(nic->device, sizeof(nic->device), "%s", device);
        }
        if (nic->transport == id && !strcmp(nic->device, device))
            return nic;
    }
    worker->nics->transport = id;
    snprintf(worker->nics->device, sizeof(worker->nics->device), "other");
    return worker->nics;
}

bool uct_worker_lingering(uct_worker_t *worker)
{
    ucs_list_for_each (uct_link_t, link, &worker->links, node)
        if (!ucs_list_empty(&link->queue) || link->iface->ops.lane.lingering(link))
            return true;
    return false;
}

void uct_worker_break_links(uct_worker_t *worker, ucs_status_t status)
{
    ucs_list_for_each (uct_link_t, link, &worker->links, node)
        uct_link_break(link, status);
    uct_worker_bury_links(worker);
}

void uct_worker_cleanup(uct_worker_t *worker)
{
    ucs_service_lock();
    ucs_service_cancel(&worker->alarm);
    ucs_service_unlock();
    if (worker->wireup)
        worker->connector->destroy(worker);
    for (unsigned id = uct_transport_count; id--;) {
        if (worker->ifaces[id])
            worker->ifaces[id]->ops.close(worker->ifaces[id]);
        free(worker->ifaces[id]);
    }
    uct_pager_close(&worker->pager);
    ucs_fd_close(&worker->bell);
    ucs_fd_close(&worker->event_fd);
    ucs_fd_close(&worker->epoll_fd);
    ucs_service_release();
}
