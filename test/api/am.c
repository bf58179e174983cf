/* Active messages. Rank 0 sends and rank 1 handles. */
#include "harness/harness.h"

enum {
    ID = 7,
    OTHER_ID = 300,
    HEADER = 40,
    MAX_KEPT = 64
};

static const size_t sizes[] = TYPICAL_SIZES;

typedef struct {
    void *data;
    size_t length;
    size_t header_length;
    ucp_am_recv_param_t param;
} arrival_t;

typedef struct {
    size_t count;
    arrival_t arrivals[MAX_KEPT];
    ucs_status_t verdict; /* what the handler returns */
    bool checks_data;
    char *fetch_into; /* if set, the handler starts the receive itself */
    void *fetch;
} inbox_t;

/* A header's pattern is seeded by its length, and that of the data by the order of sending. */
static ucs_status_t handle(void *arg, const void *header, size_t header_length, void *data,
                           size_t length, const ucp_am_recv_param_t *param)
{
    inbox_t *inbox = arg;
    CHECK(inbox->count < MAX_KEPT);
    CHECK_PATTERN(header, header_length, header_length);
    if (inbox->checks_data) {
        CHECK(!(param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV));
        CHECK_PATTERN(data, length, inbox->count);
    }
    if (inbox->fetch_into) {
        inbox->fetch = ucp_am_recv_data_nbx(me.worker, data, inbox->fetch_into, length, PLAIN);
    }
    inbox->arrivals[inbox->count++] = (arrival_t){data, length, header_length, *param};
    return inbox->verdict;
}

static void set_handler(unsigned id, inbox_t *inbox, uint32_t flags)
{
    set_am_handler(id, inbox ? handle : NULL, inbox, flags);
}

static void open_inbox(inbox_t *inbox, uint32_t flags)
{
    if (me.rank == 1) {
        set_handler(ID, inbox, flags);
    }
    BARRIER();
}

static void send_am(ucp_ep_h ep, unsigned id, size_t header_length, size_t size, uint64_t seed,
                    unsigned flags)
{
    char *header = malloc(header_length + 1);
    char *data = buffer_filled(size, seed);
    buffer_fill(header, header_length, header_length);
    AWAIT(ucp_am_send_nbx(ep, id, header, header_length, data, size, WITH_FLAGS(flags)));
    buffer_free(data);
    free(header);
}

static const arrival_t *await_arrival(const inbox_t *inbox, size_t number)
{
    PROGRESS_UNTIL(inbox->count > number);
    return &inbox->arrivals[number];
}

static void fetch_and_check(const arrival_t *arrival, uint64_t seed)
{
    char *buffer = buffer_blank(arrival->length);
    completion_t done;
    size_t immediate_length = 0;
    record_data_recv(&done, UCP_OP_ATTR_FIELD_RECV_INFO)->recv_info.length = &immediate_length;

    void *request =
        ucp_am_recv_data_nbx(me.worker, arrival->data, buffer, arrival->length, &done.param);
    AWAIT(request);
    CHECK_EQ(done.calls, request != NULL);
    CHECK_EQ(request ? done.length : immediate_length, arrival->length);
    CHECK_PATTERN(buffer, arrival->length, seed);
}

TEST(am, eager_data_of_any_size_arrives_whole_and_in_order, .on = ON_ANY_PROTOCOL)
{
    static const size_t eager_sizes[] = {0, 1, SMALL, 3 * KIB, LARGE, 70 * KIB, SMALL};
    inbox_t inbox = {.checks_data = true};
    open_inbox(&inbox, 0);
    for (size_t i = 0; i < COUNT_OF(eager_sizes); i++) {
        if (me.rank == 0) {
            send_am(me.ep, ID, i % 2 * HEADER, eager_sizes[i], i, UCP_AM_SEND_FLAG_EAGER);
        } else {
            const arrival_t *arrival = await_arrival(&inbox, i);
            CHECK_EQ(arrival->length, eager_sizes[i]);
            CHECK_EQ(arrival->header_length, i % 2 * HEADER);
            CHECK(!(arrival->param.recv_attr & UCP_AM_RECV_ATTR_FIELD_REPLY_EP));
        }
    }
}

