/* A host that does not overcommit, at its limit: an error or another way, and never SIGBUS.
 *
 * In the emulated guest, whose kernel is the test's own, the limit is real. Elsewhere a rank reads
 * that the host is strict, and the call by which Weft commits a page fails. */
#include "site.h"

#include "../api/harness/gpu.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#define MODE  "/proc/sys/vm/overcommit_memory"
#define CAUSE "vm.overcommit_memory"

static bool limit_is_real(void)
{
    int fd = open("/proc/cmdline", O_RDONLY | O_CLOEXEC);
    bool in_guest = getenv("TEST_IN_GUEST") && strstr(file_text(fd), "run=/tmp/weft-guest.");
    close(fd);
    return in_guest;
}

static void write_to(const char *path, const char *text)
{
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    CHECK_EQ(write(fd, text, strlen(text)), strlen(text));
    close(fd);
}

static void lift_limit(void)
{
    write_to(MODE, "0");
}

/* Once the limit is met, neither the heap nor the stack can grow, nor the harness's shared memory.
 */
static void stock_up(void)
{
    mallopt(M_MMAP_MAX, 0);
    mallopt(M_ARENA_MAX, 1);
    mallopt(M_TRIM_THRESHOLD, INT32_MAX);
    void *volatile stock = malloc(64 * MIB);
    free(stock);
    volatile char stack[512 * KIB];
    stack[0] = 0;
    (void)stack[0];
    fallocate(stage->log_fd[me.rank], FALLOC_FL_KEEP_SIZE, 0, 64 * KIB);
    fallocate(STDERR_FILENO, FALLOC_FL_KEEP_SIZE, 0, 64 * KIB);
    CHECK_EQ(madvise(stage, sizeof(*stage), MADV_POPULATE_WRITE), 0);
}

static void become_strict(void)
{
    if (limit_is_real()) {
        stock_up();
        write_to("/proc/sys/vm/overcommit_ratio", "100");
        write_to(MODE, "2");
        atexit(lift_limit);
    } else {
        leave_mounts();
        cover_file(MODE, "2");
    }
    IDLE_BARRIER();
}

static void meet_limit(void)
{
    IDLE_BARRIER();
    if (limit_is_real()) {
        write_to("/proc/sys/vm/overcommit_kbytes", "4");
    } else {
        deny_call(SYS_futex, FUTEX_WAKE_OP_PRIVATE, EFAULT);
    }
    IDLE_BARRIER();
}

/* The harness maps its buffers, which it could not do at the limit. */
static void send_from_heap(size_t size, int times)
{
    char *bytes = malloc(size);
    for (int i = 0; i < times; i++) {
        if (me.rank == 0) {
            buffer_fill(bytes, size, i);
            AWAIT(post_send(bytes, size, i));
        } else {
            AWAIT(post_recv(bytes, size, i));
            CHECK_PATTERN(bytes, size, i);
        }
    }
    free(bytes);
}

#define AT_LIMIT STAGED, .logs = true

static void start_strictly(void)
{
    become_strict();
    start_worker();
}

TEST(commit, below_the_limit_all_works_as_usual, STAGED)
{
    start_strictly();
    connect_all();
    exchange(20 * KIB);
    exchange(LARGE);
    for_each_region_kind(LARGE, put_and_get);
    CHECK_CARRIED_BY("sm", LARGE);
}

static size_t resident_pages(void *address, size_t size)
{
    unsigned char pages[size / getpagesize()];
    CHECK_EQ(mincore(address, size, pages), 0);
    size_t count = 0;
    for (size_t i = 0; i < sizeof(pages); i++) {
        count += pages[i] & 1;
    }
    return count;
}

TEST(commit, only_a_strict_host_pays_for_pages_before_they_are_used, STAGED, .ranks = 1)
{
    if (limit_is_real()) {
        lift_limit();
    } else {
        leave_mounts();
        cover_file(MODE, "0");
    }
    start_worker();
    CHECK_EQ(resident_pages(mapped_address(map_memory(NULL, MIB, UCP_MEM_MAP_ALLOCATE)), MIB), 0);
    become_strict();
    CHECK_EQ(resident_pages(mapped_address(map_memory(NULL, MIB, UCP_MEM_MAP_ALLOCATE)), MIB),
             MIB / getpagesize());
}

