/* Containers that share /dev/shm and nothing else, as Kubernetes pods with host IPC do. */
#include "../api/harness/allocators.h"
#include "../api/harness/gpu.h"
#include "site.h"

#include <glob.h>
#include <inttypes.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>

#define OWN_PIDS " --pid --fork --kill-child --mount-proc"

#define ON_TWO_GPUS .on = ON_GPU, .given = GIVEN_NOTHING, .weft_only = true

enum {
    STRANGER = 12345
};

static char folder[] = "/tmp/weft-shm-XXXXXX";

/* The folder stands for the host's /dev/shm, which other tests are using. */
static void become_pod(const char *namespaces)
{
    restart_under(namespaces);
    CHECK(me.rank != 0 || (mkdtemp(folder) && chmod(folder, 01777) == 0));
    IDLE_BROADCAST(0, folder);
    SHELL_OR_SKIP("no folder can be mounted", "mount --no-mtab --bind %s /dev/shm", folder);
}

static void leave_nothing_behind(void)
{
    leave_together();
    IDLE_BARRIER();
    CHECK(me.rank != 0 || rmdir(folder) == 0);
}

static void become_stranger(void)
{
    if (setresuid(STRANGER, STRANGER, STRANGER) != 0) {
        skip("it needs a second user");
    }
}

static void use_shared_memory(void)
{
    start_worker();
    connect_all();
    exchange(SMALL);
    exchange(LARGE);
    for_each_region_kind(LARGE, put_and_get);
    CHECK_CARRIED_BY("sm", LARGE);
}

TEST(pods, share_memory_with_no_setting, STAGED)
{
    become_pod("unshare --net --uts" OWN_PIDS);
    use_shared_memory();
    leave_nothing_behind();
}

TEST(pods, may_run_as_different_users, STAGED)
{
    become_pod("unshare --net --uts" OWN_PIDS);
    umask(077);
    if (me.rank == 1) {
        become_stranger();
    }
    start_worker();
    if (me.rank == 1) {
        use_as_peer(new_endpoint(0));
        SEND(SMALL, 1);
        CHECK_CARRIED_BY("sm", SMALL);
    } else {
        RECEIVE(SMALL, 1);
    }
    leave_nothing_behind();
}

/* Returns how many of the bytes went directly. The rest must have been staged on the device. */
static uint64_t move_gpu_memory(const char *namespaces, allocator_t allocator)
{
    require_two_gpu_ranks_of_one_host();
    become_pod(namespaces);
    start_worker();
    connect_all();
    for (uint64_t seed = 1; seed <= 2; seed++) { /* the second is where the first was freed */
        memory_t memory = memory_new(allocator, 2 * PIECE_SIZE);
        if (me.rank == 0) {
            memory_fill(&memory, seed);
            AWAIT(post_send(memory.bytes, memory.size, seed));
        } else {
            AWAIT(post_recv(memory.bytes, memory.size, seed));
            CHECK_MEMORY(&memory, 0, memory.size, seed);
        }
        memory_free(&memory);
    }
    uint64_t direct = traffic("cuda_ipc", "rndv_get") + traffic("cuda_ipc", "rndv_put");
    CHECK(me.rank != 0 || direct + traffic("cuda_ipc", "rndv_relay") == 4 * PIECE_SIZE);
    BROADCAST(0, direct);
    leave_nothing_behind();
    return direct;
}

TEST(pods, copy_cumemcreate_memory_directly, ON_TWO_GPUS)
{
    CHECK_EQ(move_gpu_memory("unshare --net" OWN_PIDS, FROM_PIECES), 4 * PIECE_SIZE);
}

TEST(pods, that_share_pids_copy_cudamalloc_memory_directly, ON_TWO_GPUS)
{
    CHECK_EQ(move_gpu_memory("unshare --net --mount", FROM_DEVICE), 4 * PIECE_SIZE);
}

TEST(pods, stage_cudamalloc_memory_on_the_device_with_one_notice, ON_TWO_GPUS, .logs = true,
     .env = "UCX_LOG_LEVEL=diag")
{
    CHECK_EQ(move_gpu_memory("unshare --net" OWN_PIDS, FROM_DEVICE), 0);
    /* A driver may refuse either to make the handle or to open it. */
    int own = occurrences(log_text(), "cannot open the IPC handles") +
              occurrences(log_text(), "cannot export");
    int receivers = own;
    IDLE_BROADCAST(1, receivers);
    CHECK(own <= 1 && (me.rank == 1 || own + receivers >= 1));
}

TEST(pods, stage_pool_memory_on_the_device, ON_TWO_GPUS)
{
    CHECK_EQ(move_gpu_memory("unshare --net" OWN_PIDS, FROM_POOL), 0);
}

#define WINDOW (2 * MIB)

/* With the flag, the blocks leave as one list. */
static void access_blocks(const region_t *region, char *local, size_t count, bool put)
{
    const ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FLAG_MULTI_SEND};
    size_t size = WINDOW / count;
    void *requests[count];
    for (size_t i = 0; i < count; i++) {
        size_t at = (count - 1 - i) * size;
        requests[i] =
            put ? ucp_put_nbx(me.ep, local + at, size, region->address + at, region->rkey, &param)
                : ucp_get_nbx(me.ep, local + at, size, region->address + at, region->rkey, &param);
    }
    for (size_t i = 0; i < count; i++) {
        AWAIT(requests[i]);
    }
    CHECK_OK(flush());
}

