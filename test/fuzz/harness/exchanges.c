/* What a well-behaved peer would say in each exchange, for the fuzzer to depart from. */
#include "script.h"

#include "ucp/context/region.h"
#include "ucs/sys/shmem.h"

/* The id of a worker's first transfer, and the peer's for its side of it. */
#define OURS   (UINT64_C(1) << 32)
#define THEIRS 77

#define SAY(id, body_length, type, ...) say(id, &(type){__VA_ARGS__}, sizeof(type), body_length)

#define STAGED(mover) ((ucp_plan_t){.tier = UCP_TIER_STAGED, mover})

static uint8_t current_setup;

static void begin(void)
{
    seed_number(current_setup, 1);
}

static void step(step_t kind)
{
    seed_number(kind, 1);
}

static void act(action_t action, unsigned shape, uint8_t argument)
{
    step(STEP_ACT);
    seed_bytes((uint8_t[]){action, shape, argument}, 3);
}

void seed_raw(const void *bytes, size_t length)
{
    step(STEP_RAW);
    seed_number(length, 1);
    seed_bytes(bytes, length);
}

static void announce(ucp_record_id_t id, const void *header, size_t header_length,
                     size_t body_length, bool whole)
{
    step(STEP_RECORD);
    seed_bytes((uint8_t[]){id, whole}, 2);
    seed_number(body_length, 8);
    seed_number(header_length, 1);
    seed_bytes(header, header_length);
}

static void say(ucp_record_id_t id, const void *header, size_t header_length, size_t body_length)
{
    bool whole = body_length < victim_sizes[SIZE_MEDIUM];
    announce(id, header, header_length, body_length, whole);
    for (size_t half = 0; !whole && half < 2; half++) {
        step(STEP_MORE);
        seed_number((body_length + half) / 2, 3);
    }
}

static void end(void)
{
    step(STEP_DRAIN);
    step(STEP_PROGRESS);
    seed_end();
}

static void seed_eager(unsigned shape)
{
    size_t length = victim_sizes[shape % SIZE_COUNT];
    begin();
    act(ACT_RECEIVE, shape, 1);
    SAY(UCP_RECORD_TAG, length, ucp_tag_t, 1);
    SAY(UCP_RECORD_TAG, length, ucp_tag_t, 2);
    act(ACT_PROBE, shape, 2);
    SAY(UCP_RECORD_TAG_ASK, 0, ucp_credit_note_t, 0, 0);
    SAY(UCP_RECORD_TAG_GRANT, 0, ucp_credit_note_t, 0, (int64_t)length);
    act(ACT_SEND, shape, 0);
    end();

    begin();
    for (unsigned id = 0; id <= AM_COUNT; id++)
        SAY(UCP_RECORD_AM, length, ucp_am_header_t, .id = id, .wants_reply = id & 1);
    act(ACT_AM_TAKE, shape, 0);
    act(ACT_AM_SEND, shape, 2);
    end();

    begin();
    act(ACT_STREAM_RECEIVE, shape, 1);
    SAY(UCP_RECORD_STREAM, length, ucp_channel_t, 0);
    SAY(UCP_RECORD_STREAM, length, ucp_channel_t, 0);
    act(ACT_STREAM_TAKE, 0, 0);
    act(ACT_STREAM_SEND, shape, 0);
    end();
}

static uct_transport_id_t direct_for(unsigned shape)
{
    return transport_named(shape & ON_DEVICE ? "cuda_ipc" : "sm");
}

/* Every way in which the other side of a transfer may go on. */
static void carry_on(size_t length, bool to_us)
{
    ucp_buffer_offer_t buffer = {OURS, .length = 1000, .key.length = sizeof(ucs_shmem_handle_t)};
    SAY(UCP_RECORD_BUFFER_DONE, 0, ucp_verdict_at_t, .verdict.subject = OURS);
    SAY(UCP_RECORD_FIN, 0, ucp_fin_t, OURS, length / 2, length, THEIRS);
    SAY(UCP_RECORD_DECLINE, 0, ucp_verdict_at_t, {OURS, UCS_OK}, 0);
    if (length == victim_sizes[SIZE_RELAYED])
        say(UCP_RECORD_BUFFER, &buffer,
            offsetof(ucp_buffer_offer_t, key) + ucp_key_size(&buffer.key), 0);
    else if (to_us)
        SAY(UCP_RECORD_DATA, length, ucp_data_header_t, OURS, 0);
    SAY(UCP_RECORD_END, 0, ucp_verdict_t, OURS, UCS_OK);
    end();
}

