/* Life under small limits: a smaller set-up or an error that names the limit, no spinning, and full
 * recovery. */
#include "site.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <malloc.h>
#include <sys/mman.h>
#include <time.h>

enum {
    DESCRIPTORS = 256
};

static int hoard[DESCRIPTORS], hoarded;

static void allow_few_descriptors(void)
{
    log_through_stderr();
    set_limit(RLIMIT_NOFILE, DESCRIPTORS);
}

static void allow_all_descriptors(void)
{
    struct rlimit limit;
    CHECK_EQ(getrlimit(RLIMIT_NOFILE, &limit), 0);
    set_limit(RLIMIT_NOFILE, limit.rlim_max);
}

static void release_descriptors(int count)
{
    while (hoarded && count--) {
        close(hoard[--hoarded]);
    }
}

static void leave_free(int count)
{
    for (int fd; (fd = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0)) >= 0;) {
        hoard[hoarded++] = fd;
    }
    release_descriptors(count);
}

/* A busy machine can only lower this figure. */
static void check_threads_rest(void)
{
    clock_t before = clock();
    usleep(300 * 1000);
    CHECK(clock() - before < CLOCKS_PER_SEC / 10);
}

TEST(limits, starting_with_too_few_descriptors_names_the_limit_and_spoils_nothing, STAGED)
{
    allow_few_descriptors();
    int spare = 0;
    if (me.rank == 0) {
        /* A context made at the worst moment must serve as well as any other. */
        ucp_params_t params = context_params();
        for (; !me.worker; spare++) {
            leave_free(spare);
            ucs_status_t status = me.context ? UCS_OK : ucp_init(&params, NULL, &me.context);
            status = status ?: ucp_worker_create(me.context, &(ucp_worker_params_t){0}, &me.worker);
            if (status != UCS_OK) {
                CHECK_STATUS(status, UCS_ERR_EXCEEDS_LIMIT);
                CHECK_LOGGED("ulimit -n");
                int held = hoarded;
                leave_free(0);
                CHECK_EQ(hoarded - held, spare);
            }
        }
        CHECK(spare > 4);
        release_descriptors(DESCRIPTORS);
        publish_address(me.worker);
    }
    const char *const transports[] = {"sm", "tcp"};
    for (size_t i = 0; i < COUNT_OF(transports); i++) {
        IDLE_BARRIER();
        if (me.rank == 1) {
            setenv("UCX_TLS", transports[i], 1);
            open_worker();
            use_as_peer(new_endpoint(0));
            SEND(LARGE, 1);
            close_all();
            stop_worker();
        } else {
            RECEIVE(LARGE, 1);
        }
    }
}

/* Rank 1 connects to rank 0, with one more descriptor free on one side each time until it can. */
static void connect_with_ever_more(int short_rank, bool by_listener)
{
    allow_few_descriptors();
    start_worker();
    server_t server = {0};
    if (by_listener) {
        start_server(&server);
    }
    ucs_status_t status = UCS_ERR_EXCEEDS_LIMIT;
    for (int spare = 0; status != UCS_OK; spare++) {
        CHECK_STATUS(status, UCS_ERR_EXCEEDS_LIMIT);
        if (me.rank == short_rank) {
            leave_free(spare);
        }
        BARRIER();
        if (me.rank == 1) {
            use_as_peer(by_listener ? dial(server.port, 0) : new_endpoint(0));
            status = finish(post_send(buffer_filled(SMALL, 1), SMALL, 1));
            CHECK(spare > 0 || status != UCS_OK);
            if (status != UCS_OK) {
                CHECK_LOGGED(short_rank == 0 ? "says: this process is out of descriptors (raise "
                                               "`ulimit -n`)"
                                             : "ulimit -n");
                close_endpoint(me.ep, UCP_EP_CLOSE_FLAG_FORCE);
            }
        }
        unsigned round = stage->ranks[0].barriers;
        while (me.rank == 0 && stage->ranks[1].barriers == round) {
            progress();
            if (server.requests) {
                close_all();
                use_as_peer(accept_request(await_request(&server)));
            }
        }
        BROADCAST(1, status);
        /* What the failed attempt held is let go before the next count. */
        if (me.rank == 0 && me.ep && status != UCS_OK) {
            close_endpoint(me.ep, UCP_EP_CLOSE_FLAG_FORCE);
        }
        release_descriptors(DESCRIPTORS);
    }
    if (me.rank == 0) {
        RECEIVE(SMALL, 1);
        CHECK_EQ(occurrences(log_text(), "ulimit -n"), short_rank == 0);
        use_as_peer(me.ep ?: new_endpoint(1));
    }
    exchange(LARGE);
    stop_server(&server);
}

