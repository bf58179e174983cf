/* When requests are returned and callbacks run: the rules on which MPI libraries depend. */
#include "harness/harness.h"

static const size_t sizes[] = TYPICAL_SIZES;

/* The message is with rank 1, unreceived, when this returns there. */
static void deliver_small(ucp_tag_t tag)
{
    if (me.rank == 0) {
        SEND(SMALL, tag);
    } else {
        AWAIT_ARRIVAL(tag);
    }
}

/* As Open MPI makes one: the library's share lies before the pointer, uninitialised. */
static void *external_request(void)
{
    ucp_context_attr_t attr = {.field_mask = UCP_ATTR_FIELD_REQUEST_SIZE};
    CHECK_OK(ucp_context_query(me.context, &attr));
    return buffer_filled(attr.request_size, 1) + attr.request_size;
}

static ucs_status_t await_external(void *request, ucp_tag_recv_info_t *info)
{
    PROGRESS_UNTIL(ucp_request_test(request, info) != UCS_INPROGRESS);
    return ucp_request_test(request, info);
}

TEST(request, a_small_send_completes_in_the_call, .on = ON_ANY_PATH)
{
    ROUND_TRIP(SMALL);
    if (me.rank == 0) {
        completion_t done;
        progress();
        CHECK(!ucp_tag_send_nbx(me.ep, buffer_filled(SMALL, 1), SMALL, 1, record_send(&done, 0)));
        progress_a_while();
        CHECK_EQ(done.calls, 0);
    } else {
        RECEIVE(SMALL, 1);
    }
}

TEST(request, a_send_that_returns_a_request_calls_back_later, .on = ON_ANY_PROTOCOL)
{
    for (size_t i = 0; i < 2 * COUNT_OF(sizes); i++) {
        size_t size = sizes[i / 2];
        if (me.rank == 1) {
            void *receive = post_recv(buffer_blank(size), size, i);
            BARRIER();
            AWAIT(receive);
            continue;
        }
        BARRIER();
        completion_t done;
        void *send = (i % 2 ? ucp_tag_send_sync_nbx : ucp_tag_send_nbx)(
            me.ep, buffer_filled(size, i), size, i, record_send(&done, 0));
        CHECK_EQ(done.calls, 0);
        AWAIT(send);
        CHECK_EQ(done.calls, send != NULL);
        CHECK(done.request == send);
    }
}

TEST(request, no_imm_cmpl_makes_a_send_return_a_request, .on = ON_ANY_PATH)
{
    ROUND_TRIP(SMALL);
    if (me.rank == 0) {
        completion_t done;
        void *send = ucp_tag_send_nbx(me.ep, buffer_filled(SMALL, 1), SMALL, 1,
                                      record_send(&done, UCP_OP_ATTR_FLAG_NO_IMM_CMPL));
        CHECK(UCS_PTR_IS_PTR(send));
        AWAIT(send);
        CHECK_EQ(done.calls, 1);
        CHECK_OK(done.status);
    } else {
        RECEIVE(SMALL, 1);
    }
}

TEST(request, force_imm_cmpl_sends_at_once_or_not_at_all, .on = ON_ANY_PATH)
{
    if (setup_is("tcp") && !on_weft()) {
        skip("UCX refuses every such send over TCP");
    }
    ROUND_TRIP(SMALL);
    if (me.rank == 0) {
        ucp_request_param_t at_once = {.op_attr_mask = UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL};
        char *buffer = buffer_filled(LARGE, 2);
        CHECK_STATUS(refusal(ucp_tag_send_nbx(me.ep, buffer, LARGE, 1, &at_once)),
                     UCS_ERR_NO_RESOURCE);
        progress();
        CHECK(ucp_tag_send_nbx(me.ep, buffer, SMALL, 2, &at_once) == NULL);
    } else {
        RECEIVE(SMALL, 2);
        CHECK(!has_arrived(1));
    }
}

