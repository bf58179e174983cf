/* Streams: bytes in order on one endpoint, with no message boundaries. Rank 0 writes. */
#include "harness/harness.h"

#define WAIT_FOR_ALL WITH_FLAGS(UCP_STREAM_RECV_FLAG_WAITALL)

/* The byte at each position of a stream is the pattern's. */
static void write_stream(ucp_ep_h ep, size_t position, size_t size)
{
    char *buffer = buffer_filled(size, position);
    AWAIT(ucp_stream_send_nbx(ep, buffer, size, PLAIN));
    buffer_free(buffer);
}

static size_t finish_read(void *request, size_t immediate_length)
{
    size_t length = immediate_length;
    if (UCS_PTR_IS_PTR(request)) {
        PROGRESS_UNTIL(ucp_stream_recv_request_test(request, &length) != UCS_INPROGRESS);
    }
    AWAIT(request);
    return length;
}

static size_t read_into(ucp_ep_h ep, void *buffer, size_t count, const ucp_request_param_t *param)
{
    size_t length = 0;
    void *request = ucp_stream_recv_nbx(ep, buffer, count, &length, param);
    return finish_read(request, length);
}

static size_t read_stream(ucp_ep_h ep, size_t position, size_t size,
                          const ucp_request_param_t *param)
{
    char *buffer = buffer_blank(size);
    size_t length = read_into(ep, buffer, size, param);
    CHECK(length > 0 && length <= size);
    CHECK_PATTERN(buffer, length, position);
    CHECK_BLANK(buffer + length, size - length);
    buffer_free(buffer);
    return length;
}

TEST(stream, writes_and_reads_may_be_cut_anywhere, .on = ON_ANY_PATH | ON_GPU)
{
    size_t total = 3 * MIB;
    uint64_t random = 1 + (uint64_t)me.rank;
    for (size_t position = 0; position < total;) {
        size_t limit = (size_t)1 << next_random(&random) % 21;
        size_t size = 1 + next_random(&random) % limit;
        size = size < total - position ? size : total - position;
        if (me.rank == 0) {
            write_stream(me.ep, position, size);
        } else if (next_random(&random) % 2) {
            CHECK_EQ(read_stream(me.ep, position, size, WAIT_FOR_ALL), size);
        } else {
            size = read_stream(me.ep, position, size, PLAIN);
        }
        position += size;
    }
}

TEST(stream, posted_reads_fill_in_order, .on = ON_ANY_PATH)
{
    if (me.rank == 0) {
        BARRIER();
        write_stream(me.ep, 0, 150);
        BARRIER();
        write_stream(me.ep, 150, 50);
        return;
    }
    char *buffer = buffer_blank(200);
    completion_t done[2];
    void *reads[2];
    size_t length;
    for (size_t i = 0; i < 2; i++) {
        record_data_recv(&done[i], UCP_OP_ATTR_FIELD_FLAGS)->flags = UCP_STREAM_RECV_FLAG_WAITALL;
        reads[i] = ucp_stream_recv_nbx(me.ep, buffer + 100 * i, 100, &length, &done[i].param);
    }
    BARRIER();
    AWAIT(reads[0]);
    CHECK(is_pending(reads[1]));
    BARRIER();
    AWAIT(reads[1]);
    CHECK(done[0].calls == 1 && done[0].length == 100);
    CHECK(done[1].calls == 1 && done[1].length == 100);
    CHECK_PATTERN(buffer, 200, 0);
}

