/* The set-up that run.sh describes in the environment. */
#pragma once

#include <stdbool.h>

#ifdef __SANITIZE_THREAD__
#define UNDER_THREAD_SANITIZER true
#else
#define UNDER_THREAD_SANITIZER false
#endif

typedef struct {
    unsigned tests;        /* one of the ON_ flags */
    const char *transport; /* the one that carries host memory */
    const char *host;      /* an IP address of rank 0 that every rank can reach */
    const char *far_netns; /* the network namespace of the other ranks, if they have their own */
    bool on_gpu[2];        /* whether the buffers of even and of odd ranks are GPU memory */
    bool denies_cma;
    bool denies_membarrier;
    bool passive; /* a rank makes no call at a barrier, and pauses on first reaching each check */
    unsigned pause_us;
    bool emulated; /* under qemu-user, by test/aarch64/emulate.sh */
} setup_t;

extern setup_t setup;

/* Returns false if the environment names no set-up. */
bool setup_read(void);

/* Confines this process as the set-up asks. */
void setup_enter(int rank);

bool setup_is(const char *transport);

/* From now on, a system call fails in every thread of this rank. */
#define ANY_ARGUMENT (-1)
void deny_call(int number, int second_argument, int error);

/* From now on, process_vm_readv and process_vm_writev fail with EPERM in every thread. */
void deny_cross_memory_attach(void);

void drop_capability(int capability);
