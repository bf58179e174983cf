/* What is peculiar to GPU memory. Most of the data tests elsewhere run on it too. */
#include "harness/gpu.h"
#include "harness/harness.h"

#include <pthread.h>

TEST(gpu, large_messages_take_the_best_path, .on = ON_GPU, .weft_only = true)
{
    bool direct = setup_is("sm") && setup.on_gpu[0] && setup.on_gpu[1];
    ROUND_TRIP(LARGE);
    if (direct || !setup_is("sm")) {
        CHECK_CARRIED_BY(direct ? "cuda_ipc" : setup.transport, LARGE);
    } else {
        CHECK_EQ(traffic("sm", NULL) + traffic("cuda_ipc", NULL), LARGE);
    }
}

enum {
    WINDOW_MAX = 16,
    BLOCK = 65 * KIB /* too long to be fetched to the host while it waits for its receive */
};

/* The receiver keeps still until the sender has had its chance to copy. Tells both if it did. */
static bool sender_copies_window(int sender, char *buffer, int window)
{
    uint64_t before = traffic("cuda_ipc", "rndv_put");
    void *requests[WINDOW_MAX] = {0};
    for (int i = 0; me.rank == sender && i < window; i++) {
        requests[i] = post_send(buffer, BLOCK, i);
    }
    if (me.rank != sender) {
        AWAIT_ARRIVAL(window - 1);
    }
    BARRIER();
    for (int i = 0; me.rank != sender && i < window; i++) {
        requests[i] = post_recv(buffer + (size_t)i * BLOCK, BLOCK, i);
    }
    IDLE_BARRIER();
    for (int i = 0; me.rank == sender && i < 4 * WINDOW_MAX; i++) {
        ucp_worker_progress(me.worker);
    }
    IDLE_BARRIER();
    for (int i = 0; i < window; i++) {
        AWAIT(requests[i]);
    }
    bool copied = traffic("cuda_ipc", "rndv_put") > before;
    BROADCAST(sender, copied);
    return copied;
}

TEST(gpu, the_copier_changes_for_a_stream_but_not_for_messages_in_step, .on = ON_GPU,
     .weft_only = true, .env = NO_BACKGROUND " UCX_RNDV_SCHEME=auto")
{
    require_two_gpu_ranks_of_one_host();
    char *buffer = buffer_blank((size_t)WINDOW_MAX * BLOCK);
    int copier = sender_copies_window(0, buffer, 1) ? 0 : 1;
    for (int i = 0; i < 600; i++) {
        AWAIT(me.rank == copier ? post_send(buffer, BLOCK, 0) : post_recv(buffer, BLOCK, 0));
    }
    CHECK(sender_copies_window(copier, buffer, 1));

    for (int i = 0; i < 40; i++) {
        sender_copies_window(copier, buffer, WINDOW_MAX);
    }
    CHECK(!sender_copies_window(copier, buffer, WINDOW_MAX));
}

TEST(gpu, a_host_only_transport_list_never_crashes, .on = ON_GPU, .weft_only = true, .logs = true,
     .env = "UCX_TLS=tcp")
{
    char *buffer = me.rank == 0 ? buffer_filled(SMALL, 1) : buffer_blank(SMALL);
    void *request = me.rank == 0 ? post_send(buffer, SMALL, 1) : post_recv(buffer, SMALL, 1);
    ucs_status_t own = me.rank == 0 ? finish(request) : UCS_OK;
    ucs_status_t sent = own;
    BROADCAST(0, sent);
    if (me.rank == 1) {
        if (sent != UCS_OK && is_pending(request)) {
            ucp_request_cancel(me.worker, request);
        }
        own = finish(request);
    }
    if (own == UCS_OK) {
        CHECK_PATTERN(buffer, SMALL, 1);
    } else if (own != UCS_ERR_CANCELED) {
        CHECK_LOGGED("cuda");
    }
}

/* The driver hands out the same addresses again, for allocations of other sizes. */
TEST(gpu, buffers_may_be_freed_and_allocated_again, .on = ON_GPU)
{
    static const size_t sizes[] = {8 * KIB, 4 * MIB, 4 * MIB, MIB, 6 * MIB, 8 * KIB, 2 * MIB, MIB};
    for (size_t i = 0; i < 2 * COUNT_OF(sizes); i++) {
        TRANSFER(sizes[i % COUNT_OF(sizes)], i);
    }
}

