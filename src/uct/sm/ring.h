/* A ring with one writer and one reader, in memory that both map.
 *
 * A record is a 64-bit word, a header and a body, padded to 32 bytes. The word is stored last and
 * carries a stamp of its own position, so the reader polls the very cache line that brings the
 * message, and nobody needs an atomic read-modify-write. Positions count bytes and never wrap.
 *
 * A ring starts as one page. Its writer may move on to a larger one, and says so in the stream. */
#pragma once

#include "ucs/compiler.h"

#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>

#define SM_RING_SMALL  (4 * UCS_KIB)
#define SM_RING_MEDIUM (32 * UCS_KIB)
#define SM_RING_LARGE  (256 * UCS_KIB)

enum {
    SM_RECORD_ALIGN = 32,
    SM_PIECE_GAP = UCS_CACHE_LINE - 8, /* the longest blank header, which aligns a piece */
};

/* Record ids of our own, above the protocols'. */
enum {
    SM_LONG = 0x40,  /* added to an id: the body is a 64-bit length, and pieces follow */
    SM_PIECE = 0x3d, /* more of a long body */
    SM_WRAP = 0x3e,  /* go on at the ring's start */
    SM_GROW = 0x3f,  /* go on in the ring whose size, in KiB, is given as the body length */
};

/* The three rings of one direction. Pages that are never touched cost nothing. */
typedef struct {
    alignas(4096) char small[SM_RING_SMALL];
    char medium[SM_RING_MEDIUM];
    char large[SM_RING_LARGE];
} sm_rings_t;

/* One side's private view. */
typedef struct {
    char *base;
    size_t size;
    uint64_t position;
    uint64_t clean_from; /* for the writer: from here on, every slot holds an old record's word */
} sm_ring_t;

typedef union {
    uint64_t bits;
    struct {
        uint64_t id : 7;
        uint64_t header_length : 14;
        uint64_t body_length : 17;
        uint64_t stamp : 26;
    };
} sm_word_t;

_Static_assert(sizeof(sm_word_t) == 8, "the word is published with one store");

/* Never zero, so a fresh ring is empty. */
static inline uint64_t sm_stamp(uint64_t position)
{
    return ((position / SM_RECORD_ALIGN) & 0x1ffffff) | 0x2000000;
}

static inline size_t sm_body_offset(size_t header_length)
{
    return sizeof(sm_word_t) + ucs_round_up(header_length, 8);
}

static inline size_t sm_record_size(size_t header_length, size_t body_length)
{
    return ucs_round_up(sm_body_offset(header_length) + body_length, SM_RECORD_ALIGN);
}

static inline char *sm_ring_at(const sm_ring_t *ring, uint64_t position)
{
    return ring->base + (position & (ring->size - 1));
}

/* Bytes from the position to the ring's end. */
static inline size_t sm_ring_run(const sm_ring_t *ring)
{
    return ring->size - (ring->position & (ring->size - 1));
}

/* Moves to the start of the ring of another size. False if there is no such ring. */
static inline bool sm_ring_select(sm_ring_t *ring, sm_rings_t *rings, size_t size)
{
    if (size != SM_RING_SMALL && size != SM_RING_MEDIUM && size != SM_RING_LARGE)
        return false;
    ring->base = size == SM_RING_SMALL    ? rings->small
                 : size == SM_RING_MEDIUM ? rings->medium
                                          : rings->large;
    ring->size = size;
    ring->position = ucs_round_up(ring->position, size);
    return true;
}

/* Where the word of the record at the position is. */
static inline _Atomic uint64_t *sm_ring_slot(const sm_ring_t *ring)
{
    return (_Atomic uint64_t *)sm_ring_at(ring, ring->position);
}

/* Returns whether a record is waiting at the position. */
UCS_HOT_INLINE bool sm_ring_peek(const sm_ring_t *ring, sm_word_t *word)
{
    word->bits = atomic_load_explicit(sm_ring_slot(ring), memory_order_acquire);
    return word->stamp == sm_stamp(ring->position);
}

/* Old payload could by chance pass for the record that the reader will look for after the next
 * `size` bytes. Looking is cheaper than always clearing, and a lap of one-slot records needs
 * neither. */
UCS_HOT_INLINE void sm_ring_clear_ahead(sm_ring_t *ring, size_t size)
{
    uint64_t next = ring->position + size;
    bool clean = next >= ring->clean_from;
    if (size > SM_RECORD_ALIGN)
        ring->clean_from = next + ring->size;
    if (clean)
        return;
    _Atomic uint64_t *slot = (_Atomic uint64_t *)sm_ring_at(ring, next);
    sm_word_t old = {atomic_load_explicit(slot, memory_order_relaxed)};
    if (unlikely(old.stamp == sm_stamp(next)))
        atomic_store_explicit(slot, 0, memory_order_relaxed);
}

/* Makes the record at the position visible, and steps over its `size` bytes. */
UCS_HOT_INLINE void sm_ring_publish(sm_ring_t *ring, unsigned id, size_t header_length,
                                    size_t body_length, size_t size)
{
    uint64_t position = ring->position;
    sm_word_t word = {.id = id,
                      .header_length = header_length,
                      .body_length = body_length,
                      .stamp = sm_stamp(position)};
    atomic_store_explicit(sm_ring_slot(ring), word.bits, memory_order_release);
    ring->position = position + size;
}
