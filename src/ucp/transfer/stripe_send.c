/* A peer's outbound stripe lanes, and the chunks that wait for them or are on their way. */
#include "ucp/transfer/stripe.h"
#include "ucp/transfer/stripe_choice.h"

#include <stdlib.h>

/* Lanes are opened for a peer that is sent so many times the least striped length within the time,
 * and closed after that time without. Those that are missing are asked for once in the interval. */
#define OPENED_AFTER     32
#define IDLE_TIME        (2 * UCS_SECOND)
#define CONNECT_INTERVAL (500 * UCS_MILLISECOND)

/* A message waits for the first lane for a nanosecond in so many bytes, which is little beside its
 * own time. On the ordered lane it would fill the socket, and hold up all that follows. */
#define BYTES_PER_NS_WAITED 16
#define FIRST_LANE_WAIT_MAX (20 * UCS_MILLISECOND)

enum {
    WORKER_LANES_MAX = 64
};

typedef ucp_stripe_lane_t lane_t;

typedef struct ucp_outbound_stripes {
    ucp_peer_t *peer;
    ucs_list_t node; /* among the worker's that may have something to send */
    uct_alarm_t alarm;
    uint64_t created, last_use, next_connect;

    ucs_list_t waiting; /* chunks, by their records' nodes */
    ucp_chunk_t *slots[UCP_STRIPE_SLOTS];
    uint64_t taken_slots, last_number;

    uint32_t last_serial;
    unsigned lane_count;
    lane_t lanes[UCT_STRIPES_MAX];
} stripes_t;

static stripes_t *stripes_of(const ucp_chunk_t *chunk)
{
    return chunk->transfer->peer->bulk->outbound;
}

static void stir(stripes_t *stripes)
{
    ucp_worker_t *worker = stripes->peer->worker;
    if (!ucs_list_linked(&stripes->node))
        ucs_list_append(&worker->bulk->striping, &stripes->node);
    ucp_poller_start(worker, &worker->bulk->poller);
}

/* Chunks. */

static void wait_before(ucs_list_t *next, ucp_chunk_t *chunk)
{
    ucs_list_append(next, &chunk->record.node);
    chunk->waits = true;
    stir(stripes_of(chunk));
}

/* Takes a chunk off the waiting list or its lane. It keeps its slot. */
static void take_back(ucp_chunk_t *chunk)
{
    if (chunk->waits) {
        ucs_list_remove(&chunk->record.node);
    } else if (chunk->lane && ucs_list_linked(&chunk->record.node) &&
               uct_link_withdraw(chunk->lane->link, &chunk->record)) {
        ucp_stripe_lane_gives_back(chunk->lane, chunk->length);
    }
    chunk->waits = false;
    chunk->lane = NULL;
}

void ucp_stripes_withdraw(ucp_chunk_t *chunk)
{
    stripes_t *stripes = stripes_of(chunk);
    take_back(chunk);
    const ucp_stripe_mark_t *mark = &chunk->header.stripe.mark;
    if (mark->number) {
        stripes->slots[mark->slot] = NULL;
        stripes->taken_slots &= ~UCS_BIT(mark->slot);
    }
    stir(stripes);
}

/* Scattered data is packed again if it must be sent again, so that only queued chunks hold memory.
 */
static void has_left(uct_record_t *record, ucs_status_t status)
{
    ucp_chunk_t *chunk = container_of(record, ucp_chunk_t, record);
    if (ucp_data_is_scattered_on_host(&chunk->transfer->request->data)) {
        free(chunk->staging);
        chunk->staging = NULL;
    }
    stir(stripes_of(chunk));
}

void ucp_stripes_send(ucp_chunk_t *chunk)
{
    chunk->header.stripe = (ucp_stripe_header_t){.data = {chunk->transfer->far_id, chunk->offset}};
    chunk->record = (uct_record_t){.id = UCP_RECORD_STRIPE,
                                   .header_length = sizeof(chunk->header.stripe),
                                   .header = &chunk->header,
                                   .body_length = chunk->length,
                                   .sent = has_left};
    wait_before(&stripes_of(chunk)->waiting, chunk);
}

