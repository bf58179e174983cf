/* Running ranks as children, and what a supervisor needs to judge them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

/* Zeroed memory that children share. Pages cost nothing until they are touched. */
void *shared_memory(size_t size);

/* Like fork(). The child's output goes to `log`, and it dies with its parent. */
pid_t child_start(int log);
/* Kills the child, if it still runs, and reaps it. */
void child_kill(pid_t pid);
/* Whether a wait status is a success. If it is not, says what it is. */
bool child_succeeded(const char *name, int status);

/* A file for children's output, and its text so far. */
int log_open(void);
const char *log_read(int log);

/* How many entries a folder such as /proc/self/fd has. */
int count_entries(const char *folder);
double seconds_now(void);

/* Chooses the transports by a name such as sm, sm-no_cma, tcp or sm-gpu. False if it is none. */
bool set_up_transports(const char *setup, bool *gpu);
