/* GPUDirect RDMA, on the stand-in driver, and the set-ups that Dask's users choose between. */
#include "../api/harness/allocators.h"
#include "card.h"
#include "host.h"

#include <weft/weft.h>

#define ON_GPUS(settings)                                                                          \
    .on = ON_VERBS, .env = "TEST_MEMORY=cuda_to_cuda UCX_TLS=rc,cuda_copy " settings

static const size_t sizes[] = {1, SMALL, 8 * KIB - 1, 32 * KIB, MEDIUM};

/* The receive comes first, as a small message that had to wait would be fetched to the host. */
static void transfer_to_posted(char *buffer, size_t size, uint64_t seed)
{
    void *receive = me.rank == 1 ? post_recv(buffer, size, 1) : NULL;
    if (me.rank == 0) {
        buffer_fill(buffer, size, seed);
    }
    BARRIER();
    AWAIT(me.rank == 0 ? post_send(buffer, size, 1) : receive);
    CHECK_PATTERN(buffer, size, seed);
}

static void check_address_reuse(void)
{
    const char *last = NULL;
    for (int round = 0; round < 2; round++) {
        unsigned before = card_gpu_registrations;
        char *buffer = buffer_blank(MEDIUM);
        CHECK(!last || buffer == last);
        transfer_to_posted(buffer, MEDIUM, round);
        CHECK(card_gpu_registrations > before);
        last = buffer;
        buffer_free(buffer);
    }
}

static void check_remote_access(const region_t *region, char *buffer, size_t size)
{
    IDLE_BARRIER();
    if (me.rank != TARGET) {
        buffer_fill(buffer, size, size);
        AWAIT(ucp_put_nbx(me.ep, buffer, size, region->address, region->rkey, PLAIN));
        buffer_clear(buffer, size);
        AWAIT(ucp_get_nbx(me.ep, buffer, size, region->address, region->rkey, PLAIN));
    }
    IDLE_BARRIER();
    CHECK_PATTERN(me.rank == TARGET ? region->memory : buffer, size, size);
}

static void check_direct(void)
{
    ROUND_TRIP(MEDIUM); /* the self-test reads its pattern back */
    size_t staged = card_staged_bytes;
    check_address_reuse();

    char *buffer = buffer_blank(MEDIUM);
    region_t region = region_open(REGION_MAPPED, MEDIUM);
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        transfer_to_posted(buffer, sizes[i], i);
        check_remote_access(&region, buffer, sizes[i]);
    }
    region_close(&region);
    CHECK_EQ(card_staged_bytes, staged);
    CHECK_EQ(traffic("rc_verbs", "eager") + traffic("rc_verbs", "rndv_copy"), 0);
}

static void check_staged(void)
{
    ROUND_TRIP(MEDIUM);
    ROUND_TRIP(MEDIUM);
    ROUND_TRIP(SMALL);
    CHECK_EQ(traffic("rc_verbs", "rndv_copy") + traffic("rc_verbs", "eager"), 2 * MEDIUM + SMALL);
    CHECK(card_staged_bytes >= 4 * MEDIUM);
}

TEST(gpus, a_dma_buf_is_copied_directly, ON_GPUS("TEST_CARD=dma_buf"))
{
    check_direct();
}

TEST(gpus, peer_memory_is_copied_directly, ON_GPUS("TEST_CARD=peer_memory"))
{
    check_direct();
}

TEST(gpus, only_large_buffers_of_a_pool_are_registered, ON_GPUS("TEST_CARD=dma_buf"))
{
    ROUND_TRIP(MEDIUM);
    memory_t pooled = memory_new(FROM_POOL, MEDIUM);
    for (size_t size = SMALL; size <= MEDIUM; size += MEDIUM - SMALL) {
        unsigned before = card_gpu_registrations;
        if (me.rank == 0) {
            memory_fill(&pooled, size);
        }
        AWAIT(me.rank == 0 ? post_send(pooled.bytes, size, 1) : post_recv(pooled.bytes, size, 1));
        if (me.rank == 1) {
            CHECK_MEMORY(&pooled, 0, size, size);
        }
        CHECK_EQ(card_gpu_registrations > before, size == MEDIUM);
    }
    CHECK_EQ(traffic("rc_verbs", "rndv_copy"), me.rank == 0 ? SMALL : 0);
    memory_free(&pooled);
}

