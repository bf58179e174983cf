/* Many honest callers. Rank 0 answers, and rank 1 has a worker for each caller. The program holds
 * its own copy of wire-up, compiled to count the basic blocks that it runs. */
#include "site.h"

#include <signal.h>

enum {
    USUAL = 100,
    MANY = 10 * USUAL
};

static _Atomic uint64_t steps;

void __sanitizer_cov_trace_pc(void);

void __sanitizer_cov_trace_pc(void)
{
    atomic_fetch_add_explicit(&steps, 1, memory_order_relaxed);
}

typedef struct {
    ucp_worker_h worker;
    void *send;
} caller_t;

static caller_t callers[MANY];
static server_t server;

static void accept_at_once(ucp_conn_request_h request, void *unused)
{
    accept_request(request);
}

static void open_for_callers(bool by_listener, rlim_t descriptors_at_rank_0)
{
    set_limit(RLIMIT_NOFILE, me.rank == 0 ? descriptors_at_rank_0 : 10 * MANY);
    start_worker();
    if (me.rank == 0 && by_listener) {
        CHECK_OK(
            listen_with(&server, 0,
                        (ucp_listener_params_t){.field_mask = UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
                                                .conn_handler.cb = accept_at_once}));
    }
    IDLE_BROADCAST(0, server.port);
    for (int i = 0; me.rank == 1 && i < MANY; i++) {
        callers[i].worker = new_worker();
    }
    DOZING_BARRIER();
}

static void call(int first, int end)
{
    static uint64_t numbers[MANY];
    ucp_worker_h own = me.worker;
    for (int i = first; i < end; i++) {
        numbers[i] = (uint64_t)i;
        me.worker = callers[i].worker;
        ucp_ep_h ep = server.port ? dial(server.port, 0) : new_endpoint(0);
        callers[i].send = ucp_tag_send_nbx(ep, &numbers[i], sizeof(numbers[i]), numbers[i], PLAIN);
    }
    me.worker = own;
}

static void await_calls(int first, int end)
{
    for (int i = first; i < end; i++) {
        if (me.rank == 0) {
            uint64_t number;
            AWAIT(post_recv(&number, sizeof(number), (ucp_tag_t)i));
            CHECK_EQ(number, i);
            continue;
        }
        while (is_pending(callers[i].send)) {
            give_way(!ucp_worker_progress(callers[i].worker));
        }
        AWAIT(callers[i].send);
    }
}

static void send_callers_home(void)
{
    CHECK_EQ(me.error.calls, 0);
    stop_server(&server);
    /* Otherwise each caller in turn would wait for its last words to be acknowledged. */
    if (me.rank == 0) {
        stop_worker();
    }
    IDLE_BARRIER();
    for (int i = 0; me.rank == 1 && i < MANY; i++) {
        ucp_worker_destroy(callers[i].worker);
    }
    DOZING_BARRIER();
}

/* Rank 0 stands still while they call, and its application is busy elsewhere for longer. */
static void check_all_connect_at_once(const char *transport, bool by_listener)
{
    open_for_callers(by_listener, (by_listener ? 2 : 1) * MANY + 100);
    pid_t answerer = pid_of(0);
    if (me.rank == 1) {
        CHECK_EQ(kill(answerer, SIGSTOP), 0);
        call(0, MANY);
        doze_for(0.3);
        CHECK_EQ(kill(answerer, SIGCONT), 0);
    }
    if (me.rank == 1 && !by_listener) {
        await_calls(0, MANY);
    }
    IDLE_BARRIER();
    if (me.rank == 0 || by_listener) {
        await_calls(0, MANY);
    }
    ucp_worker_h own = me.worker;
    for (int i = 0; me.rank == 1 && i < MANY; i++) {
        me.worker = callers[i].worker;
        CHECK_CARRIED_BY(transport, sizeof(uint64_t));
    }
    me.worker = own;
    send_callers_home();
}

TEST(burst, a_thousand_local_callers_connect_at_once_for_a_descriptor_each, STAGED)
{
    check_all_connect_at_once("sm", false);
}

TEST(burst, a_thousand_tcp_callers_connect_at_once_for_a_descriptor_each, STAGED,
     .env = "UCX_TLS=tcp")
{
    check_all_connect_at_once("tcp", false);
}

TEST(burst, a_thousand_clients_of_a_listener_connect_at_once, STAGED)
{
    check_all_connect_at_once("sm", true);
}

typedef struct {
    uint64_t steps, bytes;
} cost_t;

/* One at a time, so that no count depends on how busy the machine is. */
static cost_t cost_of_calls(int first, int end)
{
    cost_t before = {steps, bytes_allocated()};
    BARRIER();
    for (int i = first; i < end; i++) {
        if (me.rank == 1) {
            call(i, i + 1);
        }
        await_calls(i, i + 1);
    }
    BARRIER();
    return (cost_t){steps - before.steps, bytes_allocated() - before.bytes};
}

static void check_cost_is_linear(bool by_listener)
{
    open_for_callers(by_listener, 2 * MANY);
    cost_t usual = cost_of_calls(0, USUAL), rest = cost_of_calls(USUAL, MANY);
    cost_t many = {usual.steps + rest.steps, usual.bytes + rest.bytes};
    if (!usual.steps || !usual.bytes || many.steps > 15 * usual.steps ||
        many.bytes > 15 * usual.bytes) {
        FAIL("%d callers took %zu steps and %zu bytes, but %d took %zu and %zu", USUAL,
             (size_t)usual.steps, (size_t)usual.bytes, MANY, (size_t)many.steps,
             (size_t)many.bytes);
    }
    send_callers_home();
}

TEST(burst, ten_times_the_local_callers_cost_ten_times_as_much, STAGED)
{
    check_cost_is_linear(false);
}

TEST(burst, ten_times_the_clients_of_a_listener_cost_ten_times_as_much, STAGED,
     .env = "UCX_TLS=tcp")
{
    check_cost_is_linear(true);
}
