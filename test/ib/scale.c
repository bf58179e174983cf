/* One worker with thousands of peers. Those are workers of the other ranks. */
#include "workers.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>

enum {
    RANKS = 4,
    DEFAULT_DESCRIPTORS = 1024,
    DESCRIPTORS_PER_WORKER = 5,
    ADDRESS_SIZE = 1024,
};

#define HUB(settings)                                                                              \
    .on = ON_VERBS, .ranks = RANKS, .given = GIVEN_NOTHING,                                        \
    .env = "UCX_NET_DEVICES=nic0:1,lo " settings

static void limit_descriptors(rlim_t count)
{
    struct rlimit limit;
    CHECK_EQ(getrlimit(RLIMIT_NOFILE, &limit), 0);
    if (limit.rlim_max < count) {
        skip("the peers need more descriptors than the hard limit allows");
    }
    CHECK_EQ(setrlimit(RLIMIT_NOFILE, &(struct rlimit){count, limit.rlim_max}), 0);
}

static char (*share_addresses(int peers))[ADDRESS_SIZE]
{
    size_t size = (size_t)peers * ADDRESS_SIZE;
    char path[64];
    int fd = memfd_create("addresses", MFD_CLOEXEC);
    CHECK_EQ(ftruncate(fd, (off_t)size), 0);
    snprintf(path, sizeof(path), "/proc/%d/fd/%d", getpid(), fd);
    IDLE_BROADCAST(0, path);
    void *addresses = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, open(path, O_RDWR), 0);
    CHECK(addresses != MAP_FAILED);
    return addresses;
}

static void play_peers(char (*addresses)[ADDRESS_SIZE], int peers, const atomic_bool *over)
{
    int count = (peers - me.rank + RANKS - 1) / (RANKS - 1), waiting = count;
    struct {
        ucp_worker_h worker;
        void *receive;
    } *all = calloc(count, sizeof(*all));
    for (int i = 0; i < count; i++) {
        ucp_worker_attr_t attr = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
        CHECK_OK(ucp_worker_query(all[i].worker = new_worker(), &attr));
        CHECK(attr.address_length <= ADDRESS_SIZE);
        memcpy(addresses[i * (RANKS - 1) + me.rank - 1], attr.address, attr.address_length);
        ucp_worker_release_address(all[i].worker, attr.address);
        all[i].receive = ucp_tag_recv_nbx(all[i].worker, NULL, 0, 1, EXACT_TAG, PLAIN);
    }
    IDLE_BARRIER();
    for (; waiting || !*over; usleep(2000)) {
        for (int i = 0; i < count; i++) {
            ucp_worker_progress(all[i].worker);
            if (all[i].receive && !is_pending(all[i].receive)) {
                AWAIT(all[i].receive);
                all[i].receive = NULL;
                waiting--;
            }
        }
    }
    for (int i = 0; i < count; i++) {
        ucp_worker_destroy(all[i].worker);
    }
    free(all);
}

/* It sends to all at once, as MPI_Alltoall does. */
static void play_hub(char (*addresses)[ADDRESS_SIZE], int peers, size_t heap_each,
                     size_t locked_each)
{
    IDLE_BARRIER();
    size_t heap = heap_in_use();
    for (int i = 0; i < peers; i++) {
        ucp_ep_params_t params = endpoint_params(addresses[i]);
        ucp_ep_h ep;
        CHECK_OK(ucp_ep_create(me.worker, &params, &ep));
        forget(ucp_tag_send_nbx(ep, NULL, 0, 1, PLAIN));
    }
    AWAIT(ucp_worker_flush_nbx(me.worker, PLAIN));
    CHECK_EQ(nic_process()->queue_pairs, peers);
    heap = (heap_in_use() - heap) / peers;
    size_t locked = nic_process()->locked_bytes / peers;
    int descriptors = open_descriptors();
    if (heap > heap_each || locked > locked_each || descriptors > DEFAULT_DESCRIPTORS / 8) {
        FAIL("each peer takes %zu bytes of heap and %zu locked; %d descriptors are open", heap,
             locked, descriptors);
    }
}

static void connect_hub(int peers, size_t heap_each, size_t locked_each)
{
    atomic_bool *over = (atomic_bool *)(stage->mailbox + MAILBOX_SIZE - 1);
    char(*addresses)[ADDRESS_SIZE] = share_addresses(peers);
    if (me.rank == 0) {
        limit_descriptors(DEFAULT_DESCRIPTORS);
    } else {
        limit_descriptors(DEFAULT_DESCRIPTORS + peers / (RANKS - 1) * DESCRIPTORS_PER_WORKER);
        use_smallest_buffers();
        setenv("WEFT_BACKGROUND", "n", 1);
    }
    open_worker();
    if (me.rank == 0) {
        play_hub(addresses, peers, heap_each, locked_each);
        stop_worker();
        *over = true;
    } else {
        play_peers(addresses, peers, over);
    }
}

TEST(scale, 4096_peers_fit_in_the_default_descriptor_limit, HUB(""))
{
    connect_hub(4096, 10 * KIB, 21 * KIB);
}

TEST(scale, 1000_peers_fit_a_nic_with_no_shared_receive_queue, HUB("IB_STAND_IN_MODEL=e810"))
{
    connect_hub(1000, 10 * KIB, 68 * KIB);
}
