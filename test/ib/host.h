/* The guest's devices and limits, for stories. */
#pragma once

#include "../api/harness/harness.h"

/* All stories here run in the `rc` set-up, and most use a size that is a rendezvous but quick. */
#define ON_VERBS ON_TCP
#define MEDIUM   (256 * KIB + 3)

enum {
    PACKET = 1024 /* the most payload that one carries */
};

/* By all processes, through rxe0 or rxe1. */
uint64_t packets_sent(int device);

void set_link(int device, const char *state);
void drop_capability(int capability);
