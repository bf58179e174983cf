/* A link's end. Destroying a queue pair drops its completions, and with them buffers of the shared
 * queue. So it is first only stopped, and is destroyed once the NIC has flushed it. */
#include "uct/ib/path.h"

#include <sched.h>
#include <stdlib.h>

/* For a driver that does not tell when a stopped queue pair has returned its shared buffers. */
#define DRAIN_MAX    UCS_SECOND
#define FAREWELL_MAX (100 * UCS_MILLISECOND)

void ib_link_stop(ib_link_t *link)
{
    link->depth = 0;
    if (link->qp)
        ib_qp_stop(link->qp);
    ib_paths_stop(link);
}

void ib_drain(uct_link_t *base)
{
    ib_link_t *link = ib_link(base);
    ib_link_fail(link, UCS_ERR_CONNECTION_RESET, "it was replaced");
    ib_catch_up(link->iface);
}

static void await_flush(ib_link_t *link)
{
    ib_link_stop(link);
    link->state = IB_LINK_CLOSED;
    link->deadline = link->qp && link->inbox->srq ? ucs_after(DRAIN_MAX) : 0;
}

/* Without a lifeline the peer would learn of this only from its next probe. Meanwhile the queue
 * pair can write only to our own message buffers. */
void ib_disconnect(uct_link_t *base)
{
    ib_link_t *link = ib_link(base);
    if (link->state == IB_LINK_OPEN && !link->has_lifeline && !base->handed_over &&
        ib_send_empty(link, IB_MARK_FAREWELL, IBV_SEND_SIGNALED)) {
        ib_paths_stop(link);
        link->depth = 0;
        link->state = IB_LINK_LEAVING;
        link->deadline = ucs_after(FAREWELL_MAX);
    } else {
        await_flush(link);
    }
    if (base->handed_over)
        ib_socket_say(link, &(ib_params_t){.word = IB_WORD_LOST});
    ib_socket_close(link);
    ucs_list_remove(&link->backlog_node);
    ucs_list_remove(&link->urge.node);
    ib_check_at(link, 0);
}

static bool is_leaving(const ib_link_t *link)
{
    return link->state == IB_LINK_LEAVING && link->completed != link->posted &&
           ucs_now() < link->deadline;
}

void ib_link_check_closed(ib_link_t *link)
{
    ib_paths_destroy(link);
    if (link->state == IB_LINK_LEAVING && !is_leaving(link))
        await_flush(link);
    if (link->seen.drained || ucs_now() >= link->deadline)
        ib_link_destroy(link);
    else
        ib_check_at(link, link->deadline);
}

void ib_link_destroy(ib_link_t *link)
{
    ib_link_drop_qp(link);
    if (link->link.iface) {
        ib_paths_destroy(link);
        ib_link_news_close(link);
        ucs_list_remove(&link->node);
        ucs_list_remove(&link->backlog_node);
        int unfinished = (int)(link->posted - link->completed);
        ib_sent(link, link->posted);
        link->rail->cq_room -= unfinished;
        link->rail->cq_littered += unfinished;
        link->iface->has_news = true;
    }
    link->iface->link_count--;
    free(link->partial);
    free(link);
}

void ib_links_destroy(ib_iface_t *iface)
{
    ucs_list_for_each (ib_link_t, link, &iface->links, node) {
        while (is_leaving(link)) {
            ib_catch_up(iface);
            sched_yield();
        }
        ib_link_destroy(link);
    }
}
