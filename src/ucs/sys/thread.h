#pragma once

#include <pthread.h>

/* Starts a named thread that takes none of the application's signals. Returns zero or an errno. */
int ucs_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);
