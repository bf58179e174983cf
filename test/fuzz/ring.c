/* What a peer can write into a shared segment: ring records, and the words that control the rings.
 * The victim's side is the real sm transport. */
#include "harness/script.h"

#include "ucs/sys/fd.h"
#include "ucs/sys/shmem.h"
#include "uct/sm/sm.h"

/* In the script's first byte. */
enum {
    SETUP_PEER_SLEEPS = 1
};

/* The first byte of a raw step. */
enum {
    RAW_WORD, /* stamped for its place, and followed by bytes */
    RAW_CONSUMED,
    RAW_PARKED_BIT,
    RAW_BELL,
    RAW_COUNT
};

static sm_link_t *rings;
static int socket_fd = -1, bell_fd;
static sm_bell_t *bell;

static uct_link_t *connect_peer(uint8_t setup)
{
    memset(bell, 0, sizeof(*bell));
    bell->may_sleep = setup & SETUP_PEER_SLEEPS;
    bell->asleep = bell->may_sleep;
    rings = sm_link(script_adopt("sm", bell_fd, &socket_fd));
    return &rings->link;
}

/* The reader has always caught up, so its own position is the writer's. */
static void put(unsigned id, size_t header_length, size_t body_length, input_t bytes)
{
    sm_ring_t ring = rings->rx;
    memcpy(sm_ring_at(&ring, ring.position) + sizeof(sm_word_t), bytes.bytes,
           ucs_min(bytes.length, sm_ring_run(&ring) - sizeof(sm_word_t)));
    sm_ring_publish(&ring, id, header_length, body_length, 0);
}

static void put_in_turn(unsigned id, size_t header_length, size_t body_length, input_t bytes)
{
    if (sm_record_size(header_length, body_length) > sm_ring_run(&rings->rx)) {
        put(SM_WRAP, 0, 0, bytes);
        victim_progress();
    }
    if (script_link_is_up())
        put(id, header_length, body_length, bytes);
}

static void send_more(size_t length)
{
    for (unsigned count = 0; length && count < 64 && script_link_is_up(); count++) {
        if (rings->rx.size == SM_RING_SMALL && length > SM_RING_SMALL) {
            put(SM_GROW, 0, SM_RING_MEDIUM / UCS_KIB, (input_t){(const uint8_t *)zeros, 0});
        } else {
            size_t piece = ucs_min(length, rings->rx.size / 2);
            put_in_turn(SM_PIECE, SM_PIECE_GAP, piece, (input_t){(const uint8_t *)zeros, 0});
            length -= piece;
        }
        victim_progress();
    }
}

static void send_record(unsigned id, input_t header, uint64_t body_length, bool whole)
{
    if (whole) {
        put_in_turn(id, header.length, body_length, header);
        return;
    }
    uint8_t bytes[UINT8_MAX + 2 * sizeof(body_length)] = {0};
    size_t padded = ucs_round_up(header.length, 8);
    memcpy(bytes, header.bytes, header.length);
    memcpy(bytes + padded, &body_length, sizeof(body_length));
    put_in_turn(id | SM_LONG, header.length, sizeof(body_length),
                (input_t){bytes, padded + sizeof(body_length)});
}

static void send_raw(input_t bytes)
{
    uint8_t kind = take(&bytes, 1) % RAW_COUNT;
    sm_word_t word = {take(&bytes, 8)};
    if (kind == RAW_WORD)
        put(word.id, word.header_length, word.body_length, bytes);
    else if (kind == RAW_CONSUMED)
        rings->tx_control->consumed = word.bits;
    else if (kind == RAW_PARKED_BIT)
        rings->tx_control->parked_bit = word.bits;
    else
        sm_iface(rings->link.iface)->bell->rung = word.bits;
    rings->rx_control->writer_waits = true;
    send(socket_fd, "", 1, MSG_NOSIGNAL);
}

static void drain(void)
{
    rings->tx_control->consumed = rings->tx.position;
}

static void hang_up(void)
{
    ucs_fd_close(&socket_fd);
}

void target_init(void)
{
    victim_init("sm");
    bell_fd = ucs_shmem_create("bell", sizeof(*bell));
    CHECK((bell = ucs_shmem_map(bell_fd, sizeof(*bell), NULL, true)));
}

static void seed_word(uint8_t kind, sm_word_t word)
{
    struct UCS_WIRE {
        uint8_t kind;
        uint64_t bits;
    } raw = {kind, word.bits};
    seed_number(SETUP_PEER_SLEEPS, 1);
    seed_raw(&raw, sizeof(raw));
    seed_end();
}

void target_seeds(void)
{
    seed_exchanges(0);
    seed_word(RAW_WORD, (sm_word_t){.id = SM_WRAP});
    seed_word(RAW_WORD, (sm_word_t){.id = SM_GROW, .body_length = SM_RING_LARGE / UCS_KIB});
    seed_word(RAW_WORD, (sm_word_t){.id = UCP_RECORD_AM, .header_length = 4000, .body_length = 88});
    for (unsigned kind = RAW_CONSUMED; kind < RAW_COUNT; kind++)
        seed_word(kind, (sm_word_t){SM_RING_LARGE});
}

void target_run(input_t *input)
{
    script_run(&(carrier_t){connect_peer, send_record, send_more, send_raw, drain, hang_up}, input);
    hang_up();
}
