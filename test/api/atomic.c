/* Atomic operations on 32- and 64-bit words. Every rank but the target is an origin. */
#include "harness/gpu.h"
#include "harness/harness.h"

#include <pthread.h>

/* Chosen so that every operation gives another result, and that a sum carries out of 32 bits. */
#define INITIAL UINT64_C(0x0123456789abcdef)
#define OPERAND UINT64_C(0x00ff00ffff00ff10)

enum {
    WORD_OFFSET = 8,
    REGION_SIZE = 24
};

typedef union {
    uint32_t narrow;
    uint64_t wide;
} word_t;

static word_t to_word(uint64_t value, size_t size)
{
    return size == 4 ? (word_t){.narrow = (uint32_t)value} : (word_t){.wide = value};
}

static uint64_t from_word(word_t word, size_t size)
{
    return size == 4 ? word.narrow : word.wide;
}

static uint64_t cut(uint64_t value, size_t size)
{
    return from_word(to_word(value, size), size);
}

static uint64_t outcome_of(ucp_atomic_op_t op)
{
    switch (op) {
    case UCP_ATOMIC_OP_ADD:
        return INITIAL + OPERAND;
    case UCP_ATOMIC_OP_AND:
        return INITIAL & OPERAND;
    case UCP_ATOMIC_OP_OR:
        return INITIAL | OPERAND;
    case UCP_ATOMIC_OP_XOR:
        return INITIAL ^ OPERAND;
    default:
        return OPERAND;
    }
}

static uint64_t word_address(const region_t *region)
{
    return region->address + WORD_OFFSET;
}

static void *start(const region_t *region, ucp_atomic_op_t op, size_t size, const word_t *operand,
                   word_t *reply)
{
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE |
                                                 (reply ? UCP_OP_ATTR_FIELD_REPLY_BUFFER : 0),
                                 .datatype = ucp_dt_make_contig(size),
                                 .reply_buffer = reply};
    return ucp_atomic_op_nbx(endpoint_to(TARGET), op, operand, 1, word_address(region),
                             region->rkey, &param);
}

/* A compare-and-swap compares with the operand and stores what the reply buffer held. */
static uint64_t fetch(const region_t *region, ucp_atomic_op_t op, size_t size, uint64_t operand,
                      uint64_t replacement)
{
    word_t operand_word = to_word(operand, size);
    word_t reply = to_word(replacement, size);
    AWAIT(start(region, op, size, &operand_word, &reply));
    return from_word(reply, size);
}

static void set_word(const region_t *region, size_t size, uint64_t value)
{
    if (me.rank == TARGET) {
        word_t word = to_word(value, size);
        buffer_clear(region->memory, REGION_SIZE);
        buffer_write(region->memory + WORD_OFFSET, &word, size);
    }
    BARRIER();
}

static void check_word(const region_t *region, size_t size, uint64_t expected)
{
    if (me.rank != TARGET) {
        AWAIT(ucp_worker_flush_nbx(me.worker, PLAIN));
    }
    BARRIER();
    if (me.rank == TARGET) {
        word_t word;
        buffer_read(&word, region->memory + WORD_OFFSET, size);
        CHECK_EQ(from_word(word, size), cut(expected, size));
        CHECK_BLANK(region->memory, WORD_OFFSET);
        CHECK_BLANK(region->memory + WORD_OFFSET + size, REGION_SIZE - WORD_OFFSET - size);
    }
    BARRIER();
}

static void fetch_with_every_operation(const region_t *region)
{
    for (size_t size = 4; size <= 8; size += 4) {
        for (ucp_atomic_op_t op = 0; op < UCP_ATOMIC_OP_LAST; op++) {
            set_word(region, size, INITIAL);
            if (me.rank == 0) {
                uint64_t operand = op == UCP_ATOMIC_OP_CSWAP ? INITIAL : OPERAND;
                CHECK_EQ(fetch(region, op, size, operand, OPERAND), cut(INITIAL, size));
            }
            check_word(region, size, outcome_of(op));
        }

        set_word(region, size, INITIAL);
        if (me.rank == 0) {
            CHECK_EQ(fetch(region, UCP_ATOMIC_OP_CSWAP, size, INITIAL + 1, OPERAND),
                     cut(INITIAL, size));
        }
        check_word(region, size, INITIAL);
    }
}

