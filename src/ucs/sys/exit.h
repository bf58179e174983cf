/* A process may exit while our threads are at work. Its exit handlers then free buffers and shut
 * drivers down, so the threads stop first. */
#pragma once

#include <stdbool.h>

/* The threads stop before any exit handler runs that has been registered until now. */
void ucs_exit_watch(void);

/* Exit waits, for a bounded time, from the first of these to the second. False if it has begun. */
bool ucs_exit_hold(void);
void ucs_exit_release(void);

bool ucs_exit_has_begun(void);