TEST(gpu, slices_of_one_allocation_travel_at_once_on_several_endpoints, .on = ON_GPU)
{
    enum {
        SLICES = 32,
        SLICE = 128 * 1024 + 8,
        ENDPOINTS = 3
    };
    size_t total = (size_t)SLICES * SLICE;
    char *buffer = me.rank == 0 ? buffer_filled(total, 1) : buffer_blank(total);
    ucp_ep_h eps[ENDPOINTS];
    void *requests[SLICES];

    for (size_t i = 0; i < ENDPOINTS; i++) {
        eps[i] = new_endpoint(1 - me.rank);
    }
    for (size_t i = 0; i < SLICES; i++) {
        char *slice = buffer + i * SLICE;
        requests[i] = me.rank == 0 ? ucp_tag_send_nbx(eps[i % ENDPOINTS], slice, SLICE, i, PLAIN)
                                   : post_recv(slice, SLICE, i);
    }
    for (size_t i = 0; i < SLICES; i++) {
        AWAIT(requests[i]);
    }
    CHECK_PATTERN(buffer, total, 1);
    for (size_t i = 0; i < ENDPOINTS; i++) {
        CHECK_OK(close_endpoint(eps[i], 0));
    }
}

TEST(gpu, two_workers_in_a_process_read_one_allocation, .on = ON_GPU, .given = GIVEN_WORKER)
{
    ucp_worker_h workers[2] = {me.worker, NULL};
    char *buffer = me.rank == 0 ? buffer_filled(LARGE, 1) : buffer_blank(LARGE);
    for (size_t i = 0; i < COUNT_OF(workers); i++) {
        if (me.rank == 1 && i == 1) {
            me.worker = workers[1] = new_worker();
            publish_address(me.worker);
            buffer_clear(buffer, LARGE);
        }
        BARRIER();
        if (me.rank == 0) {
            me.ep = new_endpoint(1);
            AWAIT(post_send(buffer, LARGE, 1));
            CHECK_OK(close_endpoint(me.ep, 0));
        } else {
            AWAIT(post_recv(buffer, LARGE, 1));
            CHECK_PATTERN(buffer, LARGE, 1);
        }
        BARRIER();
    }
    if (me.rank == 1) {
        ucp_worker_destroy(workers[0]);
    }
}

TEST(gpu, four_ranks_allgather_buffers_of_growing_size, .on = ON_GPU, .ranks = 4)
{
    for (size_t size = 2; size <= 2 * MIB; size *= 4) {
        char *gathered = buffer_blank(4 * size);
        char *mine = gathered + (size_t)me.rank * size;
        void *requests[2 * MAX_RANKS] = {0};

        buffer_fill(mine, size, (size_t)me.rank * size);
        for (size_t rank = 0; rank < 4; rank++) {
            if (rank != (size_t)me.rank) {
                requests[2 * rank] = post_recv(gathered + rank * size, size, rank);
                requests[2 * rank + 1] =
                    ucp_tag_send_nbx(me.eps[rank], mine, size, (ucp_tag_t)me.rank, PLAIN);
            }
        }
        for (size_t i = 0; i < COUNT_OF(requests); i++) {
            AWAIT(requests[i]);
        }
        CHECK_PATTERN(gathered, 4 * size, 0);
        buffer_free(gathered);
    }
}

static void *transfer_without_a_context(void *buffer)
{
    AWAIT(me.rank == 0 ? post_send(buffer, SMALL, 1) : post_recv(buffer, SMALL, 1));
    AWAIT(me.rank == 0 ? post_send(buffer, LARGE, 2) : post_recv(buffer, LARGE, 2));
    CHECK(gpu_current_context() == NULL);
    return NULL;
}

TEST(gpu, a_thread_needs_no_cuda_context_and_is_left_without, .on = ON_GPU, .threaded = true,
     .weft_only = true)
{
    char *buffer = me.rank == 0 ? buffer_filled(LARGE, 1) : buffer_blank(LARGE);
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, NULL, transfer_without_a_context, buffer), 0);
    CHECK_EQ(pthread_join(thread, NULL), 0);
    CHECK_PATTERN(buffer, LARGE, 1);
}

TEST(gpu, after_its_context_fails_its_memory_is_refused_and_the_hosts_still_moves, .on = ON_GPU,
     .weft_only = true, .logs = true)
{
    require_two_gpu_ranks_of_one_host();
    char *device = gpu_alloc(SMALL);
    if (!gpu_is_stand_in()) {
        skip("no fault is provoked on a real card");
    }
    char *host = malloc(LARGE);
    DRIVER(cuStreamWriteValue32_v2, void *, size_t, unsigned, unsigned)(NULL, sizeof(int), 0, 0);
    CHECK(DRIVER(cuCtxSynchronize, void)() != 0);
    if (me.rank == 0) {
        CHECK(UCS_STATUS_IS_ERR(finish(post_send(device, SMALL, 1))));
        buffer_fill(host, LARGE, 2);
    }
    AWAIT(me.rank == 0 ? post_send(host, LARGE, 2) : post_recv(host, LARGE, 2));
    CHECK_PATTERN(host, LARGE, 2);
    free(host);
}
