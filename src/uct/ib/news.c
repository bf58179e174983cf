/* The service thread hears the NICs, the sockets and the timers. It only takes notes: progress then
 * empties the completion queues, and checks the links that have any. So what a peer sent before it
 * went is delivered before its going is told. */
#include "uct/ib/ib.h"

static void wake(ib_iface_t *iface)
{
    iface->has_news = true;
    uct_worker_notify(iface->iface.worker);
}

void ib_announce(ib_link_t *link)
{
    if (!ucs_list_linked(&link->news_node))
        ucs_list_append(&link->iface->news, &link->news_node);
    wake(link->iface);
}

void ib_announce_to_all(ib_iface_t *iface)
{
    iface->all_have_news = true;
    wake(iface);
}

static void timer_expired(ucs_timer_t *timer)
{
    ib_announce(container_of(timer, ib_link_t, timer));
}

void ib_check_at(ib_link_t *link, uint64_t deadline)
{
    ucs_service_lock();
    if (!deadline)
        ib_announce(link);
    else if (!ucs_list_linked(&link->timer.node) || deadline < link->timer.deadline)
        ucs_service_schedule(&link->timer, deadline);
    ucs_service_unlock();
}

static void keepalive_expired(ucs_timer_t *timer)
{
    ib_iface_t *iface = container_of(timer, ib_iface_t, keepalive);
    iface->keepalive_due = true;
    wake(iface);
}

void ib_start_keepalive(ib_iface_t *iface)
{
    uint64_t interval = iface->iface.worker->context->settings.keepalive_ns;
    ucs_service_lock();
    if (!ucs_list_linked(&iface->keepalive.node) && interval != UINT64_MAX)
        ucs_service_schedule(&iface->keepalive, ucs_after(ucs_max(interval, UCS_SECOND)));
    ucs_service_unlock();
}

static void probe_links(ib_iface_t *iface)
{
    bool any = false;
    ucs_list_for_each (ib_link_t, link, &iface->links, node) {
        if (link->state == IB_LINK_OPEN && !link->has_lifeline) {
            ib_probe(link);
            any = true;
        }
    }
    if (any)
        ib_start_keepalive(iface);
}

static void fail_rails(ib_iface_t *iface, const struct ibv_async_event *event)
{
    for (ib_rail_t *rail = iface->rails; rail < iface->rails + IB_PORTS_MAX; rail++) {
        if (event->event_type == IBV_EVENT_CQ_ERR ? rail->cq == event->element.cq
                                                  : rail->inbox.srq == event->element.srq) {
            rail->failed = true;
            ib_announce_to_all(iface);
        }
    }
}

static void hear_event(ib_listener_t *listener, const struct ibv_async_event *event)
{
    ib_iface_t *iface = container_of(listener, ib_iface_t, listener);
    enum ibv_event_type type = event->event_type;
    ib_link_t *link = type == IBV_EVENT_QP_LAST_WQE_REACHED ? event->element.qp->qp_context : NULL;
    if (link && link->iface == iface) {
        link->news.drained = true;
        ib_announce(link);
    } else if (type == IBV_EVENT_CQ_ERR || type == IBV_EVENT_SRQ_ERR) {
        fail_rails(iface, event);
    } else if (ib_event_is_of_port(type)) {
        ib_announce_to_all(iface);
    }
}

/* The check sets the timer again if it is still needed. */
static void take_note(ib_link_t *link)
{
    ucs_service_cancel(&link->timer);
    ucs_list_remove(&link->news_node);
    link->seen = link->news;
    if (!ucs_list_linked(&link->check_node))
        ucs_list_append(&link->iface->checking, &link->check_node);
}

UCS_OUT_OF_LINE unsigned ib_news_read(ib_iface_t *iface)
{
    iface->has_news = false;
    bool everyone = atomic_exchange(&iface->all_have_news, false);
    ucs_service_lock();
    while (!ucs_list_empty(&iface->news))
        take_note(ucs_list_first(&iface->news, ib_link_t, news_node));
    if (everyone)
        ucs_list_for_each (ib_link_t, link, &iface->links, node)
            take_note(link);
    ucs_service_unlock();
    ib_catch_up(iface);

    /* Only a check destroys queue pairs that had work, so their completions have now been read. */
    ucs_for_each_bit (index, iface->polled_rails) {
        ib_rail_t *rail = &iface->rails[index];
        iface->stirred |= rail->cq_littered;
        rail->cq_room += rail->cq_littered;
        rail->cq_littered = 0;
    }
    while (!ucs_list_empty(&iface->checking))
        ib_link_check(container_of(ucs_list_pop(&iface->checking), ib_link_t, check_node));
    if (atomic_exchange(&iface->keepalive_due, false))
        probe_links(iface);
    if (ucs_list_empty(&iface->links) && !iface->has_parked)
        uct_iface_poll(&iface->iface, false);
    return 1;
}

void ib_link_news_open(ib_link_t *link)
{
    ucs_list_init(&link->news_node);
    ucs_list_init(&link->check_node);
    ucs_timer_init(&link->timer, timer_expired);
}

void ib_link_news_close(ib_link_t *link)
{
    ucs_service_lock();
    ucs_service_cancel(&link->timer);
    ucs_list_remove(&link->news_node);
    ucs_service_unlock();
    ucs_list_remove(&link->check_node);
}

void ib_news_open(ib_iface_t *iface)
{
    ucs_list_init(&iface->news);
    ucs_list_init(&iface->checking);
    ucs_timer_init(&iface->keepalive, keepalive_expired);
    iface->listener.hear = hear_event;
    ucs_list_init(&iface->listener.node);
}

void ib_news_close(ib_iface_t *iface)
{
    ucs_service_lock();
    ucs_service_cancel(&iface->keepalive);
    ib_domain_stop_listening(iface->domain, &iface->listener);
    ucs_service_unlock();
}
