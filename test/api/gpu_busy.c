/* Transfers beside an application that uses its GPU: it captures graphs, keeps kernels queued, and
 * has kernels wait for messages. */
#include "harness/allocators.h"
#include "harness/gpu.h"
#include "harness/harness.h"

#include "../../tools/weft_perf/spin_kernel.h"

#include <pthread.h>

#define BUSY_TEST(title, ...) TEST(busy_gpu, title, .on = ON_GPU, .weft_only = true, __VA_ARGS__)

/* As in cuda.h. */
enum {
    STREAM_BLOCKING,
    STREAM_NON_BLOCKING
};
enum {
    CAPTURE_GLOBAL,
    CAPTURE_THREAD_LOCAL,
    CAPTURE_RELAXED
};
enum {
    EVENT_SLEEPS = 1,
    CONTEXT_SYNC_MEMOPS = 0x80,
    NOT_READY = 600
};

/* Long enough for the library to learn that a peer has freed memory, and to act on it. */
#define TIME_TO_NOTICE_US 800000

static void *new_stream(unsigned flags)
{
    void *stream;
    CHECK_EQ(DRIVER(cuStreamCreate, void **, unsigned)(&stream, flags), 0);
    return stream;
}

static bool ranks_share_gpu_memory(void)
{
    return setup_is("sm") && setup.on_gpu[0] && setup.on_gpu[1];
}

/* A cargo has a buffer from each kind of allocator, and goes from rank 0 to rank 1. */

static const allocator_t allocators[] = {FROM_DEVICE, FROM_PIECES, FROM_POOL};

typedef struct {
    memory_t memory[COUNT_OF(allocators)];
} cargo_t;

enum {
    SLICES = 8,
    SLICE = 4096
};

static cargo_t cargo_new(void)
{
    cargo_t cargo;
    for (size_t i = 0; i < COUNT_OF(allocators); i++) {
        cargo.memory[i] = memory_new(allocators[i], MIB);
        if (me.rank == 0) {
            memory_fill(&cargo.memory[i], i);
        }
    }
    return cargo;
}

static void *post(char *buffer, size_t size, ucp_tag_t tag)
{
    return me.rank == 0 ? post_send(buffer, size, tag) : post_recv(buffer, size, tag);
}

/* A burst of short messages and then a long one. It makes no CUDA call of its own. */
static void cargo_move(const cargo_t *cargo)
{
    for (const memory_t *memory = cargo->memory; memory < (cargo + 1)->memory; memory++) {
        void *requests[SLICES + 1];
        for (size_t i = 0; i <= SLICES; i++) {
            size_t size = i < SLICES ? SLICE : memory->size - i * SLICE;
            requests[i] = post(memory->bytes + i * SLICE, size, i);
        }
        for (size_t i = 0; i <= SLICES; i++) {
            AWAIT(requests[i]);
        }
    }
}

static void cargo_check_and_free(const cargo_t *cargo)
{
    for (size_t i = 0; i < COUNT_OF(allocators); i++) {
        CHECK_MEMORY(&cargo->memory[i], 0, MIB, i);
        memory_free(&cargo->memory[i]);
    }
}

/* Has rank 0 map memory of the target's, by a get. */
static void have_mapped(char *targets_memory, size_t size, char *landing)
{
    region_t region = region_share(me.rank == TARGET ? map_memory(targets_memory, size, 0) : NULL);
    if (me.rank != TARGET) {
        uint64_t before = traffic("cuda_ipc", "get");
        AWAIT(ucp_get_nbx(me.ep, landing, SMALL, region.address, region.rkey, PLAIN));
        CHECK_EQ(traffic("cuda_ipc", "get") - before, SMALL);
    }
    BARRIER();
    region_close(&region);
}

/* Graphs. */

static void free_beside_capture(void *device)
{
    int mode = CAPTURE_RELAXED;
    DRIVER(cuThreadExchangeStreamCaptureMode, int *)(&mode);
    gpu_free(device);
    DRIVER(cuThreadExchangeStreamCaptureMode, int *)(&mode);
}

/* The capture is this thread's, which is stricter than another's. It outlasts the worker. */
static void live_through_capture(unsigned stream_flags, int mode)
{
    cargo_t cargo = cargo_new();
    char *doomed = gpu_alloc(4 * MIB);
    void *stream = new_stream(stream_flags), *graph;
    CHECK_EQ(DRIVER(cuStreamBeginCapture_v2, void *, int)(stream, mode), 0);

    start_worker();
    connect_all();
    cargo_move(&cargo);
    if (mode == CAPTURE_GLOBAL && ranks_share_gpu_memory()) {
        have_mapped(doomed, 4 * MIB, doomed);
        free_beside_capture(doomed);
        usleep(TIME_TO_NOTICE_US);
    }
    leave_together();

    CHECK_EQ(DRIVER(cuStreamEndCapture, void *, void **)(stream, &graph), 0);
    cargo_check_and_free(&cargo);
}