TEST(atomic, every_operation_fetches_the_old_value, .on = ON_ANY_PATH)
{
    for_each_region_kind(REGION_SIZE, fetch_with_every_operation);
}

static void post_every_operation(const region_t *region)
{
    static const ucp_atomic_op_t ops[] = {[UCP_ATOMIC_POST_OP_ADD] = UCP_ATOMIC_OP_ADD,
                                          [UCP_ATOMIC_POST_OP_AND] = UCP_ATOMIC_OP_AND,
                                          [UCP_ATOMIC_POST_OP_OR] = UCP_ATOMIC_OP_OR,
                                          [UCP_ATOMIC_POST_OP_XOR] = UCP_ATOMIC_OP_XOR};
    for (size_t size = 4; size <= 8; size += 4) {
        for (ucp_atomic_post_op_t op = 0; op < UCP_ATOMIC_POST_OP_LAST; op++) {
            set_word(region, size, INITIAL);
            if (me.rank == 0) {
                word_t operand = to_word(OPERAND, size);
                void *request = start(region, ops[op], size, &operand, NULL);
                operand.wide = 0; /* It was copied in the call. */
                AWAIT(request);
            }
            check_word(region, size, outcome_of(ops[op]));

            set_word(region, size, INITIAL);
            if (me.rank == 0) {
                CHECK_OK(ucp_atomic_post(me.ep, op, cut(OPERAND, size), size, word_address(region),
                                         region->rkey));
            }
            check_word(region, size, outcome_of(ops[op]));
        }
    }
}

TEST(atomic, a_posted_operation_has_landed_after_a_flush, .on = ON_ANY_PATH)
{
    for_each_region_kind(REGION_SIZE, post_every_operation);
}

static void fetch_with_the_older_form(const region_t *region)
{
    static const ucp_atomic_op_t ops[] = {[UCP_ATOMIC_FETCH_OP_FADD] = UCP_ATOMIC_OP_ADD,
                                          [UCP_ATOMIC_FETCH_OP_SWAP] = UCP_ATOMIC_OP_SWAP,
                                          [UCP_ATOMIC_FETCH_OP_CSWAP] = UCP_ATOMIC_OP_CSWAP,
                                          [UCP_ATOMIC_FETCH_OP_FAND] = UCP_ATOMIC_OP_AND,
                                          [UCP_ATOMIC_FETCH_OP_FOR] = UCP_ATOMIC_OP_OR,
                                          [UCP_ATOMIC_FETCH_OP_FXOR] = UCP_ATOMIC_OP_XOR};
    for (size_t size = 4; size <= 8; size += 4) {
        for (ucp_atomic_fetch_op_t op = 0; op < UCP_ATOMIC_FETCH_OP_LAST; op++) {
            set_word(region, size, INITIAL);
            if (me.rank == 0) {
                uint64_t operand = op == UCP_ATOMIC_FETCH_OP_CSWAP ? INITIAL : OPERAND;
                word_t reply = to_word(OPERAND, size);
                AWAIT_OLD(ucp_atomic_fetch_nb(me.ep, op, cut(operand, size), &reply, size,
                                              word_address(region), region->rkey,
                                              old_send_callback));
                CHECK_EQ(from_word(reply, size), cut(INITIAL, size));
            }
            check_word(region, size, outcome_of(ops[op]));
        }
    }
}

TEST(atomic, the_older_form_fetches, .on = ON_ANY_PATH)
{
    for_each_region_kind(REGION_SIZE, fetch_with_the_older_form);
}

