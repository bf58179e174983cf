/* Each call into libibverbs and librdmacm fails in turn, while two workers connect and talk. */
#include "host.h"
#include "saboteur.h"

#include <errno.h>

static const size_t sizes[] = {SMALL, 3 * KIB, 40 * KIB};

/* The harness acts on me.worker, which is the client's between the steps here. */
static ucp_worker_h server_worker, client_worker;
static server_t server;
static bool client_failed;

/* A client whose reply was lost calls again, so the server may accept it more than once. */
static ucp_ep_h server_eps[4];
static int accepted;

/* New for each conversation, since the message of one that failed may still arrive. */
static ucp_tag_t tag;

static void progress_both(void)
{
    ucp_worker_progress(server_worker);
    int errors = me.error.calls;
    progress();
    client_failed |= me.error.calls > errors;
    if (server.requests) {
        CHECK(accepted < (int)COUNT_OF(server_eps));
        me.worker = server_worker;
        server_eps[accepted++] = accept_request(await_request(&server));
        me.worker = client_worker;
    }
}

static ucs_status_t finish_both(ucs_status_ptr_t operation)
{
    while (is_pending(operation)) {
        progress_both();
    }
    return finish(operation);
}

static bool transfer(size_t size)
{
    char *sent = buffer_filled(size, 1), *received = buffer_blank(size);
    void *receive = ucp_tag_recv_nbx(server_worker, received, size, tag, EXACT_TAG, PLAIN);
    void *send = post_send(sent, size, tag);
    while (is_pending(receive) && !client_failed) {
        progress_both();
    }
    ucp_request_cancel(server_worker, receive);
    ucs_status_t sending = finish_both(send), receiving = finish_both(receive);
    if (receiving == UCS_OK) {
        CHECK_PATTERN(received, size, 1);
    }
    buffer_free(sent);
    buffer_free(received);
    return sending == UCS_OK && receiving == UCS_OK;
}

static bool converse(void)
{
    me.error.calls = accepted = 0;
    client_failed = false;
    tag++;
    me.ep = dial(server.port, 0);
    bool worked = true;
    for (size_t i = 0; i < COUNT_OF(sizes) && worked; i++) {
        worked = transfer(sizes[i]);
    }
    /* A failure must reach the handlers of both ends. */
    while (!worked && me.error.calls < 1 + accepted) {
        progress_both();
    }
    finish_both(ucp_ep_close_nbx(take_endpoint(me.ep), WITH_FLAGS(UCP_EP_CLOSE_FLAG_FORCE)));
    for (int i = 0; i < accepted; i++) {
        finish_both(ucp_ep_close_nbx(server_eps[i], WITH_FLAGS(UCP_EP_CLOSE_FLAG_FORCE)));
    }
    return worked;
}

/* Goes on from wherever the last attempt failed. */
static bool attempt(void)
{
    ucp_params_t params = context_params();
    if (!me.context) {
        if (ucp_init(&params, NULL, &me.context) != UCS_OK) {
            return false;
        }
        client_worker = new_worker();
        server_worker = new_worker();
        server.listener = NULL;
    }
    me.worker = server_worker;
    bool listening = server.listener || listen_on(&server, 0) == UCS_OK;
    me.worker = client_worker;
    return listening && converse();
}

static void shut_down(void)
{
    ucp_worker_destroy(server_worker);
    stop_worker();
}

static void fail_call(const char *function, unsigned call, int error)
{
    int descriptors = open_descriptors(), objects = saboteur_live_objects;
    dprintf(stage->log_fd[0], "failing call %u of %s\n", call, function);
    saboteur_aim(function, call, error);
    if (!attempt() && !(saboteur_stand_down() && attempt())) {
        FAIL("no recovery from call %u of %s", call, function);
    }
    shut_down();
    CHECK(saboteur_stand_down() || call > 0); /* how many there are depends on timing */
    CHECK_EQ(saboteur_live_objects, objects);
    CHECK_EQ(open_descriptors(), descriptors);
    CHECK_EQ(ftruncate(stage->log_fd[0], 0), 0);
    lseek(stage->log_fd[0], 0, SEEK_SET);
}

TEST(sabotage, any_call_may_fail, .on = ON_VERBS, .ranks = 1, .given = GIVEN_NOTHING,
     .handles_errors = true, .wakes_up = true, .logs = true,
     .env = "UCX_NET_DEVICES=nic0:1,lo UCX_SOCKADDR_TLS_PRIORITY=^tcp")
{
    setup.host = NIC0;

    /* Small buffers are quick to pin. */
    limit_locked_memory(MIB);

    /* In the first round, librdmacm opens what it keeps. */
    for (int round = 0; round < 2; round++) {
        saboteur_aim(NULL, 0, 0);
        CHECK(attempt());
        shut_down();
    }
    saboteur_tally_t tally[SABOTEUR_FUNCTIONS_MAX];
    unsigned functions = saboteur_tally(tally);
    CHECK(functions >= 23);

    const char *full = getenv("WEFT_TEST_FULL");
    bool every_call = full && strcmp(full, "1") == 0;
    for (const saboteur_tally_t *each = tally; each < tally + functions; each++) {
        for (unsigned call = 0; call < (every_call ? each->calls : 1); call++) {
            fail_call(each->name, call, call % 2 ? ENOMEM : EIO);
        }
    }
}

TEST(slow, a_peer_whose_card_goes_silent_is_dialled_again, .on = ON_VERBS, .handles_errors = true,
     .logs = true, .given = GIVEN_WORKER, .env = "UCX_LOG_LEVEL=diag")
{
    saboteur_counts_retries = true;
    IDLE_BARRIER();
    connect_all();
    ROUND_TRIP(SMALL);
    BARRIER();
    if (me.rank == 1) {
        saboteur_go_deaf();
    }
    IDLE_BARRIER();
    ROUND_TRIP(MEDIUM);
    CHECK_EQ(me.error.calls, 0);
    if (me.rank == 0) {
        CHECK_LOGGED("on nic0:1 ended with completion status 12");
    }
    BARRIER();
}
