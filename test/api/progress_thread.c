/* The progress thread as a guest in the application's process. */
#include "harness/absence.h"
#include "harness/child.h"
#include "harness/harness.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define THREAD_TEST(title, ...) TEST(progress_thread, title, .weft_only = true, __VA_ARGS__)
#define ALONE                   .on = ON_DEFAULTS, .ranks = 1

static const char *thread_file(pid_t thread, const char *name)
{
    char path[64];
    snprintf(path, sizeof(path), "/proc/self/task/%d/%s", thread, name);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    const char *text = file_text(fd);
    close(fd);
    return text;
}

/* Zero if the process has none. */
static pid_t progress_thread(void)
{
    DIR *threads = opendir("/proc/self/task");
    CHECK(threads != NULL);
    pid_t found = 0;
    for (struct dirent *entry; (entry = readdir(threads));) {
        pid_t thread = (pid_t)strtol(entry->d_name, NULL, 10);
        found = strcmp(thread_file(thread, "comm"), "weft-progress\n") == 0 ? thread : found;
    }
    closedir(threads);
    return found;
}

static uint64_t status_field(const char *label, int base)
{
    const char *status = thread_file(progress_thread(), "status");
    CHECK_CONTAINS(status, label);
    return strtoull(strstr(status, label) + strlen(label), NULL, base);
}

/* A lone rank has its thread move a message. */
static void use_the_thread(void)
{
    void *receive = post_recv(NULL, 0, 1);
    IDLE_AWAIT(ucp_tag_send_sync_nbx(me.ep, NULL, 0, 1, PLAIN));
    IDLE_AWAIT(receive);
}

/* What it costs. */

static uint64_t sleeps(void)
{
    return status_field("\nvoluntary_ctxt_switches:", 10);
}

/* It looks in a few times before it is sure that the application has gone. */
THREAD_TEST(stops_waking_when_there_is_nothing_to_do, .on = ON_PEERS, .handles_errors = true)
{
    ROUND_TRIP(LARGE);
    void *receive = post_recv(NULL, 0, 1);
    BARRIER();
    IDLE_BARRIER();
    uint64_t first = sleeps();
    for (uint64_t before = 0; sleeps() != before; usleep(200 * 1000)) {
        before = sleeps();
        CHECK(before - first < 50);
    }
    ucp_request_cancel(me.worker, receive);
    CHECK_STATUS(finish(receive), UCS_ERR_CANCELED);
    IDLE_BARRIER();
}

/* So it takes next to nothing from a CPU quota. A busy machine can only lower the figure. */
THREAD_TEST(does_not_spin_for_a_stopped_peer, .on = ON_PEERS)
{
    region_t region = region_open(REGION_MAPPED, SMALL);
    ROUND_TRIP(SMALL);
    pid_t peer = getpid();
    BROADCAST(TARGET, peer);
    if (me.rank == TARGET) {
        raise(SIGSTOP);
    } else {
        char *buffer = buffer_blank(MIB + SMALL);
        IDLE_UNTIL(is_stopped(peer));
        forget(ucp_stream_send_nbx(me.ep, buffer, MIB, PLAIN));
        forget(ucp_get_nbx(me.ep, buffer + MIB, SMALL, region.address, region.rkey, PLAIN));
        void *flushed = ucp_ep_flush_nbx(me.ep, PLAIN);
        clock_t before = clock();
        usleep(300 * 1000);
        CHECK(clock() - before < CLOCKS_PER_SEC / 10);
        CHECK_EQ(kill(peer, SIGCONT), 0);
        IDLE_AWAIT(flushed);
    }
    region_close(&region);
}

THREAD_TEST(is_not_there_when_it_is_turned_off, ALONE, .env = NO_BACKGROUND)
{
    void *receive = post_recv(NULL, 0, 1);
    void *send = ucp_tag_send_sync_nbx(me.ep, NULL, 0, 1, PLAIN);
    CHECK_EQ(progress_thread(), 0);
    CHECK(is_pending(send));
    AWAIT(send);
    AWAIT(receive);
    CHECK(!background().runs && !background().turns);
}

