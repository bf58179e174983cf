/* The transport's operations, and its progress. */
#include "uct/ib/choice.h"
#include "uct/ib/describe.h"
#include "uct/ib/key.h"
#include "uct/ib/path.h"

#include <stdlib.h>

enum {
    POLLS_PER_URGE = 8,
    PARKED_CALLS = 2, /* of progress, between which the mail is read */
};

typedef struct ib_parked {
    struct ibv_wc completion;
    unsigned calls_left;
} parked_t;

static UCS_OUT_OF_LINE void fail_rail(ib_iface_t *iface, ib_rail_t *rail)
{
    if (!atomic_exchange(&rail->failed, true))
        ib_announce_to_all(iface);
}

UCS_HOT_INLINE bool has_completions(ib_iface_t *iface, ib_rail_t *rail)
{
    if (rail->count)
        return true;
    int count = ibv_poll_cq(rail->cq, IB_POLL_BATCH, rail->batch);
    if (likely(count == 0))
        return false;
    if (unlikely(count < 0)) { /* completions may have been dropped */
        fail_rail(iface, rail);
        return false;
    }
    rail->count = count;
    return true;
}

UCS_HOT_INLINE void send_ended(ib_link_t *link, const struct ibv_wc *completion)
{
    uint32_t number = completion->wr_id / IB_WORK_KINDS;
    if (likely(completion->status == IBV_WC_SUCCESS))
        link->delivered = number;
    else
        ib_work_failed(link, completion);
    ib_sent(link, number);
    if (unlikely(link->state == IB_LINK_LEAVING))
        ib_check_at(link, 0);
}

UCS_HOT_INLINE void dispatch(ib_rail_t *rail, ib_link_t *link, const struct ibv_wc *completion)
{
    ib_work_t kind = completion->wr_id % IB_WORK_KINDS;
    if (likely(kind == IB_WORK_RECEIVE))
        ib_received(rail, link, completion);
    else if (link && kind == IB_WORK_SEND)
        send_ended(link, completion);
    else if (link)
        ib_trial_ended(link, completion);
}

/* A peer may send as soon as it is welcomed, before this worker has read of the link in its mail.
 * The welcome and the mail go out under one lock, so the mail is there once the lock is free. */
static UCS_OUT_OF_LINE void park(ib_iface_t *iface, ib_rail_t *rail,
                                 const struct ibv_wc *completion)
{
    if (rail->parked_count == rail->parked_capacity) {
        size_t capacity = 2 * rail->parked_capacity + IB_POLL_BATCH;
        parked_t *larger = reallocarray(rail->parked, capacity, sizeof(*larger));
        if (!larger) {
            fail_rail(iface, rail);
            return;
        }
        rail->parked = larger;
        rail->parked_capacity = capacity;
    }
    rail->parked[rail->parked_count++] = (parked_t){*completion, PARKED_CALLS};
    iface->has_parked = true;
    ucs_service_lock();
    ucs_service_unlock();
}

/* One whose link is still unknown once the mail has been read belongs to none. */
static UCS_OUT_OF_LINE unsigned unpark(ib_iface_t *iface, bool is_next_call)
{
    iface->has_parked = false;
    iface->stirred = true;
    if (is_next_call && ucs_list_empty(&iface->links))
        iface->has_news = true; /* which ends the polling */
    ucs_for_each_bit (index, iface->polled_rails) {
        ib_rail_t *rail = &iface->rails[index];
        size_t kept = 0;
        for (size_t i = 0; i < rail->parked_count; i++) {
            parked_t *parked = &rail->parked[i];
            ib_link_t *link = ucs_map_get(&rail->links, parked->completion.qp_num);
            if (link || !(parked->calls_left -= is_next_call))
                dispatch(rail, link, &parked->completion);
            else
                rail->parked[kept++] = *parked;
        }
        rail->parked_count = kept;
        iface->has_parked |= kept > 0;
    }
    return 1;
}

static unsigned handle_completions(ib_iface_t *iface, ib_rail_t *rail)
{
    unsigned count = rail->count;
    for (const struct ibv_wc *each = rail->batch; each < rail->batch + count; each++) {
        ib_link_t *link;
        if (each->wr_id % IB_WORK_KINDS == IB_WORK_PIECE)
            ib_path_completed(rail, each);
        else if (likely(link = ucs_map_get(&rail->links, each->qp_num)))
            dispatch(rail, link, each);
        else
            park(iface, rail, each);
    }
    rail->count = 0;
    iface->stirred |= !ucs_list_empty(&iface->backlog);
    return count;
}

