/* The transport's operations, and its progress. */
#include "uct/ib/ib.h"

#include "uct/ib/key.h"

static UCS_OUT_OF_LINE void fail_rail(ib_iface_t *iface, ib_rail_t *rail)
{
    if (!atomic_exchange(&rail->failed, true))
        ib_announce(iface);
}

UCS_HOT_INLINE bool has_completions(ib_iface_t *iface, ib_rail_t *rail)
{
    if (rail->next < rail->count)
        return true;
    int count = ibv_poll_cq(rail->cq, IB_POLL_BATCH, rail->batch);
    if (likely(count == 0))
        return false;
    if (unlikely(count < 0)) { /* completions may have been dropped */
        fail_rail(iface, rail);
        return false;
    }
    rail->next = 0;
    rail->count = count;
    return true;
}

/* A peer may send as soon as it is greeted, before this worker has read of the link in its mail.
 * The greeting and the mail go out under one lock, so the mail is there once the lock is free. */
static UCS_OUT_OF_LINE bool wait_for_mail(ib_rail_t *rail)
{
    if (rail->stalled)
        return false;
    ucs_service_lock();
    ucs_service_unlock();
    return rail->stalled = true;
}

UCS_HOT_INLINE void send_ended(ib_link_t *link, const struct ibv_wc *completion)
{
    if (unlikely(completion->status != IBV_WC_SUCCESS))
        ib_work_failed(link, completion);
    ib_sent(link, completion->wr_id / IB_WORK_KINDS);
}

static unsigned handle_completions(ib_iface_t *iface, unsigned index)
{
    ib_rail_t *rail = &iface->rails[index];
    unsigned first = rail->next;
    for (; rail->next < rail->count; rail->next++) {
        const struct ibv_wc *completion = &rail->batch[rail->next];
        ib_link_t *link = ucs_map_get(&iface->links_by_qp[index], completion->qp_num);
        if (unlikely(!link) && wait_for_mail(rail))
            break;
        rail->stalled = false;
        ib_work_t kind = completion->wr_id % IB_WORK_KINDS;
        if (likely(kind == IB_WORK_RECEIVE))
            ib_received(rail, link, completion);
        else if (link && kind == IB_WORK_PIECE)
            ib_piece_ended(rail, link, completion);
        else if (link)
            send_ended(link, completion);
    }
    iface->stirred |= !ucs_list_empty(&iface->backlog);
    return rail->next - first + rail->stalled;
}

/* Handles all that was complete when it began. Returns false if some must wait for the mail. */
static bool catch_up(ib_iface_t *iface)
{
    ucs_for_each_bit (index, iface->polled_rails) {
        ib_rail_t *rail = &iface->rails[index];
        for (long left = rail->cq->cqe + IB_POLL_BATCH;
             left > 0 && !rail->stalled && has_completions(iface, rail);)
            left -= handle_completions(iface, index);
        if (rail->stalled)
            return false;
    }
    return true;
}

/* What a peer sent before it went is delivered before its going is told. */
static UCS_OUT_OF_LINE unsigned read_news(ib_iface_t *iface)
{
    atomic_exchange(&iface->news, false);
    ucs_list_for_each (ib_link_t, link, &iface->links, node) {
        link->hang_up_seen = atomic_load(&link->hang_up);
        link->drained_seen = atomic_load(&link->drained);
    }
    ucs_list_for_each (ib_link_t, link, &iface->closing, node)
        link->drained_seen = atomic_load(&link->drained);
    if (!catch_up(iface)) {
        atomic_store(&iface->news, true);
        return 1;
    }
    ucs_list_for_each (ib_link_t, link, &iface->links, node)
        ib_link_check(link);
    ucs_list_for_each (ib_link_t, link, &iface->closing, node) {
        if (link->drained_seen)
            ib_link_destroy(link);
        else
            ib_link_destroy_rdma_qps(link);
    }
    if (ucs_list_empty(&iface->links) && ucs_list_empty(&iface->closing))
        uct_iface_poll(&iface->iface, false);
    return 1;
}

static unsigned ib_progress(uct_iface_t *base)
{
    ib_iface_t *iface = ib_iface(base);
    unsigned events = 0;
    ucs_for_each_bit (index, iface->polled_rails)
        if (has_completions(iface, &iface->rails[index]))
            events += handle_completions(iface, index);
    if (unlikely(atomic_load_explicit(&iface->news, memory_order_relaxed)))
        events += read_news(iface);
    if (unlikely(iface->stirred))
        events += ib_flush_backlog(iface);
    return events;
}

static uct_input_t ib_input(uct_iface_t *base)
{
    ib_iface_t *iface = ib_iface(base);
    ucs_for_each_bit (index, iface->polled_rails)
        if (has_completions(iface, &iface->rails[index]))
            return UCT_INPUT_WAITS;
    return UCT_INPUT_NONE;
}

