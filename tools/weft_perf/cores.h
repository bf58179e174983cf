/* Placing processes on cores. */
#pragma once

#include <sched.h>

typedef struct {
    unsigned count;
    int cpus[CPU_SETSIZE]; /* the hyperthreads of a core are neighbours */
} cores_t;

/* Two of the CPUs that we may use, on different physical cores where there is a choice. */
void cores_choose(int cores[2]);

/* How many CPUs we may use. */
unsigned cores_count(void);

/* Threads that start later inherit the core. */
void cores_pin(int core);

/* Lets the calling thread run wherever the process that started this one may. */
void cores_unpin(void);

/* Lets it run on half 0 or 1 of those CPUs, and lists that half. A lone CPU is in both. */
cores_t cores_take_half(unsigned half);
