/* The hosts that GPU jobs meet: eight GPUs, containers, a partial installation, a hasty exit. */
#include "harness/allocators.h"
#include "harness/gpu.h"
#include "harness/harness.h"

#include <dlfcn.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/wait.h>

/* Eight GPUs, with peer access among 0 to 3 and among 4 to 7. */

enum {
    GPUS = 8,
    ISLAND = 4,
    MESSAGE = 40000
};

#define ON_EIGHT_GPUS                                                                              \
    .on = ON_GPU, .given = GIVEN_NOTHING, .weft_only = true,                                       \
    .env = "CUDA_STAND_IN_GPUS=8 CUDA_STAND_IN_ISLAND=4"

/* This rank sees `count` GPUs, from the host's `first` on. */
static void see_gpus(int first, int count)
{
    require_two_gpu_ranks_of_one_host();
    if (!gpu_is_stand_in()) {
        skip("it needs the stand-in driver's simulated GPUs");
    }
    char list[2 * GPUS];
    for (int i = 0; i < count; i++) {
        list[2 * i] = (char)('0' + (first + i) % GPUS);
        list[2 * i + 1] = i + 1 < count ? ',' : '\0';
    }
    setenv("CUDA_VISIBLE_DEVICES", list, 1);
    start_worker();
    connect_all();
}

static void check_contexts(int visible, unsigned used)
{
    for (int device = 0; device < visible; device++) {
        unsigned flags;
        int active;
        CHECK_EQ(
            DRIVER(cuDevicePrimaryCtxGetState, int, unsigned *, int *)(device, &flags, &active), 0);
        CHECK_EQ(active, used >> device & 1);
    }
}

/* Sends to one rank and receives from another, and checks the path between the host's GPUs. */
static void exchange(int to, int from, int own_gpu, int their_gpu)
{
    char *out = buffer_filled(MESSAGE, (uint64_t)me.rank), *in = buffer_blank(MESSAGE);
    uint64_t direct = traffic("cuda_ipc", NULL), all = traffic(NULL, NULL);
    void *receive = post_recv(in, MESSAGE, (ucp_tag_t)from);
    BARRIER(); /* or a small message may be fetched to the host */
    AWAIT(ucp_tag_send_nbx(me.eps[to], out, MESSAGE, (ucp_tag_t)me.rank, PLAIN));
    AWAIT(receive);
    CHECK_PATTERN(in, MESSAGE, (uint64_t)from);
    CHECK_EQ(traffic(NULL, NULL) - all, MESSAGE);
    CHECK_EQ(traffic("cuda_ipc", NULL) - direct,
             own_gpu / ISLAND == their_gpu / ISLAND ? MESSAGE : 0);
    buffer_free(out);
    buffer_free(in);
}

/* Around the ring, both ways, so that each rank meets a neighbour with peer access. */
static void play_with_a_gpu_each(int visible)
{
    see_gpus(me.rank, visible);
    int next = (me.rank + 1) % GPUS, previous = (me.rank + GPUS - 1) % GPUS;
    exchange(next, previous, me.rank, next);
    exchange(previous, next, me.rank, previous);
    check_contexts(visible, 1);
}

TEST(layouts, each_rank_sees_all_gpus_with_its_own_first, ON_EIGHT_GPUS, .ranks = GPUS)
{
    play_with_a_gpu_each(GPUS);
}

TEST(layouts, each_rank_sees_only_its_own_gpu, ON_EIGHT_GPUS, .ranks = GPUS)
{
    play_with_a_gpu_each(1);
}