/* Only a completion that comes after the request rings the channel, so the queues are read last. */
static bool ib_arm(uct_iface_t *base)
{
    ib_iface_t *iface = ib_iface(base);
    if (iface->stirred || atomic_load(&iface->news))
        return false;
    ucs_for_each_bit (index, iface->polled_rails) {
        ib_rail_t *rail = &iface->rails[index];
        if (!rail->armed && ibv_req_notify_cq(rail->cq, 0) && !ib_rail_is_lost(iface, index))
            return false;
        rail->armed = true;
    }
    return ib_input(base) == UCT_INPUT_NONE;
}

static size_t ib_address(uct_iface_t *iface, void *section)
{
    memcpy(section, &ib_iface(iface)->domain->ports->fabric, sizeof(ib_fabric_t));
    return sizeof(ib_fabric_t);
}

static unsigned ib_routes(uct_iface_t *iface, const uct_identity_t *peer, const void *section,
                          size_t length, uct_route_t *routes, uct_reason_t why)
{
    const ib_port_t *port = ib_iface(iface)->domain->ports;
    routes[0] = (uct_route_t){0};
    if (length == sizeof(port->fabric) && !memcmp(section, &port->fabric, length))
        return 1;
    snprintf(why, UCT_REASON_MAX,
             "the peer's ports are not on the fabric of %.32s (see UCX_NET_DEVICES on both sides)",
             port->device.name);
    return 0;
}

static void hear_event(ib_listener_t *listener, const struct ibv_async_event *event)
{
    ib_iface_t *iface = container_of(listener, ib_iface_t, listener);
    switch (event->event_type) {
    case IBV_EVENT_QP_LAST_WQE_REACHED: {
        ib_link_t *link = event->element.qp->qp_context;
        if (link && link->iface == iface)
            ib_link_drained(link);
        break;
    }
    case IBV_EVENT_CQ_ERR:
        for (unsigned i = 0; i < IB_RAILS_MAX; i++)
            if (iface->rails[i].cq == event->element.cq)
                fail_rail(iface, &iface->rails[i]);
        break;
    case IBV_EVENT_SRQ_ERR:
        for (unsigned i = 0; i < IB_RAILS_MAX; i++)
            if (iface->rails[i].inbox.srq == event->element.srq)
                fail_rail(iface, &iface->rails[i]);
        break;
    case IBV_EVENT_DEVICE_FATAL:
    case IBV_EVENT_PORT_ERR:
    case IBV_EVENT_PORT_ACTIVE:
        ib_announce(iface);
        break;
    default:
        break;
    }
}

static ucs_status_t ib_open(uct_iface_t *base)
{
    ib_iface_t *iface = ib_iface(base);
    iface->domain = ib_domain(base->worker->context);
    iface->listener.hear = hear_event;
    ucs_list_init(&iface->listener.node);
    ucs_list_init(&iface->links);
    ucs_list_init(&iface->closing);
    ucs_list_init(&iface->backlog);
    return UCS_OK;
}

static void ib_close(uct_iface_t *base)
{
    ib_iface_t *iface = ib_iface(base);
    ucs_service_lock();
    ib_domain_stop_listening(iface->domain, &iface->listener);
    ucs_service_unlock();

    iface->ending = true;
    ucs_list_for_each (ib_link_t, link, &iface->closing, node)
        ib_link_destroy(link);
    for (unsigned i = 0; i < IB_RAILS_MAX; i++) {
        ib_rail_close(&iface->rails[i]);
        ucs_map_destroy(&iface->links_by_qp[i]);
    }
    ib_domain_tidy(iface->domain);
}

const uct_ops_t uct_rc_verbs_ops = {
    .progress = ib_progress,
    .arm = ib_arm,
    .input = ib_input,
    .iface_size = sizeof(ib_iface_t),
    .open = ib_open,
    .close = ib_close,
    .attach = ib_attach,
    .detach = ib_detach,
    .describe.devices = ib_devices,
    .describe.print_device = ib_print_device,
    .lane.address = ib_address,
    .lane.routes = ib_routes,
    .lane.offer = ib_offer,
    .lane.agree = ib_agree,
    .lane.connect = ib_connect,
    .lane.disconnect = ib_disconnect,
    .lane.backlog = ib_backlog,
    .lane.acknowledged = ib_acknowledged,
    .lane.lingering = ib_lingering,
    .copier.pack_key = ib_pack_key,
    .copier.has_exact_keys = true,
    .copier.keys_need_release = true,
    .copier.release_key = ib_release_key,
    .copier.who_copies = ib_who_copies,
    .copier.copy = ib_copy,
};