TEST(stream, a_read_can_be_cancelled_until_it_has_taken_bytes, .on = ON_ANY_PATH, .weft_only = true)
{
    if (me.rank == 0) {
        write_stream(me.ep, 0, 5);
        BARRIER();
        write_stream(me.ep, 5, 15);
        return;
    }
    char *words = buffer_blank(8), *bytes = buffer_blank(20);
    completion_t done;
    size_t length;
    record_data_recv(&done, UCP_OP_ATTR_FIELD_DATATYPE)->datatype = ucp_dt_make_contig(8);
    void *hungry = ucp_stream_recv_nbx(me.ep, words, 1, &length, &done.param);
    void *begun = ucp_stream_recv_nbx(me.ep, bytes, 20, &length, WAIT_FOR_ALL);
    void *last = ucp_stream_recv_nbx(me.ep, words, 8, &length, PLAIN);
    ucp_stream_poll_ep_t ready;
    PROGRESS_UNTIL(ucp_stream_worker_poll(me.worker, &ready, 1, 0) == 1);

    ucp_request_cancel(me.worker, last);
    CHECK_STATUS(finish(last), UCS_ERR_CANCELED);
    ucp_request_cancel(me.worker, hungry);
    ucp_request_cancel(me.worker, hungry);
    CHECK_STATUS(finish(hungry), UCS_ERR_CANCELED);
    CHECK(done.calls == 1 && done.status == UCS_ERR_CANCELED && done.length == 0);

    ucp_request_cancel(me.worker, begun);
    BARRIER();
    CHECK_EQ(finish_read(begun, 0), 20);
    CHECK_PATTERN(bytes, 20, 0);
    CHECK_BLANK(words, 8);
}

TEST(stream, a_cancel_that_races_with_the_data_loses_none, .on = ON_PEERS, .weft_only = true)
{
    const size_t size = 256 * KIB, total = 16 * size;
    uint64_t random = 1;
    for (size_t position = 0; me.rank == 0 && position < total; position += size) {
        write_stream(me.ep, position, size);
    }
    for (size_t position = 0; me.rank == 1 && position < total;) {
        char *buffer = buffer_blank(size);
        size_t length = 0;
        void *read = ucp_stream_recv_nbx(me.ep, buffer, size, &length, PLAIN);
        if (UCS_PTR_IS_PTR(read)) {
            for (uint64_t calls = next_random(&random) % 3; calls; calls--) {
                progress();
            }
            ucp_request_cancel(me.worker, read);
            PROGRESS_UNTIL(ucp_stream_recv_request_test(read, &length) != UCS_INPROGRESS);
        }
        CHECK_STATUS(finish(read), length ? UCS_OK : UCS_ERR_CANCELED);
        CHECK_PATTERN(buffer, length, position);
        CHECK_BLANK(buffer + length, size - length);
        buffer_free(buffer);
        position += length;
    }
}

TEST(stream, a_read_returns_whole_elements, .on = ON_ANY_PATH)
{
    if (me.rank == 0) {
        write_stream(me.ep, 0, 5);
        write_stream(me.ep, 5, 14);
        write_stream(me.ep, 19, 21);
        return;
    }
    char *buffer = buffer_blank(40);
    for (size_t position = 0; position < 40;) {
        size_t length = read_into(me.ep, buffer + position, (40 - position) / 8,
                                  WITH_DATATYPE(ucp_dt_make_contig(8)));
        CHECK(length > 0 && length % 8 == 0);
        position += length;
    }
    CHECK_PATTERN(buffer, 40, 0);
}

TEST(stream, every_layout_is_written_and_read, .on = ON_ANY_PATH)
{
    for (layout_kind_t kind = 0; kind < LAYOUT_KINDS; kind++) {
        size_t size = 100 * KIB + 1;
        layout_t *layout = me.rank == 0 ? layout_filled(kind, size, 1) : layout_blank(kind, size);
        ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE,
                                     .datatype = layout->datatype,
                                     .flags = UCP_STREAM_RECV_FLAG_WAITALL};
        if (me.rank == 0) {
            AWAIT(ucp_stream_send_nbx(me.ep, layout->buffer, layout->count, &param));
        } else {
            param.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
            CHECK_EQ(read_into(me.ep, layout->buffer, layout->count, &param), size);
        }
        CHECK_LAYOUT(layout, size, 1);
        layout_free(layout);
    }
}

