#include "uct/ib/domain.h"

#include "ucs/clock.h"
#include "ucs/log/log.h"
#include "uct/ib/choice.h"
#include "uct/ib/gpu.h"
#include "uct/ib/mr.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/epoll.h>

#define SWEEP_INTERVAL UCS_SECOND

/* The same in every context. */
static _Atomic uct_transport_id_t own_id;

ib_domain_t *ib_domain(const uct_context_t *context)
{
    return context->shared[atomic_load_explicit(&own_id, memory_order_relaxed)];
}

bool ib_event_is_of_port(enum ibv_event_type type)
{
    return type == IBV_EVENT_DEVICE_FATAL || type == IBV_EVENT_PORT_ERR ||
           type == IBV_EVENT_PORT_ACTIVE || type == IBV_EVENT_GID_CHANGE ||
           type == IBV_EVENT_LID_CHANGE || type == IBV_EVENT_PKEY_CHANGE;
}

static void take_event(ucs_watch_t *watch, uint32_t events)
{
    struct ib_event_source *source = container_of(watch, struct ib_event_source, watch);
    ib_domain_t *domain = source->domain;
    ib_port_t *port = &domain->ports[source - domain->sources];
    struct ibv_async_event event;
    bool got = !ibv_get_async_event(port->verbs, &event);
    if (!got && !(events & (EPOLLERR | EPOLLHUP)))
        return;
    if (!got)
        event = (struct ibv_async_event){.event_type = IBV_EVENT_DEVICE_FATAL};
    ucs_debug("rc_verbs: %s: %s", port->device.name, ibv_event_type_str(event.event_type));
    if (event.event_type == IBV_EVENT_DEVICE_FATAL) {
        port->dead = true;
        ucs_service_unwatch(watch);
    }

    /* An event may be old, or another port's, so it is the port's state that counts. */
    if (ib_event_is_of_port(event.event_type))
        ib_port_refresh(port, &domain->context->settings);
    if (event.event_type == IBV_EVENT_PORT_ACTIVE)
        for (unsigned far = 0; far < IB_PORTS_MAX; far++)
            ib_pair_works(domain, port->index, far);
    ucs_list_for_each (ib_listener_t, listener, &domain->listeners, node)
        listener->hear(listener, &event);
    if (got)
        ibv_ack_async_event(&event);
}

/* Without its events a port's failure still shows, as a timeout. */
static void watch_port(ib_domain_t *domain, const ib_port_t *port)
{
    struct ib_event_source *source = &domain->sources[port->index];
    *source = (struct ib_event_source){{port->verbs->async_fd, take_event}, domain};
    if (!port->dead && !fcntl(source->watch.fd, F_SETFL, O_NONBLOCK))
        ucs_service_watch(&source->watch, EPOLLIN);
}

int ib_domain_open_port(ib_domain_t *domain, unsigned index)
{
    ib_port_t *port = &domain->ports[index];
    int error = 0;
    if (!port->in_use) {
        error = ib_port_open(port, &domain->context->settings);
        port->in_use = !error;
        if (port->verbs && !ucs_list_empty(&domain->listeners))
            watch_port(domain, port);
    }
    return error || port->up ? error : ENETDOWN;
}

int ib_domain_need_port(ib_domain_t *domain, unsigned index)
{
    if (likely(domain->ports[index].in_use && domain->ports[index].up))
        return 0;
    ucs_service_lock();
    int error = ib_domain_open_port(domain, index);
    ucs_service_unlock();
    return error;
}

void ib_domain_listen(ib_domain_t *domain, ib_listener_t *listener)
{
    for (unsigned i = 0; i < domain->port_count && ucs_list_empty(&domain->listeners); i++) {
        if (domain->ports[i].verbs) {
            watch_port(domain, &domain->ports[i]);
            ib_port_refresh(&domain->ports[i], &domain->context->settings);
        }
    }
    if (!ucs_list_linked(&listener->node))
        ucs_list_append(&domain->listeners, &listener->node);
}

