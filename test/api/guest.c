/* The library lives in other people's processes, and must leave them as it found them. That it
 * prints nothing is checked in every test. */
#include "harness/child.h"
#include "harness/harness.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>

enum {
    DESCRIPTORS_SEARCHED = 1024
};

static void use_the_library(void)
{
    start_worker();
    connect_all();
    ROUND_TRIP(SMALL);
    ROUND_TRIP(LARGE);
    region_t region = region_open(REGION_ALLOCATED, MIB);
    region_close(&region);
}

TEST(guest, no_descriptor_or_thread_is_left, .on = ON_PEERS, .given = GIVEN_NOTHING,
     .weft_only = true, .wakes_up = true)
{
    if (UNDER_THREAD_SANITIZER) {
        skip("ThreadSanitizer starts a thread of its own");
    }
    int descriptors = open_descriptors();
    int threads = running_threads();
    for (int round = 0; round < 3; round++) {
        use_the_library();
        leave_together();
        CHECK_EQ(open_descriptors(), descriptors);
        while (running_threads() > threads) {
            give_way(true); /* A thread stays listed for a moment after it has been joined. */
        }
    }
}

static int inheritable_descriptors(void)
{
    int count = 0;
    for (int fd = 0; fd < DESCRIPTORS_SEARCHED; fd++) {
        count += fcntl(fd, F_GETFD) == 0;
    }
    return count;
}

TEST(guest, descriptors_close_on_exec, .on = ON_PEERS, .given = GIVEN_NOTHING, .weft_only = true,
     .wakes_up = true)
{
    int before = inheritable_descriptors();
    use_the_library();
    CHECK_EQ(inheritable_descriptors(), before);
}

TEST(guest, signal_dispositions_and_the_mask_are_unchanged, .on = ON_PEERS, .given = GIVEN_NOTHING,
     .weft_only = true)
{
    struct sigaction before[NSIG] = {0};
    sigset_t mask_before;
    sigset_t mask_after;
    pthread_sigmask(SIG_BLOCK, NULL, &mask_before);
    for (int number = 1; number < NSIG; number++) {
        sigaction(number, NULL, &before[number]);
    }

    use_the_library();

    pthread_sigmask(SIG_BLOCK, NULL, &mask_after);
    for (int number = 1; number < NSIG; number++) {
        struct sigaction after = {0};
        sigaction(number, NULL, &after);
        CHECK(after.sa_handler == before[number].sa_handler);
        CHECK_EQ(sigismember(&mask_after, number), sigismember(&mask_before, number));
    }
}

/* A signal that the application blocks, in order to wait for it, must reach no other thread. */
TEST(guest, the_service_thread_takes_no_signal, .on = ON_DEFAULTS, .weft_only = true)
{
    sigset_t user_signal;
    sigemptyset(&user_signal);
    sigaddset(&user_signal, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &user_signal, NULL);
    kill(getpid(), SIGUSR1);
    ROUND_TRIP(SMALL);
    CHECK_EQ(sigwaitinfo(&user_signal, NULL), SIGUSR1);
}

TEST(guest, a_process_may_exit_with_everything_open, .on = ON_PEERS | ON_GPU, .weft_only = true)
{
    ROUND_TRIP(LARGE);
    BARRIER();
    exit(EXIT_SUCCESS);
}

typedef enum {
    MAPPED_OVER,
    UNMAPPED,
    UNMAPPED_BY_SYSTEM_CALL,
    MOVED_OVER,
    DISCARDED,
    RENEWALS
} renewal_t;

static char *map_anonymous(char *at)
{
    char *memory = mmap(at, LARGE, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | (at ? MAP_FIXED : 0), -1, 0);
    CHECK(memory != MAP_FAILED);
    return memory;
}

/* Puts other pages at the buffer's address. */
static void renew(char *buffer, renewal_t how)
{
    if (how == MOVED_OVER) {
        CHECK(mremap(map_anonymous(NULL), LARGE, LARGE, MREMAP_MAYMOVE | MREMAP_FIXED, buffer) ==
              buffer);
    } else if (how == DISCARDED) {
        CHECK_EQ(madvise(buffer, LARGE, MADV_DONTNEED), 0);
    } else {
        CHECK(how != UNMAPPED || munmap(buffer, LARGE) == 0);
        CHECK(how != UNMAPPED_BY_SYSTEM_CALL || syscall(SYS_munmap, buffer, LARGE) == 0);
        map_anonymous(buffer);
    }
}