BUSY_TEST(no_capture_is_spoiled, .given = GIVEN_NOTHING)
{
    for (int mode = CAPTURE_GLOBAL; mode <= CAPTURE_RELAXED; mode++) {
        live_through_capture(STREAM_NON_BLOCKING, mode);
        live_through_capture(STREAM_BLOCKING, mode);
    }
}

/* Kernels. */

typedef struct {
    void *context, *function, *stream;
    atomic_uint *released;
    pthread_t feeder;
} spinner_t;

static spinner_t spinner_new(void)
{
    gpu_start();
    spinner_t spinner = {.context = gpu_current_context(),
                         .stream = new_stream(STREAM_NON_BLOCKING)};
    void *module;
    CHECK_EQ(DRIVER(cuModuleLoadData, void **, const char *)(&module, SPIN_KERNEL_PTX), 0);
    CHECK_EQ(DRIVER(cuModuleGetFunction, void **, void *, const char *)(&spinner.function, module,
                                                                        SPIN_KERNEL_NAME),
             0);
    CHECK_EQ(DRIVER(cuMemHostAlloc, atomic_uint **, size_t, unsigned)(&spinner.released,
                                                                      sizeof(atomic_uint), 0),
             0);
    *spinner.released = false;
    return spinner;
}

static void launch(spinner_t *spinner, unsigned blocks, uint64_t nanoseconds)
{
    void *arguments[] = {&spinner->released, &nanoseconds};
    CHECK_EQ(DRIVER(cuLaunchKernel, void *, unsigned, unsigned, unsigned, unsigned, unsigned,
                    unsigned, unsigned, void *, void **, void **)(
                 spinner->function, blocks, 1, 1, 32, 1, 1, 0, spinner->stream, arguments, NULL),
             0);
}

/* The kernel gives up in the end, so that a transfer which waits for it fails the test. */
static void start_waiting(spinner_t *spinner)
{
    launch(spinner, 1, UINT64_C(20000000000));
}

static void stop_waiting(spinner_t *spinner)
{
    CHECK_EQ(DRIVER(cuStreamQuery, void *)(spinner->stream), NOT_READY);
    *spinner->released = true;
    CHECK_EQ(DRIVER(cuStreamSynchronize, void *)(spinner->stream), 0);
}

static void show_gpu_memory_of_another_context(void)
{
    void *other;
    uintptr_t device;
    CHECK_EQ(DRIVER(cuCtxCreate_v2, void **, unsigned, int)(&other, 0, 0), 0);
    CHECK_EQ(DRIVER(cuMemAlloc_v2, uintptr_t *, size_t)(&device, SMALL), 0);
    CHECK_OK(ucp_mem_unmap(me.context, map_memory((void *)device, SMALL, 0)));
    CHECK_EQ(DRIVER(cuCtxDestroy_v2, void *)(other), 0);
}

typedef enum {
    BY_WORKER,
    BY_ENDPOINT,
    BY_MAPPING,
    BY_RECEIVE
} set_up_t;

/* Only one call of the library sees the context before a kernel waits on its default stream. */
static void move_while_a_kernel_waits(set_up_t set_up)
{
    if (set_up == BY_WORKER) {
        gpu_start();
    }
    start_worker();
    void *context = gpu_current_context();
    if (context) {
        CHECK_EQ(DRIVER(cuCtxSetCurrent, void *)(NULL), 0);
    }
    connect_all();
    CHECK(gpu_current_context() == NULL);
    if (context) {
        CHECK_EQ(DRIVER(cuCtxSetCurrent, void *)(context), 0);
    }

    spinner_t spinner = spinner_new();
    spinner.stream = NULL;
    cargo_t cargo = cargo_new();
    char *device = gpu_alloc(SMALL);
    if (set_up == BY_ENDPOINT) {
        show_gpu_memory_of_another_context();
        CHECK_OK(close_endpoint(new_endpoint(me.rank), 0));
    } else if (set_up == BY_MAPPING) {
        CHECK_EQ(DRIVER(cuCtxSetCurrent, void *)(NULL), 0);
        CHECK_OK(ucp_mem_unmap(me.context, map_memory(device, SMALL, 0)));
        CHECK_EQ(DRIVER(cuCtxSetCurrent, void *)(spinner.context), 0);
    } else if (set_up == BY_RECEIVE) {
        void *unmatched = post_recv(device, SMALL, SLICES + 1);
        ucp_request_cancel(me.worker, unmatched);
        CHECK_STATUS(finish(unmatched), UCS_ERR_CANCELED);
    }

    IDLE_BARRIER();
    start_waiting(&spinner);
    cargo_move(&cargo);
    BARRIER();
    stop_waiting(&spinner);
    cargo_check_and_free(&cargo);
}

BUSY_TEST(a_kernel_may_wait_for_messages_once_a_worker_is_made, .given = GIVEN_NOTHING)
{
    move_while_a_kernel_waits(BY_WORKER);
}

BUSY_TEST(a_kernel_may_wait_for_messages_once_an_endpoint_is_made, .given = GIVEN_NOTHING)
{
    move_while_a_kernel_waits(BY_ENDPOINT);
}