static void seed_rts(unsigned shape, uint8_t flags)
{
    ucp_rts_t offer = {.transfer = THEIRS,
                       .length = victim_sizes[shape % SIZE_COUNT],
                       .generation = 1,
                       .flags = flags,
                       .key.transport = direct_for(shape)};
    begin();
    step(STEP_CLAIM);
    seed_number(0, 1);
    seed_number((uint64_t)offer.generation << 32, 8);
    if (flags == UCP_RTS_PULLABLE) {
        say(UCP_RECORD_AM_RTS, &(ucp_am_rts_t){{.id = AM_KEPT}, offer},
            offsetof(ucp_am_rts_t, rts.key.bytes), 8);
        act(ACT_AM_TAKE, shape, 0);
    } else {
        say(UCP_RECORD_TAG_RTS, &(ucp_tag_rts_t){1, offer}, offsetof(ucp_tag_rts_t, rts.key.bytes),
            0);
        for (int i = 0; flags & UCP_RTS_SMALL && i < 6; i++)
            step(STEP_PROGRESS);
        act(ACT_RECEIVE, shape, 1);
    }
    step(STEP_PROGRESS);
    carry_on(offer.length, true);
}

static void say_cts(unsigned shape, ucp_plan_t plan)
{
    ucp_cts_t cts = {OURS,
                     THEIRS,
                     .length = victim_sizes[shape % SIZE_COUNT],
                     .address = PIECE_MAX,
                     .plan = plan,
                     .key.transport = direct_for(shape)};
    say(UCP_RECORD_CTS, &cts, offsetof(ucp_cts_t, key.bytes), 0);
}

static void seed_cts(unsigned shape, ucp_plan_t plan)
{
    begin();
    act(ACT_SEND_SYNC, shape, 0);
    say_cts(shape, plan);
    step(STEP_DRAIN);
    carry_on(victim_sizes[shape % SIZE_COUNT], false);
}

static void seed_withdrawals(void)
{
    ucp_tag_rts_t offer = {1, {.transfer = THEIRS, .length = PIECE_MAX}};
    begin();
    act(ACT_SEND_SYNC, SIZE_LONG, 0);
    act(ACT_CANCEL, 0, 0);
    SAY(UCP_RECORD_END, 0, ucp_verdict_t, OURS, UCS_ERR_CANCELED);
    say(UCP_RECORD_TAG_RTS, &offer, offsetof(ucp_tag_rts_t, rts.key.bytes), 0);
    SAY(UCP_RECORD_CANCEL, 0, uint64_t, THEIRS);
    say(UCP_RECORD_TAG_RTS, &offer, offsetof(ucp_tag_rts_t, rts.key.bytes), 0);
    SAY(UCP_RECORD_FETCH, 0, uint64_t, THEIRS);
    end();
}

/* A chunk comes twice, and is acknowledged though we sent none. */
static void seed_stripes(void)
{
    size_t length = victim_sizes[SIZE_LONG];
    ucp_stripe_mark_t mark = {.number = 1};
    begin();
    act(ACT_RECEIVE, SIZE_LONG, 1);
    say(UCP_RECORD_TAG_RTS, &(ucp_tag_rts_t){1, {.transfer = THEIRS, .length = length}},
        offsetof(ucp_tag_rts_t, rts.key.bytes), 0);
    for (int copy = 0; copy < 2; copy++)
        SAY(UCP_RECORD_STRIPE, length / 2, ucp_stripe_header_t, {OURS, 0}, mark);
    SAY(UCP_RECORD_STRIPE_ACK, 0, ucp_stripe_ack_t, mark, length);
    end();
}

