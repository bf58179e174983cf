/* The protocols' records, over mock transports that do all that the contract allows: copies that
 * end late or fail, a link that fills up, a device whose buffers run out. */
#include "harness/script.h"

#include "ucs/sys/shmem.h"

#include <stdlib.h>

/* In the script's first byte. */
enum {
    SETUP_NETWORK = 1, /* no shared memory */
    SETUP_NO_CLAIMS = 2,
    SETUP_NO_IPC = 4,
    SETUP_SCHEME_SHIFT = 3, /* two bits */
};

/* The first byte of a raw step sets these. */
static union {
    uint8_t bits;
    struct {
        uint8_t copier : 2; /* counted from UCT_COPIER_LOCAL */
        uint8_t copies_later : 1, copies_stall : 1, copies_fail : 1;
        uint8_t link_full : 1, no_buffers : 1, no_keys : 1;
    };
} weather;

static uct_link_t *link;
static _Atomic uint64_t claims[2][UCT_CLAIM_WORDS];
static ucs_list_t copies = UCS_LIST_INIT(copies);
static ucs_list_t loans = UCS_LIST_INIT(loans);
static int keys_held, segment_fd;
static bool hung_up;

/* A closing worker waits for any live peer that may write to its buffers, so this one dies. */
enum {
    CLOSING_POLLS_MAX = 1000
};
static unsigned closing_polls;

typedef struct {
    ucs_list_t node;
    char bytes[];
} lent_t;

/* What the next progress call delivers. */
static struct {
    enum {
        NOTHING,
        WHOLE,
        BEGINNING,
        PIECE
    } kind;
    unsigned id;
    uct_arrival_t record;
} next;

/* The link. */

static bool write_record(uct_link_t *base, unsigned id, const void *header, size_t header_length,
                         const void *body, size_t body_length)
{
    touch(header, header_length);
    touch(body, body_length);
    base->tx_offset = weather.link_full && body_length > 1000;
    return !weather.link_full;
}

static void deliver(void)
{
    if (next.kind == PIECE)
        uct_link_continue(link, zeros, next.record.body_length);
    else if (next.kind == BEGINNING)
        uct_link_begin(link, next.id, &next.record);
    else if (next.kind == WHOLE)
        uct_link_deliver(link, next.id, &next.record);
    free((void *)next.record.header);
    free((void *)next.record.body);
    memset(&next, 0, sizeof(next));
}

static void touch_segments(const uct_copy_t *copy, bool far_too)
{
    for (size_t i = 0; i < copy->count; i++) {
        const uct_segment_t *segment = &copy->segments[i];
        touch(segment->local, segment->length);
        touch((void *)segment->far, far_too ? segment->length : 0);
    }
}

static unsigned progress(uct_iface_t *iface)
{
    unsigned events = 0;
    if (link && victim.worker->closing && ++closing_polls > CLOSING_POLLS_MAX)
        uct_link_break(link, UCS_ERR_CONNECTION_RESET);
    if (link) {
        deliver();
        events = uct_link_flush(link);
    }
    ucs_list_t due = UCS_LIST_INIT(due);
    if (!weather.copies_stall || !link)
        ucs_list_move(&due, &copies);
    for (; !ucs_list_empty(&due); events++) {
        uct_copy_t *copy = container_of(ucs_list_pop(&due), uct_copy_t, node);
        touch_segments(copy, copy->scratch[0]);
        copy->done(copy, weather.copies_fail ? UCS_ERR_IO_ERROR : UCS_OK);
    }
    return events;
}

static bool arm(uct_iface_t *iface)
{
    return ucs_list_empty(&copies);
}

static void note_backlog(uct_link_t *base)
{
}

static void disconnect(uct_link_t *base)
{
    hung_up = !victim.worker->closing;
    free(link);
    link = NULL;
}

static void close_iface(uct_iface_t *iface)
{
    CHECK(ucs_list_empty(&copies));
    /* Only a peer that is still there can keep a buffer. */
    CHECK(ucs_list_empty(&loans) || !hung_up);
    while (!ucs_list_empty(&loans))
        free(container_of(ucs_list_pop(&loans), lent_t, node));
}

/* Copies. */

static ucs_status_t pack_key(const uct_context_t *context, const void *address, size_t length,
                             unsigned access, uct_key_t *key)
{
    key->length = 0;
    keys_held += !weather.no_keys;
    return weather.no_keys ? UCS_ERR_UNSUPPORTED : UCS_OK;
}

static void release_key(const uct_context_t *context, const uct_key_t *key)
{
    CHECK(keys_held-- > 0);
}

static uct_copier_t copier(uct_iface_t *iface, uct_link_t *base, const uct_key_t *key,
                           const void *local, size_t length)
{
    CHECK(base == link && key->length <= UCT_KEY_MAX);
    return (UCT_COPIER_LOCAL + weather.copier) % (UCT_COPIER_BOTH + 1);
}

static ucs_status_t start_copy(uct_copy_t *copy, bool far_is_ours, bool later)
{
    touch_segments(copy, far_is_ours);
    if (!later)
        return weather.copies_fail ? UCS_ERR_IO_ERROR : UCS_OK;
    ucs_list_for_each (uct_copy_t, other, &copies, node)
        CHECK(other != copy);
    copy->scratch[0] = far_is_ours;
    ucs_list_append(&copies, &copy->node);
    return UCS_INPROGRESS;
}