TEST(am, the_largest_header_goes_with_any_data, .on = ON_ANY_PATH)
{
    ucp_worker_attr_t attr = {.field_mask = UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER};
    CHECK_OK(ucp_worker_query(me.worker, &attr));
    CHECK(attr.max_am_header >= KIB);

    inbox_t inbox = {.verdict = UCS_INPROGRESS};
    open_inbox(&inbox, UCP_AM_FLAG_PERSISTENT_DATA);
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        if (me.rank == 0) {
            send_am(me.ep, ID, attr.max_am_header, sizes[i], i, UCP_AM_SEND_FLAG_REPLY);
        } else {
            CHECK_EQ(await_arrival(&inbox, i)->header_length, attr.max_am_header);
            fetch_and_check(&inbox.arrivals[i], i);
        }
    }
}

TEST(am, kept_data_is_fetched_later_whatever_the_protocol, .on = ON_ANY_MEMORY)
{
    static const unsigned protocols[] = {0, UCP_AM_SEND_FLAG_EAGER, UCP_AM_SEND_FLAG_RNDV};
    inbox_t inbox = {.verdict = UCS_INPROGRESS};
    open_inbox(&inbox, UCP_AM_FLAG_PERSISTENT_DATA);

    for (size_t i = 0; i < COUNT_OF(protocols) * COUNT_OF(sizes); i++) {
        unsigned protocol = protocols[i / COUNT_OF(sizes)];
        size_t size = sizes[i % COUNT_OF(sizes)];
        if (me.rank == 0) {
            send_am(me.ep, ID, HEADER, size, i, protocol);
            continue;
        }
        const arrival_t *arrival = await_arrival(&inbox, i);
        bool is_rendezvous = arrival->param.recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV;
        bool is_data = arrival->param.recv_attr & UCP_AM_RECV_ATTR_FLAG_DATA;
        CHECK(is_rendezvous != is_data);
        CHECK(!protocol || is_rendezvous == (protocol == UCP_AM_SEND_FLAG_RNDV));
        CHECK_EQ(arrival->length, size);
        fetch_and_check(arrival, i);
    }
}

TEST(am, persistent_data_lasts_until_it_is_released, .on = ON_ANY_PATH)
{
    inbox_t inbox = {.verdict = UCS_INPROGRESS};
    open_inbox(&inbox, UCP_AM_FLAG_PERSISTENT_DATA);
    for (size_t i = 0; me.rank == 0 && i < MAX_KEPT; i++) {
        send_am(me.ep, ID, HEADER, sizes[i % 3], i, UCP_AM_SEND_FLAG_EAGER);
    }
    if (me.rank == 1) {
        await_arrival(&inbox, MAX_KEPT - 1);
    }
    for (size_t i = 0; i < inbox.count; i++) {
        CHECK_PATTERN(inbox.arrivals[i].data, sizes[i % 3], i);
        ucp_am_data_release(me.worker, inbox.arrivals[i].data);
    }
}

/* MPICH then returns UCS_OK, and UCXX UCS_INPROGRESS. */
TEST(am, a_handler_may_start_the_rendezvous_itself, .on = ON_ANY_MEMORY)
{
    inbox_t inbox = {0};
    open_inbox(&inbox, 0);
    for (size_t i = 0; i < 2; i++) {
        inbox.verdict = i ? UCS_INPROGRESS : UCS_OK;
        inbox.fetch_into = buffer_blank(LARGE);
        BARRIER();
        if (me.rank == 0) {
            send_am(me.ep, ID, HEADER, LARGE, i, UCP_AM_SEND_FLAG_RNDV);
        } else {
            await_arrival(&inbox, i);
            AWAIT(inbox.fetch);
            CHECK_PATTERN(inbox.fetch_into, LARGE, i);
        }
    }
}

TEST(am, a_dropped_rendezvous_completes_its_send, .on = ON_ANY_PROTOCOL)
{
    inbox_t inbox = {0};
    open_inbox(&inbox, 0);
    for (size_t i = 0; i < 2; i++) {
        inbox.verdict = i ? UCS_INPROGRESS : UCS_OK;
        BARRIER();
        if (me.rank == 0) {
            send_am(me.ep, ID, HEADER, LARGE, i, UCP_AM_SEND_FLAG_RNDV);
            continue;
        }
        const arrival_t *arrival = await_arrival(&inbox, i);
        if (inbox.verdict == UCS_INPROGRESS) {
            ucp_am_data_release(me.worker, arrival->data);
        }
    }
}

