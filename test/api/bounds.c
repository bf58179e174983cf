/* The protocols' limits. At each one the call works. Past it the call itself refuses, names the
 * limit, and keeps nothing. */
#include "harness/harness.h"

#include <sys/mman.h>

enum {
    AM_ID_MAX = 65535,
    AM_HEADER_MAX = 8192,
    REGIONS_MAX = 1 << 20
};

static ucs_status_t note_header(void *length, const void *header, size_t header_length, void *data,
                                size_t data_length, const ucp_am_recv_param_t *param)
{
    *(size_t *)length = header_length;
    return UCS_OK;
}

TEST(bounds, of_an_active_messages_header_and_id, .on = ON_DEFAULTS, .ranks = 1, .weft_only = true,
     .logs = true)
{
    char *header = buffer_blank(AM_HEADER_MAX + 1);
    size_t length = 0;
    set_am_handler(AM_ID_MAX, note_header, &length, 0);
    AWAIT(ucp_am_send_nbx(me.ep, AM_ID_MAX, header, AM_HEADER_MAX, NULL, 0, PLAIN));
    PROGRESS_UNTIL(length == AM_HEADER_MAX);

    CHECK_STATUS(refusal(ucp_am_send_nbx(me.ep, 0, header, AM_HEADER_MAX + 1, NULL, 0, PLAIN)),
                 UCS_ERR_INVALID_PARAM);
    CHECK_LOGGED("8192");
    CHECK_STATUS(refusal(ucp_am_send_nbx(me.ep, AM_ID_MAX + 1, NULL, 0, NULL, 0, PLAIN)),
                 UCS_ERR_INVALID_PARAM);
    CHECK_LOGGED("65535");
    ucp_am_handler_param_t handler = {.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID |
                                                    UCP_AM_HANDLER_PARAM_FIELD_CB,
                                      .id = UINT32_MAX,
                                      .cb = note_header};
    CHECK_STATUS(ucp_worker_set_am_recv_handler(me.worker, &handler), UCS_ERR_INVALID_PARAM);
    CHECK_LOGGED("65535");
}

static ucs_status_t note_data(void *length, const void *header, size_t header_length, void *data,
                              size_t data_length, const ucp_am_recv_param_t *param)
{
    CHECK(!(param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV));
    *(size_t *)length = data_length;
    return UCS_OK;
}

TEST(bounds, of_an_active_message_that_must_be_eager, .on = ON_DEFAULTS, .weft_only = true,
     .logs = true)
{
    size_t length = 0;
    set_am_handler(0, note_data, &length, 0);
    BARRIER();
    if (me.rank == 1) {
        PROGRESS_UNTIL(length == GIB);
        return;
    }
    void *zeros = mmap(NULL, GIB + 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(zeros != MAP_FAILED);
    const ucp_request_param_t *eager = WITH_FLAGS(UCP_AM_SEND_FLAG_EAGER);
    CHECK_STATUS(refusal(ucp_am_send_nbx(me.ep, 0, NULL, 0, zeros, GIB + 1, eager)),
                 UCS_ERR_INVALID_PARAM);
    CHECK_LOGGED("the limit is 1073741824");
    CHECK_STATUS(refusal(ucp_am_send_nb(me.ep, 0, zeros, GIB + 1, ucp_dt_make_contig(1), NULL, 0)),
                 UCS_ERR_INVALID_PARAM);
    AWAIT(ucp_am_send_nbx(me.ep, 0, NULL, 0, zeros, GIB, eager));
    munmap(zeros, GIB + 1);
}

TEST(bounds, of_an_eager_message, .on = ON_DEFAULTS, .weft_only = true,
     .env = "UCX_RNDV_THRESH=inf")
{
    TRANSFER(4 * MIB, 1);
    TRANSFER(SMALL, 2);
    ROUND_TRIP(SMALL); /* which brings the credit back */
    uint64_t eager = traffic(NULL, "eager");
    CHECK(me.rank == 1 || eager > 4 * MIB);
    TRANSFER(4 * MIB + 1, 3);
    CHECK_EQ(traffic(NULL, "eager"), eager);
}

TEST(bounds, of_a_request_and_an_alignment, .on = ON_DEFAULTS, .ranks = 1, .given = GIVEN_NOTHING,
     .weft_only = true, .logs = true)
{
    ucp_params_t context = context_params();
    context.request_size = MIB + 1;
    CHECK_STATUS(ucp_init(&context, NULL, &me.context), UCS_ERR_INVALID_PARAM);
    CHECK_LOGGED("the limit is 1048576");
    context.request_size = MIB;
    CHECK_OK(ucp_init(&context, NULL, &me.context));

    ucp_worker_params_t worker = {.field_mask = UCP_WORKER_PARAM_FIELD_AM_ALIGNMENT,
                                  .am_alignment = 2 * MIB};
    CHECK_STATUS(ucp_worker_create(me.context, &worker, &me.worker), UCS_ERR_INVALID_PARAM);
    CHECK_LOGGED("1 MiB");
    worker.am_alignment = MIB;
    CHECK_OK(ucp_worker_create(me.context, &worker, &me.worker));

    char *receive = post_recv(NULL, 0, 1);
    memset(receive + sizeof(request_area_t), 1, MIB - sizeof(request_area_t));
    ucp_request_cancel(me.worker, receive);
    CHECK_STATUS(finish(receive), UCS_ERR_CANCELED);
}

TEST(bounds, of_regions_in_a_context, .on = ON_DEFAULTS, .ranks = 1, .weft_only = true,
     .logs = true)
{
    ucp_mem_map_params_t empty = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_LENGTH};
    ucp_mem_h last;
    ucp_mem_h one_more;
    for (int i = 0; i < REGIONS_MAX; i++) {
        CHECK_OK(ucp_mem_map(me.context, &empty, &last));
    }
    CHECK_STATUS(ucp_mem_map(me.context, &empty, &one_more), UCS_ERR_EXCEEDS_LIMIT);
    CHECK_LOGGED("at most 1048576 regions");
    CHECK_OK(ucp_mem_unmap(me.context, last));
    CHECK_OK(ucp_mem_map(me.context, &empty, &one_more));
}
