/* Monotonic time, in nanoseconds. */
#pragma once

#include <stdint.h>
#include <time.h>

#define UCS_MICROSECOND UINT64_C(1000)
#define UCS_MILLISECOND UINT64_C(1000000)
#define UCS_SECOND      UINT64_C(1000000000)

static inline uint64_t ucs_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * UCS_SECOND + (uint64_t)now.tv_nsec;
}

/* The time after a delay, which may be UINT64_MAX for never. */
static inline uint64_t ucs_after(uint64_t delay)
{
    uint64_t deadline;
    return __builtin_add_overflow(ucs_now(), delay, &deadline) ? UINT64_MAX : deadline;
}

static inline struct timespec ucs_timespec(uint64_t nanoseconds)
{
    return (struct timespec){(time_t)(nanoseconds / UCS_SECOND), (long)(nanoseconds % UCS_SECOND)};
}
