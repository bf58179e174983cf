/* One row of work, and what comes of it. These cross between processes as they are. */
#pragma once

#include "util.h"

#include <stdbool.h>

#define MAX_SIZE       ((uint64_t)1 << 40)
#define MAX_WINDOW     ((uint64_t)1 << 20)
#define MAX_MESSAGES   ((uint64_t)1 << 48)
#define MAX_IDLE_PEERS 10000
#define MAX_THREADS    256
#define MAX_ABSENCE_MS 86400000

/* What stands in place of the figure of a row that stalled. */
#define STALLS "stalls"

typedef enum {
    TAG_LAT,
    TAG_BW,
    TAG_RATE,
    TAG_SYNC_LAT,
    TAG_SYNC_BW,
    PUT_BW,
    GET_BW,
    QUEUE_FULL,
    QUEUE_PARTIAL,
    STARTUP,
    FETCH_ADD,
    BLOCKS_PUT,
    BLOCKS_GET,
    BLOCKS_MEMCPY,
    OVERLAP,
    BEHIND,
    PAUSE_DOWN,
    PAUSE_SILENT,
    FLUSH_BURST,
    FENCE_BURST,
    TAG_EXCHANGE,
    TEST_COUNT
} test_id_t;

typedef enum {
    HOST,
    CUDA,
    CUDA_MANAGED,
    CUDA_ASYNC,
    CUDA_VMM,
    CUDA_VMM_PRIVATE,
    MEMORY_COUNT
} memory_t;

/* The leader starts each exchange and holds the clock. In client and server it is the client. */
typedef enum {
    LEADER,
    FOLLOWER
} role_t;

enum {
    JOB_SLEEP = 1 << 0,       /* wait in ucp_worker_wait() rather than spin */
    JOB_PEER_ERRORS = 1 << 1, /* UCP_ERR_HANDLING_MODE_PEER */
    JOB_BESIDE_CUDA = 1 << 2, /* the processes use CUDA, although the messages do not */
    JOB_PASSIVE = 1 << 3,     /* the follower sleeps outside the library while the leader works */
    JOB_COMPUTING = 1 << 4,   /* the same, but it keeps its core busy */
    JOB_ORIGIN_BUSY = 1 << 5, /* kernels run in the leader's GPU context */
    JOB_BOTH_BUSY = 1 << 6,   /* and in the follower's too */
    JOB_FRESH = 1 << 7,       /* each message is written before it is sent, and read on arrival */
    JOB_ALL_FLAGS = (1 << 8) - 1
};

typedef struct {
    uint32_t test;
    uint32_t flags;
    uint64_t size;
    uint32_t memory[2];  /* by role */
    uint64_t window;     /* 0: the test's own */
    uint64_t messages;   /* 0: as many as fit the time budget */
    uint64_t warm_up;    /* the least number of untimed messages */
    uint64_t idle_peers; /* of each side: connected, and silent while it is timed */
    uint64_t absence_ms; /* a passive follower that is waited for this long is a stall */
    uint64_t threads;    /* of each side, on one MULTI worker; 0: a SINGLE worker */
} job_t;

typedef struct {
    double elapsed;        /* seconds, for all the messages */
    double waited;         /* the sum of each round's longest wait, in tests that time that */
    double first_delivery; /* when the first exchange ended, by now() */
    uint64_t messages;
    bool stalled; /* it waited for a passive follower or a broken link, so it has no figure */
    text_t path;
} result_t;

extern const char *const memory_names[MEMORY_COUNT];

/* Ends the process with the reason unless the job can be run. */
void job_validate(const job_t *job);

bool job_uses_gpu(const job_t *job);
bool job_keeps_gpu_busy(const job_t *job, role_t role);
bool job_is_passive(const job_t *job);
bool job_breaks_links(const job_t *job);
bool job_is_burst(const job_t *job);

/* The number of messages that a thread has in flight, each with buffers of its own. */
uint64_t job_window(const job_t *job);

/* Such as "tag_lat 1 MiB cuda sleep". */
text_t job_name(const job_t *job);

/* The result in the test's unit. */
double job_figure(const job_t *job, const result_t *result);
const char *job_unit(const job_t *job);
text_t job_format_figure(const job_t *job, double figure);
bool job_higher_is_better(const job_t *job);
bool unit_is_speed(const char *unit);
