/* Threads that share one side's worker and endpoint. Each has its own tags, window and buffers, and
 * talks to the thread of the same number on the other side. */
#pragma once

#include "bench.h"

typedef struct crew crew_t;

/* Call this before making the worker: it moves the calling thread to the crew's cores, so that the
 * library's own threads and memory are there too. */
crew_t *crew_create(const bench_t *bench);

/* Gives each thread its share of the buffers. Threads sleep between batches. */
void crew_start(crew_t *crew, const bench_t *bench);

/* Returns when every thread has run that many rounds of the job's loop. */
void crew_run(crew_t *crew, uint64_t rounds);

void crew_destroy(crew_t *crew);