static void seed_parting(ucp_record_id_t last_word)
{
    begin();
    act(ACT_CLOSE, 0, 1);
    say(UCP_RECORD_IDLE, "", 0, 0);
    act(ACT_OPEN, 0, 0);
    act(ACT_SEND, SIZE_WORD, 0);
    say(last_word, "", 0, 0);
    end();
}

/* These are violations on a link that has no session. */
static void seed_session(void)
{
    begin();
    act(ACT_SEND, SIZE_LONG, 0);
    SAY(UCP_RECORD_ACK, 0, uint64_t, 1);
    SAY(UCP_RECORD_RESUME, 0, ucp_resume_t, .session = 1);
    end();

    begin();
    SAY(UCP_RECORD_ADDRESS, 0, uct_address_t, .preamble.length = sizeof(uct_address_t));
    end();
}

/* Scripts that once broke the library. */
static void seed_faults(void)
{
    /* A body in pieces, of which there are none. */
    begin();
    act(ACT_RECEIVE, SIZE_WORD, 0);
    for (int repeat = 0; repeat < 2; repeat++)
        announce(UCP_RECORD_TAG, &(ucp_tag_t){0}, sizeof(ucp_tag_t), 0, false);
    end();

    /* A second CTS, with the same key, after the first is declined. */
    seed_rts(SIZE_RELAYED, UCP_RTS_PUSHABLE | UCP_RTS_DEVICE_STAGEABLE);
}

static void seed_accesses(const ucp_region_t *region, unsigned shape)
{
    ucp_access_t access = {region->id, region->secret, THEIRS,
                           .address = (uintptr_t)region->address};
    size_t length = victim_sizes[shape];
    begin();
    say(UCP_RECORD_PUT, &access, sizeof(access), length);
    SAY(UCP_RECORD_GET, 0, ucp_get_header_t, access, length, false);
    struct UCS_WIRE {
        ucp_access_t access;
        ucp_block_t blocks[2];
    } list = {access, {{access.address, 1}, {access.address + 1, length - 1}}};
    say(UCP_RECORD_PUT, &list, sizeof(list), length);
    SAY(UCP_RECORD_ATOMIC, 0, ucp_atomic_header_t, access, .operand = 1, .size = 8, .fetch = 1);
    SAY(UCP_RECORD_FLUSH, 0, ucp_question_t, 0, 1);
    end();
}

static void seed_staged_accesses(void)
{
    const unsigned shape = SIZE_RELAYED | ON_DEVICE;
    const ucp_region_t *region = victim.on_device;
    ucp_access_t access = {region->id, region->secret, THEIRS,
                           .address = (uintptr_t)region->address};
    ucp_rts_t rts = {THEIRS, victim_sizes[SIZE_RELAYED], .flags = UCP_RTS_DEVICE_STAGEABLE,
                     .key.transport = direct_for(shape)};
    begin();
    say(UCP_RECORD_PUT_RTS, &(ucp_put_rts_t){access, rts}, offsetof(ucp_put_rts_t, rts.key.bytes),
        0);
    carry_on(rts.length, true);

    begin();
    SAY(UCP_RECORD_GET, 0, ucp_get_header_t, access, rts.length, true);
    say_cts(shape, STAGED(.sender = UCP_MOVE_DEVICE_BUFFER));
    step(STEP_PROGRESS);
    carry_on(rts.length, false);

    begin();
    act(ACT_GET, shape, 0);
    say(UCP_RECORD_GET_RTS, &(ucp_get_rts_t){OURS, rts}, offsetof(ucp_get_rts_t, rts.key.bytes), 0);
    carry_on(rts.length, true);

    /* The endpoint is closed, and then the worker destroyed, while the target has its buffers. */
    seed_number(current_setup | SETUP_DESTROY, 1);
    act(ACT_PUT, shape, 0);
    say_cts(shape, STAGED(.sender = UCP_MOVE_DEVICE_BUFFER));
    for (int i = 0; i < 3; i++)
        step(STEP_PROGRESS);
    act(ACT_CLOSE, 0, 1);
    SAY(UCP_RECORD_BUFFER_DONE, 0, ucp_verdict_at_t, {OURS, UCS_ERR_UNREACHABLE}, 0);
    end();
}

