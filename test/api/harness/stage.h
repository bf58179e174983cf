/* The memory that a test's ranks and their supervisor share, and the synchronisation built on it.
 * It is independent of the library under test, and spans network namespaces. */
#pragma once

#include "check.h"

#include <stdalign.h>
#include <stdatomic.h>
#include <stddef.h>

enum {
    MAX_RANKS = 8,
    ADDRESS_SLOT = 4096,
    MAILBOX_SIZE = 4096
};

typedef struct {
    struct {
        atomic_int line;      /* the last one reached in the test's file */
        atomic_uint barriers; /* how many it has entered */
        atomic_bool suicidal; /* its death by SIGKILL is part of the test */
        atomic_bool gone;
        char address[ADDRESS_SLOT];
    } ranks[MAX_RANKS];
    atomic_bool skipped; /* set before the rank leaves, as its leaving may fail the others first */
    int log_fd[MAX_RANKS];
    alignas(max_align_t) char mailbox[MAILBOX_SIZE]; /* tests keep their own structures here */
} stage_t;

extern stage_t *stage;

/* Waits for every living rank, and progresses the worker meanwhile unless the set-up is passive. */
#define BARRIER() (HERE(), barrier(true))

/* The same without a call into the library, for tests about a peer that is busy elsewhere. */
#define IDLE_BARRIER() (HERE(), barrier(false))

/* Copies a variable from one rank to all the others. */
#define BROADCAST(root, variable) (HERE(), broadcast(root, &(variable), sizeof(variable), true))
#define IDLE_BROADCAST(root, variable)                                                             \
    (HERE(), broadcast(root, &(variable), sizeof(variable), false))

void barrier(bool progressing);
void broadcast(int root, void *data, size_t size, bool progressing);

/* Ends this rank as a crash would. */
_Noreturn void die(void);
bool is_gone(int rank);

/* Plays ranks 0 and 1 as two threads of this process, one at a time. */
void play_in_turns(void (*body)(void));

/* Called in every polling loop, so that other ranks get to run. */
void give_way(bool idle);
