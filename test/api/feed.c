/* Large messages between local peers are written directly or fed through the ring, whichever the
 * sender finds cheaper. On any machine, it tries feeding for its third. */
#include "harness/harness.h"

#include <sys/resource.h>

#define FITS_THE_RING (130 * KIB + 1)

typedef struct {
    char *buffer;
    ucs_status_ptr_t request;
} message_t;

/* Returns with the message matched, and neither side having copied any of it. */
static message_t start_fed(size_t size)
{
    if (setup.denies_cma || setup.emulated) {
        skip("there is no cross-memory attach to choose against");
    }
    ROUND_TRIP(SMALL);
    TRANSFER(LARGE, 1);
    TRANSFER(LARGE, 2);
    BARRIER();
    IDLE_BARRIER();

    message_t message;
    if (me.rank == 0) {
        message.buffer = buffer_filled(size, 3);
        message.request = post_send(message.buffer, size, 3);
    } else {
        AWAIT_ARRIVAL(3);
        progress(); /* After an empty poll, the next takes only one record. */
        message.buffer = buffer_blank(size);
        message.request = post_recv(message.buffer, size, 3);
    }
    IDLE_BARRIER();
    return message;
}

static message_t start_and_fill_the_ring(void)
{
    message_t message = start_fed(4 * LARGE);
    if (me.rank == 0) {
        progress();
        CHECK(is_pending(message.request));
    }
    IDLE_BARRIER();
    return message;
}

static void finish_in_turn(message_t message, size_t size, int first)
{
    for (int turn = 0; turn < 2; turn++) {
        if (me.rank == (first + turn) % 2) {
            AWAIT(message.request);
            CHECK_PATTERN(message.buffer, size, 3);
        }
        IDLE_BARRIER();
    }
}

TEST(feed, a_message_goes_through_the_ring, .on = ON_SM, .env = NO_BACKGROUND, .weft_only = true)
{
    finish_in_turn(start_fed(FITS_THE_RING), FITS_THE_RING, 0);
    CHECK_EQ(traffic("sm", "rndv_fed"), me.rank == 0 ? FITS_THE_RING : 0);
}

TEST(feed, an_offer_that_is_never_matched_stops_no_trial, .on = ON_SM, .env = NO_BACKGROUND,
     .weft_only = true)
{
    enum {
        UNWANTED = 99
    };
    ROUND_TRIP(SMALL);
    void *unwanted = me.rank == 0 ? post_send(buffer_blank(LARGE), LARGE, UNWANTED) : NULL;
    finish_in_turn(start_fed(FITS_THE_RING), FITS_THE_RING, 0);
    CHECK_EQ(traffic("sm", "rndv_fed"), me.rank == 0 ? FITS_THE_RING : 0);
    if (unwanted) {
        ucp_request_cancel(me.worker, unwanted);
        CHECK_STATUS(finish(unwanted), UCS_ERR_CANCELED);
    }
}

TEST(feed, the_sender_does_without_an_absent_receiver, .on = ON_SM, .env = NO_BACKGROUND,
     .weft_only = true)
{
    finish_in_turn(start_fed(LARGE), LARGE, 0);
    CHECK_EQ(traffic("sm", "rndv_fed"), 0);
}

TEST(feed, the_receiver_does_without_an_absent_sender, .on = ON_SM, .env = NO_BACKGROUND,
     .weft_only = true)
{
    finish_in_turn(start_fed(LARGE), LARGE, 1);
    CHECK_EQ(traffic("sm", "rndv_fed"), 0);
}

TEST(feed, the_receiver_finishes_what_the_sender_began, .on = ON_SM, .env = NO_BACKGROUND,
     .weft_only = true)
{
    finish_in_turn(start_and_fill_the_ring(), 4 * LARGE, 1);
}

TEST(feed, a_receiver_that_may_not_step_in_starts_over, .on = ON_SM, .env = NO_BACKGROUND,
     .weft_only = true)
{
    message_t message = start_and_fill_the_ring();
    if (me.rank == 1) {
        deny_cross_memory_attach();
        for (int poll = 0; poll < 8; poll++) {
            usleep(1000); /* Longer than it waits for the sender. */
            progress();
        }
    }
    IDLE_BARRIER();
    AWAIT(message.request);
    CHECK_PATTERN(message.buffer, 4 * LARGE, 3);
    CHECK_EQ(traffic("sm", "rndv_copy"), me.rank == 0 ? 4 * LARGE : 0);
}

TEST(feed, the_sender_dies_midway, .on = ON_SM, .env = NO_BACKGROUND, .weft_only = true,
     .handles_errors = true)
{
    message_t message = start_and_fill_the_ring();
    if (me.rank == 0) {
        die();
    }
    IDLE_BARRIER();
    CHECK(is_connection_error(finish(message.request)));
}

TEST(feed, the_receiver_leaves_midway, .on = ON_SM, .env = NO_BACKGROUND, .weft_only = true,
     .handles_errors = true)
{
    message_t message = start_and_fill_the_ring();
    if (me.rank == 1) {
        forget(message.request);
        stop_worker();
    }
    IDLE_BARRIER();
    if (me.rank == 0) {
        CHECK(is_connection_error(finish(message.request)));
    }
}

static long sleeps_so_far(void)
{
    struct rusage usage;
    CHECK_EQ(getrusage(RUSAGE_THREAD, &usage), 0);
    return usage.ru_nvcsw;
}

/* A closing worker that waits in vain for the chunk naps thousands of times before it gives up. */
TEST(feed, the_receiver_leaves_inside_a_chunk, .on = ON_SM, .env = NO_BACKGROUND, .weft_only = true,
     .handles_errors = true)
{
    message_t message = start_and_fill_the_ring();
    if (me.rank == 1) {
        progress();
        forget(message.request);
        long before = sleeps_so_far();
        stop_worker();
        CHECK(sleeps_so_far() - before < 1000);
    }
    IDLE_BARRIER();
    if (me.rank == 0) {
        CHECK(is_connection_error(finish(message.request)));
    }
}
