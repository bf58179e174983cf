/* If success was reported, the data is there: for every operation and every way to wait for it,
 * with the target stopped or killed at each step.
 *
 * Rank 0 is the origin. Rank 1 never uses the library: it forks the targets, and kills them. A
 * target does nothing but what it is told, so between orders it is as good as stopped. */
#include "../ib_stand_in/stand_in.h"
#include "harness/absence.h"
#include "harness/child.h"
#include "harness/gpu.h"
#include "harness/harness.h"

#include <semaphore.h>

/* More than a ring or one chunk holds. */
#define BULK (600 * KIB + 8)
#define WORD sizeof(uint64_t)

enum {
    ID = 1,
    TAG = 1,
    BEFORE_THE_START = -1
};

typedef enum {
    TAGGED,
    ACTIVE,
    STREAM,
    PUT,
    GET,
    ADD,
    FETCHING_ADD
} kind_t;

typedef struct {
    const char *name;
    kind_t kind;
    size_t size;
    bool unexpected; /* the target asks for it only after the origin has had its answer */
} operation_t;

static const operation_t operations[] = {
    {"a short message", TAGGED, SMALL, true},
    {"a medium message", TAGGED, 40 * KIB, true},
    {"an expected rendezvous", TAGGED, BULK, false},
    {"an unexpected rendezvous", TAGGED, BULK, true},
    {"a short active message", ACTIVE, SMALL, false},
    {"a long active message", ACTIVE, BULK, false},
    {"a long active message that is kept", ACTIVE, BULK, true},
    {"a short write", STREAM, SMALL, true},
    {"a long write", STREAM, BULK, true},
    {"a short put", PUT, 64, false},
    {"a long put", PUT, BULK, false},
    {"a short get", GET, 64, false},
    {"a long get", GET, BULK, false},
    {"an add", ADD, WORD, false},
    {"a fetching add", FETCHING_ADD, WORD, false},
};

typedef enum {
    ITS_REQUEST,
    ENDPOINT_FLUSH,
    WORKER_FLUSH,
    CLOSE
} wait_t;

typedef struct {
    const char *name;
    wait_t wait;
    bool fenced;
    bool late; /* the wait begins only once the origin knows of the target's death */
} way_t;

static const way_t ways[] = {
    {"its request", ITS_REQUEST, false, false},
    {"a flush", ENDPOINT_FLUSH, false, false},
    {"a flush of the worker", WORKER_FLUSH, false, false},
    {"a close", CLOSE, false, false},
    {"a fence and a flush", ENDPOINT_FLUSH, true, false},
    {"a fence and a close", CLOSE, true, false},
    {"a late flush of the worker", WORKER_FLUSH, false, true},
    {"a late close", CLOSE, false, true},
    {"a fence and a late flush of the worker", WORKER_FLUSH, true, true},
};

typedef enum {
    PREPARE,
    STEP,    /* one call of progress */
    LOOK,    /* at the region, with no call */
    COLLECT, /* the message */
    TIDY
} order_t;

/* It lives in the stage's mailbox. */
typedef struct {
    sem_t ordered, obeyed, for_nursery;
    bool curtain;
    order_t order;
    size_t operation, way;
    bool has_data;
    uint64_t address;
    char key[1024];
} script_t;

static script_t *script;
static char *buffer;

#define OPERATION (&operations[script->operation])
#define WAY       (&ways[script->way])

static bool is_message(void)
{
    return OPERATION->kind <= STREAM;
}

static bool returns_data(void)
{
    return OPERATION->kind == GET || OPERATION->kind == FETCHING_ADD;
}

/* A fetching add adds nothing, and a plain one turns a blank word into the pattern. */
static bool has_the_data(void)
{
    static char expected[BULK], found[BULK];
    buffer_fill(expected, OPERATION->size, 1);
    buffer_read(found, buffer, OPERATION->size);
    return memcmp(found, expected, OPERATION->size) == 0;
}

static void await(sem_t *semaphore)
{
    while (sem_wait(semaphore) != 0) {
    }
}

/* The target. */

static struct {
    ucp_mem_h memh;
    void *active_data;
    bool asked;
    void *receive;
} target;

static void ask_for_message(void)
{
    static size_t length;
    size_t size = OPERATION->size;
    target.asked = true;
    if (OPERATION->kind == TAGGED) {
        target.receive = post_recv(buffer, size, TAG);
    } else if (OPERATION->kind == STREAM) {
        target.receive = ucp_stream_recv_nbx(me.ep, buffer, size, &length,
                                             WITH_FLAGS(UCP_STREAM_RECV_FLAG_WAITALL));
    } else {
        target.receive = ucp_am_recv_data_nbx(me.worker, target.active_data, buffer, size, PLAIN);
    }
}

/* A send's own request may wait for the receive. */
static bool is_expected(void)
{
    return is_message() && (!OPERATION->unexpected || WAY->wait == ITS_REQUEST);
}

