/* Which lane takes which chunk. Each lane's speed is learnt from the acknowledgements, and one that
 * is free takes the next chunk unless the others would be through with everything sooner. */
#include "ucp/transfer/stripe.h"

#include <stdlib.h>

/* Lanes are opened for a peer that is sent so many times the least striped length within the time,
 * and closed after that time without. Those that are missing are asked for once in the interval. */
#define OPENED_AFTER     32
#define IDLE_TIME        (2 * UCS_SECOND)
#define CONNECT_INTERVAL (500 * UCS_MILLISECOND)

/* What was learnt of a lane that goes unused fades by a quarter in this time. */
#define TICK (100 * UCS_MILLISECOND)

/* How much later than expected a chunk must be, before an idle lane sends it too. */
#define SLACK (2 * UCS_MILLISECOND)

/* What a lane is taken to cost before it has been measured: a gigabit a second. */
#define UNKNOWN_COST (8 * UCS_MICROSECOND)

enum {
    WORKER_LANES_MAX = 64
};

typedef struct ucp_stripe_lane {
    uct_link_t *link; /* null if the entry is free */
    uint32_t serial;
    size_t owed;    /* bytes that it has been given, and that have not been acknowledged */
    uint64_t since; /* its last acknowledgement, or when it began to owe */
    uint64_t cost;  /* nanoseconds a KiB, or zero */
    bool lags;      /* its chunks were sent again, and it gets none until it owes nothing */
    bool used;      /* since the last tick */
} lane_t;

typedef struct ucp_outbound_stripes {
    ucp_peer_t *peer;
    ucs_list_t node; /* among the worker's that may have something to send */
    uct_alarm_t alarm;
    uint64_t last_use, next_connect, next_tick;

    ucs_list_t waiting; /* chunks, by their records' nodes */
    size_t waiting_bytes;
    ucp_chunk_t *slots[UCP_STRIPE_SLOTS];
    uint64_t taken_slots, last_number;

    uint32_t last_serial;
    unsigned lane_count;
    lane_t lanes[UCT_STRIPES_MAX];
} stripes_t;

#define for_each_lane(lane, stripes)                                                               \
    for (lane_t *lane = (stripes)->lanes; lane < (stripes)->lanes + UCT_STRIPES_MAX; lane++)       \
        if (lane->link)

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
    stripes_of(chunk)->waiting_bytes += chunk->length;
    stir(stripes_of(chunk));
}

/* Takes a chunk off the waiting list or its lane. It keeps its slot. */
static void take_back(ucp_chunk_t *chunk)
{
    if (chunk->waits) {
        ucs_list_remove(&chunk->record.node);
        stripes_of(chunk)->waiting_bytes -= chunk->length;
    } else if (chunk->lane && ucs_list_linked(&chunk->record.node) &&
               uct_link_withdraw(chunk->lane->link, &chunk->record)) {
        chunk->lane->owed -= ucs_min(chunk->lane->owed, chunk->length);
        chunk->lane->lags &= chunk->lane->owed != 0;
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
    lane->since = lane->owed ? lane->since : now;
    lane->owed += chunk->length;
    lane->used = true;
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

static uint64_t time_for(const lane_t *lane, size_t bytes)
{
    return (bytes / UCS_KIB + 1) * (lane->cost ?: UNKNOWN_COST);
}

static bool is_worth_using(stripes_t *stripes, const lane_t *lane, size_t length)
{
    if (!lane->cost) /* one chunk finds it out */
        return !lane->owed || stripes->lane_count == 1;
    uint64_t time = time_for(lane, lane->owed + length);
    for_each_lane(other, stripes) if (other->cost && !other->lags &&
                                      2 * time_for(other, other->owed + stripes->waiting_bytes) <
                                          time) return false;
    return true;
}

/* Of those that have room and are worth using, the one that would deliver first. */
static lane_t *choose_lane(stripes_t *stripes, size_t length, uint32_t passed_over)
{
    lane_t *best = NULL;
    for_each_lane(lane, stripes) if (!(passed_over & UCS_BIT(lane - stripes->lanes)) &&
                                     !lane->lags && ucs_list_empty(&lane->link->queue) &&
                                     is_worth_using(stripes, lane, length) &&
                                     (!best || time_for(lane, lane->owed + length) <
                                                   time_for(best, best->owed + length))) best =
        lane;
    return best;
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
    uint64_t patience = UINT64_MAX;
    for_each_lane(lane, stripes) if (!lane->owed) patience =
        ucs_min(patience, SLACK + 3 * time_for(lane, UCT_STAGE_SIZE));
    for_each_lane(lane, stripes)
    {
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
    for_each_lane(lane, stripes) if (!lane->lags) return true;
    return false;
}

/* Each lane gets at most one chunk in a call, so that other records are read in between. */
static unsigned dispatch(stripes_t *stripes)
{
    uint64_t now = stripes->last_use = ucs_now();
    uct_alarm_set(&stripes->alarm, stripes->next_tick);
    ucp_chunk_t *chunk = next_chunk(stripes);
    if (chunk && !has_good_lane(stripes)) {
        send_on(stripes, NULL, chunk, now);
        return 1;
    }
    uint32_t served = 0;
    for (lane_t *lane; chunk && (lane = choose_lane(stripes, chunk->length, served));
         chunk = next_chunk(stripes)) {
        served |= UCS_BIT(lane - stripes->lanes);
        send_on(stripes, lane, chunk, now);
    }
    if (chunk && served)
        stir(stripes);
    else if (stripes->taken_slots)
        relieve_late_lanes(stripes, now);
    return __builtin_popcount(served);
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

static void learn(lane_t *lane, size_t length)
{
    uint64_t now = ucs_now(), cost = (now - lane->since) / (length / UCS_KIB + 1) + 1;
    lane->cost = lane->cost ? (3 * lane->cost + cost + 3) / 4 : cost;
    lane->since = now;
    lane->owed -= ucs_min(lane->owed, length);
    lane->lags &= lane->owed != 0;
}

void ucp_stripe_acknowledged(uct_link_t *link, const uct_arrival_t *record)
{
    stripes_t *stripes = ucp_peer_of(link)->bulk->outbound;
    const ucp_stripe_ack_t ack = *(const ucp_stripe_ack_t *)record->header;
    if (!stripes)
        return;
    for_each_lane(lane, stripes) if (lane->serial == ack.mark.lane) learn(lane, ack.length);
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
    for_each_lane(lane, stripes)
    {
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
    if (now >= stripes->next_tick) {
        stripes->next_tick = now + TICK;
        for_each_lane(lane, stripes)
        {
            lane->cost -= lane->used || lane->owed ? 0 : lane->cost / 4;
            lane->used = false;
        }
    }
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

unsigned ucp_stripes_for(const ucp_transfer_t *transfer)
{
    const stripes_t *stripes = transfer->peer->bulk->outbound;
    bool suits = stripes && transfer->sending && transfer->plan.unordered &&
                 transfer->plan.tier == UCP_TIER_LINK &&
                 transfer->length >= ucp_striped_from(transfer->peer) &&
                 ucp_data_takes_any_order(&transfer->request->data);
    return suits ? stripes->lane_count : 0;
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
    for_each_lane(lane, stripes) if (lane->link == link) remove_lane(stripes, lane);
    stir(stripes);
}