TEST(guest, new_memory_at_an_old_address_sends_new_contents, .on = ON_ANY_PROTOCOL)
{
    ROUND_TRIP(SMALL); /* so that connecting maps nothing while the address is free */
    char *buffer = map_anonymous(NULL);
    for (ucp_tag_t tag = 0; tag <= RENEWALS; tag++) {
        if (tag > 0) {
            renew(buffer, (renewal_t)(tag - 1));
        }
        if (me.rank == 0) {
            buffer_fill(buffer, LARGE, tag);
        }
        AWAIT(me.rank == 0 ? post_send(buffer, LARGE, tag) : post_recv(buffer, LARGE, tag));
        CHECK_PATTERN(buffer, LARGE, tag);
    }
    munmap(buffer, LARGE);
}

static void do_nothing(void)
{
}

static void talk_to_oneself_on_a_new_context(void)
{
    static stage_t own_stage;
    stage = &own_stage;
    me = (world_t){.ranks = 1};
    start_worker();
    connect_all();
    SEND(SMALL, 1);
    RECEIVE(SMALL, 1);
    close_all();
    stop_worker();
}

TEST(guest, a_child_forked_in_mid_transfer_does_no_harm, .on = ON_PEERS, .weft_only = true)
{
    ROUND_TRIP(SMALL);
    char *buffer = me.rank == 0 ? buffer_filled(LARGE, 1) : buffer_blank(LARGE);
    void *request = me.rank == 0 ? post_send(buffer, LARGE, 1) : post_recv(buffer, LARGE, 1);

    run_in_child(do_nothing);
    if (setup.emulated || UNDER_THREAD_SANITIZER) {
        skip("qemu-user and ThreadSanitizer abort when the child of a threaded process starts a "
             "thread");
    }
    run_in_child(talk_to_oneself_on_a_new_context);

    AWAIT(request);
    CHECK_PATTERN(buffer, LARGE, 1);
    ROUND_TRIP(LARGE);
}

static region_t inherited_region;
static void *inherited_request;

#define CHECK_NOT_THE_CHILDS(status)                                                               \
    (CHECK_STATUS(status, UCS_ERR_INVALID_PARAM), CHECK_LOGGED("fork"))

static void call_on_what_is_the_parents(void)
{
    const region_t *region = &inherited_region;
    uint64_t word = 0;
    size_t length;
    void *pointer;
    ucp_tag_recv_info_t info;
    CHECK_NOT_THE_CHILDS(refusal(post_send(&word, sizeof(word), 1)));
    CHECK_NOT_THE_CHILDS(refusal(post_send(buffer_blank(LARGE), LARGE, 1)));
    CHECK_NOT_THE_CHILDS(refusal(post_recv(&word, sizeof(word), 1)));
    CHECK_NOT_THE_CHILDS(refusal(ucp_am_send_nbx(me.ep, 1, NULL, 0, NULL, 0, PLAIN)));
    CHECK_NOT_THE_CHILDS(refusal(ucp_stream_send_nbx(me.ep, &word, 1, PLAIN)));
    CHECK_NOT_THE_CHILDS(refusal(ucp_stream_recv_nbx(me.ep, &word, 1, &length, PLAIN)));
    CHECK_NOT_THE_CHILDS(ucp_put(me.ep, &word, 1, region->address, region->rkey));
    CHECK_NOT_THE_CHILDS(ucp_get(me.ep, &word, 1, region->address, region->rkey));
    CHECK_NOT_THE_CHILDS(ucp_atomic_fadd64(me.ep, 1, region->address, region->rkey, &word));
    CHECK_NOT_THE_CHILDS(ucp_ep_flush(me.ep));
    CHECK_NOT_THE_CHILDS(ucp_worker_flush(me.worker));
    CHECK_NOT_THE_CHILDS(ucp_worker_fence(me.worker));
    CHECK_NOT_THE_CHILDS(ucp_worker_arm(me.worker));
    CHECK_NOT_THE_CHILDS(ucp_worker_wait(me.worker));
    CHECK_NOT_THE_CHILDS(ucp_worker_signal(me.worker));
    CHECK_NOT_THE_CHILDS(me.rank == TARGET
                             ? ucp_rkey_pack(me.context, region->memh, &pointer, &length)
                             : ucp_rkey_ptr(region->rkey, region->address, &pointer));
    CHECK(!ucp_tag_probe_nb(me.worker, 0, ANY_TAG, 1, &info));
    CHECK_EQ(ucp_worker_progress(me.worker), 0);

    ucp_ep_h ep;
    ucp_worker_h worker;
    ucp_listener_h listener;
    ucp_mem_h memh;
    ucp_ep_params_t to_peer = endpoint_params(stage->ranks[1 - me.rank].address);
    ucp_mem_map_params_t nothing = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_LENGTH};
    CHECK_NOT_THE_CHILDS(ucp_ep_create(me.worker, &to_peer, &ep));
    CHECK_NOT_THE_CHILDS(ucp_listener_create(me.worker, &(ucp_listener_params_t){0}, &listener));
    CHECK_NOT_THE_CHILDS(ucp_worker_create(me.context, &(ucp_worker_params_t){0}, &worker));
    CHECK_NOT_THE_CHILDS(ucp_mem_map(me.context, &nothing, &memh));
}