static void give_slot(stripes_t *stripes, ucp_chunk_t *chunk)
{
    ucp_stripe_mark_t *mark = &chunk->header.stripe.mark;
    mark->number = ++stripes->last_number;
    mark->slot = __builtin_ctzll(~stripes->taken_slots);
    stripes->slots[mark->slot] = chunk;
    stripes->taken_slots |= UCS_BIT(mark->slot);
}

/* With no lane, a copy goes on the ordered one. */
static void send_on(stripes_t *stripes, lane_t *lane, ucp_chunk_t *chunk, uint64_t now)
{
    take_back(chunk);
    uct_link_t *link = lane ? lane->link : stripes->peer->link;
    uct_record_t *record = &chunk->record;
    ucp_stripe_mark_t *mark = &chunk->header.stripe.mark;
    if (mark->number)
        link->nic->resent += chunk->length;
    else
        give_slot(stripes, chunk);
    mark->lane = lane ? lane->serial : 0;

    ucp_data_t *data = &chunk->transfer->request->data;
    bool written = false;
    if (ucp_data_is_scattered_on_host(data)) {
        chunk->staging = chunk->staging ?: malloc(chunk->length);
        ucs_status_t status =
            chunk->staging ? ucp_chunk_gather(chunk, link, &written) : UCS_ERR_NO_MEMORY;
        if (status != UCS_OK) {
            ucp_stripes_withdraw(chunk);
            ucp_chunk_resume(chunk, status);
            return;
        }
    }
    record->body = chunk->staging ?: (char *)data->buffer + chunk->offset;
    if (!lane) {
        if (!written)
            uct_link_send(link, record->id, record->header, record->header_length, record->body,
                          record->body_length);
        has_left(record, UCS_OK);
        return;
    }
    chunk->lane = lane;
    ucp_stripe_lane_takes(lane, chunk->length, now);
    link->nic->bytes += chunk->length;
    if (written || uct_link_try(link, record->id | UCT_RECORD_URGENT, record->header,
                                record->header_length, record->body, record->body_length))
        has_left(record, UCS_OK);
    else
        uct_link_post(link, record);
}

/* Null if there is none, or it can have no slot. */
static ucp_chunk_t *next_chunk(const stripes_t *stripes)
{
    if (ucs_list_empty(&stripes->waiting))
        return NULL;
    ucp_chunk_t *chunk = ucs_list_first(&stripes->waiting, ucp_chunk_t, record.node);
    return chunk->header.stripe.mark.number || ~stripes->taken_slots ? chunk : NULL;
}

/* Lanes. */

static uint32_t lanes_with_room(stripes_t *stripes)
{
    uint32_t with_room = 0;
    ucp_for_each_lane (lane, stripes->lanes)
        if (ucs_list_empty(&lane->link->queue))
            with_room |= UCS_BIT(lane - stripes->lanes);
    return with_room;
}

static void send_again_elsewhere(stripes_t *stripes, lane_t *lane)
{
    lane->lags = true;
    ucs_for_each_bit (slot, stripes->taken_slots) {
        ucp_chunk_t *chunk = stripes->slots[slot];
        if (chunk->lane == lane) {
            take_back(chunk);
            wait_before(stripes->waiting.next, chunk);
        }
    }
}

/* A lane that has nothing to do takes over from those that are late. */
static void relieve_late_lanes(stripes_t *stripes, uint64_t now)
{
    uint64_t patience = ucp_stripe_patience(stripes->lanes);
    ucp_for_each_lane (lane, stripes->lanes) {
        if (patience == UINT64_MAX || !lane->owed || lane->lags)
            continue;
        if (now >= lane->since + patience)
            send_again_elsewhere(stripes, lane);
        else
            uct_alarm_set(&stripes->alarm, lane->since + patience);
    }
}

static bool has_good_lane(stripes_t *stripes)
{
    ucp_for_each_lane (lane, stripes->lanes)
        if (!lane->lags)
            return true;
    return false;
}