TEST(gpus, a_card_that_takes_neither_stages_in_silence, ON_GPUS(""))
{
    check_staged();
}

TEST(gpus, the_setting_turns_it_off, ON_GPUS("TEST_CARD=dma_buf UCX_IB_GPU_DIRECT_RDMA=n"))
{
    check_staged();
    CHECK_EQ(card_gpu_registrations, 0);
}

TEST(gpus, a_failed_self_test_stages_and_says_so_once, ON_GPUS("TEST_CARD=faulty"), .logs = true)
{
    check_staged();
    static const char *const parts[] = {"nic0:1", "GPU FFFF:00:00.0", "status 4", "0x51", "ACS",
                                        "IOMMU",  "peer-memory"};
    CHECK_EQ(occurrences(log_text(), "\n"), 1);
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        CHECK_CONTAINS(log_text(), parts[i]);
    }
}

TEST(gpus, a_self_test_that_cannot_be_made_stages, ON_GPUS("TEST_CARD=no_loopback"), .logs = true)
{
    check_staged();
}

TEST(gpus, the_setting_forces_it_then, ON_GPUS("TEST_CARD=no_loopback UCX_IB_GPU_DIRECT_RDMA=yes"))
{
    check_direct();
}

TEST(gpus, but_not_after_a_fault, ON_GPUS("TEST_CARD=faulty UCX_IB_GPU_DIRECT_RDMA=y"),
     .logs = true)
{
    check_staged();
}

TEST(gpus, freed_memory_loses_its_registration, ON_GPUS("TEST_CARD=dma_buf"))
{
    ROUND_TRIP(MEDIUM);
    CHECK(card_gpu_registrations > 0);
    while (card_gpu_regions) { /* with no call */
        usleep(10000);
    }
}

TEST(gpus, each_cards_distance_to_each_gpu_is_shown, ON_GPUS("CUDA_STAND_IN_GPUS=2"), .ranks = 1)
{
    FILE *stream = capture();
    weft_context_print_transports(me.context, stream);
    const char *text = captured(stream);
    CHECK_EQ(occurrences(text, "to this process's CPUs: "), 2);
    CHECK_EQ(occurrences(text, "to cuda1: "), 2);
}

TEST(rdmacm_gpus, each_dask_set_up_selects_its_paths, ON_GPUS("TEST_CARD=dma_buf"),
     .given = GIVEN_NOTHING)
{
    static const struct {
        const char *tls, *listeners, *small, *large;
    } set_ups[] = {
        {"tcp,cuda_copy", "tcp", "tcp", "tcp"},
        {"tcp,cuda_copy,cuda_ipc", "tcp", "tcp", "cuda_ipc"},
        {"rc,tcp,cuda_copy", "rdmacm", "rc_verbs", "rc_verbs"},
        {"rc,tcp,cuda_copy,cuda_ipc", "rdmacm", "rc_verbs", "cuda_ipc"},
    };
    for (size_t i = 0; i < COUNT_OF(set_ups); i++) {
        setenv("UCX_TLS", set_ups[i].tls, 1);
        setenv("UCX_SOCKADDR_TLS_PRIORITY", set_ups[i].listeners, 1);
        server_t server;
        start_with_server(&server, NIC0);
        CHECK_EQ(connect_to_server(&server, NIC0) > 0, strcmp(set_ups[i].listeners, "tcp") == 0);
        /* With its receive late, a message of this size would be fetched into host memory. */
        char *buffer = buffer_blank(MEDIUM);
        void *receive = post_recv(buffer, MEDIUM, 2);
        BARRIER();
        SEND(MEDIUM, 2);
        AWAIT(receive);
        CHECK_PATTERN(buffer, MEDIUM, 2);
        CHECK_CARRIED_BY(set_ups[i].large, MEDIUM);

        char host[SMALL] = {0};
        AWAIT(me.rank == 0 ? post_send(host, SMALL, 1) : post_recv(host, SMALL, 1));
        CHECK_EQ(traffic(set_ups[i].small, "eager"), me.rank == 0 ? SMALL : 0);
        leave_together();
    }
}
