/* GPUDirect RDMA, on the stand-in driver, and the set-ups that Dask's users choose between. */
#include "card.h"
#include "host.h"

#include <weft/weft.h>

#define ON_GPUS(settings)                                                                          \
    .on = ON_VERBS, .env = "TEST_MEMORY=cuda_to_cuda UCX_TLS=rc,cuda_copy " settings

/* The driver gives each round's buffer the address of the last. */
static void check_direct(void)
{
    for (int round = 0; round < 2; round++) {
        unsigned registrations = card_gpu_registrations;
        char *buffer = me.rank == 0 ? buffer_filled(MEDIUM, round) : buffer_blank(MEDIUM);
        AWAIT(me.rank == 0 ? post_send(buffer, MEDIUM, 1) : post_recv(buffer, MEDIUM, 1));
        CHECK_PATTERN(buffer, MEDIUM, round);
        CHECK(card_gpu_registrations > registrations);
        buffer_free(buffer);
    }
    CHECK_EQ(traffic("rc_verbs", "rndv_copy"), 0);

    region_t region = region_open(REGION_MAPPED, MEDIUM);
    if (me.rank != TARGET) {
        char *sent = buffer_filled(MEDIUM, 3);
        AWAIT(ucp_put_nbx(me.ep, sent, MEDIUM, region.address, region.rkey, PLAIN));
    }
    IDLE_BARRIER();
    if (me.rank == TARGET) {
        CHECK_PATTERN(region.memory, MEDIUM, 3);
    }
    region_close(&region);
}

static void check_staged(void)
{
    ROUND_TRIP(MEDIUM);
    ROUND_TRIP(MEDIUM);
    CHECK_EQ(traffic("rc_verbs", "rndv_copy"), 2 * MEDIUM);
}

STORY(gpus, a_dma_buf_is_copied_directly, ON_GPUS("TEST_CARD=dma_buf"))
{
    check_direct();
}

STORY(gpus, peer_memory_is_copied_directly, ON_GPUS("TEST_CARD=peer_memory"))
{
    check_direct();
}

STORY(gpus, a_card_that_takes_neither_stages_in_silence, ON_GPUS(""))
{
    check_staged();
}

STORY(gpus, the_setting_turns_it_off, ON_GPUS("TEST_CARD=dma_buf UCX_IB_GPU_DIRECT_RDMA=n"))
{
    check_staged();
    CHECK_EQ(card_gpu_registrations, 0);
}

STORY(gpus, a_failed_self_test_stages_and_says_so_once, ON_GPUS("TEST_CARD=faulty"), .logs = true)
{
    check_staged();
    static const char *const parts[] = {
        "rxe0:1, rxe1:1", "GPU FFFF:00:00.0", "status 4", "0x51", "ACS", "IOMMU", "peer-memory"};
    CHECK_EQ(occurrences(log_text(), "\n"), 1);
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        CHECK_CONTAINS(log_text(), parts[i]);
    }
}

STORY(gpus, each_cards_distance_to_each_gpu_is_shown, ON_GPUS("CUDA_STAND_IN_GPUS=2"), .ranks = 1)
{
    FILE *stream = capture();
    weft_context_print_transports(me.context, stream);
    const char *text = captured(stream);
    CHECK_EQ(occurrences(text, "to this process's CPUs: "), 2);
    CHECK_EQ(occurrences(text, "to cuda1: "), 2);
}

STORY(gpus, each_dask_set_up_selects_its_paths, ON_GPUS("TEST_CARD=dma_buf"),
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
        start_worker();
        connect_all();
        ROUND_TRIP(MEDIUM);
        CHECK_CARRIED_BY(set_ups[i].large, MEDIUM);

        char host[SMALL] = {0};
        AWAIT(me.rank == 0 ? post_send(host, SMALL, 1) : post_recv(host, SMALL, 1));
        CHECK_EQ(traffic(set_ups[i].small, "eager"), me.rank == 0 ? SMALL : 0);
        leave_together();
    }
}
