/* Cancelling sends, which UCX does not do. Rank 0 sends. tag.c cancels receives. */
#include "harness/harness.h"

#define OFFERED (300 * KIB + 1)

enum {
    TAG = 5,
    LAST_TAG = 1 << 20
};

static void check_cancelled(void *send, const completion_t *done)
{
    CHECK(is_pending(send));
    ucp_request_cancel(me.worker, send);
    CHECK_EQ(done->calls, 0);
    ucp_request_cancel(me.worker, send);
    CHECK_STATUS(finish(send), UCS_ERR_CANCELED);
    CHECK_EQ(done->calls, 1);
}

TEST(cancel, an_unmatched_send_is_neither_received_nor_probed, .on = ON_ANY_MEMORY,
     .weft_only = true)
{
    static const size_t synchronous_sizes[] = {0, SMALL, OFFERED};
    for (size_t i = 0; i <= COUNT_OF(synchronous_sizes); i++) {
        completion_t done = {0};
        void *send = NULL;
        char *buffer = buffer_filled(LARGE, 1);
        if (me.rank == 1) {
            AWAIT_ARRIVAL(TAG);
        } else if (i < COUNT_OF(synchronous_sizes)) {
            send = ucp_tag_send_sync_nbx(me.ep, buffer, synchronous_sizes[i], TAG,
                                         record_send(&done, 0));
        } else {
            send = ucp_tag_send_nbx(me.ep, buffer, LARGE, TAG, record_send(&done, 0));
        }
        BARRIER();
        if (me.rank == 0) {
            check_cancelled(send, &done);
        }
        buffer_free(buffer);
        BARRIER();
        CHECK(!has_arrived(TAG));
        BARRIER();
        TRANSFER(OFFERED, TAG);
        BARRIER();
    }
}

TEST(cancel, a_send_that_has_not_started_is_simply_dropped, .on = ON_PEERS, .weft_only = true,
     .env = NO_BACKGROUND)
{
    if (me.rank == 0) {
        completion_t tagged;
        completion_t written;
        char *buffer = buffer_filled(SMALL, 1);
        void *send = ucp_tag_send_nbx(me.ep, buffer, SMALL, TAG, record_send(&tagged, 0));
        void *write = ucp_stream_send_nbx(me.ep, buffer, SMALL, record_send(&written, 0));
        ucp_request_cancel(me.worker, write);
        check_cancelled(send, &tagged);
        CHECK_STATUS(finish(write), UCS_ERR_CANCELED);
        CHECK_EQ(written.calls, 1);
    }
    TRANSFER(SMALL, TAG);
    CHECK(!ucp_stream_recv_data_nb(me.ep, &(size_t){0}));
}

/* More in all than a link has claim words, so they must come back. */
TEST(cancel, on_one_host_it_needs_nothing_of_the_peer, .on = ON_SM, .weft_only = true,
     .env = NO_BACKGROUND)
{
    enum {
        ROUNDS = 6,
        SENDS = 200
    };
    ROUND_TRIP(SMALL);
    char *buffer = buffer_blank(OFFERED);
    for (int round = 0; round < ROUNDS; round++) {
        /* The offers meet a receive that waits, or are stored before it comes. */
        bool waits = round % 2;
        void *receive = me.rank == 1 && waits ? post_recv(buffer, OFFERED, TAG) : NULL;
        BARRIER();
        IDLE_BARRIER();
        completion_t done[SENDS] = {0};
        void *sends[SENDS] = {0};
        for (int i = 0; me.rank == 0 && i < SENDS; i++) {
            sends[i] = ucp_tag_send_sync_nbx(me.ep, buffer, OFFERED, TAG, record_send(&done[i], 0));
        }
        if (!waits) {
            TRANSFER(SMALL, LAST_TAG);
        }
        IDLE_BARRIER();
        for (int i = 0; me.rank == 0 && i < SENDS; i++) {
            check_cancelled(sends[i], &done[i]);
        }
        IDLE_BARRIER();

        if (me.rank == 0) {
            SEND(SMALL, TAG);
        } else {
            AWAIT(waits ? receive : post_recv(buffer, OFFERED, TAG));
            CHECK_PATTERN(buffer, SMALL, TAG);
            CHECK_BLANK(buffer + SMALL, OFFERED - SMALL);
            buffer_clear(buffer, SMALL);
        }
    }
}

TEST(cancel, a_message_that_a_probe_has_reserved_still_arrives, .on = ON_ANY_PATH,
     .weft_only = true)
{
    char *buffer = me.rank == 0 ? buffer_filled(LARGE, 1) : buffer_blank(LARGE);
    void *send = me.rank == 0 ? post_send(buffer, LARGE, TAG) : NULL;
    ucp_tag_recv_info_t info;
    ucp_tag_message_h message = NULL;
    PROGRESS_UNTIL(send || (message = ucp_tag_probe_nb(me.worker, TAG, EXACT_TAG, 1, &info)));
    BARRIER();
    if (send) {
        ucp_request_cancel(me.worker, send);
    }
    TRANSFER(SMALL, LAST_TAG);
    AWAIT(send ? send : ucp_tag_msg_recv_nbx(me.worker, buffer, LARGE, message, PLAIN));
    CHECK_PATTERN(buffer, LARGE, 1);
}

/* UCXX cancels what is left when it closes. */
TEST(cancel, a_send_that_has_outlived_its_endpoint_can_be_cancelled, .on = ON_PEERS,
     .weft_only = true)
{
    if (me.rank == 0) {
        completion_t done = {0};
        void *send =
            ucp_tag_send_nbx(me.ep, buffer_filled(LARGE, 1), LARGE, TAG, record_send(&done, 0));
        CHECK_OK(close_endpoint(me.ep, 0));
        check_cancelled(send, &done);
    }
    BARRIER();
    CHECK(!has_arrived(TAG));
}

