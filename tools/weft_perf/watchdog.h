/* A thread that ends the process when the peer goes or a step stands still. So the measuring
 * loops read no clock, and even a call that never returns from the library is bounded. */
#pragma once

#include "channel.h"

#include <stdatomic.h>

void watchdog_start(const channel_t *channel);

/* Allows the channel's time-out, from now. */
void watchdog_arm(void);
void watchdog_disarm(void);

/* A batch is sized by the pace of the last one, and a busy host can slow it a thousandfold. So
 * halfway to the deadline the watchdog asks, and a loop that still turns answers for more time. */
extern atomic_bool watchdog_asking;
void watchdog_answer(void);

/* If set, it is called with each answer, one at a time, for whoever else waits for this process. */
extern void (*watchdog_answered)(void);