TEST(request, receiving_an_arrived_message_completes_in_the_call, .on = ON_ANY_PATH)
{
    deliver_small(1);
    if (me.rank == 1) {
        char *buffer = buffer_blank(2 * SMALL);
        ucp_tag_recv_info_t info = {0};
        completion_t done;
        record_tag_recv(&done, UCP_OP_ATTR_FIELD_RECV_INFO)->recv_info.tag_info = &info;

        CHECK(ucp_tag_recv_nbx(me.worker, buffer, 2 * SMALL, 0, ANY_TAG, &done.param) == NULL);
        CHECK_EQ(done.calls, 0);
        CHECK_EQ(info.sender_tag, 1);
        CHECK_EQ(info.length, SMALL);
        CHECK_PATTERN(buffer, SMALL, 1);
    }
}

TEST(request, no_imm_cmpl_makes_that_receive_call_back_in_the_call, .on = ON_ANY_PATH)
{
    deliver_small(1);
    deliver_small(2);
    if (me.rank == 1) {
        char *buffer = buffer_blank(SMALL);
        completion_t done;
        void *receive = ucp_tag_recv_nbx(me.worker, buffer, SMALL, 1, EXACT_TAG,
                                         record_tag_recv(&done, UCP_OP_ATTR_FLAG_NO_IMM_CMPL));
        CHECK_EQ(done.calls, 1);
        CHECK(done.request == receive);
        AWAIT(receive);

        receive =
            ucp_tag_recv_nb(me.worker, buffer, SMALL, BYTES, 2, EXACT_TAG, old_tag_recv_callback);
        CHECK_EQ(old_recv.calls, 1);
        CHECK(old_recv.request == receive);
        AWAIT(receive);
    }
}

TEST(request, truncating_an_arrived_message_fails_in_the_call, .on = ON_ANY_PATH)
{
    deliver_small(1);
    if (me.rank == 1) {
        CHECK_STATUS(refusal(post_recv(buffer_blank(1), 1, 1)), UCS_ERR_MESSAGE_TRUNCATED);
        CHECK(!has_arrived(1));
    }
}

TEST(request, every_way_of_asking_agrees, .on = ON_ANY_PATH)
{
    void *receive = NULL;
    ucp_tag_recv_info_t info;
    if (me.rank == 1) {
        receive = post_recv(buffer_blank(100), 100, 6);
        CHECK_STATUS(ucp_request_check_status(receive), UCS_INPROGRESS);
        CHECK_STATUS(ucp_tag_recv_request_test(receive, &info), UCS_INPROGRESS);
        CHECK_STATUS(ucp_request_test(receive, &info), UCS_INPROGRESS);
        CHECK(!ucp_request_is_completed(receive));
    }
    BARRIER();
    if (me.rank == 0) {
        SEND(SMALL, 6);
        return;
    }
    PROGRESS_UNTIL(ucp_request_is_completed(receive));
    CHECK_OK(ucp_tag_recv_request_test(receive, &info));
    CHECK_EQ(info.sender_tag, 6);
    CHECK_EQ(info.length, SMALL);
    AWAIT(receive);
}

TEST(request, free_silences_the_callback_and_release_does_not, .on = ON_ANY_PATH)
{
    char *buffer = buffer_blank(2 * SMALL);
    completion_t freed = {0};
    completion_t released = {0};
    if (me.rank == 1) {
        ucp_request_free(
            ucp_tag_recv_nbx(me.worker, buffer, SMALL, 1, EXACT_TAG, record_tag_recv(&freed, 0)));
        ucp_request_release(ucp_tag_recv_nbx(me.worker, buffer + SMALL, SMALL, 2, EXACT_TAG,
                                             record_tag_recv(&released, 0)));
    }
    BARRIER();
    if (me.rank == 0) {
        SEND(SMALL, 1);
        SEND(SMALL, 2);
        return;
    }
    PROGRESS_UNTIL(released.calls == 1);
    CHECK_EQ(freed.calls, 0);
    CHECK_PATTERN(buffer, SMALL, 1);
    CHECK_PATTERN(buffer + SMALL, SMALL, 2);
}

TEST(request, a_freed_send_is_still_delivered, .on = ON_ANY_PROTOCOL)
{
    completion_t done = {0};
    if (me.rank == 0) {
        ucp_request_free(
            ucp_tag_send_nbx(me.ep, buffer_filled(LARGE, 1), LARGE, 1, record_send(&done, 0)));
    } else {
        RECEIVE(LARGE, 1);
    }
    BARRIER();
    ROUND_TRIP(SMALL);
    CHECK_EQ(done.calls, 0);
}

