/* For tests of what the progress thread does while a rank makes no call. */
#pragma once

#include "check.h"

#include <weft/weft.h>

/* Like PROGRESS_UNTIL and AWAIT, with no progress. Asking for a request's status makes none. */
#define IDLE_UNTIL(condition)                                                                      \
    do {                                                                                           \
        HERE();                                                                                    \
        while (!(condition)) {                                                                     \
            usleep(100);                                                                           \
        }                                                                                          \
    } while (0)
#define IDLE_AWAIT(operation) (HERE(), idle_await(operation))
void idle_await(ucs_status_ptr_t operation);

/* What this rank's progress thread has done. */
weft_background_t background(void);

/* Runs a test's steps in each thread mode, on new workers with new endpoints. */
void in_each_thread_mode(void (*steps)(void));