TEST(am, a_handlers_error_fails_a_rendezvous_send, .on = ON_ANY_PATH, .needs_calls = true)
{
    inbox_t inbox = {.verdict = UCS_ERR_REJECTED};
    open_inbox(&inbox, 0);
    if (me.rank == 0) {
        CHECK_STATUS(finish(ucp_am_send_nbx(me.ep, ID, NULL, 0, buffer_filled(LARGE, 0), LARGE,
                                            WITH_FLAGS(UCP_AM_SEND_FLAG_RNDV))),
                     UCS_ERR_REJECTED);
    }
    BARRIER();
}

TEST(am, every_layout_is_sent_and_fetched, .on = ON_ANY_PROTOCOL)
{
    inbox_t inbox = {.verdict = UCS_INPROGRESS};
    open_inbox(&inbox, UCP_AM_FLAG_PERSISTENT_DATA);
    for (size_t i = 0; i < LAYOUT_KINDS * (size_t)2; i++) {
        size_t size = i % 2 ? 300 * KIB : SMALL;
        layout_kind_t kind = (layout_kind_t)(i / 2);
        layout_t *layout = me.rank == 0 ? layout_filled(kind, size, i) : layout_blank(kind, size);
        ucp_request_param_t *param = WITH_DATATYPE(layout->datatype);
        AWAIT(me.rank == 0
                  ? ucp_am_send_nbx(me.ep, ID, NULL, 0, layout->buffer, layout->count, param)
                  : ucp_am_recv_data_nbx(me.worker, await_arrival(&inbox, i)->data, layout->buffer,
                                         layout->count, param));
        CHECK_LAYOUT(layout, size, i);
        layout_free(layout);
    }
}

TEST(am, a_copied_header_may_be_overwritten_at_once, .on = ON_ANY_PATH)
{
    inbox_t inbox = {0};
    open_inbox(&inbox, 0);
    if (me.rank == 1) {
        CHECK_EQ(await_arrival(&inbox, MAX_KEPT - 1)->header_length, HEADER);
        return;
    }
    char *data = buffer_filled(LARGE, 0);
    void *sends[MAX_KEPT];
    for (size_t i = 0; i < MAX_KEPT; i++) {
        char header[HEADER];
        buffer_fill(header, HEADER, HEADER);
        sends[i] = ucp_am_send_nbx(me.ep, ID, header, HEADER, data, sizes[i % COUNT_OF(sizes)],
                                   WITH_FLAGS(UCP_AM_SEND_FLAG_COPY_HEADER));
        buffer_clear(header, HEADER);
    }
    for (size_t i = 0; i < MAX_KEPT; i++) {
        AWAIT(sends[i]);
    }
}

/* UCXX looks its own endpoint up by this handle. */
TEST(am, the_reply_endpoint_is_the_one_that_the_application_holds, .on = ON_PEERS)
{
    ucp_ep_h eps[] = {me.ep, new_endpoint(1 - me.rank)};
    inbox_t inbox = {0};
    open_inbox(&inbox, 0);
    for (size_t i = 0; i < 4; i++) {
        if (me.rank == 0) {
            send_am(eps[i % 2], ID, HEADER, i < 2 ? SMALL : LARGE, i, UCP_AM_SEND_FLAG_REPLY);
        } else {
            const arrival_t *arrival = await_arrival(&inbox, i);
            CHECK(arrival->param.recv_attr & UCP_AM_RECV_ATTR_FIELD_REPLY_EP);
            CHECK(arrival->param.reply_ep == eps[i % 2]);
        }
        BARRIER();
    }
    CHECK_OK(close_endpoint(eps[1], 0));
}

TEST(am, a_worker_with_no_endpoint_can_reply, .on = ON_PEERS, .given = GIVEN_WORKER)
{
    inbox_t inbox = {.checks_data = true};
    set_handler(ID, &inbox, 0);
    BARRIER();
    if (me.rank == 0) {
        me.ep = new_endpoint(1);
        send_am(me.ep, ID, HEADER, SMALL, 0, UCP_AM_SEND_FLAG_REPLY);
        CHECK(await_arrival(&inbox, 0)->param.reply_ep == me.ep);
    } else {
        send_am(await_arrival(&inbox, 0)->param.reply_ep, ID, 0, SMALL, 0, UCP_AM_SEND_FLAG_REPLY);
    }
}

