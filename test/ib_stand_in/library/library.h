/* The part of libibverbs that Weft uses, for stand-in NICs. It is preloaded over the real one. */
#pragma once

#include "../protocol.h"

#include "ucs/compiler.h"

#include <errno.h>
#include <pthread.h>

typedef struct {
    const char *name;
    enum ibv_transport_type transport;
    uint8_t link_layer, speed; /* of each of four lanes, as in struct ibv_port_attr */
    int max_qp, max_qp_wr, max_cqe, max_srq_wr, max_reads;
    unsigned max_inline;
} model_t;

typedef struct {
    struct ibv_device verbs;
    const model_t *model;
    place_t place;
} device_t;

/* What each kind of queue has. */
typedef struct {
    uint32_t id;
    ring_t *ring;
    size_t locked_bytes;
    pthread_mutex_t lock;
    atomic_uint unacknowledged_events;
} queue_t;

enum {
    QUEUE_IDS_MAX = 1 << 20,
    IDLE_COMPLETIONS_MAX = 256,
};

typedef struct {
    struct ibv_cq verbs;
    queue_t queue;

    /* For a NIC that does no work. */
    struct ibv_wc idle_completions[IDLE_COMPLETIONS_MAX];
    unsigned idle_produced, idle_consumed;
    struct qp *unrung;
} cq_t;

typedef struct {
    struct ibv_srq verbs;
    queue_t queue;
} srq_t;

typedef struct qp {
    struct ibv_qp verbs;
    queue_t queue;
    struct ibv_qp_cap cap;
    ring_t *receives;
    _Atomic uint64_t sends_freed;

    bool drained;
} qp_t;

typedef struct {
    struct ibv_context verbs;
    device_t device;
    pthread_mutex_t lock; /* for commands and what follows */
    char *arena;
    size_t arena_used;
    ring_t *free_rings[32]; /* by the logarithm of their size */
    queue_t **queues;       /* by id */
    uint32_t last_id;
    atomic_int queue_pairs;
} context_t;

extern nic_process_t process;

static inline context_t *context_of(struct ibv_context *verbs)
{
    return container_of(verbs, context_t, verbs);
}

static inline void *fail_with(int error)
{
    errno = error;
    return NULL;
}

/* device.c */
reply_t ask(context_t *context, command_t command, const int *fds, size_t fd_count);
bool gid_place(context_t *context, unsigned index, place_t *place);

/* memory.c: as the kernel does, these count pages against `ulimit -l`. */
bool lock_memory(size_t bytes);
void unlock_memory(size_t bytes);
ring_t *ring_create(context_t *context, uint32_t capacity, uint32_t stride);
void ring_destroy(context_t *context, ring_t *ring);

/* work.c */
extern const struct ibv_context_ops work_ops;
