/* What sessions keep for a peer that takes everything into its kernel, and never says a word. */
#include "ucp/session/session.h"

#include <criterion/criterion.h>

#define IN_FLIGHT (256 * UCS_KIB) /* what the lane has yet to acknowledge */
#define BODY      (60 * UCS_KIB + 1)

typedef struct {
    uct_link_t link;
    uint64_t written;
    ucp_session_t *session;
} lane_t;

static const uct_upcalls_t upcalls;
static uct_worker_t worker = {.upcalls = &upcalls, .links = UCS_LIST_INIT(worker.links)};
static ucp_sessions_t all = {.sessions = UCS_LIST_INIT(all.sessions)};
static char body[BODY];

static bool write_all(uct_link_t *link, unsigned id, const void *header, size_t header_length,
                      const void *bytes, size_t length)
{
    container_of(link, lane_t, link)->written += length;
    return true;
}

static uint64_t acknowledged(uct_link_t *link)
{
    uint64_t written = container_of(link, lane_t, link)->written;
    return written - ucs_min(written, IN_FLIGHT);
}

/* Returns the most that was kept at any time. */
static size_t send_to_each(unsigned peers, size_t length)
{
    static uct_iface_t iface = {.worker = &worker, .ops.lane.acknowledged = acknowledged};
    lane_t lanes[peers];
    for (lane_t *lane = lanes; lane < lanes + peers; lane++) {
        uct_link_init(&lane->link, &iface, &(uct_identity_t){0}, "test");
        lane->written = 0;
        lane->link.write = write_all;
        lane->link.written = &lane->written;
        lane->link.token = 1;
        lane->session = ucp_session_open(&all, &lane->link);
    }
    size_t most = 0;
    for (size_t sent = 0; sent < length; sent += BODY) {
        for (lane_t *lane = lanes; lane < lanes + peers; lane++) {
            uct_link_try(&lane->link, UCP_RECORD_STREAM, NULL, 0, body, BODY);
            most = ucs_max(most, all.pages.bytes_in_use);
        }
    }
    cr_expect_geq(all.pages.bytes_in_use, peers * IN_FLIGHT);
    for (lane_t *lane = lanes; lane < lanes + peers; lane++)
        ucp_session_close(lane->session);
    cr_expect_eq(all.pages.bytes_in_use, 0);
    cr_expect_leq(all.pages.spare_bytes, 5 * UCS_MIB);
    ucp_pages_destroy(&all.pages);
    return most;
}

Test(session, what_is_kept_for_a_peer_is_bounded)
{
    cr_expect_leq(send_to_each(1, 4 * UCP_SESSION_KEPT_MAX), UCP_SESSION_KEPT_MAX + 2 * BODY);
}

Test(session, what_is_kept_for_all_peers_is_bounded)
{
    cr_expect_leq(send_to_each(32, UCP_SESSION_KEPT_MAX / 2), UCP_WORKER_KEPT_MAX + 2 * BODY);
}

Test(session, kept_records_come_back_whole_from_any_place_in_a_page)
{
    for (size_t i = 0; i < BODY; i++)
        body[i] = (char)(i * 7 + i / 251);
    ucp_kept_t kept = {.pages = &all.pages};
    for (size_t length = 0; length < 9000; length += 3) {
        uct_record_t given = {.id = length % 40,
                              .header_length = length % 50,
                              .header = body + 1,
                              .body = body + length,
                              .body_length = length};
        cr_assert(ucp_kept_add(&kept, &given, 2 * length) &&
                  ucp_kept_add(&kept, &given, 2 * length + 1));
        cr_assert_eq(ucp_kept_delivered(&kept, 2 * length), kept.end.number - 1);
        ucp_kept_forget_before(&kept, kept.end.number - 1);
        uct_record_t *taken = ucp_kept_take(&kept);
        cr_assert(taken->id == given.id && taken->header_length == given.header_length &&
                  taken->body_length == length &&
                  !memcmp(taken->header, given.header, given.header_length) &&
                  !memcmp(taken->body, given.body, length));
        taken->sent(taken, UCS_OK);
    }
    ucp_kept_clear(&kept, 0);
    ucp_pages_destroy(&all.pages);
}