TEST(am, each_id_has_its_handler_and_the_unhandled_are_dropped, .on = ON_ANY_PATH, .logs = true)
{
    inbox_t inbox = {0};
    inbox_t other = {0};
    inbox_t removed = {0};
    if (me.rank == 1) {
        set_handler(OTHER_ID, &other, 0);
        set_handler(0, &removed, 0);
        set_handler(0, NULL, 0);
    }
    open_inbox(&inbox, 0);
    if (me.rank == 0) {
        send_am(me.ep, 0, 0, 1, 0, 0);
        send_am(me.ep, 9999, 0, 2, 0, 0);
        send_am(me.ep, 9999, 0, LARGE, 0, UCP_AM_SEND_FLAG_EAGER);
        send_am(me.ep, OTHER_ID, 0, 3, 0, 0);
        send_am(me.ep, ID, 0, 4, 0, 0);
    } else {
        CHECK_EQ(await_arrival(&inbox, 0)->length, 4);
        CHECK_EQ(await_arrival(&other, 0)->length, 3);
        CHECK_EQ(inbox.count + other.count + removed.count, 2);
    }
}

TEST(am, data_has_the_alignment_that_the_worker_asked_for, .on = ON_PEERS, .given = GIVEN_WORKER)
{
    enum {
        ALIGNMENT = 256
    };
    ucp_worker_params_t params = {.field_mask = UCP_WORKER_PARAM_FIELD_AM_ALIGNMENT,
                                  .am_alignment = ALIGNMENT};
    replace_worker(&params);

    inbox_t inbox = {.checks_data = true};
    open_inbox(&inbox, UCP_AM_FLAG_PERSISTENT_DATA);
    connect_all();
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        if (me.rank == 0) {
            send_am(me.ep, ID, i + 1, sizes[i], i, UCP_AM_SEND_FLAG_EAGER);
        } else {
            CHECK_EQ((uintptr_t)await_arrival(&inbox, i)->data % ALIGNMENT, 0);
        }
    }
}

static ucs_status_t handle_the_older_way(void *arg, void *data, size_t length, ucp_ep_h reply_ep,
                                         unsigned flags)
{
    inbox_t *inbox = arg;
    bool may_keep = flags & UCP_CB_PARAM_FLAG_DATA;
    CHECK_PATTERN(data, length, inbox->count);
    inbox->arrivals[inbox->count++] =
        (arrival_t){.data = may_keep ? data : NULL, .length = length, .param.reply_ep = reply_ep};
    return may_keep ? UCS_INPROGRESS : UCS_OK;
}

TEST(am, the_older_forms_deliver_whole_messages, .on = ON_ANY_PROTOCOL)
{
    inbox_t inbox = {0};
    if (me.rank == 1) {
        CHECK_OK(ucp_worker_set_am_handler(me.worker, ID, handle_the_older_way, &inbox,
                                           UCP_AM_FLAG_WHOLE_MSG));
    }
    BARRIER();
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        if (me.rank == 0) {
            AWAIT_OLD(ucp_am_send_nb(me.ep, ID, buffer_filled(sizes[i], i), sizes[i], BYTES,
                                     old_send_callback, i % 2 ? UCP_AM_SEND_REPLY : 0));
            continue;
        }
        const arrival_t *arrival = await_arrival(&inbox, i);
        CHECK_EQ(arrival->length, sizes[i]);
        CHECK(arrival->param.reply_ep == (i % 2 ? me.ep : NULL));
        if (arrival->data) {
            CHECK_PATTERN(arrival->data, sizes[i], i);
            ucp_am_data_release(me.worker, arrival->data);
        }
    }
}

