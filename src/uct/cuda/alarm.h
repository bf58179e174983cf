/* Wakes a sleeping worker when a stream has drained. */
#pragma once

#include "uct/cuda/stream.h"

/* Returns false if the worker cannot count on being woken. */
bool uct_cuda_alarm_set(uct_cuda_stream_t *stream);

/* After this the stream and its worker may be freed, whenever the driver runs the alarm. */
void uct_cuda_alarm_cancel(uct_cuda_stream_t *stream);