static void seed_origin(action_t action, unsigned shape)
{
    begin();
    act(action, shape, 0);
    act(ACT_FENCE, 0, 0);
    act(ACT_PUT, SIZE_WORD, 0);
    act(ACT_FLUSH, 0, 0);
    act(ACT_CLOSE, 0, 0);
    SAY(UCP_RECORD_DATA, victim_sizes[shape], ucp_data_header_t, OURS, 0);
    SAY(UCP_RECORD_FLUSHED, 0, ucp_question_t, 0, 1);
    SAY(UCP_RECORD_FAULT, 0, ucp_refusal_t, {0, UCS_ERR_INVALID_ADDR}, 1);
    SAY(UCP_RECORD_FLUSHED, 0, ucp_question_t, 0, 2);
    act(ACT_OPEN, 0, 0);
    SAY(UCP_RECORD_OPEN, 0, ucp_channel_t, UCP_CHANNEL_CALLED);
    SAY(UCP_RECORD_CLOSE, 0, ucp_channel_t, UCP_CHANNEL_STEP);
    end();
}

void seed_exchanges(uint8_t setup)
{
    const unsigned direct = UCP_RTS_PULLABLE | UCP_RTS_PUSHABLE | UCP_RTS_CLAIMED;
    current_setup = setup;
    seed_eager(SIZE_WORD);
    seed_eager(SIZE_LONG);
    seed_eager(SIZE_MEDIUM | IN_PIECES);

    seed_rts(SIZE_LONG, UCP_RTS_SMALL);
    seed_rts(SIZE_LONG, UCP_RTS_PULLABLE);
    seed_rts(SIZE_LONG, UCP_RTS_PUSHABLE);
    seed_rts(SIZE_LONG | IN_PIECES, 0);
    seed_rts(SIZE_OFFERED, direct);
    seed_rts(SIZE_RELAYED, UCP_RTS_DEVICE_STAGEABLE);
    seed_cts(SIZE_OFFERED, (ucp_plan_t){100000, .sender = UCP_MOVE_COPIER});
    seed_cts(SIZE_OFFERED | IN_PIECES, UCP_PLAN_LINK);
    seed_cts(SIZE_RELAYED, STAGED(.receiver = UCP_MOVE_HOST_BUFFER));
    if (victim.on_device) {
        seed_rts(SIZE_OFFERED | ON_DEVICE, 0);
        seed_rts(SIZE_OFFERED | ON_DEVICE, direct);
        seed_rts(SIZE_RELAYED | ON_DEVICE, UCP_RTS_DEVICE_STAGEABLE);
        seed_rts(SIZE_RELAYED | ON_DEVICE, UCP_RTS_HOST_STAGEABLE);
        seed_cts(SIZE_OFFERED | ON_DEVICE, UCP_PLAN_LINK);
        seed_cts(SIZE_RELAYED | ON_DEVICE, STAGED(.sender = UCP_MOVE_HOST_BUFFER));
        seed_cts(SIZE_RELAYED | ON_DEVICE, STAGED(.sender = UCP_MOVE_DEVICE_BUFFER));
        seed_staged_accesses();
    }

    seed_withdrawals();
    seed_stripes();
    seed_parting(UCP_RECORD_KEEP);
    seed_parting(UCP_RECORD_AGREE);
    seed_session();
    seed_faults();

    seed_accesses(victim.writable, SIZE_SHORT);
    seed_accesses(victim.writable, SIZE_MEDIUM);
    seed_accesses(victim.readable, SIZE_SHORT);
    seed_origin(ACT_GET, SIZE_MEDIUM);
    seed_origin(ACT_PUT, SIZE_LONG);
    seed_origin(ACT_ATOMIC, SIZE_WORD);
}