void ib_domain_stop_listening(ib_domain_t *domain, ib_listener_t *listener)
{
    bool listened = ucs_list_linked(&listener->node);
    ucs_list_remove(&listener->node);
    if (!listened || !ucs_list_empty(&domain->listeners))
        return;
    for (unsigned i = 0; i < domain->port_count; i++)
        if (domain->ports[i].verbs)
            ucs_service_unwatch(&domain->sources[i].watch);
    ucs_service_cancel(&domain->sweep);
    atomic_store(&domain->sweeping, false);
}

static void schedule_sweep(ib_domain_t *domain)
{
    if (!ucs_list_empty(&domain->listeners) && !atomic_exchange(&domain->sweeping, true))
        ucs_service_schedule(&domain->sweep, ucs_after(SWEEP_INTERVAL));
}

static void sweep(ucs_timer_t *timer)
{
    ib_domain_t *domain = container_of(timer, ib_domain_t, sweep);
    atomic_store(&domain->sweeping, false);
    if (uct_ib_rcache_sweep(domain->cache))
        schedule_sweep(domain);
}

void ib_domain_sweep_later(ib_domain_t *domain)
{
    if (likely(atomic_load(&domain->sweeping)))
        return;
    ucs_service_lock();
    schedule_sweep(domain);
    ucs_service_unlock();
}

void ib_domain_tidy(ib_domain_t *domain)
{
    ucs_service_lock();
    bool unswept = ucs_list_empty(&domain->listeners);
    ucs_service_unlock();
    if (unswept)
        uct_ib_rcache_evict_all(domain->cache);
}

/* Returns whether any port is up. Host memory goes by the NICs near this thread's GPU, if it has
 * one already, as ranks differ more in that than in their CPUs. */
static bool find_ports(ib_domain_t *domain, uct_reason_t why)
{
    bool any_up = false;
    domain->port_count = ib_ports_survey(&domain->context->settings, domain->ports, why);
    for (unsigned i = 0; i < domain->port_count; i++) {
        any_up |= domain->ports[i].up;
        domain->top_speed = ucs_max(domain->top_speed, domain->ports[i].gigabits);
    }
    char gpu[UCT_BUS_ID_SIZE];
    if (any_up && domain->port_count > 1)
        ib_rank_ports(domain, ib_gpu_locate(domain->context, UCT_CURRENT_DEVICE, gpu) ? gpu : NULL,
                      &domain->host);
    return any_up;
}

/* Before Linux 5.12, a fork can leave a NIC with the child's copy of a registered page. libibverbs
 * then keeps such pages out of children, if it is asked before its first registration. */
static void prepare_for_forks(void)
{
    static atomic_bool told;
    if (ibv_is_fork_initialized() == IBV_FORK_DISABLED && ibv_fork_init() &&
        !atomic_exchange(&told, true))
        ucs_warn("rc_verbs: another library registered memory first, so on this kernel a fork can "
                 "damage RDMA data; set RDMAV_FORK_SAFE=1");
}

bool ib_attach(uct_context_t *context, uct_transport_id_t id, uct_reason_t why)
{
    ib_domain_t *domain = calloc(1, sizeof(*domain));
    if (!domain || !(domain->cache = ib_mr_cache_create(domain))) {
        snprintf(why, UCT_REASON_MAX, "out of memory");
        free(domain);
        return false;
    }
    domain->context = context;
    pthread_mutex_init(&domain->gpu_lock, NULL);
    ucs_list_init(&domain->listeners);
    ucs_timer_init(&domain->sweep, sweep);
    if (!find_ports(domain, why)) {
        ib_detach(domain);
        return false;
    }
    prepare_for_forks();
    if (context->settings.ib_gpu_direct == UCS_NO || !context->gpu_driver)
        context->direct_types[id] &= UCS_BIT(UCS_MEMORY_TYPE_HOST);
    context->shared[id] = domain;
    own_id = id;
    return true;
}

void ib_detach(void *shared)
{
    ib_domain_t *domain = shared;
    uct_ib_rcache_destroy(domain->cache);
    for (unsigned i = 0; i < domain->port_count; i++)
        ib_port_close(&domain->ports[i]);
    pthread_mutex_destroy(&domain->gpu_lock);
    free(domain);
}