TEST(limits, a_caller_out_of_descriptors_is_told_and_recovers_on_sm, STAGED, .env = "UCX_TLS=sm")
{
    connect_with_ever_more(1, false);
}

TEST(limits, a_worker_out_of_descriptors_tells_callers_and_recovers_on_sm, STAGED,
     .env = "UCX_TLS=sm")
{
    connect_with_ever_more(0, false);
}

TEST(limits, a_client_out_of_descriptors_is_told_and_recovers, STAGED, .env = "UCX_TLS=tcp")
{
    connect_with_ever_more(1, true);
}

TEST(limits, a_listener_out_of_descriptors_tells_clients_and_recovers, STAGED, .env = "UCX_TLS=tcp")
{
    connect_with_ever_more(0, true);
}

TEST(limits, a_worker_allowed_no_descriptor_at_all_rests_and_recovers, STAGED)
{
    log_through_stderr();
    start_worker();
    if (me.rank == 0) {
        set_limit(RLIMIT_NOFILE, 0);
    }
    IDLE_BARRIER();
    if (me.rank == 1) {
        use_as_peer(new_endpoint(0));
    } else {
        DOZE_UNTIL(strstr(log_text(), "ulimit -n"));
        check_threads_rest();
        CHECK_EQ(occurrences(log_text(), "\n"), 1);
        set_limit(RLIMIT_NOFILE, DESCRIPTORS);
        use_as_peer(new_endpoint(1));
    }
    DOZING_BARRIER();
    exchange(LARGE);
    CHECK_CARRIED_BY("sm", LARGE);
}

/* Descriptors that were sent and not yet received count against the limit too, for a whole user.
 * Returns a socket, closing which takes them off the count. */
