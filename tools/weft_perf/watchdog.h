/* A thread that ends the process when the peer goes or a step takes too long. So the measuring
 * loops read no clock, and even a call that never returns from the library is bounded. */
#ifndef WEFT_PERF_WATCHDOG_H
#define WEFT_PERF_WATCHDOG_H

#include "channel.h"

void watchdog_start(const channel_t *channel);

/* Allows the channel's time-out, from now. */
void watchdog_arm(void);
void watchdog_disarm(void);

#endif