TEST(pods, stage_puts_gets_and_lists_of_cudamalloc_memory_on_the_device, ON_TWO_GPUS)
{
    require_two_gpu_ranks_of_one_host();
    become_pod("unshare --net" OWN_PIDS);
    start_worker();
    connect_all();
    region_t region = region_open(REGION_MAPPED, WINDOW);
    for (size_t count = 1; me.rank == 0 && count <= 64; count *= 64) {
        char *back = buffer_blank(WINDOW);
        access_blocks(&region, buffer_filled(WINDOW, count), count, true);
        access_blocks(&region, back, count, false);
        CHECK_PATTERN(back, WINDOW, count);
    }
    BARRIER();
    CHECK_EQ(traffic("cuda_ipc", NULL), me.rank == 0 ? 4 * WINDOW : 0);
    region_close(&region);
    leave_nothing_behind();
}

static void own_dev_shm(const char *options)
{
    leave_mounts();
    SHELL_OR_SKIP("no tmpfs can be mounted", "mount --no-mtab -t tmpfs -o %s tmpfs /dev/shm",
                  options);
}

static size_t count_files(const char *pattern)
{
    glob_t found = {0};
    glob(pattern, GLOB_NOSORT, NULL, &found);
    size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

/* Runs a process with a worker in a network of its own. It raises the signal, or else exits. */
static pid_t run_process(int signal)
{
    pid_t child = fork();
    if (child == 0) {
        leave_network();
        open_worker();
        if (signal) {
            raise(signal);
        }
        exit(0);
    }
    CHECK_EQ(waitpid(child, NULL, WUNTRACED), child);
    return child;
}

TEST(pods, a_killed_process_leaves_nothing_once_the_next_starts, STAGED, .ranks = 1)
{
    own_dev_shm("mode=1777");
    pid_t stopped = run_process(SIGSTOP);
    run_process(SIGKILL);
    size_t after_kill = count_files("/dev/shm/*");
    run_process(0);
    size_t after_next = count_files("/dev/shm/*");
    kill(stopped, SIGKILL);
    waitpid(stopped, NULL, 0);
    CHECK_EQ(after_kill, 2);
    CHECK_EQ(after_next, 1); /* the stopped one's */
    run_process(0);
    CHECK_EQ(count_files("/dev/shm/*"), 0);
}

TEST(pods, thousands_of_dead_sockets_go_at_once, STAGED, .ranks = 1)
{
    own_dev_shm("mode=1777");
    for (unsigned i = 0; i < 5000; i++) {
        char path[64];
        snprintf(path, sizeof(path), "/dev/shm/weft-%s%016x", i % 2 ? "cuda-" : "", i);
        CHECK_EQ(mknod(path, S_IFSOCK | 0600, 0), 0);
    }
    start_worker();
    CHECK_EQ(count_files("/dev/shm/*"), 1);
}

TEST(pods, what_is_not_a_dead_socket_of_this_user_stays, STAGED, .ranks = 1)
{
    own_dev_shm("mode=1777");
    CHECK_EQ(chdir("/dev/shm"), 0);
    const char *const dead[] = {"weft-0000000000000001", "weft-mine", "weft-0000000000000001.old"};
    for (size_t i = 0; i < COUNT_OF(dead); i++) {
        CHECK_EQ(mknod(dead[i], S_IFSOCK | 0666, 0), 0);
    }
    if (chown(dead[0], STRANGER, STRANGER) != 0) {
        skip("it needs a second user");
    }
    SHELL("touch weft-0000000000000002; mkdir weft-0000000000000003;"
          "ln -s weft-mine weft-0000000000000004");
    struct sockaddr_un live = {AF_UNIX, "weft-cuda-0000000000000005"};
    CHECK_EQ(bind(socket(AF_UNIX, SOCK_DGRAM, 0), (struct sockaddr *)&live, sizeof(live)), 0);
    run_process(0);
    CHECK_EQ(count_files("/dev/shm/*"), 7);
}

TEST(pods, a_link_in_the_place_of_a_peers_socket_is_not_followed, STAGED, .logs = true)
{
    leave_network();
    own_dev_shm("mode=1777");
    lay_cable("eth0", 0, "192.0.2.1/24", 1, "192.0.2.2/24");
    start_worker();
    ucp_worker_address_attr_t peer = {.field_mask = UCP_WORKER_ADDRESS_ATTR_FIELD_UID};
    CHECK_OK(ucp_worker_address_query((void *)stage->ranks[!me.rank].address, &peer));
    SHELL("ln -s /dev/shm/weft-* /dev/shm/weft-%016" PRIx64, peer.worker_uid);
    IDLE_BARRIER();
    connect_all();
    exchange(SMALL);
    CHECK_CARRIED_BY("tcp", SMALL);
    CHECK_CONTAINS(log_text(), "is no socket");
}

TEST(pods, a_dev_shm_that_is_read_only_or_full_costs_one_network_nothing, STAGED)
{
    own_dev_shm(me.rank == 0 ? "ro" : "nr_inodes=1");
    use_shared_memory();
}

TEST(pods, nor_does_one_that_is_missing, STAGED)
{
    leave_mounts();
    SHELL_OR_SKIP("no tmpfs can be mounted", "mount --no-mtab -t tmpfs tmpfs /dev");
    use_shared_memory();
}