static void release_send(void *request, ucs_status_t status, void *completions)
{
    CHECK_OK(status);
    ++*(size_t *)completions;
    ucp_request_release(request);
}

static void release_recv(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info,
                         void *completions)
{
    release_send(request, status, completions);
}

TEST(request, a_callback_may_release_its_request, .on = ON_ANY_PATH)
{
    size_t completions = 0;
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK |
                                                 UCP_OP_ATTR_FIELD_USER_DATA |
                                                 UCP_OP_ATTR_FLAG_NO_IMM_CMPL,
                                 .user_data = &completions};

    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        char *buffer = me.rank == 0 ? buffer_filled(sizes[i], i) : buffer_blank(sizes[i]);
        if (me.rank == 0) {
            param.cb.send = release_send;
            CHECK(UCS_PTR_IS_PTR(ucp_tag_send_nbx(me.ep, buffer, sizes[i], i, &param)));
        } else {
            param.cb.recv = release_recv;
            AWAIT_ARRIVAL(i);
            CHECK(UCS_PTR_IS_PTR(
                ucp_tag_recv_nbx(me.worker, buffer, sizes[i], i, EXACT_TAG, &param)));
        }
        PROGRESS_UNTIL(completions == i + 1);
        CHECK_PATTERN(buffer, sizes[i], i);
    }
}

TEST(request, the_application_area_is_initialised_once_and_survives_reuse, .on = ON_DEFAULTS,
     .ranks = 1)
{
    enum {
        ROUNDS = 5000
    };
    char *buffer = buffer_blank(1);
    int reuses = 0;
    for (int i = 0; i < ROUNDS; i++) {
        request_area_t *area = post_recv(buffer, 1, 1);
        CHECK_EQ(area->initialised, REQUEST_INITIALISED);
        CHECK(area->note == NULL || area->note == area);
        reuses += area->note == area;
        area->note = area;
        ucp_request_cancel(me.worker, area);
        ucp_request_free(area);
    }
    CHECK(request_inits < ROUNDS);
    CHECK(reuses >= ROUNDS - request_inits);

    close_all();
    stop_worker();
    CHECK_EQ(request_cleanups, request_inits);
}

TEST(request, an_external_request_carries_a_send_and_a_receive, .on = ON_ANY_PROTOCOL)
{
    void *external = external_request();
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_REQUEST, .request = external};

    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        char *buffer = me.rank == 0 ? buffer_filled(sizes[i], i) : buffer_blank(sizes[i]);
        void *returned = me.rank == 0
                             ? ucp_tag_send_nbx(me.ep, buffer, sizes[i], i, &param)
                             : ucp_tag_recv_nbx(me.worker, buffer, sizes[i], i, EXACT_TAG, &param);
        CHECK(returned == NULL || returned == external);
        PROGRESS_UNTIL(!is_pending(returned));
        CHECK(returned == NULL || ucp_request_check_status(returned) == UCS_OK);
        CHECK_PATTERN(buffer, sizes[i], i);
    }
}

/* Open MPI's blocking receive ignores what the call returns. */
TEST(request, an_external_request_holds_the_outcome_of_an_immediate_receive, .on = ON_ANY_PATH)
{
    for (size_t room = SMALL - 1; room <= SMALL; room++) {
        deliver_small(room);
        if (me.rank == 1) {
            void *external = external_request();
            ucp_tag_recv_info_t info;
            ucp_tag_recv_nbx(me.worker, buffer_blank(room), room, room, EXACT_TAG,
                             PARAM(.op_attr_mask = UCP_OP_ATTR_FIELD_REQUEST, .request = external));
            CHECK_STATUS(ucp_request_test(external, &info),
                         room < SMALL ? UCS_ERR_MESSAGE_TRUNCATED : UCS_OK);
            CHECK_EQ(info.sender_tag, room);
            CHECK_EQ(info.length, SMALL);
        }
    }
}

