/* Many deaths in one test. Rank 0 survives them. Rank 1 never uses the library: it forks the
 * peers, and kills them. */
#include "harness/child.h"
#include "harness/harness.h"

#include <pthread.h>
#include <semaphore.h>
#include <sys/mman.h>

/* More than a ring or one chunk holds. */
#define BULK (600 * KIB + 1)

enum {
    ID = 1,
    STEPS_MAX = 64,
    KEY_MAX = 1024
};

typedef enum {
    EAGER,
    RENDEZVOUS,
    ACTIVE_MESSAGE,
    STREAM,
    PUT,
    GET,
    ATOMIC,
    CLOSE,
    EXCHANGES
} exchange_t;

/* It lives in the stage's mailbox. */
typedef struct {
    sem_t turn[2], for_nursery;
    bool curtain;
    exchange_t exchange;
    int origin; /* the rank that starts the exchange */
    bool victim_is_done;
    uint64_t address;
    char key[KEY_MAX];
    atomic_int newest_heard;
} script_t;

_Static_assert(sizeof(script_t) <= MAILBOX_SIZE, "it must fit");

static script_t *script;

static void open_script(void)
{
    script = (script_t *)stage->mailbox;
    if (me.rank == 0) {
        sem_init(&script->turn[0], true, 0);
        sem_init(&script->turn[1], true, 0);
        sem_init(&script->for_nursery, true, 0);
        open_worker();
    }
    IDLE_BARRIER();
}

static void await(sem_t *semaphore)
{
    while (sem_wait(semaphore) != 0) {
    }
}

static void pass_turn(void)
{
    sem_post(&script->turn[1 - me.rank]);
    await(&script->turn[me.rank]);
}

/* One side's part in an exchange. */
static struct {
    char *buffer;
    ucp_mem_h memh;
    ucp_rkey_h rkey;
    completion_t done;
    void *request;
} part;

static ucs_status_t fetch_message(void *arg, const void *header, size_t header_length, void *data,
                                  size_t length, const ucp_am_recv_param_t *param)
{
    part.request =
        ucp_am_recv_data_nbx(me.worker, data, part.buffer, length, record_data_recv(&part.done, 0));
    return UCS_OK;
}

static bool is_origin(void)
{
    return me.rank == script->origin;
}

static bool holds_the_source(void)
{
    return is_origin() != (script->exchange == GET);
}

static size_t size_of_exchange(void)
{
    return script->exchange == EAGER ? 7 * KIB : BULK;
}

static void prepare(void)
{
    me.ep = me.eps[1 - me.rank] = new_endpoint(1 - me.rank);
    set_am_handler(ID, fetch_message, NULL, 0);
    part = (__typeof__(part)){.buffer =
                                  holds_the_source() ? buffer_filled(BULK, 1) : buffer_blank(BULK)};
    if (!is_origin()) {
        void *key;
        size_t size;
        part.memh = map_memory(part.buffer, BULK, 0);
        CHECK_OK(ucp_rkey_pack(me.context, part.memh, &key, &size));
        CHECK(size <= KEY_MAX);
        memcpy(script->key, key, size);
        ucp_rkey_buffer_release(key);
        script->address = (uintptr_t)part.buffer;
    }
    ROUND_TRIP(SMALL);
    if (is_origin()) {
        CHECK_OK(ucp_ep_rkey_unpack(me.ep, script->key, &part.rkey));
    }
}

static void *start_as_origin(void)
{
    static uint64_t one = 1, fetched;
    ucp_request_param_t *param = record_send(&part.done, 0);
    switch (script->exchange) {
    case ACTIVE_MESSAGE:
        return ucp_am_send_nbx(me.ep, ID, NULL, 0, part.buffer, BULK, param);
    case STREAM:
        return ucp_stream_send_nbx(me.ep, part.buffer, BULK, param);
    case PUT:
        forget(ucp_put_nbx(me.ep, part.buffer, BULK, script->address, part.rkey, PLAIN));
        return ucp_ep_flush_nbx(me.ep, param);
    case GET:
        return ucp_get_nbx(me.ep, part.buffer, BULK, script->address, part.rkey, param);
    case ATOMIC:
        param->op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER;
        param->datatype = ucp_dt_make_contig(sizeof(one));
        param->reply_buffer = &fetched;
        return ucp_atomic_op_nbx(me.ep, UCP_ATOMIC_OP_ADD, &one, 1, (script->address + 7) & ~7UL,
                                 part.rkey, param);
    case CLOSE: {
        ucp_ep_h ep = new_endpoint(1 - me.rank);
        forget(ucp_stream_send_nbx(ep, part.buffer, BULK, PLAIN));
        return ucp_ep_close_nbx(ep, param);
    }
    default:
        return ucp_tag_send_nbx(me.ep, part.buffer, size_of_exchange(), 1, param);
    }
}

