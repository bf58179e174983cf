/* Workers shared by threads, and callbacks that call the library. Meant for ThreadSanitizer. */
#include "harness/harness.h"

#include <poll.h>
#include <pthread.h>

enum {
    THREADS = 4,
    AM_ID = 1
};

static const size_t sizes[] = {SMALL, 3 * KIB, SMALL, 300 * KIB};

typedef struct {
    pthread_t thread;
    size_t index;
    void (*body)(size_t index);
} task_t;

static void *run_task(void *arg)
{
    task_t *task = arg;
    task->body(task->index);
    return NULL;
}

static void in_threads(void (*body)(size_t index))
{
    task_t tasks[THREADS];
    for (size_t i = 0; i < THREADS; i++) {
        tasks[i] = (task_t){.index = i, .body = body};
        CHECK_EQ(pthread_create(&tasks[i].thread, NULL, run_task, &tasks[i]), 0);
    }
    for (size_t i = 0; i < THREADS; i++) {
        CHECK_EQ(pthread_join(tasks[i].thread, NULL), 0);
    }
}

/* Each thread has a tag of its own, and a partner that is itself where the rank is alone. */
static void exchange_on(ucp_worker_h worker, ucp_ep_h ep, size_t tag, size_t rounds)
{
    for (size_t round = 0; round < rounds; round++) {
        size_t size = sizes[round % COUNT_OF(sizes)];
        char *out = buffer_filled(size, tag + round);
        char *in = buffer_blank(size);
        void *receive = ucp_tag_recv_nbx(worker, in, size, tag, EXACT_TAG, PLAIN);
        void *send = ucp_tag_send_nbx(ep, out, size, tag, PLAIN);
        while (is_pending(receive) || is_pending(send)) {
            give_way(ucp_worker_progress(worker) == 0);
        }
        AWAIT(receive);
        AWAIT(send);
        CHECK_PATTERN(in, size, tag + round);
        buffer_free(out);
        buffer_free(in);
    }
}

static void exchange(size_t index)
{
    exchange_on(me.worker, me.ep, index, 40);
}

TEST(threads, share_a_worker_and_an_endpoint, .on = ON_PEERS | ON_RNDV, .threaded = true)
{
    in_threads(exchange);
}

TEST(threads, share_a_worker_that_talks_to_itself, .on = ON_SELF, .threaded = true, .ranks = 1)
{
    in_threads(exchange);
}

static void connect_exchange_and_close(size_t index)
{
    for (int round = 0; round < 5; round++) {
        ucp_ep_h ep = new_endpoint(1 - me.rank);
        exchange_on(me.worker, ep, index, 2);
        AWAIT(ucp_ep_close_nbx(ep, PLAIN));
    }
}

TEST(threads, create_and_close_endpoints_together, .on = ON_PEERS, .threaded = true,
     .given = GIVEN_WORKER)
{
    in_threads(connect_exchange_and_close);
}

static void live_on_own_worker(size_t index)
{
    ucp_worker_h worker = new_worker();
    ucp_address_t *address;
    size_t length;
    ucp_ep_h ep;
    CHECK_OK(ucp_worker_get_address(worker, &address, &length));
    ucp_ep_params_t params = endpoint_params(address);
    CHECK_OK(ucp_ep_create(worker, &params, &ep));
    ucp_worker_release_address(worker, address);

    ucp_mem_h memh = map_memory(NULL, MIB, UCP_MEM_MAP_ALLOCATE);
    exchange_on(worker, ep, index, 8);
    CHECK_OK(ucp_mem_unmap(me.context, memh));
    ucp_ep_destroy(ep);
    ucp_worker_destroy(worker);
}

TEST(threads, have_a_worker_each_on_one_context, .on = ON_ANY_PATH, .ranks = 1,
     .given = GIVEN_NOTHING)
{
    ucp_params_t params = context_params();
    params.field_mask |= UCP_PARAM_FIELD_MT_WORKERS_SHARED;
    params.mt_workers_shared = 1;
    CHECK_OK(ucp_init(&params, NULL, &me.context));
    in_threads(live_on_own_worker);
}

enum {
    TICKETS = 400
};
static atomic_int tickets_left = TICKETS;
static atomic_int times_seen[TICKETS];

static void probe_and_receive(size_t index)
{
    while (tickets_left > 0) {
        ucp_tag_recv_info_t info;
        ucp_tag_message_h message = ucp_tag_probe_nb(me.worker, 0, ANY_TAG, 1, &info);
        if (!message) {
            progress();
            continue;
        }
        char bytes[SMALL];
        AWAIT(ucp_tag_msg_recv_nbx(me.worker, bytes, SMALL, message, PLAIN));
        CHECK_PATTERN(bytes, SMALL, info.sender_tag);
        CHECK_EQ(times_seen[info.sender_tag]++, 0);
        tickets_left--;
    }
}

TEST(threads, compete_for_probed_messages, .on = ON_PEERS, .threaded = true)
{
    for (ucp_tag_t tag = 0; me.rank == 0 && tag < TICKETS; tag++) {
        SEND(SMALL, tag);
    }
    if (me.rank == 1) {
        in_threads(probe_and_receive);
    }
}

enum {
    INCREMENTS = 50
};
static region_t counter;

static void increment(size_t index)
{
    for (int i = 0; i < INCREMENTS; i++) {
        uint64_t one = 1;
        AWAIT(ucp_atomic_op_nbx(me.ep, UCP_ATOMIC_OP_ADD, &one, 1, counter.address, counter.rkey,
                                WITH_DATATYPE(ucp_dt_make_contig(sizeof(one)))));
        if (i % 10 == 9) {
            AWAIT(index % 2 ? ucp_ep_flush_nbx(me.ep, PLAIN)
                            : ucp_worker_flush_nbx(me.worker, PLAIN));
        }
    }
}

