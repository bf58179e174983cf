/* Placing processes on cores. */
#pragma once

/* Two of the CPUs that we may use, on different physical cores where there is a choice. */
void cores_choose(int cores[2]);

/* How many CPUs we may use. */
unsigned cores_count(void);

/* Threads that start later inherit the core. */
void cores_pin(int core);

/* Lets the calling thread run wherever the process that started this one may. */
void cores_unpin(void);