TEST(request, the_nbr_forms_use_an_external_request, .on = ON_ANY_PATH)
{
    void *request = external_request();
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        size_t size = sizes[i];
        if (me.rank == 0) {
            ucs_status_t status =
                ucp_tag_send_nbr(me.ep, buffer_filled(size, i), size, BYTES, i, request);
            if (status == UCS_INPROGRESS) {
                PROGRESS_UNTIL(!is_pending(request));
                status = ucp_request_check_status(request);
            }
            CHECK_OK(status);
            continue;
        }
        char *buffer = buffer_blank(size);
        ucp_tag_recv_info_t info;
        CHECK_OK(ucp_tag_recv_nbr(me.worker, buffer, size, BYTES, i, EXACT_TAG, request));
        CHECK_OK(await_external(request, &info));
        CHECK_EQ(info.length, size);
        CHECK_PATTERN(buffer, size, i);
    }
}

TEST(request, fields_outside_the_mask_are_not_read, .on = ON_ANY_PATH)
{
    ucp_request_param_t param;
    memset(&param, 0xa5, sizeof(param));
    param.op_attr_mask = 0;

    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        char *buffer = me.rank == 0 ? buffer_filled(sizes[i], i) : buffer_blank(sizes[i]);
        AWAIT(me.rank == 0 ? ucp_tag_send_nbx(me.ep, buffer, sizes[i], i, &param)
                           : ucp_tag_recv_nbx(me.worker, buffer, sizes[i], i, EXACT_TAG, &param));
        CHECK_PATTERN(buffer, sizes[i], i);
    }
}

TEST(request, hints_change_nothing_but_speed, .on = ON_ANY_MEMORY)
{
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        size_t size = sizes[i];
        char *buffer = me.rank == 0 ? buffer_filled(size, i) : buffer_blank(size);
        ucp_request_param_t param = {
            .op_attr_mask = UCP_OP_ATTR_FIELD_MEMORY_TYPE | UCP_OP_ATTR_FIELD_MEMH |
                            (i % 2 ? UCP_OP_ATTR_FLAG_FAST_CMPL : UCP_OP_ATTR_FLAG_MULTI_SEND),
            .memory_type = buffers_are_on_gpu() ? UCS_MEMORY_TYPE_CUDA : UCS_MEMORY_TYPE_HOST,
            .memh = map_memory(buffer, size, 0)};
        AWAIT(me.rank == 0 ? ucp_tag_send_nbx(me.ep, buffer, size, i, &param)
                           : ucp_tag_recv_nbx(me.worker, buffer, size, i, EXACT_TAG, &param));
        CHECK_PATTERN(buffer, size, i);
        CHECK_OK(ucp_mem_unmap(me.context, param.memh));
    }
}

TEST(request, a_query_describes_a_pending_operation, .on = ON_DEFAULTS, .ranks = 1)
{
    void *requests[] = {post_recv(buffer_blank(MIB), MIB, 1),
                        post_send(buffer_filled(MIB, 2), MIB, 2)};
    for (size_t i = 0; i < COUNT_OF(requests); i++) {
        char text[256];
        ucp_request_attr_t attr = {.field_mask = UCP_REQUEST_ATTR_FIELD_INFO_STRING |
                                                 UCP_REQUEST_ATTR_FIELD_INFO_STRING_SIZE |
                                                 UCP_REQUEST_ATTR_FIELD_STATUS |
                                                 UCP_REQUEST_ATTR_FIELD_MEM_TYPE,
                                   .debug_string = text,
                                   .debug_string_size = sizeof(text)};
        CHECK_OK(ucp_request_query(requests[i], &attr));
        CHECK_STATUS(attr.status, UCS_INPROGRESS);
        CHECK_EQ(attr.mem_type, UCS_MEMORY_TYPE_HOST);
        CHECK_CONTAINS(text, "length 1048576");
    }
    SEND(MIB, 1);
    RECEIVE(MIB, 2);
    AWAIT(requests[0]);
    AWAIT(requests[1]);
}

TEST(request, alloc_gives_nothing, .on = ON_DEFAULTS, .ranks = 1)
{
    CHECK(ucp_request_alloc(me.worker) == NULL);
}