/* What exit handlers do. It is no error, so nothing is logged. */
static void release_what_is_the_parents(void)
{
    size_t logged = strlen(log_text());
    ucp_request_cancel(me.worker, inherited_request);
    CHECK_STATUS(finish(inherited_request), UCS_ERR_CANCELED);
    if (me.rank == TARGET) {
        CHECK_OK(ucp_mem_unmap(me.context, inherited_region.memh));
    } else {
        ucp_rkey_destroy(inherited_region.rkey);
    }
    CHECK_OK(close_endpoint(me.ep, 0));
    stop_worker();
    CHECK_EQ(strlen(log_text()), logged);
}

static atomic_bool polling;

static void *poll_until_told(void *unused)
{
    for (polling = true; polling;) {
        progress();
    }
    return NULL;
}

/* Another thread polls, so that the child may find the worker's lock held. */
TEST(guest, a_child_is_refused_its_parents_objects_but_may_release_them, .on = ON_PEERS,
     .weft_only = true, .threaded = true, .wakes_up = true, .logs = true)
{
    inherited_region = region_open(REGION_ALLOCATED, KIB);
    ROUND_TRIP(SMALL);
    inherited_request = post_send(buffer_filled(LARGE, 7), LARGE, 7);
    AWAIT_ARRIVAL(7);
    pthread_t poller;
    CHECK_EQ(pthread_create(&poller, NULL, poll_until_told, NULL), 0);
    PROGRESS_UNTIL(polling);
    run_in_child(call_on_what_is_the_parents);
    run_in_child(release_what_is_the_parents);
    polling = false;
    CHECK_EQ(pthread_join(poller, NULL), 0);

    BARRIER();
    RECEIVE(LARGE, 7);
    AWAIT(inherited_request);
    region_close(&inherited_region);
}

TEST(guest, a_living_child_does_not_hide_its_parents_death, .on = ON_PEERS, .weft_only = true,
     .handles_errors = true, .logs = true)
{
    ROUND_TRIP(SMALL);
    BARRIER();
    if (me.rank == 1) {
        if (fork() == 0) {
            alarm(120); /* Longer than a test may take. */
            while (!is_gone(0)) {
                usleep(1000);
            }
            _exit(EXIT_SUCCESS);
        }
        die();
    }
    PROGRESS_UNTIL(me.error.calls == 1);
    CHECK(is_connection_error(me.error.status));
}

/* The kernel counts shared memory as a file, and kills a process that makes one too long. */
TEST(guest, a_limit_on_file_size_is_survived, .on = ON_SM, .given = GIVEN_NOTHING,
     .weft_only = true)
{
    CHECK_EQ(setrlimit(RLIMIT_FSIZE, &(struct rlimit){4 * MIB, 4 * MIB}), 0);
    use_the_library();
}
