/* The application's code waits for its calls, and a sleeper is woken for it, though the progress
 * thread has taken the event. Rank 0 is the application, and rank 1 brings the event about.
 * The harness fails any test in which one of the library's threads runs such code. */
#include "harness/absence.h"
#include "harness/harness.h"
#include "harness/server.h"

#include <poll.h>

#define DEFERRED_TEST(title, ...)                                                                  \
    TEST(deferred, title, .on = ON_PEERS, .weft_only = true, .wakes_up = true,                     \
         .handles_errors = true, __VA_ARGS__)

enum {
    ID = 1,
    TAG = 1,
    NEVER_RECEIVED
};

static void fall_asleep(void)
{
    PROGRESS_UNTIL(ucp_worker_arm(me.worker) == UCS_OK);
}

static void await_wake_up(void)
{
    struct pollfd event = {.events = POLLIN};
    CHECK_OK(ucp_worker_get_efd(me.worker, &event.fd));
    CHECK_EQ(poll(&event, 1, -1), 1);
}

/* Rank 0 stays away until its thread has handled events. It has armed its worker before, or tries
 * to sleep only afterwards. Returns once `calls` has risen there. */
static void check_deferred(void (*cause)(void), const int *calls, bool armed)
{
    ROUND_TRIP(SMALL);
    BARRIER();
    if (me.rank == 1) {
        IDLE_BARRIER();
        cause();
        IDLE_BARRIER();
        return;
    }
    if (armed) {
        fall_asleep();
    }
    uint64_t events = background().events;
    int calls_before = *calls, inits = request_inits;
    IDLE_BARRIER();
    IDLE_BARRIER();
    IDLE_UNTIL(background().events > events);
    CHECK_EQ(*calls, calls_before);
    CHECK_EQ(request_inits, inits);
    CHECK_EQ(request_cleanups, 0);

    if (armed) {
        await_wake_up();
    }
    while (*calls == calls_before) {
        CHECK_OK(ucp_worker_wait(me.worker));
        progress();
    }
}

static void send_message(void)
{
    SEND(LARGE, TAG);
}

DEFERRED_TEST(a_callback)
{
    for (int armed = 0; armed < 2; armed++) {
        completion_t done;
        char *buffer = buffer_blank(LARGE);
        record_tag_recv(&done, 0);
        void *receive =
            me.rank ? NULL
                    : ucp_tag_recv_nbx(me.worker, buffer, LARGE, TAG, EXACT_TAG, &done.param);
        check_deferred(send_message, &done.calls, armed);
        AWAIT(receive);
        CHECK_PATTERN(buffer, me.rank ? 0 : LARGE, TAG);
    }
}

enum {
    MESSAGES = 300
};

static ucs_status_t count_message(void *count, const void *header, size_t header_length, void *data,
                                  size_t length, const ucp_am_recv_param_t *param)
{
    CHECK_PATTERN(data, SMALL, (*(int *)count)++ % MESSAGES);
    return UCS_OK;
}

/* To flush a freed rendezvous, the peer's worker must fetch it, and so read all before it. */
static void have_all_read(void)
{
    forget(post_send(buffer_blank(LARGE), LARGE, NEVER_RECEIVED));
    CHECK_OK(flush());
}

static void send_active_messages(void)
{
    char *buffer = buffer_filled(MESSAGES + SMALL, 0);
    for (int i = 0; i < MESSAGES; i++) {
        AWAIT(ucp_am_send_nbx(me.ep, ID, NULL, 0, buffer + i, SMALL,
                              WITH_FLAGS(UCP_AM_SEND_FLAG_EAGER)));
    }
    have_all_read();
}

DEFERRED_TEST(handlers_which_keep_their_order)
{
    int count = 0;
    set_am_handler(ID, count_message, &count, 0);
    for (int armed = 0; armed < 2; armed++) {
        check_deferred(send_active_messages, &count, armed);
        PROGRESS_UNTIL(me.rank == 1 || count == (armed + 1) * MESSAGES);
    }
}

static void send_short_message(void)
{
    SEND(SMALL, TAG);
    have_all_read();
}

DEFERRED_TEST(a_generic_datatype)
{
    for (int armed = 0; armed < 2; armed++) {
        layout_t *data = layout_blank(LAYOUT_GENERIC, SMALL);
        void *receive = me.rank ? NULL
                                : ucp_tag_recv_nbx(me.worker, data->buffer, data->count, TAG,
                                                   EXACT_TAG, WITH_DATATYPE(data->datatype));
        check_deferred(send_short_message, &data->finishes, armed);
        AWAIT(receive);
        CHECK_LAYOUT(data, me.rank ? 0 : SMALL, TAG);
        layout_free(data);
    }
}

DEFERRED_TEST(an_error_handler, .logs = true)
{
    check_deferred(die, &me.error.calls, false);
}

DEFERRED_TEST(an_error_handler_of_a_sleeper, .logs = true)
{
    check_deferred(die, &me.error.calls, true);
}

static server_t server;
static ucp_ep_h client;

static void call_server(void)
{
    client = dial(server.port, 0);
}

DEFERRED_TEST(a_listeners_handler, .logs = true)
{
    start_server(&server);
    for (int armed = 0; armed < 2; armed++) {
        check_deferred(call_server, &server.requests, armed);
        if (me.rank == 0) {
            CHECK_OK(ucp_listener_reject(server.listener, await_request(&server)));
        } else {
            PROGRESS_UNTIL(me.error.calls > armed);
            CHECK_OK(close_endpoint(client, UCP_EP_CLOSE_FLAG_FORCE));
        }
    }
    stop_server(&server);
}