TEST(cancel, in_a_race_with_the_receive_both_sides_agree, .on = ON_ANY_MEMORY, .weft_only = true)
{
    uint64_t random = 1 + (uint64_t)me.rank;
    char *buffer = buffer_blank(OFFERED);
    for (ucp_tag_t tag = 0; tag < 24; tag++) {
        size_t size = tag % 2 ? OFFERED : SMALL;
        completion_t done = {0};
        void *request = NULL;
        me.rank == 0 ? buffer_fill(buffer, size, tag) : buffer_clear(buffer, size);
        BARRIER();
        if (me.rank == 0) {
            request = ucp_tag_send_sync_nbx(me.ep, buffer, size, tag, record_send(&done, 0));
        }
        for (uint32_t polls = next_random(&random) % (2U << tag / 3); polls > 0; polls--) {
            progress();
        }

        ucs_status_t sent = UCS_OK;
        if (me.rank == 0) {
            ucp_request_cancel(me.worker, request);
            sent = finish(request);
            CHECK_EQ(done.calls, 1);
            buffer_clear(buffer, size);
        } else {
            request = post_recv(buffer, size, tag);
        }
        BROADCAST(0, sent);
        if (me.rank == 1 && sent == UCS_OK) {
            AWAIT(request);
            CHECK_PATTERN(buffer, size, tag);
        } else if (me.rank == 1) {
            CHECK_STATUS(sent, UCS_ERR_CANCELED);
            ucp_request_cancel(me.worker, request);
            CHECK_STATUS(finish(request), UCS_ERR_CANCELED);
            CHECK_BLANK(buffer, size);
        }
    }
}

enum {
    QUEUED = 300,
    QUEUED_SIZE = 3000,
    ID = 2
};

typedef enum {
    TAGGED,
    ACTIVE,
    STREAMED,
    KINDS
} kind_t;

static bool handled[QUEUED];

static ucs_status_t note_message(void *arg, const void *header, size_t header_length, void *data,
                                 size_t length, const ucp_am_recv_param_t *param)
{
    size_t number;
    memcpy(&number, header, sizeof(number));
    CHECK_PATTERN(data, QUEUED_SIZE, number);
    handled[number] = true;
    return UCS_OK;
}

static void *send_numbered(kind_t kind, const char *pattern, size_t i)
{
    if (kind == TAGGED) {
        return post_send(pattern + i, QUEUED_SIZE, i);
    }
    return kind == STREAMED ? ucp_stream_send_nbx(me.ep, pattern + i, QUEUED_SIZE, PLAIN)
                            : ucp_am_send_nbx(me.ep, ID, &i, sizeof(i), pattern + i, QUEUED_SIZE,
                                              WITH_FLAGS(UCP_AM_SEND_FLAG_COPY_HEADER));
}

static void check_numbered(kind_t kind, size_t i, bool sent)
{
    if (kind == ACTIVE) {
        CHECK_EQ(handled[i], sent);
    } else if (kind == TAGGED) {
        sent ? RECEIVE(QUEUED_SIZE, i) : CHECK(!has_arrived(i));
    } else if (sent) {
        char bytes[QUEUED_SIZE];
        size_t length;
        AWAIT(ucp_stream_recv_nbx(me.ep, bytes, QUEUED_SIZE, &length,
                                  WITH_FLAGS(UCP_STREAM_RECV_FLAG_WAITALL)));
        CHECK_PATTERN(bytes, QUEUED_SIZE, i);
    }
}

/* An idle peer leaves them in every kind of queue: the link's, the endpoint's, and that for credit.
 */
TEST(cancel, of_queued_sends_exactly_the_others_arrive, .on = ON_PEERS, .weft_only = true,
     .env = NO_BACKGROUND)
{
    char *pattern = buffer_filled(QUEUED + QUEUED_SIZE, 0);
    set_am_handler(ID, note_message, NULL, 0);
    ROUND_TRIP(SMALL);
    for (kind_t kind = 0; kind < KINDS; kind++) {
        void *sends[QUEUED] = {0};
        bool sent[QUEUED];
        uint64_t counted = traffic(NULL, NULL);
        BARRIER();
        IDLE_BARRIER();
        for (size_t i = 0; me.rank == 0 && i < QUEUED; i++) {
            sends[i] = send_numbered(kind, pattern, i);
        }
        for (size_t i = 0; i < QUEUED; i++) {
            if (sends[i] && i % 3 != 1) {
                ucp_request_cancel(me.worker, sends[i]);
            }
        }
        IDLE_BARRIER();

        size_t cancelled = 0;
        for (size_t i = 0; i < QUEUED; i++) {
            ucs_status_t status = finish(sends[i]);
            CHECK(status == UCS_OK || (status == UCS_ERR_CANCELED && i % 3 != 1));
            sent[i] = status == UCS_OK;
            cancelled += !sent[i];
        }
        /* Over verbs these are all small offers, which the peer may fetch before it hears more. */
        bool may_be_too_late = kind == TAGGED && setup_is("rc_verbs");
        CHECK(cancelled > 0 || me.rank == 1 || may_be_too_late);
        CHECK(me.rank == 1 || traffic(NULL, NULL) - counted == (QUEUED - cancelled) * QUEUED_SIZE);
        BROADCAST(0, sent);
        TRANSFER(SMALL, LAST_TAG);
        for (size_t i = 0; me.rank == 1 && i < QUEUED; i++) {
            check_numbered(kind, i, sent[i]);
        }
    }
    CHECK(!ucp_stream_recv_data_nb(me.ep, &(size_t){0}));
}