/* Each lane gets at most one chunk in a call, so that other records are read in between. */
static unsigned dispatch(stripes_t *stripes)
{
    uint64_t now = stripes->last_use = ucs_now();
    uct_alarm_set(&stripes->alarm, now + CONNECT_INTERVAL);
    ucp_chunk_t *chunk = next_chunk(stripes);
    if (chunk && !has_good_lane(stripes)) {
        send_on(stripes, NULL, chunk, now);
        return 1;
    }
    unsigned served = 0;
    for (uint32_t with_room = lanes_with_room(stripes); chunk; chunk = next_chunk(stripes)) {
        lane_t *lane = ucp_stripe_choose(stripes->lanes, with_room, chunk->length,
                                         chunk->transfer->length - chunk->offset, now);
        if (!lane)
            break;
        with_room &= ~UCS_BIT(lane - stripes->lanes);
        served++;
        send_on(stripes, lane, chunk, now);
    }
    if (chunk && served)
        stir(stripes);
    else if (chunk || stripes->taken_slots)
        relieve_late_lanes(stripes, now);
    return served;
}

unsigned ucp_stripes_progress(ucp_worker_t *worker)
{
    ucs_list_t stirred;
    ucs_list_init(&stirred);
    ucs_list_move(&stirred, &worker->bulk->striping);
    unsigned count = 0;
    while (!ucs_list_empty(&stirred))
        count += dispatch(container_of(ucs_list_pop(&stirred), stripes_t, node));
    return count;
}

void ucp_stripe_acknowledged(uct_link_t *link, const uct_arrival_t *record)
{
    stripes_t *stripes = ucp_peer_of(link)->bulk->outbound;
    const ucp_stripe_ack_t ack = *(const ucp_stripe_ack_t *)record->header;
    if (!stripes)
        return;
    ucp_for_each_lane (lane, stripes->lanes)
        if (lane->serial == ack.mark.lane)
            ucp_stripe_lane_delivered(lane, ack.length, ucs_now());
    stir(stripes);
    ucp_chunk_t *chunk = stripes->slots[ack.mark.slot % UCP_STRIPE_SLOTS];
    if (chunk && chunk->header.stripe.mark.number == ack.mark.number) {
        ucp_stripes_withdraw(chunk);
        ucp_chunk_resume(chunk, UCS_OK);
    }
}

/* Opening and closing. */

static void remove_lane(stripes_t *stripes, lane_t *lane)
{
    send_again_elsewhere(stripes, lane);
    lane->link = NULL;
    stripes->lane_count--;
    stripes->peer->worker->bulk->stripe_lanes--;
}

void ucp_stripes_end_outbound(ucp_peer_t *peer)
{
    stripes_t *stripes = peer->bulk->outbound;
    if (!stripes)
        return;
    ucs_assert(!stripes->taken_slots && ucs_list_empty(&stripes->waiting));
    ucp_for_each_lane (lane, stripes->lanes) {
        ucp_stripe_close(lane->link);
        remove_lane(stripes, lane);
    }
    uct_alarm_cancel(&stripes->alarm);
    ucs_list_remove(&stripes->node);
    peer->bulk->striped.last_number = stripes->last_number;
    peer->bulk->striped.last_serial = stripes->last_serial;
    peer->bulk->outbound = NULL;
    free(stripes);
}

/* A chunk that is being staged is not ours yet, and counts on us. */
static bool is_idle(const stripes_t *stripes)
{
    ucs_list_for_each (ucp_transfer_t, transfer, &stripes->peer->bulk->transfers, peer_node)
        if (transfer->sending && transfer->plan.unordered && transfer->chunk_count)
            return false;
    return true;
}

static void connect_if_due(stripes_t *stripes, uint64_t now)
{
    ucp_worker_t *worker = stripes->peer->worker;
    if (now < stripes->next_connect || !stripes->peer->link->iface->ops.lane.per_rail)
        return;
    stripes->next_connect = now + CONNECT_INTERVAL;
    unsigned room = WORKER_LANES_MAX - ucs_min(worker->bulk->stripe_lanes, WORKER_LANES_MAX);
    if (room)
        worker->uct.connector->stripe(stripes->peer->link, stripes->lane_count + room);
}

