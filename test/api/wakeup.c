/* Sleeping on a worker. A lost wake-up shows as a test that never ends. */
#include "harness/harness.h"

#include <dlfcn.h>
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/epoll.h>
#include <sys/resource.h>

enum {
    FOREVER = -1,
    QUIET_MS = 50
};

static bool is_readable_within(int milliseconds)
{
    struct pollfd event = {.events = POLLIN};
    CHECK_OK(ucp_worker_get_efd(me.worker, &event.fd));
    return poll(&event, 1, milliseconds) == 1;
}

/* Returns false if there is work to do first. */
static bool arm(void)
{
    if (ucp_worker_progress(me.worker) != 0) {
        return false;
    }
    ucs_status_t status = ucp_worker_arm(me.worker);
    CHECK(status == UCS_OK || status == UCS_ERR_BUSY);
    return status == UCS_OK;
}

#define SLEEP_UNTIL(condition)                                                                     \
    do {                                                                                           \
        HERE();                                                                                    \
        while (!(condition)) {                                                                     \
            if (arm() && !(condition)) {                                                           \
                is_readable_within(FOREVER);                                                       \
            }                                                                                      \
        }                                                                                          \
    } while (0)

static void sleep_through(void *operation)
{
    SLEEP_UNTIL(!is_pending(operation));
    AWAIT(operation);
}

static void transfer_asleep(int sender, size_t size, ucp_tag_t tag)
{
    char *buffer = me.rank == sender ? buffer_filled(size, tag) : buffer_blank(size);
    sleep_through(me.rank == sender ? post_send(buffer, size, tag) : post_recv(buffer, size, tag));
    CHECK_PATTERN(buffer, size, tag);
    buffer_free(buffer);
}

/* Leaves the worker armed, with no event left over from earlier traffic. */
static void settle(void)
{
    int wake_ups = 0;
    while (!arm() || (is_readable_within(QUIET_MS) && ++wake_ups)) {
        CHECK(wake_ups < 20);
    }
}

TEST(wakeup, an_idle_worker_is_quiet_until_a_message_comes, .on = ON_PEERS, .wakes_up = true)
{
    ROUND_TRIP(LARGE);
    BARRIER();
    settle();
    IDLE_BARRIER();
    if (me.rank == 1) {
        CHECK(is_readable_within(FOREVER));
    }
    TRANSFER(SMALL, 1);
}

static long times_woken(void)
{
    struct rusage usage;
    CHECK_EQ(getrusage(RUSAGE_SELF, &usage), 0);
    return usage.ru_nvcsw;
}

/* Wake-ups are counted, as they do not depend on the load. Connecting leaves a few timers to run.
 */
TEST(wakeup, no_thread_of_an_idle_process_keeps_waking, .on = ON_PEERS, .wakes_up = true,
     .weft_only = true, .handles_errors = true)
{
    ROUND_TRIP(LARGE);
    BARRIER();
    settle();
    long before = times_woken();
    CHECK(!is_readable_within(4 * QUIET_MS));
    CHECK(times_woken() - before <= 8);
    IDLE_BARRIER();
}

TEST(wakeup, sleepers_connect_and_move_every_size, .on = ON_PEERS | ON_RNDV | ON_GPU,
     .wakes_up = true)
{
    static const size_t sizes[] = TYPICAL_SIZES;
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        transfer_asleep(0, sizes[i], i);
        transfer_asleep(1, sizes[i], i);
    }
    sleep_through(ucp_ep_flush_nbx(me.ep, PLAIN));
}

TEST(wakeup, none_is_lost_in_thousands_of_jittered_round_trips, .on = ON_PEERS, .wakes_up = true)
{
    uint64_t random = 1 + (uint64_t)me.rank;
    ucp_tag_t messages = is_full_run() && !setup_is("rc_verbs") ? 2000000 : 6000;
    for (ucp_tag_t trip = 0; trip < messages; trip++) {
        /* So that messages come at every step of the other side's falling asleep. */
        double resume = now() + 1e-9 * (next_random(&random) % (1U << trip % 16));
        while (now() < resume) {
        }
        transfer_asleep((int)(trip % 2), SMALL, trip);
    }
}

