/* The library lives in other people's processes, and must leave them as it found them. That it
 * prints nothing is checked in every story. */
#include "harness/harness.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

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

STORY(guest, no_descriptor_or_thread_is_left, .on = ON_PEERS, .given = GIVEN_NOTHING,
      .weft_only = true, .wakes_up = true)
{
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

STORY(guest, descriptors_close_on_exec, .on = ON_PEERS, .given = GIVEN_NOTHING, .weft_only = true,
      .wakes_up = true)
{
    int before = inheritable_descriptors();
    use_the_library();
    CHECK_EQ(inheritable_descriptors(), before);
}

STORY(guest, signal_dispositions_and_the_mask_are_unchanged, .on = ON_PEERS, .given = GIVEN_NOTHING,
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
STORY(guest, the_service_thread_takes_no_signal, .on = ON_DEFAULTS, .weft_only = true)
{
    sigset_t user_signal;
    sigemptyset(&user_signal);
    sigaddset(&user_signal, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &user_signal, NULL);
    kill(getpid(), SIGUSR1);
    ROUND_TRIP(SMALL);
    CHECK_EQ(sigwaitinfo(&user_signal, NULL), SIGUSR1);
}

STORY(guest, a_process_may_exit_with_everything_open, .on = ON_PEERS | ON_GPU, .weft_only = true)
{
    ROUND_TRIP(LARGE);
    BARRIER();
    exit(EXIT_SUCCESS);
}

STORY(guest, new_memory_at_an_old_address_sends_new_contents, .on = ON_ANY_PROTOCOL)
{
    char *buffer = NULL;
    for (ucp_tag_t tag = 0; tag < 4; tag++) {
        buffer = mmap(buffer, LARGE, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | (buffer ? MAP_FIXED : 0), -1, 0);
        CHECK(buffer != MAP_FAILED);
        if (me.rank == 0) {
            buffer_fill(buffer, LARGE, tag);
        }
        AWAIT(me.rank == 0 ? post_send(buffer, LARGE, tag) : post_recv(buffer, LARGE, tag));
        CHECK_PATTERN(buffer, LARGE, tag);
    }
    munmap(buffer, LARGE);
}

static void run_in_child(void (*body)(void))
{
    pid_t child = fork();
    if (child == 0) {
        alarm(60);
        body();
#ifdef __SANITIZE_ADDRESS__
        _exit(EXIT_SUCCESS); /* The leak checker cannot see the threads that the fork dropped. */
#else
        exit(EXIT_SUCCESS);
#endif
    }
    int status = -1;
    PROGRESS_UNTIL(waitpid(child, &status, WNOHANG) != 0);
    CHECK_EQ(status, 0);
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

STORY(guest, a_child_forked_in_mid_transfer_does_no_harm, .on = ON_PEERS, .weft_only = true)
{
    ROUND_TRIP(SMALL);
    char *buffer = me.rank == 0 ? buffer_filled(LARGE, 1) : buffer_blank(LARGE);
    void *request = me.rank == 0 ? post_send(buffer, LARGE, 1) : post_recv(buffer, LARGE, 1);

    run_in_child(do_nothing);
    if (setup.emulated) {
        skip("qemu-user aborts when the child of a threaded process starts a thread");
    }
    run_in_child(talk_to_oneself_on_a_new_context);

    AWAIT(request);
    CHECK_PATTERN(buffer, LARGE, 1);
    ROUND_TRIP(LARGE);
}

STORY(guest, a_living_child_does_not_hide_its_parents_death, .on = ON_PEERS, .weft_only = true,
      .handles_errors = true, .logs = true)
{
    ROUND_TRIP(SMALL);
    BARRIER();
    if (me.rank == 1) {
        if (fork() == 0) {
            alarm(120); /* Longer than a story may take. */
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
STORY(guest, a_limit_on_file_size_is_survived, .on = ON_SM, .given = GIVEN_NOTHING,
      .weft_only = true)
{
    CHECK_EQ(setrlimit(RLIMIT_FSIZE, &(struct rlimit){4 * MIB, 4 * MIB}), 0);
    use_the_library();
}