/* MPICH's MPI_ANY_SOURCE has user data, and Open MPI's has none. */
TEST(request, a_wildcard_receive_with_user_data_calls_back_later, .on = ON_ANY_PATH,
     .weft_only = true)
{
    deliver_small(1);
    deliver_small(2);
    if (me.rank == 1) {
        char *buffer = buffer_blank(SMALL);
        completion_t done;
        void *receive = ucp_tag_recv_nbx(me.worker, buffer, SMALL, 0, ANY_TAG,
                                         record_tag_recv(&done, UCP_OP_ATTR_FLAG_NO_IMM_CMPL));
        CHECK_EQ(done.calls, 0);
        AWAIT(receive);
        CHECK_EQ(done.calls, 1);
        CHECK_PATTERN(buffer, SMALL, 1);

        receive =
            ucp_tag_recv_nb(me.worker, buffer, SMALL, BYTES, 0, ANY_TAG, old_tag_recv_callback);
        CHECK_EQ(old_recv.calls, 1);
        AWAIT(receive);
    }
}

static void *send_and_release_in_callback(size_t *completions)
{
    return ucp_tag_send_nbx(me.ep, NULL, 0, 1,
                            PARAM(.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK |
                                                  UCP_OP_ATTR_FIELD_USER_DATA |
                                                  UCP_OP_ATTR_FLAG_NO_IMM_CMPL,
                                  .cb.send = release_send, .user_data = completions));
}

/* As MPICH 5 does when it connects two jobs. */
TEST(request, a_send_released_in_its_callback_may_be_released_again, .on = ON_DEFAULTS, .ranks = 1,
     .weft_only = true)
{
    enum {
        SENDS = 1000
    };
    size_t completions = 0;
    void *sends[SENDS];
    for (int i = 0; i < SENDS; i++)
        sends[i] = send_and_release_in_callback(&completions);
    PROGRESS_UNTIL(completions == SENDS);

    completion_t done;
    void *receive = ucp_tag_recv_nbx(me.worker, buffer_blank(SMALL), SMALL, 2, EXACT_TAG,
                                     record_tag_recv(&done, 0));
    for (int i = 0; i < SENDS; i++)
        ucp_request_free(sends[i]);
    SEND(SMALL, 2);
    AWAIT(receive);
    CHECK_EQ(done.calls, 1);
}

TEST(request, sends_released_in_their_callbacks_are_reused_in_the_end, .on = ON_DEFAULTS,
     .ranks = 1)
{
    enum {
        SENDS = 10000
    };
    size_t completions = 0;
    for (size_t i = 0; i < SENDS; i++) {
        CHECK(UCS_PTR_IS_PTR(send_and_release_in_callback(&completions)));
        AWAIT(post_recv(NULL, 0, 1));
        PROGRESS_UNTIL(completions == i + 1);
    }
    CHECK(request_inits < SENDS / 5);
}

TEST(request, any_other_second_free_is_reported, .on = ON_DEFAULTS, .ranks = 1, .logs = true,
     .weft_only = true)
{
    void *receive = post_recv(NULL, 0, 1);
    ucp_request_cancel(me.worker, receive);
    ucp_request_free(receive);
    ucp_request_free(receive);
    CHECK_LOGGED("was freed already");
}

TEST(request, its_steps_are_logged_on_demand, .on = ON_PEERS, .weft_only = true, .logs = true,
     .env = "UCX_LOG_LEVEL=req")
{
    char *buffer = me.rank == 0 ? buffer_filled(LARGE, 7) : buffer_blank(LARGE);
    void *request = me.rank == 0 ? post_send(buffer, LARGE, 7) : post_recv(buffer, LARGE, 7);
    AWAIT(request);
    const char *sender[] = {"sends tag 0x7", "sends an RTS for 2097155 bytes of host",
                            "ended: Success"};
    const char *receiver[] = {"receives tag 0x7", "takes 2097155 bytes", "ended: Success"};
    const char *rest = log_text();
    for (size_t i = 0; i < COUNT_OF(sender); i++) {
        char line[128];
        snprintf(line, sizeof(line), "request %p: %s", request, (me.rank ? receiver : sender)[i]);
        CHECK_CONTAINS(rest, line);
        rest = strstr(rest, line);
    }
}
