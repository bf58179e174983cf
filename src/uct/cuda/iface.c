#include "uct/cuda/iface.h"

#include "ucs/clock.h"
#include "uct/cuda/alarm.h"

/* Most copies are over sooner than a sleeper could be woken, and an alarm stalls its stream. */
#define STAY_AWAKE (200 * UCS_MICROSECOND)

void uct_cuda_iface_init(uct_cuda_iface_t *iface)
{
    ucs_list_init(&iface->lanes);
}

static void stop_polling(uct_cuda_iface_t *iface)
{
    iface->polled = false;
    uct_iface_poll(&iface->super, false);
}

static void abandon(uct_cuda_iface_t *iface, ucs_list_t *copies)
{
    ucs_list_for_each (uct_copy_t, copy, copies, node) {
        ucs_list_remove(&copy->node);
        if (iface->retire)
            iface->retire(iface, copy);
    }
}

void uct_cuda_iface_cleanup(uct_cuda_iface_t *iface)
{
    ucs_list_for_each (uct_cuda_lane_t, lane, &iface->lanes, node) {
        ucs_list_t queued = UCS_LIST_INIT(queued), flying = UCS_LIST_INIT(flying);
        ucs_list_move(&queued, &lane->queued);
        ucs_list_move(&flying, &lane->flying);
        uct_cuda_lane_destroy(lane);
        abandon(iface, &queued);
        abandon(iface, &flying);
    }
    stop_polling(iface);
}

CUresult uct_cuda_iface_lane(uct_cuda_iface_t *iface, const uct_cuda_allocation_t *memory,
                             uct_cuda_lane_t **lane)
{
    ucs_list_for_each (uct_cuda_lane_t, known, &iface->lanes, node) {
        if (likely(known->context_id == memory->context_id)) {
            *lane = known;
            return CUDA_SUCCESS;
        }
    }
    CUresult result = uct_cuda_lane_create(iface->super.worker, memory, lane);
    if (!result)
        ucs_list_append(&iface->lanes, &(*lane)->node);
    return result;
}

void uct_cuda_iface_complete(uct_cuda_iface_t *iface, uct_copy_t *copy, ucs_status_t status)
{
    ucs_list_remove(&copy->node);
    if (iface->retire)
        iface->retire(iface, copy);
    copy->done(copy, status);
}

static unsigned land(uct_cuda_iface_t *iface, uct_cuda_lane_t *lane)
{
    unsigned landed = 0;
    /* Copies that the completions start wait for the next call, so that this one ends. */
    for (uint32_t last = lane->issued; !ucs_list_empty(&lane->flying); landed++) {
        uct_copy_t *copy = ucs_list_first(&lane->flying, uct_copy_t, node);
        uint32_t ticket = copy->scratch[UCT_CUDA_TICKET];
        ucs_status_t status =
            (int32_t)(ticket - last) > 0 ? UCS_INPROGRESS : uct_cuda_lane_poll(lane, ticket);
        if (status == UCS_INPROGRESS)
            break;
        uct_cuda_iface_complete(iface, copy, status);
    }
    return landed;
}

static bool has_work(const uct_cuda_iface_t *iface)
{
    ucs_list_for_each (uct_cuda_lane_t, lane, &iface->lanes, node)
        if (!ucs_list_empty(&lane->flying) || !ucs_list_empty(&lane->queued))
            return true;
    return false;
}

unsigned uct_cuda_iface_progress(uct_iface_t *super)
{
    uct_cuda_iface_t *iface = container_of(super, uct_cuda_iface_t, super);
    unsigned events = 0;
    ucs_list_for_each (uct_cuda_lane_t, lane, &iface->lanes, node)
        events += land(iface, lane);
    if (!iface->keep_polling && !has_work(iface))
        stop_polling(iface);
    return events;
}

static bool arm_lane(uct_cuda_lane_t *lane)
{
    if (ucs_list_empty(&lane->flying))
        return ucs_list_empty(&lane->queued);
    if (ucs_now() - lane->issued_at < STAY_AWAKE)
        return false;
    uct_cuda_lane_examine(lane);
    const uct_copy_t *oldest = ucs_list_first(&lane->flying, uct_copy_t, node);
    return uct_cuda_lane_poll(lane, oldest->scratch[UCT_CUDA_TICKET]) == UCS_INPROGRESS &&
           uct_cuda_alarm_set(lane);
}

bool uct_cuda_iface_arm(uct_iface_t *super)
{
    uct_cuda_iface_t *iface = container_of(super, uct_cuda_iface_t, super);
    ucs_list_for_each (uct_cuda_lane_t, lane, &iface->lanes, node)
        if (!arm_lane(lane))
            return false;
    return true;
}
