/* Peers on one host that share little else. */
#include "site.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <sys/prctl.h>

#define NOTICES .logs = true, .env = "UCX_LOG_LEVEL=diag"

#define OWN_PIDS  " --pid --fork --kill-child --mount-proc"
#define OWN_USERS " --user --map-root-user"

static void shrink_dev_shm(void)
{
    SHELL_OR_SKIP("no tmpfs can be mounted", "mount --no-mtab -t tmpfs -o size=64k tmpfs /dev/shm");
}

/* Returns how many of the messages' bytes went through the ring for want of a direct copy. */
static uint64_t use_shared_memory(void)
{
    start_worker();
    connect_all();
    for (int round = 0; round < 3; round++) {
        exchange(SMALL);
        exchange(LARGE);
    }
    uint64_t copied = traffic("sm", "rndv_copy");
    for (int round = 0; round < 2; round++) {
        for_each_region_kind(LARGE, put_and_get);
    }
    CHECK_CARRIED_BY("sm", 3 * LARGE);
    return copied;
}

static void check_slower_with_one_notice(const char *cause)
{
    CHECK_EQ(use_shared_memory(), 3 * LARGE);
    CHECK_EQ(occurrences(log_text(), cause), 1);
    CHECK_EQ(occurrences(log_text(), "cannot see the keys"), me.rank != TARGET);
    CHECK_EQ(occurrences(log_text(), "warning:") + occurrences(log_text(), "error:"), 0);
}

TEST(containers, own_ipc_and_a_64_kib_dev_shm_cost_nothing, STAGED)
{
    restart_under("unshare --ipc --uts --mount");
    shrink_dev_shm();
    CHECK_EQ(use_shared_memory(), 0);
    leave_together();
    SHELL("test -z \"$(ls /dev/shm)\"");
}

TEST(containers, own_pids_keep_shared_memory_with_one_notice, STAGED, NOTICES)
{
    restart_under("unshare" OWN_PIDS);
    CHECK_EQ(getpid(), 1); /* on both sides, so that each one's number names the other itself */
    check_slower_with_one_notice("another PID namespace");
}

TEST(containers, own_users_keep_shared_memory_with_one_notice, STAGED, NOTICES)
{
    restart_under("unshare" OWN_USERS);
    check_slower_with_one_notice("cross-memory attach");
}

TEST(containers, a_process_of_the_host_still_reads_a_container_directly, STAGED, NOTICES)
{
    if (me.rank == 1) {
        restart_under("unshare" OWN_PIDS);
        prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0);
    }
    start_worker();
    connect_all();
    exchange(LARGE);
    exchange(LARGE);
    CHECK_CARRIED_BY("sm", 2 * LARGE);
    CHECK_EQ(occurrences(log_text(), "another PID namespace"), me.rank);
    CHECK(me.rank == 0 || traffic("sm", "rndv_copy") == 0);
}

TEST(containers, a_peer_that_forbids_attaching_after_connecting_gets_one_notice, STAGED, NOTICES)
{
    drop_capability(CAP_SYS_PTRACE);
    start_worker();
    connect_all();
    exchange(LARGE);
    BARRIER();
    CHECK_EQ(prctl(PR_SET_DUMPABLE, 0, 0, 0, 0), 0);
    BARRIER();
    for (int round = 0; round < 3; round++) {
        exchange(LARGE);
    }
    CHECK_CARRIED_BY("sm", 4 * LARGE);
    CHECK(traffic("sm", "rndv_copy") >= 2 * LARGE);
    CHECK_EQ(occurrences(log_text(), "cross-memory attach"), 1);
}

TEST(containers, with_nothing_in_common_but_a_folder_they_share_memory, STAGED, NOTICES)
{
    restart_under("unshare --net --ipc --uts" OWN_USERS OWN_PIDS);
    shrink_dev_shm();
    char folder[] = "/tmp/weft-sockets-XXXXXX";
    CHECK(me.rank != 0 || mkdtemp(folder));
    IDLE_BROADCAST(0, folder);
    setenv("WEFT_SOCKET_DIR", folder, 1);

    check_slower_with_one_notice("another PID namespace");
    leave_together();
    IDLE_BARRIER();
    CHECK(me.rank != 0 || rmdir(folder) == 0);
}

TEST(containers, a_relative_folder_stays_where_it_was_when_the_program_moves, STAGED)
{
    leave_network();
    char folder[] = "/tmp/weft-sockets-XXXXXX";
    CHECK(me.rank != 0 || mkdtemp(folder));
    IDLE_BROADCAST(0, folder);
    CHECK_EQ(chdir(folder), 0);
    setenv("WEFT_SOCKET_DIR", ".", 1);
    start_worker();
    CHECK_EQ(chdir("/"), 0);

    connect_all();
    exchange(SMALL);
    leave_together();
    IDLE_BARRIER();
    CHECK(me.rank != 0 || rmdir(folder) == 0);
}

TEST(containers, if_only_one_mounts_the_folder_tcp_takes_over_with_one_notice, STAGED, NOTICES)
{
    restart_under("unshare --mount");
    leave_network();
    shrink_dev_shm();
    setenv("WEFT_SOCKET_DIR", "/dev/shm", 1);
    lay_cable("eth0", 0, "192.0.2.1/24", 1, "192.0.2.2/24");
    start_worker();
    if (me.rank == 0) {
        use_as_peer(new_endpoint(1));
    }
    TRANSFER(LARGE, 1);
    if (me.rank == 0) {
        CHECK_CARRIED_BY("tcp", LARGE);
        CHECK_EQ(occurrences(log_text(), "is reached by tcp"), 1);
        CHECK_CONTAINS(log_text(), "sm /dev/shm/weft-");
    }
}

TEST(containers, a_daemons_closed_standard_streams_stay_closed, STAGED)
{
    int output = dup(STDERR_FILENO), reopened = 0;
    for (int fd = 0; fd <= STDERR_FILENO; fd++) {
        close(fd);
    }
    start_worker();
    connect_all();
    exchange(SMALL);
    BARRIER();
    for (int fd = 0; fd <= STDERR_FILENO; fd++) {
        reopened += fcntl(fd, F_GETFD) >= 0;
    }
    dup2(output, STDERR_FILENO);
    CHECK_EQ(reopened, 0);
}
