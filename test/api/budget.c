/* Floods of stream data and active messages at a receiver that is not ready for them. Rank 0 sends.
 */
#include "harness/harness.h"

#define TIGHT_BUDGET "WEFT_UNEXPECTED_BUDGET=1M"

/* The budget, a flow's reserve, and the record by which a sender may overdraw. */
#define HELD_MAX (2 * MIB)
#define FLOOD    (6 * MIB)

enum {
    PIECE = 1500,
    PIECES = FLOOD / PIECE,
    ID = 3
};

/* Each turn lets the sender hear of credit and spend it, so that a flood gets as far as it can. */
static void let_the_flood_rise(void)
{
    for (int turn = 0; turn < 20; turn++) {
        ROUND_TRIP(SMALL);
    }
}

static void read_pattern(ucp_ep_h ep, size_t size, uint64_t seed)
{
    size_t length;
    char *buffer = buffer_blank(size);
    AWAIT(ucp_stream_recv_nbx(ep, buffer, size, &length, WITH_FLAGS(UCP_STREAM_RECV_FLAG_WAITALL)));
    CHECK_PATTERN(buffer, size, seed);
    buffer_free(buffer);
}

TEST(budget, an_unread_stream_stops_and_holds_up_nothing_else, .on = ON_PEERS, .weft_only = true,
     .env = TIGHT_BUDGET)
{
    static void *writes[PIECES];
    ucp_ep_h other = new_endpoint(1 - me.rank);
    char *out = me.rank == 0 ? buffer_filled(FLOOD, 0) : NULL;
    for (size_t i = 0; out && i < PIECES; i++) {
        writes[i] = ucp_stream_send_nbx(me.ep, out + i * PIECE, PIECE, PLAIN);
    }
    let_the_flood_rise();
    if (me.rank == 0) {
        CHECK(traffic(NULL, "stream") <= HELD_MAX);
        CHECK(is_pending(writes[PIECES - 1]));
    }
    BARRIER();

    /* The budget is spent, and the reader wants what was sent last. */
    if (me.rank == 0) {
        AWAIT(ucp_stream_send_nbx(other, out, LARGE, PLAIN));
        for (size_t i = 0; i < PIECES; i++) {
            AWAIT(writes[i]);
        }
    } else {
        read_pattern(other, LARGE, 0);
        for (size_t i = 0; i < PIECES; i += PIECES / 2) {
            read_pattern(me.ep, (size_t)PIECES / 2 * PIECE, i * PIECE);
        }
    }
    CHECK_OK(close_endpoint(other, 0));
}

static ucs_status_t note_reply_ep(void *ep, const void *header, size_t header_length, void *data,
                                  size_t length, const ucp_am_recv_param_t *param)
{
    *(ucp_ep_h *)ep = param->reply_ep;
    return UCS_OK;
}

TEST(budget, a_stream_to_a_closed_endpoint_ends_though_a_reply_revived_it, .on = ON_PEERS,
     .weft_only = true, .env = TIGHT_BUDGET)
{
    ucp_ep_h ep = new_endpoint(1 - me.rank);
    ucp_ep_h revived = NULL;
    set_am_handler(ID, note_reply_ep, (void *)&revived, 0);
    if (me.rank == 1) {
        CHECK_OK(close_endpoint(ep, 0));
    }
    BARRIER();
    if (me.rank == 0) {
        AWAIT(ucp_am_send_nbx(ep, ID, NULL, 0, NULL, 0, WITH_FLAGS(UCP_AM_SEND_FLAG_REPLY)));
        AWAIT(ucp_stream_send_nbx(ep, buffer_blank(FLOOD), FLOOD, PLAIN));
        CHECK_OK(close_endpoint(ep, 0));
    }
    BARRIER();
    if (me.rank == 1) {
        PROGRESS_UNTIL(revived);
        CHECK(!ucp_stream_recv_data_nb(revived, &(size_t){0}));
    }
}

