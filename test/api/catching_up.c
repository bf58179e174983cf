/* What an application finds when it comes back, after its progress thread has run ahead of it. */
#include "harness/harness.h"

enum {
    ID = 3
};

static void stay_away_until_done(ucs_status_ptr_t operation)
{
    HERE();
    while (is_pending(operation)) {
        give_way(true);
    }
    AWAIT(operation);
}

typedef enum {
    BY_FLUSH,
    BY_WORKER_FLUSH,
    BY_CLOSE,
} waiting_t;

static ucs_status_ptr_t start_waiting(waiting_t how)
{
    return how == BY_FLUSH          ? ucp_ep_flush_nbx(me.ep, PLAIN)
           : how == BY_WORKER_FLUSH ? ucp_worker_flush_nbx(me.worker, PLAIN)
                                    : ucp_ep_close_nbx(take_endpoint(me.ep), PLAIN);
}

/* The wait begins before the thread has ended the get, or after it. A second get tells when that
 * is, as the target answers in order. Only the application can unpack the first, or call back. */
static void get_and_wait(const region_t *region, ucp_ep_h other, waiting_t how, bool early)
{
    layout_t *in = layout_blank(LAYOUT_GENERIC, SMALL);
    completion_t get;
    ucp_request_param_t *param = record_send(&get, UCP_OP_ATTR_FIELD_DATATYPE);
    param->datatype = in->datatype;
    void *request = ucp_get_nbx(me.ep, in->buffer, in->count, region->address, region->rkey, param);
    void *wait = early ? start_waiting(how) : NULL;
    for (int round = 0; round < 2; round++) { /* in the first, an early flush may ask the target */
        stay_away_until_done(
            ucp_get_nbx(other, buffer_blank(SMALL), SMALL, region->address, region->rkey, PLAIN));
    }
    AWAIT(early ? wait : start_waiting(how));
    CHECK_LAYOUT(in, SMALL, 1);
    CHECK_EQ(get.calls, 1);
    AWAIT(request);
    layout_free(in);
}

TEST(catching_up, a_flush_or_close_ends_after_the_callbacks_that_it_covers, .on = ON_PEERS,
     .weft_only = true)
{
    ucp_ep_h other = new_endpoint(1 - me.rank);
    region_t region = region_open(REGION_MAPPED, SMALL);
    if (me.rank == TARGET) {
        buffer_fill(region.memory, SMALL, 1);
    }
    ROUND_TRIP(SMALL);
    for (waiting_t how = BY_FLUSH; me.rank != TARGET && how <= BY_CLOSE; how++) {
        get_and_wait(&region, other, how, true);
        if (how != BY_CLOSE) {
            get_and_wait(&region, other, how, false);
        }
    }
    region_close(&region);
    CHECK_OK(close_endpoint(other, 0));
}

static ucs_status_t count_message(void *count, const void *header, size_t header_length, void *data,
                                  size_t length, const ucp_am_recv_param_t *param)
{
    ++*(int *)count;
    return UCS_OK;
}

static void cancel_behind_the_receivers_back(bool then_leave)
{
    int count = 0;
    set_am_handler(ID, count_message, &count, 0);
    ROUND_TRIP(SMALL);
    void *receive = me.rank == 1 ? post_recv(NULL, 0, 1) : NULL;
    IDLE_BARRIER();
    if (me.rank == 0) {
        void *send = ucp_am_send_nbx(me.ep, ID, NULL, 0, buffer_blank(LARGE), LARGE, PLAIN);
        AWAIT(ucp_tag_send_sync_nbx(me.ep, NULL, 0, 1, PLAIN)); /* the thread has read the RTS */
        ucp_request_cancel(me.worker, send);
        CHECK_STATUS(finish(send), UCS_ERR_CANCELED);
        if (then_leave) {
            die();
        }
    } else if (then_leave) {
        void *last = ucp_tag_send_sync_nbx(me.ep, NULL, 0, 2, PLAIN);
        while (is_pending(last)) {
            give_way(true);
        }
        CHECK(is_connection_error(finish(last)));
    }
    IDLE_BARRIER();
    AWAIT(receive);
    progress_a_while();
    CHECK_EQ(count, 0);
}

TEST(catching_up, an_active_message_can_be_cancelled_until_its_handler_has_it, .on = ON_PEERS,
     .weft_only = true)
{
    cancel_behind_the_receivers_back(false);
}

TEST(catching_up, a_cancelled_active_message_stays_so_when_its_sender_has_gone, .on = ON_SM,
     .weft_only = true, .handles_errors = true)
{
    cancel_behind_the_receivers_back(true);
}

typedef struct {
    int count;
    ucp_ep_h kept;
} askers_t;

/* Messages take turns at two endpoints, and each reply endpoint of the first is closed. */
static ucs_status_t close_every_other(void *argument, const void *header, size_t header_length,
                                      void *data, size_t length, const ucp_am_recv_param_t *param)
{
    askers_t *askers = argument;
    CHECK(param->reply_ep && (param->reply_ep == askers->kept) == askers->count++ % 2);
    if (param->reply_ep != askers->kept) {
        CHECK(!ucp_ep_close_nbx(param->reply_ep, WITH_FLAGS(UCP_EP_CLOSE_FLAG_FORCE)));
    }
    return UCS_OK;
}

TEST(catching_up, a_handler_may_close_the_reply_endpoint_of_messages_that_wait, .on = ON_PEERS,
     .weft_only = true)
{
    enum {
        MESSAGES = 40
    };
    askers_t askers = {.kept = me.ep};
    set_am_handler(ID, close_every_other, &askers, 0);
    ROUND_TRIP(SMALL);
    void *receive = me.rank == 1 ? post_recv(NULL, 0, 1) : NULL;
    IDLE_BARRIER();
    if (me.rank == 0) {
        ucp_ep_h eps[] = {new_endpoint(1), me.ep};
        for (int i = 0; i < MESSAGES; i++) {
            AWAIT(ucp_am_send_nbx(eps[i % 2], ID, NULL, 0, NULL, 0,
                                  WITH_FLAGS(UCP_AM_SEND_FLAG_REPLY)));
        }
        AWAIT(ucp_tag_send_sync_nbx(me.ep, NULL, 0, 1, PLAIN)); /* the thread has read them */
        CHECK_OK(close_endpoint(eps[0], 0));
    }
    IDLE_BARRIER();
    AWAIT(receive);
    PROGRESS_UNTIL(me.rank == 0 || askers.count == MESSAGES);
}

TEST(catching_up, what_waits_for_a_generic_datatype_stays_within_the_budget, .on = ON_PEERS,
     .weft_only = true, .env = "WEFT_UNEXPECTED_BUDGET=1M")
{
    const size_t size = 48 * MIB;
    layout_t *in = me.rank == 1 ? layout_blank(LAYOUT_GENERIC, size) : NULL;
    char *out = me.rank == 0 ? buffer_filled(size, 1) : NULL;
    ROUND_TRIP(SMALL);
    void *receive = in ? ucp_tag_recv_nbx(me.worker, in->buffer, in->count, 1, EXACT_TAG,
                                          WITH_DATATYPE(in->datatype))
                       : NULL;
    size_t before = heap_in_use();
    IDLE_BARRIER();
    void *send = out ? post_send(out, size, 1) : NULL;
    for (double until = now() + 0.3; is_pending(send) && now() < until;) {
        progress();
    }
    IDLE_BARRIER();
    if (in) {
        CHECK(heap_in_use() < before + size / 2);
        AWAIT(receive);
        CHECK_LAYOUT(in, size, 1);
        layout_free(in);
    }
    AWAIT(send);
}