BUSY_TEST(a_kernel_may_wait_for_messages_once_memory_is_mapped, .given = GIVEN_NOTHING)
{
    move_while_a_kernel_waits(BY_MAPPING);
}

BUSY_TEST(a_kernel_may_wait_for_messages_once_a_receive_is_posted, .given = GIVEN_NOTHING)
{
    move_while_a_kernel_waits(BY_RECEIVE);
}

BUSY_TEST(a_kernel_may_wait_for_messages_while_a_peer_frees_memory)
{
    require_two_gpu_ranks_of_one_host();
    spinner_t spinner = spinner_new();
    cargo_t cargo = cargo_new();
    char *doomed = gpu_alloc(4 * MIB);
    have_mapped(doomed, 4 * MIB, doomed);
    cargo_move(&cargo); /* the stand-in would use the freed addresses again, and refuse them */
    if (me.rank != TARGET) {
        start_waiting(&spinner);
    }
    IDLE_BARRIER();
    if (me.rank == TARGET) {
        gpu_free(doomed);
    }
    usleep(TIME_TO_NOTICE_US);
    cargo_move(&cargo);
    BARRIER();
    if (me.rank != TARGET) {
        stop_waiting(&spinner);
    }
    cargo_check_and_free(&cargo);
}

BUSY_TEST(a_program_that_shows_no_gpu_memory_waits_for_no_kernel, .given = GIVEN_NOTHING)
{
    static char host[SMALL];
    start_worker();
    spinner_t spinner = spinner_new();
    start_waiting(&spinner);
    connect_all();
    CHECK_OK(ucp_mem_unmap(me.context, map_memory(host, sizeof(host), 0)));
    stop_waiting(&spinner);

    unsigned flags;
    CHECK_EQ(DRIVER(cuCtxGetFlags, unsigned *)(&flags), 0);
    CHECK_EQ(flags & CONTEXT_SYNC_MEMOPS, 0);
}

BUSY_TEST(set_up_starts_no_driver_and_makes_no_context, .given = GIVEN_NOTHING)
{
    static char host[SMALL];
    for (int started = 0; started <= 1; started++) {
        start_worker();
        connect_all();
        CHECK_OK(ucp_mem_unmap(me.context, map_memory(host, sizeof(host), 0)));
        leave_together();

        unsigned flags;
        int active = 0;
        int error = DRIVER(cuDevicePrimaryCtxGetState, int, unsigned *, int *)(0, &flags, &active);
        CHECK((error == 0) == started && !active);
        if (DRIVER(cuInit, unsigned)(0) != 0) {
            skip("there is no CUDA device");
        }
    }
}

/* Keeps kernels of 200 µs queued, so that the context is never idle. */
static void *feed(void *argument)
{
    spinner_t *spinner = argument;
    void *events[16];
    CHECK_EQ(DRIVER(cuCtxSetCurrent, void *)(spinner->context), 0);
    for (size_t i = 0; i < COUNT_OF(events); i++) {
        CHECK_EQ(DRIVER(cuEventCreate, void **, unsigned)(&events[i], EVENT_SLEEPS), 0);
    }
    for (size_t i = 0; !*spinner->released; i = (i + 1) % COUNT_OF(events)) {
        CHECK_EQ(DRIVER(cuEventSynchronize, void *)(events[i]), 0);
        launch(spinner, 32, 200000);
        CHECK_EQ(DRIVER(cuEventRecord, void *, void *)(events[i], spinner->stream), 0);
    }
    for (size_t i = 0; i < COUNT_OF(events); i++) {
        CHECK_EQ(DRIVER(cuEventDestroy_v2, void *)(events[i]), 0);
    }
    return NULL;
}

/* Neither rank calls the library while the memory comes back. */
static void free_and_see_it_back(const memory_t *memory, char *landing)
{
    have_mapped(memory->bytes, memory->size, landing);
    IDLE_BARRIER();
    if (me.rank == TARGET) {
        size_t expected = gpu_available() + memory->size;
        double start = now();
        memory_free(memory);
        HERE();
        while (gpu_available() < expected) {
            usleep(10000);
        }
        CHECK(gpu_is_stand_in() || now() - start < 3); /* a real card is this test's alone */
    }
    IDLE_BARRIER();
}

BUSY_TEST(memory_that_a_peer_has_mapped_comes_back_when_it_is_freed)
{
    require_two_gpu_ranks_of_one_host();
    gpu_available();
    spinner_t spinner = spinner_new();
    char *landing = gpu_alloc(SMALL);
    memory_t whole = {FROM_DEVICE, .size = 8192 * MIB}, pieces = memory_new(FROM_PIECES, 16 * MIB);
    whole.bytes = me.rank == TARGET ? gpu_alloc(whole.size) : NULL;

    CHECK_EQ(pthread_create(&spinner.feeder, NULL, feed, &spinner), 0);
    free_and_see_it_back(&whole, landing);
    free_and_see_it_back(&pieces, landing);
    *spinner.released = true;
    CHECK_EQ(pthread_join(spinner.feeder, NULL), 0);
}
