#include "ucp/core/parting.h"

#include "ucp/core/ep.h"

/* A client that makes an endpoint for each request should find the link still there. */
#define LINGER (400 * UCS_MILLISECOND)

static bool is_unused(const ucp_peer_t *peer)
{
    return ucs_list_empty(&peer->eps) && peer->references == 1 && !peer->worker->closing &&
           ucp_peer_can_be_forgotten(peer);
}

static void tell(ucp_peer_t *peer, ucp_record_id_t id, ucp_parting_state_t state)
{
    peer->parting.state = state;
    ucp_peer_tell(peer, id, NULL, 0);
}

static void alarm_rings(uct_alarm_t *alarm)
{
    ucp_peer_t *peer = container_of(alarm, ucp_peer_t, parting.alarm);
    if (!peer->link)
        ucp_peer_connect(peer, NULL);
    else if (peer->parting.state == UCP_PARTING_WISHED && is_unused(peer))
        tell(peer, UCP_RECORD_IDLE, UCP_PARTING_ASKED);
    else if (peer->parting.state == UCP_PARTING_WISHED && !ucs_list_empty(&peer->eps))
        peer->parting.state = UCP_PARTING_NONE;
}

void ucp_parting_init(ucp_peer_t *peer)
{
    uct_alarm_init(&peer->parting.alarm, &peer->worker->uct, alarm_rings);
}

void ucp_parting_consider(ucp_peer_t *peer)
{
    ucp_parting_t *parting = &peer->parting;
    if (parting->state == UCP_PARTING_ASKED)
        parting->state = UCP_PARTING_REGRETTED;
    if (parting->state > UCP_PARTING_WISHED || peer->worker->closing ||
        peer->id == peer->worker->uct.identity.worker)
        return;
    parting->state = UCP_PARTING_WISHED;
    uct_alarm_set(&parting->alarm, ucs_after(LINGER));
}

void ucp_parting_postpone(ucp_peer_t *peer)
{
    uct_alarm_cancel(&peer->parting.alarm);
    ucp_parting_consider(peer);
}

/* Wire-up has yet to hear of the link's end, so connecting must wait for the alarm. */
void ucp_parting_done(ucp_peer_t *peer)
{
    peer->parting.state = UCP_PARTING_NONE;
    if (ucs_list_empty(&peer->eps))
        ucp_peer_prune(peer);
    else
        uct_alarm_set(&peer->parting.alarm, ucs_now());
}

static void keep_link(ucp_peer_t *peer)
{
    tell(peer, UCP_RECORD_KEEP, UCP_PARTING_NONE);
    if (ucs_list_empty(&peer->eps))
        ucp_parting_consider(peer);
}

static bool awaits_answer(const ucp_peer_t *peer)
{
    return peer->parting.state == UCP_PARTING_ASKED || peer->parting.state == UCP_PARTING_REGRETTED;
}

void ucp_parting_asked(uct_link_t *link, const uct_arrival_t *record)
{
    ucp_peer_t *peer = ucp_peer_of(link);
    /* When both ask at once, only the question of the lower identity stands. */
    if (awaits_answer(peer) && peer->worker->uct.identity.worker < peer->id)
        return;
    if (is_unused(peer))
        tell(peer, UCP_RECORD_AGREE, UCP_PARTING_AGREED);
    else
        keep_link(peer);
}

void ucp_parting_agreed(uct_link_t *link, const uct_arrival_t *record)
{
    ucp_peer_t *peer = ucp_peer_of(link);
    if (peer->parting.state != UCP_PARTING_ASKED || !is_unused(peer)) {
        keep_link(peer);
        return;
    }
    peer->parting.state = UCP_PARTING_AGREED;
    uct_link_break(link, UCS_ERR_CANCELED);
}

/* Whichever side has said so will ask when it is done. */
void ucp_parting_declined(uct_link_t *link, const uct_arrival_t *record)
{
    ucp_peer_t *peer = ucp_peer_of(link);
    peer->parting.state = UCP_PARTING_NONE;
    ucs_list_for_each (ucp_ep_t, ep, &peer->eps, peer_node)
        ucp_ep_stir(ep);
}