TEST(am, an_endpoint_may_be_made_while_a_reply_endpoint_closes, .on = ON_PEERS,
     .given = GIVEN_WORKER, .weft_only = true, .unaided = true)
{
    inbox_t inbox = {0};
    open_inbox(&inbox, 0);
    if (me.rank == 0) {
        me.ep = new_endpoint(1);
        send_am(me.ep, ID, 0, SMALL, 0, UCP_AM_SEND_FLAG_REPLY);
        IDLE_BARRIER();
        RECEIVE(SMALL, 1);
        return;
    }
    ucp_ep_h reply_ep = await_arrival(&inbox, 0)->param.reply_ep;
    void *reply = ucp_stream_send_nbx(reply_ep, buffer_filled(16 * MIB, 0), 16 * MIB, PLAIN);
    void *close = ucp_ep_close_nbx(reply_ep, PLAIN);
    me.ep = new_endpoint(0);
    IDLE_BARRIER();
    AWAIT(close);
    CHECK(!is_pending(reply));
    AWAIT(reply);
    SEND(SMALL, 1);
}

static ucs_status_t try_to_block(void *arg, const void *header, size_t header_length, void *data,
                                 size_t length, const ucp_am_recv_param_t *param)
{
    region_t *region = arg;
    uint64_t word = 0;
    CHECK_EQ(ucp_worker_progress(me.worker), 0);
    CHECK_STATUS(ucp_worker_arm(me.worker), UCS_ERR_BUSY);
    CHECK_OK(ucp_worker_wait(me.worker));
    CHECK_STATUS(ucp_get(me.ep, &word, sizeof(word), region->address, region->rkey),
                 UCS_ERR_NO_RESOURCE);

    /* Only the target can confirm this, so a flush has to wait. */
    CHECK_OK(ucp_atomic_add64(me.ep, 1, region->address, region->rkey));
    CHECK_STATUS(ucp_ep_flush(me.ep), UCS_ERR_BUSY);
    CHECK_LOGGED("inside an active-message handler");
    CHECK_STATUS(ucp_worker_flush(me.worker), UCS_ERR_BUSY);
    region->address = 0;
    return UCS_OK;
}

TEST(am, a_blocking_call_in_a_handler_is_refused_and_harms_nothing, .on = ON_PEERS,
     .weft_only = true, .wakes_up = true, .logs = true)
{
    region_t region = region_open(REGION_MAPPED, KIB);
    set_am_handler(ID, try_to_block, &region, 0);
    ROUND_TRIP(SMALL);
    if (me.rank == TARGET) {
        send_am(me.ep, ID, 0, 0, 0, 0);
    } else {
        PROGRESS_UNTIL(region.address == 0);
        CHECK_OK(flush());
    }
    ROUND_TRIP(LARGE);
    region_close(&region);
}

TEST(am, a_closing_worker_runs_no_handler_and_leaves_no_send_waiting, .on = ON_PEERS,
     .weft_only = true, .unaided = true)
{
    enum {
        BACKLOG = 48,
        LONG_HEADER = 8000
    };
    static const unsigned protocols[] = {UCP_AM_SEND_FLAG_RNDV, 0, UCP_AM_SEND_FLAG_EAGER};
    char *data = buffer_filled(LARGE, 0);
    char *header = buffer_filled(LONG_HEADER, LONG_HEADER);
    static inbox_t inbox; /* rank 0 may handle the backlog only as the harness closes */
    set_handler(ID, &inbox, 0);
    ROUND_TRIP(SMALL);
    BARRIER();
    IDLE_BARRIER();

    /* Rank 1 has output that is still on its way, so it goes on reading while it closes. */
    void *sends[COUNT_OF(protocols) * COUNT_OF(sizes)] = {0};
    for (size_t i = 0; me.rank == 1 && i < BACKLOG; i++) {
        forget(ucp_am_send_nbx(me.ep, ID, header, LONG_HEADER, data, SMALL,
                               WITH_FLAGS(UCP_AM_SEND_FLAG_RNDV)));
    }
    for (size_t i = 0; me.rank == 0 && i < COUNT_OF(sends); i++) {
        sends[i] =
            ucp_am_send_nbx(me.ep, ID, NULL, 0, data, sizes[i % COUNT_OF(sizes)],
                            WITH_FLAGS(protocols[i / COUNT_OF(sizes)] | UCP_AM_SEND_FLAG_REPLY));
    }
    IDLE_BARRIER();
    if (me.rank == 1) {
        stop_worker();
        CHECK_EQ(inbox.count, 0);
        return;
    }
    for (size_t i = 0; i < COUNT_OF(sends); i++) {
        ucs_status_t status = finish(sends[i]);
        CHECK(is_connection_error(status) || (status == UCS_OK && i >= COUNT_OF(sizes)));
    }
}