static ucs_status_t copy_directly(uct_iface_t *iface, uct_link_t *base, const uct_key_t *key,
                                  uct_copy_t *copy)
{
    CHECK(base == link && key->length <= UCT_KEY_MAX);
    return start_copy(copy, false, weather.copies_later && copy->done);
}

static ucs_status_t stage(uct_iface_t *iface, uct_copy_t *copy)
{
    return start_copy(copy, true, copy->done);
}

/* A relay names the transport for its peer. It gets short buffers, so that it needs many. */
static ucs_status_t get_buffer(uct_iface_t *iface, const void *device_memory, uct_buffer_t *loan)
{
    if (loan->key.transport == iface->id)
        loan->length = ucs_min(loan->length, UCT_STAGE_SIZE / 8);
    lent_t *lent = weather.no_buffers ? NULL : malloc(sizeof(*lent) + loan->length);
    if (!lent)
        return weather.no_keys ? UCS_ERR_NO_MEMORY : UCS_ERR_BUSY;
    ucs_list_append(&loans, &lent->node);
    loan->address = lent->bytes;
    return UCS_OK;
}

static void put_buffer(uct_iface_t *iface, void *address, size_t length)
{
    lent_t *lent = container_of(address, lent_t, bytes);
    ucs_list_remove(&lent->node);
    free(lent);
}

static const uct_ops_t mock_ops = {
    .progress = progress,
    .arm = arm,
    .close = close_iface,
    .lane.disconnect = disconnect,
    .lane.backlog = note_backlog,
    .copier.pack_key = pack_key,
    .copier.keys_need_release = true,
    .copier.release_key = release_key,
    .copier.who_copies = copier,
    .copier.copy = copy_directly,
    .memory.has_buffers = true,
    .memory.stage = stage,
    .memory.get_buffer = get_buffer,
    .memory.put_buffer = put_buffer,
};

/* The peer. */

static uct_iface_t *mock(const char *name)
{
    uct_transport_id_t id = transport_named(name);
    uct_iface_t *iface = malloc(sizeof(*iface));
    *iface = (uct_iface_t){&victim.worker->uct, id, uct_ops_with_defaults(&mock_ops)};
    return victim.worker->uct.ifaces[id] = iface;
}

static uct_link_t *connect_peer(uint8_t setup)
{
    uct_context_t *context = &victim.context->uct;
    uct_iface_t *iface = mock(setup & SETUP_NETWORK ? "tcp" : "sm");
    uct_transport_id_t ipc = mock("cuda_ipc")->id;
    context->usable |= UCS_BIT(mock("cuda_copy")->id);
    context->direct = UCS_BIT(iface->id) | UCS_BIT(ipc);
    ucs_for_each_bit (id, context->direct)
        context->direct_types[id] = uct_transports[id]->direct_types;
    context->settings.rndv_scheme = setup >> SETUP_SCHEME_SHIFT & 3;
    weather.bits = 0;
    closing_polls = 0;

    uct_identity_t peer = victim_peer();
    peer.transports = setup & SETUP_NO_IPC ? 0 : UCS_BIT(ipc);
    link = malloc(sizeof(*link));
    uct_link_init(link, iface, &peer, "mock");
    link->write = write_record;
    if (!(setup & (SETUP_NETWORK | SETUP_NO_CLAIMS))) {
        memset(claims, 0, sizeof(claims));
        link->own_claims = claims[0];
        link->peer_claims = claims[1];
    }
    uct_iface_poll(iface, true);
    ucp_upcalls.connected(&victim.worker->uct, link);
    return link;
}

static void send_record(unsigned id, input_t header, uint64_t body_length, bool whole)
{
    if (link->rx_remaining)
        return; /* no transport lets a record into another's body */
    char *copy = exact_copy(header.bytes, header.length);
    /* A segment's handle cannot be guessed. */
    const size_t key = offsetof(ucp_buffer_offer_t, key.bytes);
    if (id == UCP_RECORD_BUFFER && header.length == key + sizeof(ucs_shmem_handle_t)) {
        ucs_shmem_handle_t handle = ucs_shmem_handle(segment_fd);
        garble(&handle, sizeof(handle), &(input_t){header.bytes + key, sizeof(handle)});
        memcpy(copy + key, &handle, sizeof(handle));
    }
    next.kind = whole ? WHOLE : BEGINNING;
    next.id = id;
    next.record = (uct_arrival_t){copy, header.length,
                                  whole ? exact_copy(zeros, body_length) : NULL, body_length};
}

static void send_more(size_t length)
{
    next.kind = PIECE;
    next.record.body_length = ucs_min(length, link->rx_remaining);
}

static void change_weather(input_t bytes)
{
    weather.bits = take(&bytes, 1);
}

static void drain(void)
{
    weather.link_full = false;
}

static void hang_up(void)
{
    uct_link_break(link, UCS_ERR_CONNECTION_RESET);
}

void target_init(void)
{
    victim_init("self");
    victim_add_device();
    CHECK((segment_fd = ucs_shmem_create("segment", UCT_STAGE_SEGMENT_SIZE)) >= 0);
}

void target_seeds(void)
{
    seed_exchanges(0);
    seed_exchanges(SETUP_NETWORK | SETUP_NO_IPC | SETUP_DESTROY);
    for (unsigned bit = 0; bit < 8; bit++) {
        seed_number(0, 1);
        seed_raw(&(uint8_t){UCS_BIT(bit)}, 1);
        seed_end();
    }
}

void target_run(input_t *input)
{
    script_run(&(carrier_t){connect_peer, send_record, send_more, change_weather, drain, hang_up},
               input);
    CHECK(!keys_held);
}