TEST(wakeup, a_sender_asleep_on_a_full_path_wakes_when_it_drains, .on = ON_PEERS, .wakes_up = true,
     .env = "UCX_RNDV_THRESH=inf WEFT_UNEXPECTED_BUDGET=4M", .unaided = true)
{
    enum {
        COUNT = 4000,
        SIZE = 4000
    };
    ROUND_TRIP(SMALL);
    BARRIER();
    IDLE_BARRIER();
    if (me.rank == 1) {
        IDLE_BARRIER();
        for (size_t i = 0; i < COUNT; i++) {
            transfer_asleep(0, SIZE, i);
        }
        return;
    }
    static void *sends[COUNT];
    char *buffer = buffer_filled(COUNT + SIZE, 0);
    for (size_t i = 0; i < COUNT; i++) {
        sends[i] = post_send(buffer + i, SIZE, i);
    }
    progress_a_while();
    CHECK(is_pending(sends[COUNT - 1]));
    IDLE_BARRIER();
    for (size_t i = 0; i < COUNT; i++) {
        sleep_through(sends[i]);
    }
}

TEST(wakeup, a_sleeping_target_serves_remote_access, .on = ON_PEERS, .wakes_up = true,
     .unaided = true)
{
    region_t region = region_open(REGION_MAPPED, LARGE);
    if (me.rank == 0) {
        char *buffer = buffer_blank(LARGE);
        sleep_through(
            ucp_put_nbx(me.ep, buffer_filled(LARGE, 1), LARGE, region.address, region.rkey, PLAIN));
        sleep_through(ucp_ep_flush_nbx(me.ep, PLAIN));
        sleep_through(ucp_get_nbx(me.ep, buffer, LARGE, region.address, region.rkey, PLAIN));
        CHECK_PATTERN(buffer, LARGE, 1);
    }
    transfer_asleep(0, SMALL, 1);
    region_close(&region);
}

TEST(wakeup, a_peers_death_wakes_the_sleeper, .on = ON_PEERS, .wakes_up = true, .logs = true,
     .handles_errors = true, .weft_only = true)
{
    ROUND_TRIP(SMALL);
    BARRIER();
    if (me.rank == 1) {
        die();
    }
    SLEEP_UNTIL(me.error.calls == 1);
    CHECK(is_connection_error(me.error.status));
}

TEST(wakeup, a_message_to_oneself_keeps_the_worker_awake, .on = ON_SELF, .ranks = 1,
     .wakes_up = true, .weft_only = true)
{
    char *buffer = buffer_blank(LARGE);
    void *receive = post_recv(buffer, LARGE, 1);
    sleep_through(post_send(buffer_filled(LARGE, 1), LARGE, 1));
    sleep_through(receive);
    CHECK_PATTERN(buffer, LARGE, 1);
}

TEST(wakeup, wait_returns_for_a_message, .on = ON_PEERS, .wakes_up = true)
{
    if (me.rank == 0) {
        SEND(SMALL, 1);
        return;
    }
    while (!has_arrived(1)) {
        if (ucp_worker_progress(me.worker) == 0) {
            CHECK_OK(ucp_worker_wait(me.worker));
        }
    }
    RECEIVE(SMALL, 1);
}

TEST(wakeup, a_signal_makes_one_arm_busy, .on = ON_DEFAULTS, .ranks = 1, .wakes_up = true)
{
    settle();
    CHECK_OK(ucp_worker_signal(me.worker));
    CHECK_OK(ucp_worker_signal(me.worker));
    CHECK(is_readable_within(0));
    CHECK_STATUS(ucp_worker_arm(me.worker), UCS_ERR_BUSY);
    CHECK_OK(ucp_worker_arm(me.worker));
    CHECK(!is_readable_within(0));
}

static void *signal_worker(void *signalled)
{
    *(atomic_bool *)signalled = true;
    CHECK_OK(ucp_worker_signal(me.worker));
    return NULL;
}

TEST(wakeup, a_signal_from_another_thread_ends_a_wait, .on = ON_DEFAULTS, .ranks = 1,
     .wakes_up = true)
{
    for (int round = 0; round < 100; round++) {
        atomic_bool signalled = false;
        pthread_t thread;
        CHECK_EQ(pthread_create(&thread, NULL, signal_worker, &signalled), 0);
        while (!signalled) {
            if (ucp_worker_progress(me.worker) == 0) {
                CHECK_OK(ucp_worker_wait(me.worker));
            }
        }
        CHECK_EQ(pthread_join(thread, NULL), 0);
    }
}

