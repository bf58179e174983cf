#pragma once

#include <pthread.h>

/* Starts a named thread that takes none of the application's signals. Returns zero or an errno. */
int ucs_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);

/* Asks the kernel to wake the calling thread on time, and to run it then, though another thread is
 * computing on its core. It gets no larger share of the core. */
void ucs_thread_be_prompt(void);