TEST(commit, a_new_worker_is_refused_with_the_cause, AT_LIMIT)
{
    start_strictly();
    meet_limit();
    ucp_worker_h worker;
    CHECK_STATUS(ucp_worker_create(me.context, &(ucp_worker_params_t){0}, &worker),
                 UCS_ERR_NO_MEMORY);
    CHECK_LOGGED(CAUSE);
    BARRIER();
}

TEST(commit, a_new_connection_takes_tcp_and_says_why, AT_LIMIT)
{
    start_strictly();
    meet_limit();
    if (me.rank == 0) {
        use_as_peer(new_endpoint(1));
    }
    send_from_heap(20 * KIB, 2);
    if (me.rank == 0) {
        CHECK_CARRIED_BY("tcp", 20 * KIB);
        CHECK_EQ(occurrences(log_text(), CAUSE), 1);
    }
    BARRIER();
}

TEST(commit, rings_that_cannot_grow_carry_all_that_they_can, AT_LIMIT, .unaided = true)
{
    start_strictly();
    connect_all();
    send_from_heap(2 * KIB, 1);
    meet_limit();
    send_from_heap(60 * KIB, 20);
    send_from_heap(MIB, 4);
    BARRIER();

    /* The other way, the ring is still a page, which these overfill. */
    static uint64_t words[1000];
    void *requests[COUNT_OF(words)] = {0};
    for (size_t i = 0; me.rank == 1 && i < COUNT_OF(words); i++) {
        words[i] = i;
        requests[i] = post_send(&words[i], sizeof(*words), 99);
    }
    IDLE_BARRIER();
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        AWAIT(me.rank == 1 ? requests[i] : post_recv(&words[i], sizeof(*words), 99));
        CHECK_EQ(words[i], i);
    }
    CHECK_CARRIED_BY("sm", sizeof(words));
    CHECK_EQ(strlen(log_text()), 0);
    BARRIER();
}

TEST(commit, a_message_for_which_no_ring_can_be_had_fails_with_the_cause, AT_LIMIT)
{
    start_strictly();
    connect_all();
    send_from_heap(8, 1);
    meet_limit();
    if (me.rank == 0) {
        static char bytes[16 * KIB];
        CHECK_STATUS(finish(post_send(bytes, sizeof(bytes), 1)), UCS_ERR_NO_MEMORY);
        CHECK_LOGGED(CAUSE);
    }
    PROGRESS_UNTIL(me.error.calls);
    BARRIER();
}

TEST(commit, a_region_that_is_allocated_can_be_touched_and_keys_still_work, AT_LIMIT)
{
    static char memory[64], back[sizeof(memory)];
    start_strictly();
    connect_all();
    send_from_heap(8, 1);
    meet_limit();

    ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                                 UCP_MEM_MAP_PARAM_FIELD_FLAGS,
                                   .length = MIB,
                                   .flags = UCP_MEM_MAP_ALLOCATE};
    ucp_mem_h allocated;
    ucs_status_t status = ucp_mem_map(me.context, &params, &allocated);
    CHECK_STATUS(status, limit_is_real() ? UCS_ERR_NO_MEMORY : UCS_OK);
    if (status == UCS_OK) {
        CHECK_EQ(madvise(mapped_address(allocated), MIB, MADV_WIPEONFORK), 0); /* it is private */
        memset(mapped_address(allocated), 1, MIB);
    }

    /* The table of keys has no page yet. */
    buffer_fill(memory, sizeof(memory), me.rank);
    region_t region =
        region_share(me.rank == TARGET ? map_memory(memory, sizeof(memory), 0) : NULL);
    if (me.rank == 0) {
        AWAIT(ucp_get_nbx(me.ep, back, sizeof(back), region.address, region.rkey, PLAIN));
        CHECK_PATTERN(back, sizeof(back), TARGET);
    }
    BARRIER();
    region_close(&region);
}

TEST(commit, gpu_data_is_staged_without_shared_buffers, .on = ON_GPU, .given = GIVEN_NOTHING,
     .logs = true, .env = "UCX_TLS=tcp,cuda_copy UCX_LOG_LEVEL=diag")
{
    become_strict();
    require_gpu_buffers();
    start_worker();
    connect_all();
    meet_limit();
    exchange(LARGE);
    CHECK_CONTAINS(log_text(), "cannot pin more than 0 staging buffers");
}