static ucs_status_t keep_message(void *arg, const void *header, size_t header_length, void *data,
                                 size_t length, const ucp_am_recv_param_t *param)
{
    target.active_data = data;
    if (is_expected()) {
        ask_for_message();
    }
    return UCS_INPROGRESS;
}

static void prepare_target(void)
{
    void *key;
    size_t size;
    me.ep = new_endpoint(0);
    returns_data() ? buffer_fill(buffer, OPERATION->size, 1)
                   : buffer_clear(buffer, OPERATION->size);
    target = (__typeof__(target)){.memh = map_memory(buffer, BULK, 0)};
    CHECK_OK(ucp_rkey_pack(me.context, target.memh, &key, &size));
    CHECK(size <= sizeof(script->key));
    memcpy(script->key, key, size);
    ucp_rkey_buffer_release(key);
    script->address = (uintptr_t)buffer;
    if (is_expected() && OPERATION->kind != ACTIVE) {
        ask_for_message();
    }
    RECEIVE(SMALL, 0);
}

static void collect_message(void)
{
    PROGRESS_UNTIL(OPERATION->kind != ACTIVE || target.active_data);
    if (!target.asked) {
        ask_for_message();
    }
    AWAIT(target.receive);
}

static void play_target(void)
{
    buffer = buffer_blank(BULK);
    open_worker();
    set_am_handler(ID, keep_message, NULL, UCP_AM_FLAG_PERSISTENT_DATA);
    for (;;) {
        sem_post(&script->obeyed);
        await(&script->ordered);
        if (script->order == PREPARE) {
            prepare_target();
        } else if (script->order == STEP) {
            ucp_worker_progress(me.worker);
        } else if (script->order == TIDY) {
            CHECK_OK(ucp_mem_unmap(me.context, target.memh));
            CHECK_OK(close_endpoint(me.ep, UCP_EP_CLOSE_FLAG_FORCE));
        } else {
            if (script->order == COLLECT) {
                collect_message();
            }
            script->has_data = has_the_data();
        }
    }
}

static void breed_targets(void)
{
    for (await(&script->for_nursery); !script->curtain; await(&script->for_nursery)) {
        pid_t child = start_child(play_target);
        await(&script->for_nursery);
        kill_child(child);
        sem_post(&script->obeyed);
    }
}

/* The origin. */

static ucp_rkey_h rkey;

/* In turn, it has a target made and has it killed. */
static void ask_nursery(void)
{
    sem_post(&script->for_nursery);
    await(&script->obeyed);
}

static void give_order(order_t order)
{
    script->order = order;
    sem_post(&script->ordered);
}

static void have_target(order_t order)
{
    give_order(order);
    await(&script->obeyed);
}

static void progress_until_obeyed(void)
{
    PROGRESS_UNTIL(sem_trywait(&script->obeyed) == 0);
}

static void prepare(void)
{
    me.error.calls = 0;
    me.ep = new_endpoint(1);
    returns_data() ? buffer_clear(buffer, OPERATION->size)
                   : buffer_fill(buffer, OPERATION->size, 1);
    give_order(PREPARE);
    SEND(SMALL, 0);
    progress_until_obeyed();
    CHECK_OK(ucp_ep_rkey_unpack(me.ep, script->key, &rkey));
}

static void *start_add(void)
{
    uint64_t blank, pattern;
    buffer_clear(&blank, WORD);
    buffer_fill(&pattern, WORD, 1);
    uint64_t operand = returns_data() ? 0 : pattern - blank;
    ucp_request_param_t *param =
        PARAM(.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE |
                              (returns_data() ? UCP_OP_ATTR_FIELD_REPLY_BUFFER : 0),
              .datatype = ucp_dt_make_contig(WORD), .reply_buffer = buffer);
    return ucp_atomic_op_nbx(me.ep, UCP_ATOMIC_OP_ADD, &operand, 1, script->address, rkey, param);
}

static void *start_operation(void)
{
    size_t size = OPERATION->size;
    switch (OPERATION->kind) {
    case TAGGED:
        return post_send(buffer, size, TAG);
    case ACTIVE:
        return ucp_am_send_nbx(me.ep, ID, NULL, 0, buffer, size, PLAIN);
    case STREAM:
        return ucp_stream_send_nbx(me.ep, buffer, size, PLAIN);
    case PUT:
        return ucp_put_nbx(me.ep, buffer, size, script->address, rkey, PLAIN);
    case GET:
        return ucp_get_nbx(me.ep, buffer, size, script->address, rkey, PLAIN);
    default:
        return start_add();
    }
}

static void *start_waiting(void)
{
    switch (WAY->wait) {
    case ENDPOINT_FLUSH:
        return ucp_ep_flush_nbx(me.ep, PLAIN);
    case WORKER_FLUSH:
        return ucp_worker_flush_nbx(me.worker, PLAIN);
    default:
        return ucp_ep_close_nbx(take_endpoint(me.ep), PLAIN);
    }
}

