#include "uct/ib/domain.h"

#include "ucs/clock.h"
#include "ucs/log/log.h"
#include "uct/ib/gpu.h"
#include "uct/ib/mr.h"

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
    bool fatal = event.event_type == IBV_EVENT_DEVICE_FATAL;
    if (fatal) {
        atomic_store(&port->dead, true);
        ucs_service_unwatch(watch);
    }

    /* An event may be old, or another port's, so it is the port's state that counts. */
    if (fatal || event.event_type == IBV_EVENT_PORT_ERR ||
        event.event_type == IBV_EVENT_PORT_ACTIVE)
        atomic_store(&port->down, !ib_port_is_up(port));
    ucs_list_for_each (ib_listener_t, listener, &domain->listeners, node)
        listener->hear(listener, &event);
    if (got)
        ibv_ack_async_event(&event);
}

void ib_domain_listen(ib_domain_t *domain, ib_listener_t *listener)
{
    /* Without its events a port's failure still shows, as a timeout. */
    for (unsigned i = 0; i < domain->rail_count && ucs_list_empty(&domain->listeners); i++) {
        int fd = domain->ports[i].verbs->async_fd;
        domain->sources[i] = (struct ib_event_source){{fd, take_event}, domain};
        atomic_store(&domain->ports[i].down, false);
        if (!fcntl(fd, F_SETFL, O_NONBLOCK))
            ucs_service_watch(&domain->sources[i].watch, EPOLLIN);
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
    for (unsigned i = 0; i < domain->rail_count; i++)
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

/* Takes the fastest ports, and of those the nearest to this thread's GPU, or else to its CPUs. A
 * slow port is seldom meant for a job's traffic, however near it is. */
static void choose_rails(ib_domain_t *domain, ib_port_t *ports, unsigned count)
{
    const char *nics[UCT_DEVICES_MAX];
    unsigned order[UCT_DEVICES_MAX] = {0}, top_speed = 0;
    for (unsigned i = 0; i < count; i++) {
        nics[i] = ports[i].bus_id;
        top_speed = ucs_max(top_speed, ports[i].gigabits);
    }
    char gpu[UCT_BUS_ID_SIZE];
    if (count > 1) {
        bool on_gpu = ib_gpu_locate(domain->context, UCT_CURRENT_DEVICE, gpu);
        uct_ib_rank_nics(nics, count, on_gpu ? gpu : NULL, order);
    }

    size_t wanted = ucs_min(ucs_max(domain->context->settings.max_rndv_rails, 1), IB_RAILS_MAX);
    for (unsigned i = 0; i < count; i++) {
        ib_port_t *port = &ports[order[i]];
        bool taken = domain->rail_count < wanted && port->gigabits == top_speed &&
                     (!domain->rail_count || port->fabric == domain->ports->fabric);
        memcpy(domain->bus_ids[i], port->bus_id, sizeof(port->bus_id));
        uct_device_t *device = &domain->devices[domain->device_count++];
        *device = port->device;
        size_t used = strlen(device->detail);
        snprintf(device->detail + used, sizeof(device->detail) - used, taken ? "; rail" : "; idle");
        if (taken)
            domain->ports[domain->rail_count++] = *port;
        else
            ib_port_close(port);
    }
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
    ib_port_t ports[UCT_DEVICES_MAX];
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
    choose_rails(domain, ports, ib_ports_open(&context->settings, ports, why));
    if (!domain->rail_count) {
        ib_detach(domain);
        return false;
    }
    prepare_for_forks();
    if (!context->settings.ib_gpu_direct || !context->gpu_driver)
        context->direct_types[id] &= UCS_BIT(UCS_MEMORY_TYPE_HOST);
    context->shared[id] = domain;
    own_id = id;
    return true;
}

void ib_detach(void *shared)
{
    ib_domain_t *domain = shared;
    uct_ib_rcache_destroy(domain->cache);
    for (unsigned i = 0; i < domain->rail_count; i++)
        ib_port_close(&domain->ports[i]);
    pthread_mutex_destroy(&domain->gpu_lock);
    free(domain);
}

unsigned ib_devices(const uct_context_t *context, uct_device_t *devices, uct_reason_t why)
{
    const ib_domain_t *domain = ib_domain(context);
    memcpy(devices, domain->devices, domain->device_count * sizeof(*devices));
    return domain->device_count;
}

void ib_print_device(const uct_context_t *context, unsigned device, FILE *stream)
{
    const char *nic = ib_domain(context)->bus_ids[device];
    fprintf(stream, "%17sto this process's CPUs: %s\n", "",
            uct_ib_distance_text(uct_ib_distance(nic, NULL)));
    char gpu[UCT_BUS_ID_SIZE];
    for (int ordinal = 0; ordinal < IB_GPUS_MAX && ib_gpu_locate(context, ordinal, gpu);
         ordinal++) {
        uct_ib_distance_t distance = uct_ib_distance(nic, gpu);
        fprintf(stream, "%17sto cuda%d: %s%s\n", "", ordinal, uct_ib_distance_text(distance),
                uct_ib_distance_allows_gpudirect(distance) ? "" : ", too far for GPUDirect RDMA");
    }
}