TEST(stream, data_can_be_read_in_place, .on = ON_ANY_PATH)
{
    size_t total = 100 * KIB;
    if (me.rank == 0) {
        write_stream(me.ep, 0, total);
        return;
    }
    size_t length;
    for (size_t position = read_stream(me.ep, 0, 10, WAIT_FOR_ALL); position < total;) {
        void *data;
        PROGRESS_UNTIL((data = ucp_stream_recv_data_nb(me.ep, &length)));
        CHECK_OK(refusal(data));
        CHECK_PATTERN(data, length, position);
        ucp_stream_data_release(me.ep, data);
        position += length;
    }
    CHECK(ucp_stream_recv_data_nb(me.ep, &length) == NULL);
}

TEST(stream, endpoints_pair_up_in_order_of_creation_however_late, .on = ON_PEERS,
     .given = GIVEN_WORKER)
{
    enum {
        COUNT = 3
    };
    for (size_t i = 0; me.rank == 0 && i < COUNT; i++) {
        me.eps[i] = new_endpoint(1);
    }
    for (size_t i = COUNT; me.rank == 0 && i-- > 0;) {
        write_stream(me.eps[i], 100 * i, SMALL);
        AWAIT(ucp_ep_flush_nbx(me.eps[i], PLAIN));
    }
    BARRIER();
    for (size_t i = 0; me.rank == 1 && i < COUNT; i++) {
        me.eps[i] = new_endpoint(0);
        read_stream(me.eps[i], 100 * i, SMALL, WAIT_FOR_ALL);
    }
}

TEST(stream, a_poll_names_the_endpoints_that_have_data, .on = ON_PEERS, .given = GIVEN_WORKER)
{
    for (size_t i = 0; i < 3; i++) {
        ucp_ep_params_t params = endpoint_params(stage->ranks[1 - me.rank].address);
        params.field_mask |= UCP_EP_PARAM_FIELD_USER_DATA;
        params.user_data = &me.eps[i];
        CHECK_OK(ucp_ep_create(me.worker, &params, &me.eps[i]));
    }
    ucp_stream_poll_ep_t ready[3];
    CHECK_EQ(ucp_stream_worker_poll(me.worker, ready, 3, 0), 0);
    BARRIER();

    if (me.rank == 0) {
        write_stream(me.eps[1], 0, SMALL);
        return;
    }
    ssize_t count;
    PROGRESS_UNTIL((count = ucp_stream_worker_poll(me.worker, ready, 3, 0)) != 0);
    CHECK_EQ(count, 1);
    CHECK(ready[0].ep == me.eps[1]);
    CHECK(ready[0].user_data == &me.eps[1]);
    CHECK_EQ(ucp_stream_worker_poll(me.worker, ready, 3, 0), 0); /* It is named once. */
    read_stream(me.eps[1], 0, SMALL, WAIT_FOR_ALL);
}

TEST(stream, a_poll_does_not_name_an_endpoint_that_is_closing, .on = ON_PEERS, .weft_only = true,
     .env = NO_BACKGROUND)
{
    ROUND_TRIP(SMALL);
    if (me.rank == 1) {
        write_stream(me.ep, 0, SMALL);
        SEND(SMALL, 1);
        IDLE_BARRIER();
        IDLE_BARRIER();
        RECEIVE(LARGE, 2);
        return;
    }
    RECEIVE(SMALL, 1);
    IDLE_BARRIER();
    forget(post_send(buffer_filled(LARGE, 2), LARGE, 2)); /* which holds up the close */
    void *closing = ucp_ep_close_nbx(take_endpoint(me.ep), PLAIN);
    CHECK(is_pending(closing));
    CHECK_EQ(ucp_stream_worker_poll(me.worker, &(ucp_stream_poll_ep_t){0}, 1, 0), 0);
    IDLE_BARRIER();
    AWAIT(closing);
}

