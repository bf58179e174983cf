/* Sends and receives that wait for a CUDA stream. */
#include "harness/gpu.h"
#include "harness/harness.h"

#include <weft/weft.h>

#include <dlfcn.h>
#include <poll.h>
#include <semaphore.h>

#define STREAM_TEST(title, ...)                                                                    \
    TEST(cuda_stream, title, .on = ON_GPU, .weft_only = true, __VA_ARGS__)

/* The suite also runs on UCX, so it cannot link to these. */
#define WEFT(function) ((__typeof__(&(function)))dlsym(RTLD_DEFAULT, #function))

enum {
    STREAM_NON_BLOCKING = 1
};

static sem_t gate;

static void wait_at_gate(void *unused)
{
    while (sem_wait(&gate)) {
    }
}

static void *new_stream(void)
{
    if (!setup.on_gpu[0] || !setup.on_gpu[1]) {
        skip("it needs GPU memory on both sides");
    }
    void *stream;
    gpu_start();
    /* The library's first sight of a context waits for its streams. */
    CHECK_OK(ucp_mem_unmap(me.context, map_memory(gpu_alloc(SMALL), SMALL, 0)));
    CHECK_EQ(DRIVER(cuStreamCreate, void **, unsigned)(&stream, STREAM_NON_BLOCKING), 0);
    CHECK_EQ(sem_init(&gate, 0, 0), 0);
    return stream;
}

/* Stops a stream until the gate is opened, and then has it overwrite a buffer. */
static void copy_behind_gate(void *stream, void *to, const void *from, size_t size)
{
    CHECK_EQ(DRIVER(cuLaunchHostFunc, void *, void (*)(void *), void *)(stream, wait_at_gate, NULL),
             0);
    CHECK_EQ(
        DRIVER(cuMemcpyDtoDAsync_v2, void *, const void *, size_t, void *)(to, from, size, stream),
        0);
}

static void open_gate(void)
{
    CHECK_EQ(sem_post(&gate), 0);
}

static void *send_after(const void *buffer, size_t size, ucp_tag_t tag, void *stream)
{
    return WEFT(weft_tag_send_after_nbx)(me.ep, buffer, size, tag, PLAIN, stream);
}

static void *receive_after(void *buffer, size_t size, ucp_tag_t tag, void *stream)
{
    return WEFT(weft_tag_recv_after_nbx)(me.worker, buffer, size, tag, EXACT_TAG, PLAIN, stream);
}

STREAM_TEST(an_idle_stream_delays_nothing)
{
    void *stream = new_stream();
    char *buffer = me.rank == 0 ? buffer_filled(LARGE, 1) : buffer_blank(LARGE);
    AWAIT(me.rank == 0 ? send_after(buffer, LARGE, 1, stream)
                       : receive_after(buffer, LARGE, 1, NULL));
    CHECK_PATTERN(buffer, LARGE, 1);
}

STREAM_TEST(a_send_carries_what_the_stream_writes_and_is_not_overtaken)
{
    void *stream = new_stream();
    char *first = buffer_blank(LARGE), *second = buffer_filled(LARGE, 2 + me.rank);
    char *source = buffer_filled(LARGE, 1);
    void *requests[2];
    if (me.rank == 0) {
        copy_behind_gate(stream, first, source, LARGE);
        requests[0] = send_after(first, LARGE, 1, stream);
        requests[1] = post_send(second, LARGE, 1);
    } else {
        requests[0] = post_recv(first, LARGE, 1);
        requests[1] = post_recv(second, LARGE, 1);
    }
    BARRIER();
    progress_a_while();
    CHECK(is_pending(requests[0]) && is_pending(requests[1]));
    BARRIER();
    open_gate();
    AWAIT(requests[0]);
    AWAIT(requests[1]);
    CHECK_PATTERN(first, LARGE, 1);
    CHECK_PATTERN(second, LARGE, 2);
}

STREAM_TEST(a_receive_lands_after_the_stream_and_wakes_its_worker, .wakes_up = true)
{
    void *stream = new_stream();
    char *buffer = buffer_filled(LARGE, 1 + me.rank), *other = buffer_blank(LARGE);
    if (me.rank == 0) {
        AWAIT(post_send(buffer, LARGE, 1));
        return;
    }
    copy_behind_gate(stream, buffer, other, LARGE);
    void *request = receive_after(buffer, LARGE, 1, stream);
    AWAIT_ARRIVAL(1);
    PROGRESS_UNTIL(ucp_worker_arm(me.worker) == UCS_OK);
    CHECK(is_pending(request));

    struct pollfd wake_up = {.events = POLLIN};
    CHECK_OK(ucp_worker_get_efd(me.worker, &wake_up.fd));
    open_gate();
    CHECK_EQ(poll(&wake_up, 1, -1), 1);
    AWAIT(request);
    CHECK_PATTERN(buffer, LARGE, 1);
}

STREAM_TEST(waiting_ends_with_a_cancel_a_close_or_the_worker, .logs = true)
{
    void *stream = new_stream();
    char *buffer = buffer_blank(SMALL), *other = buffer_blank(SMALL);
    copy_behind_gate(stream, buffer, other, SMALL);
    void *cancelled = receive_after(buffer, SMALL, 1, stream);
    forget(receive_after(buffer, SMALL, 2, stream));
    ucp_request_cancel(me.worker, cancelled);
    CHECK_STATUS(finish(cancelled), UCS_ERR_CANCELED);

    void *sent = send_after(buffer, SMALL, 3, stream);
    CHECK_OK(close_endpoint(me.ep, UCP_EP_CLOSE_FLAG_FORCE));
    CHECK_STATUS(finish(sent), UCS_ERR_CANCELED);
    IDLE_BARRIER();
    stop_worker();
    open_gate();
    CHECK_EQ(DRIVER(cuStreamSynchronize, void *)(stream), 0);
}
