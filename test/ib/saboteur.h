/* A library that stands before libibverbs and librdmacm, counts what they hold, and fails one call
 * when told to. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

enum {
    SABOTEUR_FUNCTIONS_MAX = 32
};

typedef struct {
    const char *name;
    unsigned calls;
} saboteur_tally_t;

/* Protection domains, regions, queues and channels. */
extern atomic_int saboteur_live_objects;

/* Starts counting calls afresh. If a function is named, its call of that number will fail. */
void saboteur_aim(const char *function, unsigned call, int error);

/* Spares that call if it has not come yet, and tells whether it had. */
bool saboteur_stand_down(void);

/* The functions that can fail and were called since the last aim. Returns how many. */
unsigned saboteur_tally(saboteur_tally_t tally[static SABOTEUR_FUNCTIONS_MAX]);

/* If this is set, new queue pairs give up after two retries. */
extern atomic_bool saboteur_counts_retries;

/* Has every queue pair of this process drop its packets, with no word to either side. */
void saboteur_go_deaf(void);