static bool is_tagged(void)
{
    return script->exchange == EAGER || script->exchange == RENDEZVOUS;
}

static void start(void)
{
    static size_t length;
    if (is_origin()) {
        part.request = start_as_origin();
    } else if (is_tagged()) {
        part.request = ucp_tag_recv_nbx(me.worker, part.buffer, BULK, 1, EXACT_TAG,
                                        record_tag_recv(&part.done, 0));
    } else if (script->exchange == STREAM) {
        record_data_recv(&part.done, UCP_OP_ATTR_FIELD_FLAGS)->flags = UCP_STREAM_RECV_FLAG_WAITALL;
        part.request = ucp_stream_recv_nbx(me.ep, part.buffer, BULK, &length, &part.done.param);
    }
}

/* Each turn is one call: the first starts the exchange, and the others progress. */
static void play_victim(void)
{
    open_worker();
    sem_post(&script->turn[0]);
    prepare();
    pass_turn();
    start();
    for (;;) {
        script->victim_is_done = !is_pending(part.request);
        pass_turn();
        ucp_worker_progress(me.worker);
    }
}

static void breed_victims(void)
{
    for (await(&script->for_nursery); !script->curtain; await(&script->for_nursery)) {
        pid_t victim = start_child(play_victim);
        await(&script->for_nursery);
        kill_child(victim);
        sem_post(&script->turn[0]);
    }
}

static void ask_nursery(void)
{
    sem_post(&script->for_nursery);
    await(&script->turn[0]);
}

static void check_the_aftermath(void)
{
    ucs_status_t status;
    PROGRESS_UNTIL((status = flush()) != UCS_OK);
    CHECK(is_connection_error(status));

    /* A receive that nothing has matched is bound to no peer. */
    bool unbound = !is_origin() && is_tagged() && is_pending(part.request);
    if (unbound) {
        ucp_request_cancel(me.worker, part.request);
    }
    status = finish(part.request);
    CHECK(status == UCS_OK || is_connection_error(status) ||
          (unbound && status == UCS_ERR_CANCELED));
    if (status == UCS_OK && UCS_PTR_IS_PTR(part.request) && !holds_the_source()) {
        CHECK_PATTERN(part.buffer, size_of_exchange(), 1);
    }

    buffer_clear(part.buffer, BULK);
    progress_a_while();
    CHECK_BLANK(part.buffer, BULK);
    CHECK_EQ(part.done.calls, UCS_PTR_IS_PTR(part.request));
    CHECK_EQ(me.error.calls, test->handles_errors);
}

/* Returns whether the exchange was still under way when the peer died. */
static bool lose_peer_after(int steps)
{
    me.error.calls = 0;
    ask_nursery();
    prepare();
    PROGRESS_UNTIL(sem_trywait(&script->turn[0]) == 0);
    start();
    script->victim_is_done = false;
    for (int step = 0; step < steps; step++) {
        pass_turn();
        ucp_worker_progress(me.worker);
    }
    bool under_way = is_pending(part.request) || !script->victim_is_done;
    ask_nursery();
    check_the_aftermath();

    CHECK_OK(close_endpoint(me.ep, 0));
    if (is_origin()) {
        ucp_rkey_destroy(part.rkey);
    } else {
        CHECK_OK(ucp_mem_unmap(me.context, part.memh));
    }
    buffer_free(part.buffer);
    return under_way;
}

static void lose_peers_at_every_step(void)
{
    open_script();
    if (me.rank == 1) {
        breed_victims();
        return;
    }
    /* A process is slow to start under emulation, where one step in mid-exchange stands for all. */
    bool brief = setup_is("rc_verbs") && !is_full_run();
    for (script->exchange = 0; script->exchange < EXCHANGES; script->exchange++) {
        for (script->origin = 0; script->origin < 2; script->origin++) {
            if (brief && script->origin != test->handles_errors) {
                continue;
            }
            for (int steps = brief ? 2 : 0;
                 lose_peer_after(steps) && !brief && steps < STEPS_MAX;) {
                steps += is_full_run() ? 1 : 1 + steps / 4;
            }
        }
    }
    script->curtain = true;
    sem_post(&script->for_nursery);
}