THREAD_TEST(serves_each_of_hundreds_of_workers, ALONE, .given = GIVEN_WORKER, .env = "UCX_TLS=self")
{
    ucp_worker_h own = me.worker, workers[200];
    int threads = running_threads();
    for (size_t i = 0; i < COUNT_OF(workers); i++) {
        publish_address(me.worker = workers[i] = new_worker());
        me.ep = new_endpoint(0);
        use_the_thread();
    }
    for (size_t i = 0; i < COUNT_OF(workers); i++) {
        ucp_worker_destroy(workers[i]);
    }
    IDLE_UNTIL(running_threads() == threads);
    me.worker = own;
    me.ep = NULL;
}

/* Where and how it runs. */

static cpu_set_t one_of(const cpu_set_t *cpus, int index)
{
    cpu_set_t one = {0};
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (CPU_ISSET(cpu, cpus) && index-- == 0) {
            CPU_SET(cpu, &one);
        }
    }
    if (!CPU_COUNT(&one)) {
        skip("it needs two CPUs");
    }
    return one;
}

static cpu_set_t cpus_of(pid_t thread)
{
    cpu_set_t cpus;
    CHECK_EQ(sched_getaffinity(thread, sizeof(cpus), &cpus), 0);
    return cpus;
}

static bool runs_on(cpu_set_t cpus)
{
    use_the_thread();
    cpu_set_t own = cpus_of(progress_thread());
    return CPU_EQUAL(&own, &cpus);
}

static void bind_to(cpu_set_t cpus)
{
    CHECK_EQ(sched_setaffinity(0, sizeof(cpus), &cpus), 0);
}

THREAD_TEST(keeps_to_the_cpus_and_the_priority_of_the_process, ALONE, .given = GIVEN_NOTHING)
{
    cpu_set_t all = cpus_of(0), first = one_of(&all, 0), second = one_of(&all, 1);
    bind_to(first);
    CHECK_EQ(setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + 1), 0);
    start_worker();
    connect_all();
    CHECK(runs_on(first));
    CHECK_EQ(getpriority(PRIO_PROCESS, progress_thread()), getpriority(PRIO_PROCESS, 0));

    bind_to(second);
    IDLE_UNTIL(runs_on(second));
    bind_to(all);
    IDLE_UNTIL(runs_on(all));
}

static void *make_worker_on(void *cpus)
{
    bind_to(*(cpu_set_t *)cpus);
    start_worker();
    connect_all();
    CHECK(runs_on(*(cpu_set_t *)cpus));
    return NULL;
}

THREAD_TEST(follows_its_maker_and_then_the_main_thread, ALONE, .given = GIVEN_NOTHING)
{
    cpu_set_t all = cpus_of(0), first = one_of(&all, 0), second = one_of(&all, 1);
    bind_to(first);
    pthread_t maker;
    CHECK_EQ(pthread_create(&maker, NULL, make_worker_on, &second), 0);
    CHECK_EQ(pthread_join(maker, NULL), 0);
    IDLE_UNTIL(runs_on(first));
}

THREAD_TEST(takes_no_signal, ALONE)
{
    if (setup.emulated) {
        skip("qemu-user keeps a thread's mask to itself");
    }
    use_the_thread();
    uint64_t blocked = status_field("\nSigBlk:", 16);
    for (int number = 1; number <= SIGRTMAX; number++) {
        bool is_libcs = number > SIGSYS && number < SIGRTMIN;
        CHECK(number == SIGKILL || number == SIGSTOP || is_libcs || blocked >> (number - 1) & 1);
    }
}

/* Sandboxes and limits. */

THREAD_TEST(uses_a_lock_where_membarrier_is_denied, ALONE, .given = GIVEN_NOTHING)
{
    deny_call(SYS_membarrier, ANY_ARGUMENT, EPERM);
    start_worker();
    connect_all();
    CHECK(background().takes_lock);
    use_the_thread();
}

THREAD_TEST(turns_to_the_lock_when_membarrier_is_denied_later, ALONE)
{
    use_the_thread();
    deny_call(SYS_membarrier, ANY_ARGUMENT, EPERM);
    IDLE_UNTIL(background().takes_lock);
    use_the_thread();
}

