/* Idle peers. Each side makes workers that send one message to the other side, and fall silent. */
#pragma once

#include "bench.h"

typedef struct crowd crowd_t;

/* Both sides call these together. `address` is that of the other side's active worker. */
crowd_t *crowd_gather(const bench_t *bench, const ucp_address_t *address);
void crowd_disperse(crowd_t *crowd, const bench_t *bench);
