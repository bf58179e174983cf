#include "rank.h"

#include "../api/harness/gpu.h"
#include "../chaos/process.h"

#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum {
    REQUESTS_MAX = 256,
    MEETINGS_PER_ATTEMPT = 100,
    /* One rank may still hold the link that the other has lost, and spend an attempt on it. */
    ATTEMPTS_PER_FAULT = 2,
};

board_t *board;
int rank, attempt;
ucp_context_h context;
ucp_worker_h worker;
ucp_ep_h ep;

static void *requests[REQUESTS_MAX];
static payload_t *buffers[REQUESTS_MAX];
static int request_count, buffer_count;

static unsigned faults_so_far(void)
{
    const plan_t *own = &board->ranks[rank].plan, *other = &board->ranks[!rank].plan;
    return (own->mode == FAIL_SITE ? own->faults : 0) +
           (other->mode == FAIL_SITE ? other->faults : 0);
}

void check_fault_explains(const char *file, int line, ucs_status_t status)
{
    static unsigned failures;
    if (++failures > faults_so_far())
        check_fail(file, line, "\"%s\" after %u faults and %u failures", ucs_status_string(status),
                   faults_so_far(), failures - 1);
}

static void tell_other(void)
{
    eventfd_write(board->ranks[!rank].bell, 1);
}

static bool is_good(void)
{
    return board->ranks[0].gave_up < attempt && board->ranks[1].gave_up < attempt;
}

bool expect_ok(ucs_status_t status)
{
    if (status != UCS_OK && is_good()) {
        if (attempt > ATTEMPTS_PER_FAULT * (int)faults_so_far())
            FAIL("attempt %d, after %u faults, got \"%s\" near line %d of the scenario", attempt,
                 faults_so_far(), ucs_status_string(status), board->ranks[rank].line);
        board->ranks[rank].gave_up = attempt;
        tell_other();
    }
    return is_good();
}

/* It sleeps with no time limit, so a wake-up that is lost shows as a hang. */
static void progress_or_sleep(void)
{
    if (ucp_worker_progress(worker) || ucp_worker_arm(worker) != UCS_OK)
        return;
    struct pollfd fds[] = {{board->ranks[rank].bell, POLLIN, 0}, {-1, POLLIN, 0}};
    CHECK_OK(ucp_worker_get_efd(worker, &fds[1].fd));
    eventfd_t rings;
    if (poll(fds, 2, -1) > 0 && fds[0].revents)
        eventfd_read(fds[0].fd, &rings);
}

bool wait_at(int line, bool (*truth)(void))
{
    board->ranks[rank].line = line;
    while (is_good() && !truth())
        progress_or_sleep();
    return is_good();
}

void started(ucs_status_ptr_t request)
{
    CHECK(request_count < REQUESTS_MAX);
    if (UCS_PTR_IS_PTR(request))
        requests[request_count++] = request;
    else
        expect_ok(UCS_PTR_STATUS(request));
}

static bool all_ended(void)
{
    for (int i = request_count; i--;) {
        ucs_status_t status = ucp_request_check_status(requests[i]);
        if (status != UCS_INPROGRESS) {
            ucp_request_free(requests[i]);
            requests[i] = requests[--request_count];
            expect_ok(status);
        }
    }
    return !request_count;
}

bool finish_at(int line)
{
    return wait_at(line, all_ended);
}

static bool other_has_come(void)
{
    return board->ranks[!rank].meetings >= board->ranks[rank].meetings;
}

bool meet_at(int line)
{
    board->ranks[rank].meetings++;
    tell_other();
    return wait_at(line, other_has_come);
}

/* Unlike a scenario's meetings, this one takes place whatever has failed. */
static void meet_before(int next_attempt)
{
    board->ranks[rank].meetings = next_attempt * MEETINGS_PER_ATTEMPT;
    tell_other();
    while (!other_has_come())
        progress_or_sleep();
}

payload_t *new_buffer(size_t length, layout_t layout, bool on_gpu)
{
    CHECK(buffer_count < REQUESTS_MAX);
    return buffers[buffer_count++] = payload_new(length, layout, on_gpu);
}

static void handle_error(void *unused, ucp_ep_h failed, ucs_status_t status)
{
    if (ep)
        expect_ok(status);
}

ucp_ep_params_t with_handler(ucp_ep_params_t params)
{
    params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
    params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
    params.err_handler.cb = handle_error;
    return params;
}

static ucs_status_t close_endpoint(ucp_ep_h closing, unsigned flags)
{
    ucs_status_ptr_t request = ucp_ep_close_nbx(
        closing, &(ucp_request_param_t){.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS, .flags = flags});
    if (UCS_PTR_IS_ERR(request))
        return UCS_PTR_STATUS(request);
    started(request);
    return UCS_OK;
}

/* After a failure, cancelling and closing by force must end every request. */
static void clean_up(ucp_ep_h closing)
{
    board->ranks[rank].line = 0;
    for (int i = 0; i < request_count; i++)
        ucp_request_cancel(worker, requests[i]);
    if (closing)
        PERSIST(close_endpoint(closing, is_good() ? 0 : UCP_EP_CLOSE_FLAG_FORCE));
    while (!all_ended())
        progress_or_sleep();
    while (buffer_count)
        payload_retire(buffers[--buffer_count]);
}

static bool make_attempt(const scenario_t *scenario)
{
    if (scenario->run())
        MEET();
    /* Closing an endpoint that a listener made fails its partner, so both let go of theirs first.
     */
    ucp_ep_h closing = ep;
    ep = NULL;
    MEET();
    clean_up(closing);
    meet_before(attempt + 1);
    return is_good();
}

static void start_worker(void)
{
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                           .features = UCP_FEATURE_TAG | UCP_FEATURE_AM | UCP_FEATURE_STREAM |
                                       UCP_FEATURE_RMA | UCP_FEATURE_AMO64 | UCP_FEATURE_WAKEUP};
    PERSIST(ucp_init(&params, NULL, &context));
    PERSIST(ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker));
    ucp_worker_attr_t attr = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    PERSIST(ucp_worker_query(worker, &attr));
    CHECK(attr.address_length <= sizeof(board->ranks[rank].address));
    memcpy(board->ranks[rank].address, attr.address, attr.address_length);
    ucp_worker_release_address(worker, attr.address);
}

/* A thread that has been joined stays in the list for a moment. */
static void check_threads(int expected)
{
    board->ranks[rank].line = -1;
    while (count_entries("/proc/self/task") != expected)
        usleep(100);
}

void rank_run(board_t *shared, int number, const scenario_t *scenario)
{
    board = shared;
    rank = number;
    snprintf(check_name, sizeof(check_name), "rank %d", rank);
    if (board->gpu)
        gpu_start();
    int descriptors = count_entries("/proc/self/fd"), threads = count_entries("/proc/self/task");
    shim_follow(&board->ranks[rank].plan);

    start_worker();
    meet_before(attempt = 1);
    while (!make_attempt(scenario))
        attempt++;
    ucp_worker_destroy(worker);
    ucp_cleanup(context);
    payload_free_retired();

    CHECK_EQ(shim_report_leaks(), 0);
    if (!board->gpu) { /* the driver has its own */
        CHECK_EQ(count_entries("/proc/self/fd"), descriptors);
        check_threads(threads);
    }
    _exit(0);
}