TEST(budget, one_long_write_waits_for_its_reader, .on = ON_ANY_PATH, .weft_only = true,
     .env = TIGHT_BUDGET)
{
    void *write =
        me.rank == 0 ? ucp_stream_send_nbx(me.ep, buffer_filled(FLOOD, 0), FLOOD, PLAIN) : NULL;
    for (int turn = 0; turn < 20; turn++) {
        TRANSFER(SMALL, 1);
        BARRIER();
    }
    CHECK(is_pending(write) == (me.rank == 0));
    BARRIER();

    size_t length;
    for (size_t read = 0; me.rank == 1 && read < FLOOD; read += length) {
        void *data;
        PROGRESS_UNTIL((data = ucp_stream_recv_data_nb(me.ep, &length)));
        CHECK_OK(refusal(data));
        CHECK_PATTERN(data, length, read);
        ucp_stream_data_release(me.ep, data);
    }
    AWAIT(write);
}

TEST(budget, two_ranks_may_both_close_on_unread_streams, .on = ON_PEERS, .weft_only = true,
     .env = TIGHT_BUDGET)
{
    void *write = ucp_stream_send_nbx(me.ep, buffer_filled(FLOOD, 0), FLOOD, PLAIN);
    let_the_flood_rise();
    CHECK(is_pending(write));
    BARRIER();
    CHECK_OK(close_endpoint(me.ep, 0));
    AWAIT(write);
}

typedef struct {
    bool keeps;
    size_t count, eager_bytes;
    void *kept[PIECES];
} hoard_t;

static ucs_status_t hoard_message(void *arg, const void *header, size_t header_length, void *data,
                                  size_t length, const ucp_am_recv_param_t *param)
{
    hoard_t *hoard = arg;
    size_t number;
    memcpy(&number, header, sizeof(number));
    CHECK_EQ(number, hoard->count % PIECES);
    hoard->eager_bytes += param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV ? 0 : length;
    hoard->kept[hoard->count++ % PIECES] = data;
    return hoard->keeps ? UCS_INPROGRESS : UCS_OK;
}

/* Returns how much of the flood came eagerly. */
static size_t flood_with_active_messages(bool kept, unsigned flags)
{
    static hoard_t hoard;
    static void *sends[PIECES];
    hoard = (hoard_t){.keeps = kept};
    set_am_handler(ID, hoard_message, &hoard, UCP_AM_FLAG_PERSISTENT_DATA);
    BARRIER();

    char *buffer = me.rank == 0 ? buffer_filled(FLOOD, 0) : buffer_blank(FLOOD);
    if (me.rank == 0) {
        for (size_t i = 0; i < PIECES; i++) {
            sends[i] = ucp_am_send_nbx(me.ep, ID, &i, sizeof(i), buffer + i * PIECE, PIECE,
                                       WITH_FLAGS(flags | UCP_AM_SEND_FLAG_COPY_HEADER));
        }
    } else {
        PROGRESS_UNTIL(hoard.count == PIECES);
        for (size_t i = PIECES; i--;) {
            sends[i] = kept ? ucp_am_recv_data_nbx(me.worker, hoard.kept[i], buffer + i * PIECE,
                                                   PIECE, PLAIN)
                            : NULL;
        }
    }
    for (size_t i = 0; i < PIECES; i++) {
        AWAIT(sends[i]);
    }
    if (kept) {
        CHECK_PATTERN(buffer, (size_t)PIECES * PIECE, 0);
    }
    buffer_free(buffer);
    hoard.keeps = false;
    size_t eager_bytes = hoard.eager_bytes;
    BROADCAST(1, eager_bytes);
    return eager_bytes;
}

TEST(budget, kept_active_messages_turn_into_offers_until_there_is_room, .on = ON_PEERS,
     .weft_only = true, .env = TIGHT_BUDGET, .needs_calls = true)
{
    size_t eager_bytes = flood_with_active_messages(true, 0);
    CHECK(eager_bytes >= MIB / 2);
    CHECK(eager_bytes <= HELD_MAX);

    /* The next offer is answered with credit. */
    if (me.rank == 0) {
        AWAIT(ucp_am_send_nbx(me.ep, ID, &(size_t){0}, sizeof(size_t), buffer_blank(PIECE), PIECE,
                              PLAIN));
    }
    BARRIER();
    CHECK_EQ(flood_with_active_messages(false, 0), PIECES * PIECE);
}

TEST(budget, active_messages_stay_eager_if_none_is_kept_or_the_sender_insists, .on = ON_PEERS,
     .weft_only = true, .env = "WEFT_UNEXPECTED_BUDGET=0")
{
    CHECK_EQ(flood_with_active_messages(false, 0), PIECES * PIECE);
    CHECK_EQ(flood_with_active_messages(true, UCP_AM_SEND_FLAG_EAGER), PIECES * PIECE);
}