/* Returns what will give the answer, unless that is to be asked for late. */
static void *start(void)
{
    void *request = start_operation();
    if (WAY->wait == ITS_REQUEST || UCS_PTR_IS_ERR(request)) {
        return request;
    }
    forget(request);
    if (WAY->fenced) {
        CHECK_OK(ucp_worker_fence(me.worker));
    }
    return WAY->late ? NULL : start_waiting();
}

static void progress_while_pending(void *request)
{
    for (int poll = 0; poll < 20 && is_pending(request); poll++) {
        progress();
    }
}

static void require(bool truth, const char *lie)
{
    if (!truth) {
        FAIL("%s, waited for by %s: %s", OPERATION->name, WAY->name, lie);
    }
}

static void tidy(void)
{
    ucp_rkey_destroy(rkey);
    if (me.ep) {
        CHECK_OK(close_endpoint(me.ep, UCP_EP_CLOSE_FLAG_FORCE));
    }
}

/* The origin has every chance to report success before each step of the target's. Once it has, it
 * reuses its buffer and does no more, as if it had exited. */
static void stop_the_target_at_each_step(void)
{
    prepare();
    void *answer = start();
    for (progress_while_pending(answer); is_pending(answer); progress_while_pending(answer)) {
        have_target(STEP);
    }
    require(finish(answer) == UCS_OK, "it failed");

    if (returns_data()) {
        require(has_the_data(), "it succeeded before the data had come");
    } else {
        buffer_clear(buffer, OPERATION->size);
        /* A request of its own says only that the buffer is free. */
        void *flushed = WAY->wait == ITS_REQUEST ? ucp_ep_flush_nbx(me.ep, PLAIN) : NULL;
        for (; is_pending(flushed); progress()) {
            have_target(STEP);
        }
        AWAIT(flushed);
        have_target(is_message() ? COLLECT : LOOK);
        require(script->has_data, "it succeeded, and the target has other data");
    }
    have_target(TIDY);
    tidy();
}

/* A dead target cannot show what was in its ring or its kernel. But it had nothing if it died
 * first, and never more than they hold if it took no step. */
static bool may_have_arrived(int steps)
{
    if (returns_data()) {
        return has_the_data();
    }
    if (WAY->wait == ITS_REQUEST) {
        return true;
    }
    if (!is_message()) {
        return script->has_data;
    }
    return steps > 0 || (steps == 0 && (OPERATION->size < BULK || OPERATION->kind == STREAM));
}

static void kill_the_target_after(int steps)
{
    prepare();
    script->has_data = false;
    if (steps == BEFORE_THE_START) {
        ask_nursery();
    }
    void *answer = start();
    if (steps != BEFORE_THE_START) {
        for (int step = 0; progress_a_while(), step < steps; step++) {
            have_target(STEP);
        }
        /* Or a NIC would go on between the look and the death. */
        IDLE_UNTIL(!nics_have_work || !nics_have_work());
        have_target(LOOK);
        ask_nursery();
    }
    if (WAY->late && !answer) {
        PROGRESS_UNTIL(me.error.calls);
        answer = start_waiting();
    }

    ucs_status_t status = finish(answer);
    require(status == UCS_OK ? may_have_arrived(steps) : is_connection_error(status),
            status == UCS_OK ? "it succeeded, but the target died without the data"
                             : ucs_status_string(status));
    tidy();
    ask_nursery();
}

/* A process is slow to start where it has to start CUDA, or is emulated. */
static size_t deaths_to_skip(void)
{
    return setup_is("rc_verbs") || setup.tests == ON_GPU ? 6 : 0;
}

TEST(truth, if_success_was_reported_the_data_is_there, .on = ON_PEERS | ON_RNDV | ON_GPU,
     .env = NO_BACKGROUND, .given = GIVEN_NOTHING, .weft_only = true, .handles_errors = true)
{
    script = (script_t *)stage->mailbox;
    if (me.rank == 0) {
        sem_init(&script->ordered, true, 0);
        sem_init(&script->obeyed, true, 0);
        sem_init(&script->for_nursery, true, 0);
        if (setup.tests == ON_GPU) {
            gpu_start(); /* to skip here, as a target cannot */
        }
        buffer = buffer_blank(BULK);
        open_worker();
    }
    IDLE_BARRIER();
    if (me.rank == 1) {
        breed_targets();
        return;
    }

    /* The quick run gives each pair one of the moments to die at, in turn. */
    static const int moments[] = {BEFORE_THE_START, 0, 1, 3};
    size_t turn = 0, deaths = 0;
    ask_nursery();
    for (script->operation = 0; script->operation < COUNT_OF(operations); script->operation++) {
        for (script->way = 0; script->way < COUNT_OF(ways); script->way++, turn++) {
            if (!WAY->late) {
                stop_the_target_at_each_step();
            }
            for (size_t i = 0; i < COUNT_OF(moments); i++) {
                if ((is_full_run() || i == turn % COUNT_OF(moments)) &&
                    deaths++ % (deaths_to_skip() + 1) == 0) {
                    kill_the_target_after(moments[i]);
                }
            }
        }
    }
    ask_nursery();
    script->curtain = true;
    sem_post(&script->for_nursery);
}
