/* Wakes a sleeping worker when a lane's stream has drained. */
#pragma once

#include "uct/cuda/lane.h"

/* Returns false if the worker cannot count on being woken. */
bool uct_cuda_alarm_set(uct_cuda_lane_t *lane);

/* After this the lane and its worker may be freed, whenever the driver gets round to the alarm. */
void uct_cuda_alarm_cancel(uct_cuda_lane_t *lane);
