/* Records that no worker sends, written into a worker's link to itself. */
#include "capture.h"
#include "ucp/transfer/transfer.h"

#include <criterion/criterion.h>
#include <stdlib.h>

#define BUDGET UCS_MIB

static ucp_context_h context;
static ucp_worker_h worker;
static ucp_ep_h ep;
static char out[4 * UCS_MIB], in[sizeof(out)];
static const ucp_request_param_t plain;

static void settle(void)
{
    for (int i = 0; i < 100; i++)
        ucp_worker_progress(worker);
}

static void connect_to_itself(void)
{
    capture_start();
    setenv("UCX_TLS", "self", true);
    setenv("UCX_RNDV_SCHEME", "am", true);
    setenv("WEFT_BACKGROUND", "n", true);
    setenv("WEFT_UNEXPECTED_BUDGET", "1M", true);
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                           .features = UCP_FEATURE_TAG | UCP_FEATURE_STREAM};
    cr_assert_eq(ucp_init(&params, NULL, &context), UCS_OK);
    cr_assert_eq(ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker), UCS_OK);
    ucp_worker_attr_t attr = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    cr_assert_eq(ucp_worker_query(worker, &attr), UCS_OK);
    ucp_ep_params_t to = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = attr.address};
    cr_assert_eq(ucp_ep_create(worker, &to, &ep), UCS_OK);
    ucp_worker_release_address(worker, attr.address);
    settle();
    cr_assert_not_null(ep->link);
}

static void disconnect(void)
{
    ucp_worker_destroy(worker);
    ucp_cleanup(context);
}

TestSuite(faulty_peer, .init = connect_to_itself, .fini = disconnect);

static void forge(ucp_record_id_t id, const void *header, size_t header_length, size_t body_length)
{
    uct_link_send(ep->peer->link, id, header, header_length, out, body_length);
    settle();
}

static uint64_t transfer_of(void *request)
{
    return ucp_request_of(request)->transfer->id;
}

static void expect_dropped_for(const char *fault, void *request)
{
    capture_expect(fault);
    cr_expect_eq(ep->status, UCS_ERR_IO_ERROR);
    if (request)
        cr_expect_eq(ucp_request_check_status(request), UCS_ERR_IO_ERROR);
}

static void flood(size_t length, const ucp_credit_note_t *ask)
{
    for (size_t sent = 0; sent < 4 * BUDGET && ep->status == UCS_OK; sent += length) {
        if (ask)
            forge(UCP_RECORD_TAG_ASK, ask, sizeof(*ask), 0);
        forge(UCP_RECORD_TAG, &(ucp_tag_t){1}, sizeof(ucp_tag_t), length);
    }
    cr_expect_leq(worker->budget.stored, BUDGET + UCP_CREDIT_RESERVE);
    expect_dropped_for("more eager data than it had credit for", NULL);
}

Test(faulty_peer, short_messages_without_credit)
{
    flood(4 * UCS_KIB, NULL);
}

Test(faulty_peer, long_messages_without_credit)
{
    flood(100 * UCS_KIB, NULL);
}

Test(faulty_peer, asking_for_credit_as_if_none_were_left)
{
    flood(4 * UCS_KIB, &(ucp_credit_note_t){.bytes = 0});
}

Test(faulty_peer, asking_for_credit_as_if_plenty_were_left)
{
    flood(4 * UCS_KIB, &(ucp_credit_note_t){.bytes = INT64_MAX});
}

Test(faulty_peer, a_fin_for_a_stream_write)
{
    void *write = ucp_stream_send_nbx(ep, out, sizeof(out), &plain);
    forge(UCP_RECORD_FIN, &(ucp_fin_t){.transfer = transfer_of(write)}, sizeof(ucp_fin_t), 0);
    expect_dropped_for("a FIN that does not fit", write);
}

Test(faulty_peer, a_fin_for_more_than_was_sent)
{
    void *send = ucp_tag_send_nbx(ep, out, sizeof(out), 1, &plain);
    ucp_fin_t fin = {transfer_of(send), .bytes = UINT64_MAX, .length = sizeof(out)};
    forge(UCP_RECORD_FIN, &fin, sizeof(fin), 0);
    expect_dropped_for("a FIN that does not fit", send);
}

Test(faulty_peer, a_decline_from_the_receiver)
{
    void *send = ucp_tag_send_nbx(ep, out, sizeof(out), 1, &plain);
    forge(UCP_RECORD_DECLINE, &(ucp_verdict_at_t){.verdict.subject = transfer_of(send)},
          sizeof(ucp_verdict_at_t), 0);
    expect_dropped_for("a DECLINE of no plan", send);
}

Test(faulty_peer, a_cts_whose_chunks_are_longer_than_the_message)
{
    void *send = ucp_tag_send_nbx(ep, out, sizeof(out), 1, &plain);
    ucp_cts_t cts = {.transfer = transfer_of(send),
                     .reply_to = 1,
                     .length = sizeof(out),
                     .plan = {.chunk = UINT64_MAX, .sender = UCP_MOVE_COPIER}};
    forge(UCP_RECORD_CTS, &cts, offsetof(ucp_cts_t, key.bytes), 0);
    expect_dropped_for("a CTS that does not fit", send);
}

Test(faulty_peer, data_past_the_end_of_a_receive)
{
    void *receive = ucp_tag_recv_nbx(worker, in, 100, 1, UINT64_MAX, &plain);
    ucp_tag_rts_t rts = {.tag = 1, .rts = {.transfer = 1, .length = 100}};
    uct_link_deliver(ep->link, UCP_RECORD_TAG_RTS,
                     &(uct_arrival_t){&rts, offsetof(ucp_tag_rts_t, rts.key.bytes), NULL, 0});
    out[0] = 1;
    uct_link_deliver(ep->link, UCP_RECORD_DATA,
                     &(uct_arrival_t){&(ucp_data_header_t){transfer_of(receive), 100},
                                      sizeof(ucp_data_header_t), out, 1});
    settle();
    expect_dropped_for("data that nobody asked for", receive);
    cr_expect_eq(in[100], 0);
}
