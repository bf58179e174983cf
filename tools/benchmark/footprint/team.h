/* Forked processes that each have a worker, and know each other's addresses. */
#pragma once

#include "bench.h"

#define MAX_RANKS 256

typedef struct {
    _Alignas(uint64_t) char bytes[2 * KIB];
} address_t;

/* What the members add up. */
typedef struct {
    int64_t bytes, descriptors;
} usage_t;

typedef struct {
    unsigned rank, size;
    ucp_context_h context;
    ucp_worker_h worker;
} member_t;

typedef void member_fn(member_t *self, const void *argument);

/* Runs `body` in each of `size` processes, and returns the sum of what they charged. Ends the
 * process if one of them fails. */
usage_t team_run(unsigned size, member_fn *body, const void *argument);

/* Makes the member's context and worker. Returns when every member has. */
void team_join(member_t *self);
const ucp_address_t *team_address(unsigned rank);

/* These progress the member's worker, if it has one, and leave the core to others. */
void team_barrier(const member_t *self);
void team_finish(const member_t *self, ucs_status_ptr_t request, const char *what);
void team_linger(const member_t *self, double seconds);

/* The process's own memory, its share of shared segments, and its open files. */
usage_t usage_now(void);
void team_charge_since(usage_t before);

void address_of(ucp_worker_h worker, address_t *copy);

/* Zeroed memory that forked processes share. */
void *allocate_shared(size_t length);
