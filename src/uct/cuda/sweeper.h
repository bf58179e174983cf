/* Tidies a cache from the service thread, for as long as it holds anything. */
#pragma once

#include "ucs/service.h"

/* What has gone unused for this many sweeps has for over a second. Counting sweeps spares each
 * message a look at the clock. */
enum {
    UCT_CUDA_IDLE_SWEEPS = 5
};

typedef struct {
    bool (*needed)(void);
    void (*sweep)(void); /* runs without the service lock, so it may call the driver */
    ucs_timer_t timer;
} uct_cuda_sweeper_t;

/* Starts or stops the sweeps, after the cache has changed. */
void uct_cuda_sweeper_update(uct_cuda_sweeper_t *sweeper);