static int start_with_too_many_in_flight(int short_rank)
{
    if (me.rank != short_rank) {
        start_worker();
        return -1;
    }
    drop_capability(CAP_SYS_RESOURCE);
    drop_capability(CAP_SYS_ADMIN);
    int pair[2];
    CHECK_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair), 0);
    union {
        struct cmsghdr header;
        int words[CMSG_SPACE(100 * sizeof(int)) / sizeof(int)]; /* standard input, many times */
    } rights = {.words = {0}};
    rights.header = (struct cmsghdr){CMSG_LEN(100 * sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
    struct msghdr message = {.msg_iov = &(struct iovec){"x", 1},
                             .msg_iovlen = 1,
                             .msg_control = &rights,
                             .msg_controllen = sizeof(rights)};
    allow_all_descriptors(); /* other processes of this user may have some in flight too */
    for (int sent = 0; sent <= DESCRIPTORS; sent += 100) {
        CHECK_EQ(sendmsg(pair[0], &message, 0), 1);
    }
    set_limit(RLIMIT_NOFILE, DESCRIPTORS);
    if (sendmsg(pair[0], &message, 0) >= 0 || errno != ETOOMANYREFS) {
        skip("this kernel does not limit descriptors in flight");
    }
    close(pair[0]);
    start_worker();
    return pair[1];
}

static void wait_out_descriptors_in_flight(int short_rank)
{
    int holder = start_with_too_many_in_flight(short_rank);
    void *send = NULL;
    if (me.rank == 1) {
        use_as_peer(new_endpoint(0));
        send = post_send(buffer_filled(SMALL, 1), SMALL, 1);
    }
    IDLE_BARRIER();
    check_threads_rest();
    progress_a_while();
    CHECK(me.rank == 0 || is_pending(send));
    IDLE_BARRIER();
    if (holder >= 0) {
        close(holder);
    }
    DOZE_UNTIL(me.rank == 0 ? has_arrived(1) : !is_pending(send));
    AWAIT(send);
    CHECK_CARRIED_BY("sm", me.rank == 1 ? SMALL : 0);
}

TEST(limits, a_caller_waits_out_too_many_descriptors_in_flight, STAGED)
{
    wait_out_descriptors_in_flight(1);
}

TEST(limits, a_worker_with_too_many_descriptors_in_flight_is_called_again, STAGED)
{
    wait_out_descriptors_in_flight(0);
}

static void check_recovers(void)
{
    DOZING_BARRIER();
    connect_all();
    exchange(LARGE);
}

TEST(limits, too_many_descriptors_in_flight_for_good_name_the_limit, STAGED, .logs = true,
     .env = "UCX_TLS=sm WEFT_CONNECT_TIMEOUT=300ms")
{
    int holder = start_with_too_many_in_flight(1);
    if (me.rank == 1) {
        CHECK_STATUS(failure_of(new_endpoint(0)), UCS_ERR_EXCEEDS_LIMIT);
        CHECK_LOGGED("on their way between processes (raise `ulimit -n`)");
        close(holder);
        allow_all_descriptors();
    }
    check_recovers();
}

TEST(limits, allocated_regions_leave_half_the_descriptors_for_connections, STAGED)
{
    set_limit(RLIMIT_NOFILE, DESCRIPTORS);
    start_worker();
    ucp_mem_h regions[2 * DESCRIPTORS];
    for (size_t i = 0; i < COUNT_OF(regions); i++) {
        regions[i] = map_memory(NULL, LARGE, UCP_MEM_MAP_ALLOCATE);
    }
    CHECK(open_descriptors() <= DESCRIPTORS / 2 + 1);
    connect_all();
    for_each_region_kind(LARGE, put_and_get);
    CHECK_CARRIED_BY("sm", 0);
    for (size_t i = 0; i < COUNT_OF(regions); i++) {
        CHECK_OK(ucp_mem_unmap(me.context, regions[i]));
    }
    CHECK(open_descriptors() < DESCRIPTORS / 4);
}

TEST(limits, 64_kib_of_locked_memory_and_256_descriptors_are_enough, STAGED)
{
    drop_capability(CAP_IPC_LOCK);
    set_limit(RLIMIT_MEMLOCK, 64 * KIB);
    set_limit(RLIMIT_NOFILE, DESCRIPTORS);
    const char *const transports[] = {"sm", "tcp"};
    for (size_t i = 0; i < COUNT_OF(transports); i++) {
        setenv("UCX_TLS", transports[i], 1);
        start_worker();
        connect_all();
        exchange(LARGE);
        for_each_region_kind(LARGE, put_and_get);
        CHECK_CARRIED_BY(transports[i], LARGE);
        leave_together();
    }
}

TEST(limits, a_process_that_locks_all_its_memory_is_told_the_limit, STAGED, .logs = true,
     .env = "UCX_TLS=sm")
{
#ifdef __SANITIZE_ADDRESS__
    skip("AddressSanitizer ignores mlockall");
#endif
    drop_capability(CAP_IPC_LOCK);
    set_limit(RLIMIT_MEMLOCK, 64 * KIB);
    mallopt(M_TOP_PAD, 4 * MIB); /* or it would be malloc that fails, which tells no cause */
    mallopt(M_TRIM_THRESHOLD, 8 * MIB);
    mallopt(M_MMAP_THRESHOLD, 8 * MIB);
    buffer_free(buffer_blank(MIB));
    if (me.rank == 1) {
        ucp_params_t params = context_params();
        CHECK_OK(ucp_init(&params, NULL, &me.context));
        CHECK_EQ(mlockall(MCL_FUTURE), 0);
        CHECK_STATUS(ucp_worker_create(me.context, &(ucp_worker_params_t){0}, &me.worker),
                     UCS_ERR_EXCEEDS_LIMIT);
        CHECK_LOGGED("ulimit -l");
        munlockall();
        stop_worker();
    }
    start_worker();
    if (me.rank == 1) {
        CHECK_EQ(mlockall(MCL_FUTURE), 0);
        CHECK_STATUS(failure_of(new_endpoint(0)), UCS_ERR_EXCEEDS_LIMIT);
        CHECK_LOGGED("ulimit -l");
        munlockall();
    }
    check_recovers();
}