TEST(wakeup, events_go_to_the_applications_own_epoll_set, .on = ON_PEERS, .wakes_up = true,
     .given = GIVEN_WORKER)
{
    ucp_worker_params_t params = {.field_mask = UCP_WORKER_PARAM_FIELD_EVENT_FD |
                                                UCP_WORKER_PARAM_FIELD_USER_DATA,
                                  .event_fd = epoll_create1(EPOLL_CLOEXEC),
                                  .user_data = &me};
    replace_worker(&params);
    connect_all();
    ROUND_TRIP(SMALL);
    BARRIER();

    while (!arm()) {
    }
    IDLE_BARRIER();
    if (me.rank == 1) {
        struct epoll_event event;
        CHECK_EQ(epoll_wait(params.event_fd, &event, 1, FOREVER), 1);
        CHECK(event.data.ptr == &me);
    }
    TRANSFER(SMALL, 1);
}

TEST(wakeup, a_destroyed_worker_leaves_the_applications_epoll_set, .on = ON_DEFAULTS, .ranks = 1,
     .wakes_up = true, .given = GIVEN_WORKER, .weft_only = true)
{
    ucp_worker_params_t params = {.field_mask = UCP_WORKER_PARAM_FIELD_EVENT_FD,
                                  .event_fd = epoll_create1(EPOLL_CLOEXEC)};
    replace_worker(&params);
    int own;
    CHECK_OK(ucp_worker_get_efd(me.worker, &own));
    int copy = dup(own);
    stop_worker();

    /* The set knows an entry by its number and its file, so both must be as they were. */
    CHECK_EQ(dup2(copy, own), own);
    CHECK(epoll_ctl(params.event_fd, EPOLL_CTL_DEL, own, NULL) < 0 && errno == ENOENT);
}

TEST(wakeup, waiting_on_memory_ends_when_a_put_lands, .on = ON_PEERS, .wakes_up = true)
{
    region_t region = region_open(REGION_ALLOCATED, 8);
    if (me.rank == 0) {
        AWAIT(ucp_put_nbx(me.ep, "!", 1, region.address, region.rkey, PLAIN));
        CHECK_OK(flush());
    }
    while (me.rank == TARGET && *(volatile char *)region.memory != '!') {
        ucp_worker_wait_mem(me.worker, region.memory);
        progress();
    }
    region_close(&region);
}

/* A worker that spins before it sleeps must read the clock, which is where this test stops it. */
static _Thread_local bool stops_at_clock;
static sem_t stopped, resumed;

int clock_gettime(clockid_t clock, struct timespec *time)
{
    static __typeof__(clock_gettime) *_Atomic found;
    __typeof__(clock_gettime) *real = found;
    if (!real) {
        found = real = (__typeof__(real))dlsym(RTLD_NEXT, "clock_gettime");
    }
    if (stops_at_clock) {
        stops_at_clock = false;
        sem_post(&stopped);
        sem_wait(&resumed);
    }
    return real(clock, time);
}

static void *wait_and_stop_at_clock(void *unused)
{
    for (stops_at_clock = true; stops_at_clock;) {
        CHECK_OK(ucp_worker_wait(me.worker));
    }
    return NULL;
}

TEST(wakeup, a_thread_that_spins_before_it_sleeps_holds_up_no_other, .on = ON_SM, .wakes_up = true,
     .threaded = true, .weft_only = true)
{
    ROUND_TRIP(SMALL);
    BARRIER();
    pthread_t waiter = 0;
    if (me.rank == 0) {
        sem_init(&stopped, false, 0);
        sem_init(&resumed, false, 0);
        CHECK_EQ(pthread_create(&waiter, NULL, wait_and_stop_at_clock, NULL), 0);
        sem_wait(&stopped);
    }
    ROUND_TRIP(SMALL);
    if (me.rank == 0) {
        CHECK_OK(ucp_worker_signal(me.worker));
        sem_post(&resumed);
        CHECK_EQ(pthread_join(waiter, NULL), 0);
    }
}
