/* Paging a peer's progress thread. While its application polls, only a solicited message raises an
 * interrupt there. We send one when a record that asks for work has been unread for a while.
 *
 * Credit that comes back shows what has been read. A reader that has nothing else to say returns it
 * in time, so a polling pair never pages. */
#include "uct/ib/ib.h"

#define PATIENCE     (50 * UCS_MICROSECOND)
#define ANSWER_DELAY (PATIENCE / 5)

static void watch(ib_link_t *link)
{
    if (ucs_list_linked(&link->urge.node) || link->state != IB_LINK_OPEN)
        return;
    ucs_list_append(&link->iface->urging, &link->urge.node);
    uct_pager_alert(&link->iface->iface.worker->pager);
}

void ib_expect_reader(ib_link_t *link)
{
    link->urge.work_until = link->messages;
    if (!link->urge.paged)
        watch(link);
}

void ib_owe_answer(ib_link_t *link)
{
    if (link->urge.owes_answer && link->urge.posted_when_asked == link->posted)
        return;
    link->urge.owes_answer = true;
    link->urge.posted_when_asked = link->posted;
    link->urge.asked_since = 0;
    watch(link);
}

/* These two return whether they have more to wait for. */

static bool answer(ib_link_t *link, uint64_t now, bool at_once)
{
    if (link->urge.owes_answer && link->urge.posted_when_asked == link->posted) {
        link->urge.asked_since = link->urge.asked_since ?: now;
        if (!at_once && now - link->urge.asked_since < ANSWER_DELAY)
            return true;
        ib_send_empty(link, 0, 0);
    }
    return link->urge.owes_answer = false;
}

static bool await_reader(ib_link_t *link, uint64_t now)
{
    uint64_t read = link->messages - (link->peer_window - link->credits);
    if (read >= link->urge.work_until || link->urge.paged) {
        link->urge.awaited_since = 0;
        return false;
    }
    if (!link->urge.awaited_since || read > link->urge.last_read) {
        link->urge.last_read = read;
        link->urge.awaited_since = now;
    } else if (now - link->urge.awaited_since >= PATIENCE) {
        link->urge.paged = ib_send_empty(link, 0, IBV_SEND_SOLICITED);
        link->urge.awaited_since = 0;
        return false;
    }
    return true;
}

UCS_OUT_OF_LINE void ib_urge(ib_iface_t *iface, bool answer_now)
{
    uint64_t now = ucs_now();
    ucs_list_for_each (ib_link_t, link, &iface->urging, urge.node)
        if (!(answer(link, now, answer_now) | await_reader(link, now)))
            ucs_list_remove(&link->urge.node);
}