static void use_the_blocking_forms(const region_t *region)
{
    uint64_t address = word_address(region);
    set_word(region, 4, 10);
    if (me.rank == 0) {
        uint32_t old;
        CHECK_OK(ucp_atomic_add32(me.ep, 1, address, region->rkey));
        CHECK_OK(ucp_worker_fence(me.worker));
        CHECK_OK(ucp_atomic_fadd32(me.ep, 2, address, region->rkey, &old));
        CHECK_EQ(old, 11);
        CHECK_OK(ucp_atomic_swap32(me.ep, 20, address, region->rkey, &old));
        CHECK_EQ(old, 13);
        CHECK_OK(ucp_atomic_cswap32(me.ep, 20, 30, address, region->rkey, &old));
        CHECK_EQ(old, 20);
    }
    check_word(region, 4, 30);

    set_word(region, 8, INITIAL);
    if (me.rank == 0) {
        uint64_t old;
        CHECK_OK(ucp_atomic_add64(me.ep, OPERAND, address, region->rkey));
        CHECK_OK(ucp_worker_fence(me.worker));
        CHECK_OK(ucp_atomic_fadd64(me.ep, OPERAND, address, region->rkey, &old));
        CHECK_EQ(old, INITIAL + OPERAND);
        CHECK_OK(ucp_atomic_swap64(me.ep, INITIAL, address, region->rkey, &old));
        CHECK_EQ(old, INITIAL + 2 * OPERAND);
        CHECK_OK(ucp_atomic_cswap64(me.ep, INITIAL, OPERAND, address, region->rkey, &old));
        CHECK_EQ(old, INITIAL);
    }
    check_word(region, 8, OPERAND);
}

TEST(atomic, the_blocking_forms_work, .on = ON_ANY_PATH)
{
    for_each_region_kind(REGION_SIZE, use_the_blocking_forms);
}

static void count_together(const region_t *region)
{
    enum {
        BATCHES = 10,
        BATCH = 100
    };
    static const word_t one = {.wide = 1};
    set_word(region, 8, 0);
    for (int batch = 0; me.rank != TARGET && batch < BATCHES; batch++) {
        word_t tickets[BATCH];
        void *requests[BATCH];
        for (size_t i = 0; i < BATCH; i++) {
            requests[i] = start(region, UCP_ATOMIC_OP_ADD, 8, &one, &tickets[i]);
        }
        for (size_t i = 0; i < BATCH; i++) {
            AWAIT(requests[i]);
            CHECK(i == 0 || tickets[i].wide != tickets[i - 1].wide);
        }
    }
    check_word(region, 8, (uint64_t)(me.ranks - 1) * BATCHES * BATCH);
}

TEST(atomic, no_increment_is_lost_among_three_origins, .on = ON_PEERS, .ranks = 4)
{
    for_each_region_kind(REGION_SIZE, count_together);
}

/* Stands for a kernel, which counts in the word while the worker serves atomics on it. */
static atomic_bool counting_is_over;
static void *cuda_context;

static void *count_in_word(void *word)
{
    CHECK(!cuda_context || DRIVER(cuCtxSetCurrent, void *)(cuda_context) == 0);
    for (uint64_t count = 0, found; !counting_is_over; count++) {
        buffer_write(word, &count, sizeof(count));
        give_way(true);
        buffer_read(&found, word, sizeof(found));
        CHECK_EQ(found, count);
    }
    return NULL;
}

TEST(atomic, one_that_changes_nothing_undoes_no_write_of_a_gpu, .on = ON_GPU, .weft_only = true)
{
    region_t region = region_open(REGION_MAPPED, sizeof(uint64_t));
    pthread_t counter = 0;
    if (me.rank == TARGET) {
        cuda_context = gpu_current_context();
        CHECK_EQ(pthread_create(&counter, NULL, count_in_word, region.memory), 0);
    }
    for (int round = 0; me.rank != TARGET && round < 20; round++) {
        static uint64_t results[100];
        for (size_t i = 0; i < COUNT_OF(results); i++) {
            uint64_t operand = i % 2 ? 0 : UINT64_MAX; /* which the count never is */
            forget(ucp_atomic_op_nbx(
                me.ep, i % 2 ? UCP_ATOMIC_OP_ADD : UCP_ATOMIC_OP_CSWAP, &operand, 1, region.address,
                region.rkey,
                PARAM(.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER,
                      .datatype = ucp_dt_make_contig(sizeof(operand)),
                      .reply_buffer = &results[i])));
        }
        CHECK_OK(flush());
    }
    BARRIER();
    counting_is_over = true;
    CHECK(me.rank != TARGET || pthread_join(counter, NULL) == 0);
    region_close(&region);
}
