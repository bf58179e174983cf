#pragma once

#include <pthread.h>
#include <sched.h>

/* Starts a named thread that takes none of the application's signals. Returns zero or an errno. */
int ucs_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);

/* Asks the kernel to wake the calling thread on time, and to run it then, though another thread is
 * computing on its core. It gets no larger share of the core. */
void ucs_thread_be_prompt(void);

/* A thread of the application's, and the CPUs that it was last seen to be allowed. Binding a
 * process binds only its calling or its main thread, so ours must look for themselves. */
typedef struct {
    pid_t id;
    cpu_set_t cpus;
} ucs_leader_t;

/* Makes the calling thread the leader. */
void ucs_thread_lead(ucs_leader_t *leader);

/* If the leader's CPUs have changed, binds the calling thread to them. When the leader has ended,
 * the main thread takes its place. */
void ucs_thread_follow(ucs_leader_t *leader);
