/* Processes that a rank forks, for tests that need more of them than there are ranks. */
#pragma once

#include <sys/types.h>

/* The child runs `body` and exits. It dies with its parent. */
pid_t start_child(void (*body)(void));

/* Progresses the worker until the child has ended, and checks that it succeeded. */
void run_in_child(void (*body)(void));

/* Checks that it had not ended by itself. */
void kill_child(pid_t child);
