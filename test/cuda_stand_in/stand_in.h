/* The inside of the stand-in driver. One lock guards all of it. */
#pragma once

#include "ucs/containers/list.h"

#include <cuda.h>
#include <pthread.h>
#include <sys/types.h>

#pragma GCC visibility push(hidden)

#define BLOCK_SIZE (2 * UCS_MIB)
#define GPU_MEMORY (16384 * UCS_MIB)

/* device.c */

enum {
    GPUS_MAX = 16
};

/* Holds the lock until the end of the scope. */
#define HOLD_LOCK __attribute__((cleanup(unlock_at_exit), unused)) const int held = (lock(), 0)

void lock(void);
void unlock(void);
void unlock_at_exit(const int *held);
void wait_for(pthread_cond_t *condition);

extern __thread bool in_callback;

unsigned long setting(const char *name, unsigned long fallback);
CUresult check_driver(void);
CUresult check_device(CUdevice device);

/* A GPU's number in the host, which unlike its ordinal is the same in all processes. */
int gpu_number(CUdevice device);
bool gpus_are_peers(int one, int other);

/* queue.c: work that runs in order, on a thread of its own. */

typedef struct work {
    ucs_list_t node;
    void (*run)(struct work *work, CUcontext context);
    unsigned pauses; /* how many times the usual delay comes first */
    CUdeviceptr to, from;
    size_t length;
    CUstreamCallback callback;
    CUhostFn function;
    void *argument;
    char payload[];
} work_t;

typedef struct {
    ucs_list_t node; /* in its context */
    CUcontext context;
    ucs_list_t work;
    uint64_t submitted, finished;
    bool started, stopping;
    pthread_t thread;
    pthread_cond_t changed;
} queue_t;

void queue_init(queue_t *queue, CUcontext context);
void queue_destroy(queue_t *queue);

/* Queues a copy of `work`, followed by `payload_size` bytes. */
CUresult queue_submit(queue_t *queue, work_t work, const void *payload, size_t payload_size);

/* Waits, without the lock, for what has been submitted so far. */
CUresult queue_drain(queue_t *queue);

/* The same for the first `count` pieces of work only. */
CUresult queue_await(queue_t *queue, uint64_t count);

/* context.c */

struct CUctx_st {
    unsigned long long id; /* zero while it is not alive */
    CUdevice device;
    unsigned flags, retained;
    CUresult fault;
    unsigned stalls; /* calls that hold up all new work */
    queue_t legacy;
    ucs_list_t queues;
};

enum {
    CONTEXT_SYNC_MEMOPS = 0x80
};

/* The thread's context, or null. check_current() says whether it can be used. */
CUcontext current(void);
CUresult check_current(void);
CUresult context_drain(CUcontext context);

/* Waits for the work so far, and holds up other threads' new work meanwhile. */
CUresult context_stall(CUcontext context);

/* Waits until no call holds up the thread's context, and then checks that. */
CUresult await_current(void);

/* stream.c */

/* The queue behind a stream of the current context. */
CUresult stream_queue(CUstream stream, queue_t **queue);

/* capture.c: each check spoils the captures that forbid a call. */

CUresult capture_check_stream(CUstream stream);
CUresult capture_check_context(CUcontext context);

/* For a "potentially unsafe" call. The manual has no list, so it is any that allocates, frees,
 * maps, exports, waits or asks about work. */
CUresult capture_check_unsafe(void);

/* backing.c: the bytes behind device memory, and the addresses that stand for them. */

typedef struct {
    ucs_list_t node; /* among the orphans, if it is one */
    char *bytes;
    off_t offset; /* in the process's file; never reused */
    size_t size;
    CUdevice device;
    unsigned references;
    unsigned long long handle_types; /* by which it can be exported */
    bool foreign;                    /* imported from another process */
} backing_t;

/* How another process finds a backing. */
typedef struct {
    pid_t process;
    int descriptor;
    ino_t file;
    off_t offset;
} locator_t;

bool backing_start(void);
void backing_forsake(void);
backing_t *backing_create(CUdevice device, size_t size);
void backing_release(backing_t *backing);
size_t backing_used(CUdevice device);
locator_t backing_locate(const backing_t *backing);

/* Null if its owner has freed it. It lives on until the result is unmapped. */
char *backing_attach(const locator_t *locator, size_t size);

/* Marks the first run of `count` free units as taken, and returns its index or -1. */
long take_run(bool *taken, size_t units, size_t count);

/* Whole blocks of addresses that the CPU cannot touch. Zero if there are none left. */
CUdeviceptr addresses_take(size_t size);
void addresses_return(CUdeviceptr address, size_t size);

/* region.c: what the driver knows by address. */

typedef enum {
    DEVICE,
    POOLED,
    VIRTUAL,
    IMPORTED,
    MANAGED,
    PINNED,
    REGISTERED
} kind_t;

typedef struct region {
    ucs_list_t node;
    kind_t kind;
    CUdeviceptr base;
    size_t size;
    char *bytes;
    CUcontext context; /* null for pooled and virtual memory */
    CUdevice device;
    void (*release)(struct region *region);
    void *owner;

    unsigned long long id;
    bool sync_memops;
    queue_t *lagging;      /* where a synchronous call that has returned may still be at work */
    uint64_t lagging_work; /* and its number there */

    CUdeviceptr range_base; /* the reservation of virtual memory, else the region itself */
    size_t range_size;
    bool inaccessible; /* virtual memory before cuMemSetAccess */
} region_t;

/* Adds a copy of `region`. If that fails, it is released. */
CUresult region_add(region_t region);
region_t *region_at(CUdeviceptr address);
region_t *region_overlapping(CUdeviceptr address, size_t size);
void region_remove(region_t *region);
void region_remove_all(CUcontext context);

/* Stalls the current context, then removes the region of one of `kinds`, as bits. */
CUresult region_free(CUdeviceptr base, unsigned kinds);

/* allocate.c */

typedef struct {
    ucs_list_t node;
    CUdeviceptr address;
    backing_t *backing;
    CUcontext context;
    unsigned allocations;
    bool taken[]; /* for a shared block, which of its units are */
} block_t;

/* copy.c */

/* Returns false unless the driver knows both ranges. */
bool move_bytes(CUdeviceptr to, CUdeviceptr from, size_t length);

#pragma GCC visibility pop

/* Entry points that some toolkits' headers do not declare. */
// NOLINTBEGIN(readability-redundant-declaration)
CUresult cuCtxCreate_v2(CUcontext *pctx, unsigned flags, CUdevice dev);
CUresult cuCtxSetFlags(unsigned flags);
CUresult cuCtxRecordEvent(CUcontext hCtx, CUevent hEvent);
// NOLINTEND(readability-redundant-declaration)