TEST(threads, add_and_flush_together, .on = ON_PEERS, .threaded = true)
{
    uint64_t sum = 0;
    counter = region_open(REGION_MAPPED, sizeof(sum));
    if (me.rank == TARGET) {
        buffer_write(counter.memory, &sum, sizeof(sum));
    }
    BARRIER();
    if (me.rank == 0) {
        in_threads(increment);
    }
    BARRIER();
    if (me.rank == TARGET) {
        buffer_read(&sum, counter.memory, sizeof(sum));
        CHECK_EQ(sum, THREADS * INCREMENTS);
    }
    region_close(&counter);
}

/* A rally played wholly inside callbacks: each receive's callback posts the next receive and sends
 * an active message, whose handler at the peer answers with the next tagged message. */
enum {
    STROKES = 200
};
static atomic_int strokes;

static void serve(void);

static void on_answer(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info,
                      void *user_data)
{
    CHECK_OK(status);
    ucp_request_free(request);
    if (++strokes < STROKES) {
        serve();
    }
}

static void serve(void)
{
    ucp_request_param_t param = {.op_attr_mask =
                                     UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FLAG_NO_IMM_CMPL,
                                 .cb.recv = on_answer};
    CHECK(UCS_PTR_IS_PTR(ucp_tag_recv_nbx(me.worker, NULL, 0, 1, EXACT_TAG, &param)));
    forget(ucp_am_send_nbx(me.ep, AM_ID, NULL, 0, NULL, 0, WITH_FLAGS(UCP_AM_SEND_FLAG_REPLY)));
}

static ucs_status_t answer(void *arg, const void *header, size_t header_length, void *data,
                           size_t length, const ucp_am_recv_param_t *param)
{
    forget(ucp_tag_send_nbx(param->reply_ep, NULL, 0, 1, PLAIN));
    return UCS_OK;
}

static void watch_the_rally(size_t index)
{
    PROGRESS_UNTIL(strokes == STROKES);
}

static void play_rally(void)
{
    ucp_am_handler_param_t handler = {.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID |
                                                    UCP_AM_HANDLER_PARAM_FIELD_CB,
                                      .id = AM_ID,
                                      .cb = answer};
    CHECK_OK(ucp_worker_set_am_recv_handler(me.worker, &handler));
    BARRIER();
    serve();
    in_threads(watch_the_rally);
}

TEST(threads, callbacks_may_call_the_library, .on = ON_PEERS, .threaded = true, .needs_calls = true)
{
    play_rally();
}

TEST(threads, callbacks_may_send_to_their_own_worker, .on = ON_SELF, .threaded = true, .ranks = 1)
{
    play_rally();
}

static atomic_bool is_calling_back, has_polled;

static void wait_for_the_other_poller(void *request, ucs_status_t status,
                                      const ucp_tag_recv_info_t *info, void *user_data)
{
    is_calling_back = true;
    while (!has_polled) {
        give_way(true);
    }
}

static void poll_beside_a_slow_callback(size_t index)
{
    if (index == 0) {
        PROGRESS_UNTIL(is_calling_back);
    } else if (index == 1) {
        while (!is_calling_back) {
            give_way(true);
        }
        CHECK_EQ(ucp_worker_progress(me.worker), 0);
        has_polled = true;
    }
}

TEST(threads, do_not_queue_for_progress_that_is_under_way, .on = ON_SELF, .threaded = true,
     .ranks = 1, .weft_only = true)
{
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK,
                                 .cb.recv = wait_for_the_other_poller};
    void *receive = ucp_tag_recv_nbx(me.worker, NULL, 0, 1, EXACT_TAG, &param);
    void *send = post_send(NULL, 0, 1);
    in_threads(poll_beside_a_slow_callback);
    AWAIT(receive);
    AWAIT(send);
}

/* As in UCXX: one thread progresses and sleeps, and the others only submit and signal. */
static atomic_int submitters_left = THREADS - 1;

static void progress_for_the_others(void)
{
    struct pollfd event = {.events = POLLIN};
    CHECK_OK(ucp_worker_get_efd(me.worker, &event.fd));
    while (submitters_left > 0) {
        if (ucp_worker_progress(me.worker) == 0 && ucp_worker_arm(me.worker) == UCS_OK &&
            submitters_left > 0) {
            poll(&event, 1, -1);
        }
    }
}

static void submit_or_progress(size_t index)
{
    if (index == 0) {
        progress_for_the_others();
        return;
    }
    for (size_t round = 0; round < 20; round++) {
        size_t size = sizes[round % COUNT_OF(sizes)];
        char *buffer = me.rank == 0 ? buffer_filled(size, round) : buffer_blank(size);
        void *request =
            me.rank == 0 ? post_send(buffer, size, index) : post_recv(buffer, size, index);
        CHECK_OK(ucp_worker_signal(me.worker));
        while (is_pending(request)) {
            give_way(true);
        }
        AWAIT(request);
        CHECK_PATTERN(buffer, size, round);
        buffer_free(buffer);
    }
    submitters_left--;
    CHECK_OK(ucp_worker_signal(me.worker));
}

TEST(threads, submit_while_another_sleeps_on_the_worker, .on = ON_PEERS, .threaded = true,
     .wakes_up = true)
{
    in_threads(submit_or_progress);
}