static void alarm_rings(uct_alarm_t *alarm)
{
    stripes_t *stripes = container_of(alarm, stripes_t, alarm);
    uint64_t now = ucs_now();
    if (!is_idle(stripes)) {
        connect_if_due(stripes, now);
        stir(stripes);
    } else if (now < stripes->last_use + IDLE_TIME) {
        uct_alarm_set(alarm, stripes->last_use + IDLE_TIME);
    } else {
        ucp_stripes_end_outbound(stripes->peer);
    }
}

static stripes_t *create(ucp_peer_t *peer)
{
    stripes_t *stripes = peer->bulk->outbound = calloc(1, sizeof(*stripes));
    if (!stripes)
        return NULL;
    stripes->peer = peer;
    stripes->created = ucs_now();
    stripes->last_number = peer->bulk->striped.last_number;
    stripes->last_serial = peer->bulk->striped.last_serial;
    ucs_list_init(&stripes->node);
    ucs_list_init(&stripes->waiting);
    uct_alarm_init(&stripes->alarm, &peer->worker->uct, alarm_rings);
    uct_alarm_set(&stripes->alarm, ucs_after(IDLE_TIME));
    return stripes;
}

bool ucp_stripes_expect(ucp_peer_t *peer, size_t length)
{
    if (length < ucp_striped_from(peer) || peer->worker->closing)
        return false;
    uint64_t now = ucs_now();
    __auto_type recent = &peer->bulk->striped;
    recent->bytes = length + (now < recent->since + IDLE_TIME ? recent->bytes : 0);
    recent->since = recent->bytes == length ? now : recent->since;
    stripes_t *stripes = peer->bulk->outbound;
    if (!stripes &&
        (recent->bytes / OPENED_AFTER < ucp_striped_from(peer) || !(stripes = create(peer))))
        return false;
    stripes->last_use = now;
    connect_if_due(stripes, now);
    return stripes->lane_count;
}

static bool may_be_striped(const ucp_transfer_t *transfer)
{
    return transfer->peer->bulk->outbound && transfer->sending && transfer->plan.unordered &&
           transfer->plan.tier == UCP_TIER_LINK &&
           transfer->length >= ucp_striped_from(transfer->peer) &&
           ucp_data_takes_any_order(&transfer->request->data);
}

unsigned ucp_stripes_for(const ucp_transfer_t *transfer)
{
    return may_be_striped(transfer) ? transfer->peer->bulk->outbound->lane_count : 0;
}

bool ucp_stripes_are_awaited(const ucp_transfer_t *transfer)
{
    const stripes_t *stripes = transfer->peer->bulk->outbound;
    return may_be_striped(transfer) && !stripes->lane_count &&
           ucs_now() - stripes->created <
               ucs_min(transfer->length / BYTES_PER_NS_WAITED, FIRST_LANE_WAIT_MAX);
}

void ucp_stripes_add_outbound(ucp_peer_t *peer, uct_link_t *link)
{
    stripes_t *stripes = peer->bulk->outbound;
    if (!stripes || stripes->lane_count == UCT_STRIPES_MAX) {
        ucp_stripe_close(link);
        return;
    }
    lane_t *lane = stripes->lanes;
    while (lane->link)
        lane++;
    *lane = (lane_t){.link = link, .serial = ++stripes->last_serial};
    stripes->lane_count++;
    peer->worker->bulk->stripe_lanes++;
    uct_link_take_nothing(link);
    stir(stripes);
}

void ucp_stripes_lose_outbound(ucp_peer_t *peer, uct_link_t *link)
{
    stripes_t *stripes = peer->bulk->outbound;
    ucp_for_each_lane (lane, stripes->lanes)
        if (lane->link == link)
            remove_lane(stripes, lane);
    stir(stripes);
}