TEST(layouts, each_process_uses_two_gpus, ON_EIGHT_GPUS)
{
    static const int gpus_of[2][2] = {{0, 5}, {2, 7}};
    const int *own = gpus_of[me.rank], *theirs = gpus_of[1 - me.rank];
    void *contexts[2];
    see_gpus(0, GPUS);
    CHECK_EQ(DRIVER(cuInit, unsigned)(0), 0);
    for (int i = 0; i < 2; i++) {
        CHECK_EQ(DRIVER(cuDevicePrimaryCtxRetain, void **, int)(&contexts[i], own[i]), 0);
    }
    for (int pairing = 0; pairing < 4; pairing++) {
        int mine = pairing >> me.rank & 1, other = pairing >> (1 - me.rank) & 1;
        CHECK_EQ(DRIVER(cuCtxSetCurrent, void *)(contexts[mine]), 0);
        exchange(1 - me.rank, 1 - me.rank, own[mine], theirs[other]);
        CHECK(gpu_current_context() == contexts[mine]);
    }
    check_contexts(GPUS, 1U << own[0] | 1U << own[1]);
}

TEST(layouts, an_endpoint_names_the_links_between_gpus, ON_EIGHT_GPUS, .ranks = 4)
{
    static const int gpus[] = {0, 1, 2, 4};
    static const char *const links[] = {NULL, ": NVLink", ": PCIe", ": no peer access"};
    see_gpus(gpus[me.rank], GPUS);
    for (int rank = 1; rank < (int)COUNT_OF(gpus); rank++) {
        if (me.rank == 0) {
            exchange(rank, rank, gpus[0], gpus[rank]);
        } else if (me.rank == rank) {
            exchange(0, 0, gpus[rank], gpus[0]);
        } else {
            BARRIER();
        }
    }
    for (int rank = 1; me.rank == 0 && rank < (int)COUNT_OF(links); rank++) {
        FILE *stream = capture();
        ucp_ep_print_info(me.eps[rank], stream);
        const char *report = captured(stream);
        CHECK_CONTAINS(report, links[rank]);
        CHECK_EQ(occurrences(report, "between cuda0 and"), 1);
    }
}

/* Containers. */

static void own_mounts(void)
{
    if (unshare(CLONE_NEWNS) || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL)) {
        skip("no mount namespace can be made");
    }
}