void ib_catch_up(ib_iface_t *iface)
{
    if (iface->has_parked)
        unpark(iface, false);
    ucs_for_each_bit (index, iface->polled_rails) {
        ib_rail_t *rail = &iface->rails[index];
        ucs_service_lock();
        long left = rail->cq_entries + IB_POLL_BATCH;
        ucs_service_unlock();
        while (left > 0 && has_completions(iface, rail))
            left -= handle_completions(iface, rail);
    }
}

static unsigned ib_progress(uct_iface_t *base)
{
    ib_iface_t *iface = ib_iface(base);
    unsigned events = unlikely(iface->has_parked) ? unpark(iface, true) : 0;
    ucs_for_each_bit (index, iface->polled_rails)
        if (has_completions(iface, &iface->rails[index]))
            events += handle_completions(iface, &iface->rails[index]);
    if (unlikely(atomic_load_explicit(&iface->has_news, memory_order_relaxed)))
        events += ib_news_read(iface);
    if (unlikely(iface->stirred))
        events += ib_flush_backlog(iface);
    if (unlikely(!ucs_list_empty(&iface->urging)) && ++iface->polls % POLLS_PER_URGE == 0)
        ib_urge(iface, false);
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
    ib_urge(iface, true);
    if (iface->stirred || iface->has_news || iface->has_parked || !ucs_list_empty(&iface->urging))
        return false;
    ucs_for_each_bit (index, iface->polled_rails)
        if (!ib_rail_arm(&iface->rails[index]) && !ib_rail_is_lost(&iface->rails[index]))
            return false;
    return ib_input(base) == UCT_INPUT_NONE;
}

static bool lists_fabric(const void *section, size_t length, uint16_t fabric)
{
    for (size_t at = 0; at + sizeof(fabric) <= length; at += sizeof(fabric))
        if (!memcmp((const char *)section + at, &fabric, sizeof(fabric)))
            return true;
    return false;
}

/* The fabrics of the ports that have ever been up. */
static size_t ib_address(uct_iface_t *iface, void *section)
{
    ib_domain_t *domain = ib_iface(iface)->domain;
    size_t length = 0;
    for (unsigned i = 0; i < domain->port_count; i++) {
        ib_port_ref_t port = ib_port_near_end(&domain->ports[i]).ref;
        uint16_t fabric = port.fabric;
        if (port.queue_pairs && !lists_fabric(section, length, fabric)) {
            memcpy((char *)section + length, &fabric, sizeof(fabric));
            length += sizeof(fabric);
        }
    }
    return length;
}

static unsigned ib_routes(uct_iface_t *iface, const uct_identity_t *peer, const void *section,
                          size_t length, uct_route_t *routes, uct_reason_t why)
{
    uint16_t own[IB_PORTS_MAX];
    routes[0] = (uct_route_t){0};
    for (size_t i = ib_address(iface, own) / sizeof(*own); i--;)
        if (lists_fabric(section, length, own[i]))
            return 1;
    snprintf(why, UCT_REASON_MAX,
             "the peer's ports are not on the fabric of %.32s (see UCX_NET_DEVICES on both sides)",
             ib_iface(iface)->domain->ports->device.name);
    return 0;
}

static ucs_status_t ib_open(uct_iface_t *base)
{
    ib_iface_t *iface = ib_iface(base);
    iface->domain = ib_domain(base->worker->context);
    ucs_list_init(&iface->links);
    ucs_list_init(&iface->backlog);
    ucs_list_init(&iface->urging);
    ib_news_open(iface);
    return UCS_OK;
}

static void ib_close(uct_iface_t *base)
{
    ib_iface_t *iface = ib_iface(base);
    iface->ending = true;
    ib_links_destroy(iface);
    ib_news_close(iface);
    for (unsigned i = 0; i < IB_PORTS_MAX; i++)
        ib_rail_close(&iface->rails[i]);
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
    .describe.placements = ib_placements,
    .lane.address = ib_address,
    .lane.routes = ib_routes,
    .lane.offer = ib_offer,
    .lane.agree = ib_agree,
    .lane.connect = ib_connect,
    .lane.disconnect = ib_disconnect,
    .lane.drain = ib_drain,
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