TEST(stream, closing_cancels_a_posted_read, .on = ON_PEERS)
{
    size_t length;
    completion_t done;
    void *read =
        ucp_stream_recv_nbx(me.ep, buffer_blank(SMALL), SMALL, &length, record_data_recv(&done, 0));
    CHECK_OK(close_endpoint(me.ep, 0));
    CHECK_STATUS(finish(read), UCS_ERR_CANCELED);
    CHECK_EQ(done.calls, 1);
}

TEST(stream, the_older_forms_write_and_read, .on = ON_ANY_PATH)
{
    if (me.rank == 0) {
        BARRIER();
        AWAIT_OLD(
            ucp_stream_send_nb(me.ep, buffer_filled(LARGE, 0), LARGE, BYTES, old_send_callback, 0));
        return;
    }
    char *buffer = buffer_blank(LARGE);
    size_t length;
    void *read = ucp_stream_recv_nb(me.ep, buffer, LARGE, BYTES, old_stream_recv_callback, &length,
                                    UCP_STREAM_RECV_FLAG_WAITALL);
    BARRIER();
    AWAIT(read);
    CHECK_EQ(old_recv.calls, 1);
    CHECK_EQ(old_recv.length, LARGE);
    CHECK_PATTERN(buffer, LARGE, 0);
}

TEST(stream, an_endpoint_that_closed_unused_keeps_its_place_in_the_order, .on = ON_PEERS,
     .given = GIVEN_WORKER, .weft_only = true)
{
    /* Rank 0 closes its first before the two are connected, and rank 1 afterwards. */
    ucp_ep_h first = new_endpoint(1 - me.rank);
    if (me.rank == 1) {
        AWAIT_ARRIVAL(1);
    }
    CHECK_OK(close_endpoint(first, 0));
    me.ep = new_endpoint(1 - me.rank);
    TRANSFER(SMALL, 1);
    BARRIER();
    if (me.rank == 0) {
        write_stream(me.ep, 0, SMALL);
    } else {
        read_stream(me.ep, 0, SMALL, WAIT_FOR_ALL);
    }
}

/* Rank 0 writes to the second of its endpoints, and is gone before rank 1 has made any. */
static void write_and_leave_unmet(bool death_is_known_first)
{
    if (me.rank == 0) {
        ucp_ep_h unused = new_endpoint(1), used = new_endpoint(1);
        write_stream(used, 0, 100);
        CHECK_OK(close_endpoint(used, 0));
        CHECK_OK(close_endpoint(unused, 0));
        die();
    }
    while (!is_gone(0)) {
        death_is_known_first ? progress() : give_way(true);
    }
    for (int turn = 0; death_is_known_first && turn < 20; turn++) {
        progress();
        usleep(500);
    }

    size_t length;
    ucp_ep_h unused = new_endpoint(0), used = new_endpoint(0);
    read_stream(used, 0, 100, WAIT_FOR_ALL);
    CHECK(is_connection_error(finish(ucp_stream_recv_nbx(used, &(char){0}, 1, &length, PLAIN))));
    CHECK(is_connection_error(finish(ucp_stream_recv_nbx(unused, &(char){0}, 1, &length, PLAIN))));
    PROGRESS_UNTIL(me.error.calls == (test->handles_errors ? 2 : 0));
    CHECK_OK(close_endpoint(used, 0));
    CHECK_OK(close_endpoint(unused, 0));
}

TEST(stream, outlives_a_writer_that_left_before_the_reader_had_an_endpoint, .on = ON_PEERS,
     .given = GIVEN_WORKER, .weft_only = true, .handles_errors = true)
{
    write_and_leave_unmet(true);
}

TEST(stream, outlives_a_writer_that_left_before_the_reader_made_any_call, .on = ON_PEERS,
     .given = GIVEN_WORKER, .weft_only = true, .handles_errors = true)
{
    write_and_leave_unmet(false);
}