/* The rank goes on as the first process of a PID namespace, with a /proc to match. */
static void enter_container(void)
{
    require_two_gpu_ranks_of_one_host();
    if (getenv("NV_SANITIZER_INJECTION_TRANSPORT_TYPE")) {
        skip("under compute-sanitizer, cuInit never returns in a new PID namespace");
    }
    if (unshare(CLONE_NEWPID)) {
        skip("no PID namespace can be made");
    }
    pid_t inner = fork();
    if (inner) {
        int status;
        CHECK(inner > 0 && waitpid(inner, &status, 0) == inner);
        _exit(WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_FAILURE);
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    own_mounts();
    if (mount("proc", "/proc", "proc", 0, NULL)) {
        skip("no /proc can be mounted");
    }
    start_worker();
    connect_all();
}

static void transfer(allocator_t allocator, size_t size, uint64_t seed)
{
    memory_t memory = memory_new(allocator, size);
    if (me.rank == 0) {
        memory_fill(&memory, seed);
    }
    AWAIT(me.rank == 0 ? post_send(memory.bytes, size, seed) : post_recv(memory.bytes, size, seed));
    CHECK_MEMORY(&memory, 0, size, seed);
    memory_free(&memory);
}

/* Whether an IPC handle opens across namespaces is up to the driver. The stand-in's do not. */
TEST(containers, pieces_cross_pid_namespaces_directly_and_all_else_somehow, .on = ON_GPU,
     .given = GIVEN_NOTHING, .weft_only = true)
{
    enter_container();
    transfer(FROM_PIECES, PIECE_SIZE, 1);
    for (allocator_t allocator = 0; allocator < ALLOCATORS; allocator++) {
        transfer(me.rank == 0 ? allocator : FROM_DEVICE, PIECE_SIZE, allocator);
    }
    uint64_t before = traffic("cuda_ipc", "rndv_get") + traffic("cuda_ipc", "rndv_put");
    transfer(FROM_PIECES, 2 * PIECE_SIZE, 2);
    CHECK_EQ(traffic("cuda_ipc", "rndv_get") + traffic("cuda_ipc", "rndv_put") - before,
             me.rank == 0 ? 2 * PIECE_SIZE : 0);
}

TEST(containers, without_the_cuda_module_a_gpu_buffer_is_refused_by_name, .on = ON_GPU,
     .given = GIVEN_NOTHING, .weft_only = true, .logs = true)
{
    require_two_gpu_ranks_of_one_host();
    Dl_info library;
    char modules[PATH_MAX];
    CHECK(dladdr(dlsym(RTLD_NEXT, "ucp_tag_send_nbx"), &library));
    snprintf(modules, sizeof(modules), "%.*s/weft",
             (int)(strrchr(library.dli_fname, '/') - library.dli_fname), library.dli_fname);
    own_mounts();
    CHECK_EQ(mount("nothing", modules, "tmpfs", 0, NULL), 0);
    start_worker();
    connect_all();

    char *device = buffer_blank(LARGE), host[SMALL] = "";
    CHECK_STATUS(refusal(post_send(device, LARGE, 1)), UCS_ERR_UNSUPPORTED);
    CHECK_LOGGED("cuda module cannot be loaded");
    CHECK_STATUS(refusal(post_recv(device, SMALL, 1)), UCS_ERR_UNSUPPORTED);
    if (me.rank == 0) {
        buffer_fill(host, SMALL, 2);
    }
    AWAIT(me.rank == 0 ? post_send(host, SMALL, 2) : post_recv(host, SMALL, 2));
    CHECK_PATTERN(host, SMALL, 2);
}

/* An event loop, with the settings of a Dask job. */
TEST(gpu, a_sleeper_over_tcp_copies_by_ipc_and_can_tell, .on = ON_GPU, .weft_only = true,
     .wakes_up = true, .logs = true,
     .env = "UCX_TLS=tcp,cuda_copy,cuda_ipc,sockcm UCX_SOCKADDR_TLS_PRIORITY=sockcm "
            "UCX_MEMTYPE_CACHE=n UCX_PROTO_INFO=y")
{
    require_two_gpu_ranks_of_one_host();
    char *buffer = me.rank == 0 ? buffer_filled(LARGE, 1) : buffer_blank(LARGE);
    void *request = me.rank == 0 ? post_send(buffer, LARGE, 1) : post_recv(buffer, LARGE, 1);
    while (is_pending(request)) {
        if (!ucp_worker_progress(me.worker) && is_pending(request)) {
            CHECK_OK(ucp_worker_wait(me.worker));
        }
    }
    AWAIT(request);
    CHECK_PATTERN(buffer, LARGE, 1);
    CHECK_EQ(traffic("cuda_ipc", NULL), me.rank == 0 ? LARGE : 0);
    CHECK_LOGGED("over cuda_ipc");
}

/* Starting and ending. */

TEST(gpu, cuda_is_not_started_for_the_host_side_of_a_transfer, .on = ON_GPU, .weft_only = true)
{
    static const size_t sizes[] = TYPICAL_SIZES;
    if (setup.on_gpu[0] == setup.on_gpu[1]) {
        skip("it needs host memory on one side");
    }
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        ROUND_TRIP(sizes[i]);
    }
    const int not_initialised = 3;
    int count;
    CHECK_EQ(DRIVER(cuDeviceGetCount, int *)(&count), setup.on_gpu[me.rank] ? 0 : not_initialised);
}

TEST(gpu, a_process_may_exit_with_copies_in_flight, .on = ON_GPU, .weft_only = true)
{
    ROUND_TRIP(LARGE);
    char *in = buffer_blank(LARGE), *out = buffer_filled(LARGE, 1);
    forget(post_recv(in, LARGE, 1));
    IDLE_BARRIER();
    forget(post_send(out, LARGE, 1));
    IDLE_BARRIER();
    ucp_worker_progress(me.worker);
    IDLE_BARRIER();
    exit(EXIT_SUCCESS);
}

/* As a static destructor does: registered before CUDA starts, it runs after the driver's own. */
TEST(gpu, a_worker_may_be_destroyed_after_the_driver_has_shut_down, .on = ON_GPU, .weft_only = true)
{
    atexit(stop_worker);
    ROUND_TRIP(LARGE);
    BARRIER();
    exit(EXIT_SUCCESS);
}