TEST(death, at_any_step_of_any_exchange_ends_it_once, .on = ON_PEERS, .given = GIVEN_NOTHING,
     .weft_only = true, .logs = true, .handles_errors = true, .unaided = true)
{
    lose_peers_at_every_step();
}

TEST(death, at_any_step_without_error_handling_too, .on = ON_PEERS | ON_RNDV,
     .given = GIVEN_NOTHING, .weft_only = true, .logs = true, .unaided = true)
{
    lose_peers_at_every_step();
}

/* A server whose clients are killed and restarted. */

enum {
    CLIENTS = 8,
    BURST = 16
};

static int client_number;

static ucs_status_t ignore_reply(void *arg, const void *header, size_t header_length, void *data,
                                 size_t length, const ucp_am_recv_param_t *param)
{
    return UCS_OK;
}

static void flood_the_server(void)
{
    open_worker();
    set_am_handler(ID, ignore_reply, NULL, 0);
    me.ep = new_endpoint(0);
    char *buffer = buffer_blank(BULK);
    for (;;) {
        for (int i = 0; i < BURST; i++) {
            AWAIT(post_send(buffer, KIB, 1));
            AWAIT(ucp_am_send_nbx(me.ep, ID, &client_number, sizeof(client_number), buffer, SMALL,
                                  WITH_FLAGS(UCP_AM_SEND_FLAG_REPLY)));
        }
        AWAIT(post_send(buffer, BULK, 1));
    }
}

static ucs_status_t reply(void *arg, const void *header, size_t header_length, void *data,
                          size_t length, const ucp_am_recv_param_t *param)
{
    static const char answer[SMALL];
    int number;
    memcpy(&number, header, sizeof(number));
    if (number > script->newest_heard) {
        script->newest_heard = number;
    }
    /* If the progress thread took the message, its sender's death may be known by now. */
    void *send = ucp_am_send_nbx(param->reply_ep, ID, NULL, 0, answer, SMALL, PLAIN);
    if (!is_connection_error(refusal(send))) {
        forget(send);
    }
    return UCS_OK;
}

static void restart_clients(int restarts)
{
    pid_t clients[CLIENTS] = {0};
    uint64_t random = 1;
    for (int i = 0; i < CLIENTS + restarts; i++) {
        pid_t *client = &clients[i < CLIENTS ? (unsigned)i : next_random(&random) % CLIENTS];
        if (*client) {
            kill_child(*client);
        }
        client_number++;
        *client = start_child(flood_the_server);
        while (script->newest_heard < client_number) {
            usleep(200);
        }
    }
    for (int i = 0; i < CLIENTS; i++) {
        kill_child(clients[i]);
    }
    sem_post(&script->turn[0]);
}

static bool serve_one(char *buffer)
{
    progress();
    if (!has_arrived(1)) {
        return false;
    }
    ucs_status_t status = finish(post_recv(buffer, BULK, 1));
    CHECK(status == UCS_OK || is_connection_error(status));
    return true;
}

TEST(death, a_server_stays_flat_while_its_clients_are_killed_and_restarted, .on = ON_SM,
     .given = GIVEN_NOTHING, .weft_only = true, .logs = true)
{
    const int restarts[] = {CLIENTS, is_full_run() ? 1000 : 24};
    size_t heap[COUNT_OF(restarts)] = {0};
    open_script();
    char *buffer = buffer_blank(BULK);
    int descriptors = open_descriptors();
    if (me.rank == 0) {
        set_am_handler(ID, reply, NULL, 0);
    }
    for (size_t round = 0; round < COUNT_OF(restarts); round++) {
        IDLE_BARRIER();
        if (me.rank == 1) {
            restart_clients(restarts[round]);
            continue;
        }
        while (sem_trywait(&script->turn[0]) != 0) {
            serve_one(buffer);
        }
        PROGRESS_UNTIL(open_descriptors() == descriptors);
        while (serve_one(buffer)) {
        }
        heap[round] = heap_in_use();
        CHECK(heap[round] <= heap[0] + 48 * KIB); /* a pool may grow to a new peak */
    }
}

/* Reply endpoints, which the application never has to close. */

enum {
    HANDLES = 500
};

static ucp_ep_h reply_eps[2 * HANDLES];
static size_t reply_count;

static ucs_status_t keep_reply_ep(void *arg, const void *header, size_t header_length, void *data,
                                  size_t length, const ucp_am_recv_param_t *param)
{
    reply_eps[reply_count++] = param->reply_ep;
    return UCS_OK;
}