THREAD_TEST(that_cannot_be_started_fails_its_worker_with_the_cause, ALONE, .logs = true)
{
    int descriptors = open_descriptors();
    deny_call(SYS_clone3, ANY_ARGUMENT, EAGAIN);
    deny_call(SYS_clone, ANY_ARGUMENT, EAGAIN);
    ucp_worker_h worker;
    CHECK(ucp_worker_create(me.context, &(ucp_worker_params_t){0}, &worker) != UCS_OK);
    CHECK_LOGGED("ulimit -u");
    CHECK_CONTAINS(log_text(), NO_BACKGROUND);
    CHECK_EQ(open_descriptors(), descriptors);
    use_the_thread();
    die(); /* a leak checker could not start its own */
}

/* Fork and exit. */

/* The thread looks at the worker's descriptors only while it has the worker, so it is held here. */
static _Atomic pid_t thread_to_hold;
static sem_t held, released;

int epoll_wait(int set, struct epoll_event *events, int capacity, int timeout)
{
    static __typeof__(epoll_wait) *_Atomic found;
    __typeof__(epoll_wait) *real = found;
    if (!real) {
        found = real = (__typeof__(real))dlsym(RTLD_NEXT, "epoll_wait");
    }
    if (thread_to_hold && thread_to_hold == gettid()) {
        thread_to_hold = 0;
        sem_post(&held);
        sem_wait(&released);
    }
    return real(set, events, capacity, timeout);
}

static void *matched_receive, *idle_receive;

/* The thread may have finished the first before it was held. */
static void tidy_up_as_a_child(void)
{
    CHECK_EQ(ucp_worker_progress(me.worker), 0);
    ucp_request_cancel(me.worker, matched_receive);
    ucs_status_t status = finish(matched_receive);
    CHECK(status == UCS_ERR_CANCELED || status == UCS_OK);
    ucp_request_cancel(me.worker, idle_receive);
    CHECK_STATUS(finish(idle_receive), UCS_ERR_CANCELED);
    close_all();
    stop_worker();
}

THREAD_TEST(may_have_the_worker_when_the_process_forks, .on = ON_PEERS)
{
    ROUND_TRIP(SMALL);
    char *buffer = buffer_blank(LARGE);
    atomic_bool *ready = (atomic_bool *)stage->mailbox;
    if (me.rank == 1) {
        PROGRESS_UNTIL(*ready);
        SEND(LARGE, 1);
        return;
    }
    sem_init(&held, false, 0);
    sem_init(&released, false, 0);
    matched_receive = post_recv(buffer, LARGE, 1);
    idle_receive = post_recv(NULL, 0, 2);
    thread_to_hold = progress_thread();
    *ready = true;
    sem_wait(&held);
    pid_t child = start_child(tidy_up_as_a_child);
    int status = -1;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    sem_post(&released);

    IDLE_AWAIT(matched_receive);
    CHECK_PATTERN(buffer, LARGE, 1);
    ucp_request_cancel(me.worker, idle_receive);
    CHECK_STATUS(finish(idle_receive), UCS_ERR_CANCELED);
}

/* As a static destructor does, to which the buffer may belong. Its calls still work. */
static void receive_while_exiting(void)
{
    char *buffer = buffer_blank(LARGE);
    void *receive = post_recv(buffer, LARGE, 1);
    IDLE_BARRIER();
    IDLE_BARRIER();
    usleep(50 * 1000);
    CHECK_BLANK(buffer, LARGE);
    AWAIT(receive);
    CHECK_PATTERN(buffer, LARGE, 1);
    leave_together();
}

THREAD_TEST(stops_before_the_exit_handlers_run, .on = ON_PEERS, .given = GIVEN_NOTHING,
            .needs_calls = true)
{
    CHECK(me.rank == 1 || atexit(receive_while_exiting) == 0);
    start_worker();
    connect_all();
    ROUND_TRIP(SMALL);
    if (me.rank == 0) {
        exit(EXIT_SUCCESS);
    }
    IDLE_BARRIER();
    void *send = post_send(buffer_filled(LARGE, 1), LARGE, 1);
    IDLE_BARRIER();
    AWAIT(send);
}
