#include "ucp/transfer/stripe_choice.h"

#include "uct/memory.h"

/* How much later than expected a chunk must be, before an idle lane sends it too. */
#define SLACK (2 * UCS_MILLISECOND)

/* What a lane is taken to cost before it has been measured: a gigabit a second. */
#define UNKNOWN_COST (8 * UCS_MICROSECOND)

/* A lane that is passed over is tried again after this many times what a chunk took on it. So
 * trying a slow one, which holds up all else on its link, takes a small share of the time. */
#define RETRY_FACTOR    64
#define RETRY_AFTER_MAX (8 * UCS_SECOND)

/* In KiB. The time of a chunk shorter than the first is all latency. */
enum {
    SAMPLE_MIN = 64,
    WEIGHT_MAX = 4096
};

static uint64_t time_for(const ucp_stripe_lane_t *lane, size_t bytes)
{
    return (bytes / UCS_KIB + 1) * (lane->cost ?: UNKNOWN_COST);
}

static uint64_t delivery_time(const ucp_stripe_lane_t *lane, size_t length)
{
    return time_for(lane, lane->owed + length);
}

static bool is_due_a_try(const ucp_stripe_lane_t *lane, uint64_t now)
{
    uint64_t rest = ucs_min(RETRY_FACTOR * time_for(lane, UCT_STAGE_SIZE), RETRY_AFTER_MAX);
    return !lane->owed && (!lane->cost || now >= lane->since + rest);
}

/* When the message would be through without that lane: no sooner than all the others together could
 * carry it, nor than the best of them could deliver this chunk. */
static uint64_t time_without(ucp_stripe_lane_t *lanes, const ucp_stripe_lane_t *lane, size_t length,
                             size_t rest)
{
    uint64_t soonest = UINT64_MAX;
    double kib_per_ns = 0;
    ucp_for_each_lane (other, lanes) {
        if (other == lane || other->lags || !other->cost)
            continue;
        soonest = ucs_min(soonest, delivery_time(other, length));
        kib_per_ns += 1 / (double)other->cost;
        rest += other->owed;
    }
    return kib_per_ns > 0 ? ucs_max(soonest, (uint64_t)((double)rest / UCS_KIB / kib_per_ns))
                          : UINT64_MAX;
}

static bool is_alone(ucp_stripe_lane_t *lanes, const ucp_stripe_lane_t *lane)
{
    ucp_for_each_lane (other, lanes)
        if (other != lane)
            return false;
    return true;
}

ucp_stripe_lane_t *ucp_stripe_choose(ucp_stripe_lane_t *lanes, uint32_t with_room, size_t length,
                                     size_t rest, uint64_t now)
{
    ucp_stripe_lane_t *best = NULL;
    ucs_for_each_bit (index, with_room) {
        ucp_stripe_lane_t *lane = &lanes[index];
        if (lane->lags)
            continue;
        if (is_due_a_try(lane, now)) {
            lane->weight = 0;
            return lane;
        }
        if ((lane->cost || is_alone(lanes, lane)) &&
            (!best || delivery_time(lane, length) < delivery_time(best, length)))
            best = lane;
    }
    return best && delivery_time(best, length) <= time_without(lanes, best, length, rest) ? best
                                                                                          : NULL;
}

uint64_t ucp_stripe_patience(ucp_stripe_lane_t *lanes)
{
    uint64_t patience = UINT64_MAX;
    ucp_for_each_lane (lane, lanes)
        if (!lane->owed)
            patience = ucs_min(patience, SLACK + 3 * time_for(lane, UCT_STAGE_SIZE));
    return patience;
}

void ucp_stripe_lane_takes(ucp_stripe_lane_t *lane, size_t length, uint64_t now)
{
    lane->since = lane->owed ? lane->since : now;
    lane->owed += length;
}

void ucp_stripe_lane_gives_back(ucp_stripe_lane_t *lane, size_t length)
{
    lane->owed -= ucs_min(lane->owed, length);
    lane->lags &= lane->owed != 0;
}

/* A connection's first chunk pays for its slow start, so the second replaces that figure. */
void ucp_stripe_lane_delivered(ucp_stripe_lane_t *lane, size_t length, uint64_t now)
{
    size_t kib = ucs_max(length / UCS_KIB, SAMPLE_MIN), weight = lane->weight + kib;
    uint64_t cost = (lane->cost * lane->weight + now - lane->since) / weight;
    lane->weight = lane->cost ? ucs_min(weight, WEIGHT_MAX) : 0;
    lane->cost = ucs_max(cost, 1);
    lane->since = now;
    ucp_stripe_lane_gives_back(lane, length);
}