static bool is_resident(void *address)
{
    unsigned char resident;
    CHECK_EQ(mincore((char *)address - (uintptr_t)address % (uintptr_t)getpagesize(), 1, &resident),
             0);
    return resident & 1;
}

static ucs_status_t reply_on(ucp_ep_h ep)
{
    return finish(ucp_am_send_nbx(ep, ID, NULL, 0, NULL, 0, PLAIN));
}

static void call_from_a_new_endpoint(void)
{
    AWAIT(
        ucp_am_send_nbx(new_endpoint(0), ID, NULL, 0, NULL, 0, WITH_FLAGS(UCP_AM_SEND_FLAG_REPLY)));
}

/* Ranks call in the order of their numbers. */
static void gather_reply_eps_from(int caller)
{
    for (int i = 0; me.rank == caller && i < HANDLES; i++) {
        call_from_a_new_endpoint();
    }
    PROGRESS_UNTIL(me.rank != 0 || reply_count == (size_t)caller * HANDLES);
    BARRIER();
}

TEST(death, old_reply_endpoints_are_reclaimed_and_their_handles_refused, .on = ON_PEERS, .ranks = 3,
     .given = GIVEN_WORKER, .weft_only = true, .logs = true)
{
    set_am_handler(ID, keep_reply_ep, NULL, 0);
    BARRIER();
    for (int caller = 1; caller <= 2; caller++) {
        gather_reply_eps_from(caller);
        if (me.rank == 1) {
            die();
        }
        if (me.rank == 0 && caller == 1) {
            PROGRESS_UNTIL(finish(ucp_ep_flush_nbx(reply_eps[0], PLAIN)) != UCS_OK);
            CHECK(is_connection_error(reply_on(reply_eps[0])));
            AWAIT(ucp_ep_modify_nb(reply_eps[1], &(ucp_ep_params_t){0}));
        }
        BARRIER();
    }
    if (me.rank != 0) {
        return;
    }
    ucp_ep_h expired = reply_eps[HANDLES / 2];
    CHECK(!is_resident(expired));
    CHECK_STATUS(reply_on(expired), UCS_ERR_INVALID_PARAM);
    CHECK_LOGGED("long gone");
    CHECK_STATUS(ucp_ep_flush(expired), UCS_ERR_INVALID_PARAM);
    CHECK_STATUS(ucp_ep_query(expired, &(ucp_ep_attr_t){0}), UCS_ERR_INVALID_PARAM);
    CHECK_OK(close_endpoint(expired, 0));

    /* The latest stay, as does one that the application has made its own. */
    CHECK(is_connection_error(reply_on(reply_eps[HANDLES - 1])));
    CHECK(is_connection_error(reply_on(reply_eps[1])));
    CHECK_OK(close_endpoint(reply_eps[1], 0));
}

static pthread_t late_caller;

static void *reply_on_the_oldest(void *unused)
{
    return ucp_am_send_nbx(reply_eps[0], ID, NULL, 0, NULL, 0, PLAIN);
}

/* A callback runs under the worker's lock. */
static void expire_under_a_caller(void *request, ucs_status_t status,
                                  const ucp_tag_recv_info_t *info, void *user_data)
{
    CHECK_EQ(pthread_create(&late_caller, NULL, reply_on_the_oldest, NULL), 0);
    usleep(50 * 1000); /* for it to reach the lock; if it is later, it is refused all the same */
    BARRIER();
    PROGRESS_UNTIL(reply_count > HANDLES);
}

TEST(death, a_reply_endpoint_may_expire_while_its_caller_waits_for_the_lock, .on = ON_PEERS,
     .ranks = 3, .given = GIVEN_WORKER, .threaded = true, .weft_only = true, .logs = true)
{
    set_am_handler(ID, keep_reply_ep, NULL, 0);
    BARRIER();
    gather_reply_eps_from(1);
    if (me.rank == 1) {
        die();
    }
    if (me.rank == 2) {
        BARRIER();
        call_from_a_new_endpoint();
        return;
    }
    PROGRESS_UNTIL(finish(ucp_ep_flush_nbx(reply_eps[0], PLAIN)) != UCS_OK);
    void *receive = ucp_tag_recv_nbx(
        me.worker, NULL, 0, 0, 0,
        PARAM(.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK, .cb.recv = expire_under_a_caller));
    ucp_request_cancel(me.worker, receive);
    ucp_request_free(receive);
    void *result;
    CHECK_EQ(pthread_join(late_caller, &result), 0);
    CHECK_STATUS(refusal(result), UCS_ERR_INVALID_PARAM);
}
