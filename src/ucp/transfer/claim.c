/* A claim word holds the generation of an RTS, and how many of its chunks the two sides have taken.
 * It also decides whether the sender was in time to cancel. */
#include "ucp/transfer/transfer.h"

#include <stdlib.h>

/* Which of its words on a link the sender has in use. */
typedef struct ucp_claims {
    uint64_t used[UCT_CLAIM_WORDS / 64];
    uint64_t cancelled[UCT_CLAIM_WORDS / 64]; /* of those, until the receiver has cleared them */
    uint32_t generation;
} claims_t;

/* Above the count of chunks. */
enum {
    CANCELLED = 1 << 29,
    TAKEN_UP = 1 << 30,
    CHUNK_MASK = CANCELLED - 1,
};

#define LINE_WORDS (UCS_CACHE_LINE / sizeof(uint64_t))

/* Zero is no generation, and marks a word that is closed. */
static uint64_t word_of(uint32_t generation, uint32_t claimed)
{
    return (uint64_t)generation << 32 | claimed;
}

static void reclaim(claims_t *claims, const _Atomic uint64_t *words, size_t group)
{
    ucs_for_each_bit (bit, claims->cancelled[group]) {
        if (!atomic_load(&words[64 * group + bit])) {
            claims->cancelled[group] &= ~UCS_BIT(bit);
            claims->used[group] &= ~UCS_BIT(bit);
        }
    }
}

void ucp_claim_open(ucp_transfer_t *transfer)
{
    ucp_peer_t *peer = transfer->peer;
    if (!peer->link->own_claims ||
        (!peer->bulk->claims && !(peer->bulk->claims = calloc(1, sizeof(claims_t)))))
        return;
    claims_t *claims = peer->bulk->claims;
    for (size_t group = 0; group < countof(claims->used); group++) {
        if (claims->used[group] == UINT64_MAX)
            reclaim(claims, peer->link->own_claims, group);
        if (claims->used[group] == UINT64_MAX)
            continue;
        size_t bit = __builtin_ctzll(~claims->used[group]);
        claims->used[group] |= UCS_BIT(bit);
        transfer->claim.word = &peer->link->own_claims[64 * group + bit];
        transfer->claim.is_ours = true;
        transfer->claim.generation = ++claims->generation ?: ++claims->generation;
        atomic_store_explicit(transfer->claim.word, word_of(transfer->claim.generation, 0),
                              memory_order_relaxed);
        return;
    }
}

void ucp_claim_close(ucp_transfer_t *transfer)
{
    if (!transfer->claim.word || !transfer->claim.is_ours)
        return;
    size_t index = transfer->claim.word - transfer->peer->link->own_claims;
    uint64_t *used = &transfer->peer->bulk->claims->used[index / 64];
    *used &= ~UCS_BIT(index % 64);
    /* After an abort the caller may change the buffer at once, and a reader must see this first. */
    if (transfer->state == UCP_TRANSFER_FAILED)
        atomic_store(transfer->claim.word, 0);
    else if (!(*used >> index % 64 / LINE_WORDS * LINE_WORDS & UCS_MASK(LINE_WORDS)))
        ucs_prefetch_to_write(transfer->claim.word); /* the reader is done, and the next RTS near */
    transfer->claim.word = NULL;
}

bool ucp_claim_cancel(ucp_transfer_t *transfer)
{
    uint64_t untouched = word_of(transfer->claim.generation, 0);
    if (!atomic_compare_exchange_strong(transfer->claim.word, &untouched, untouched | CANCELLED))
        return false;
    size_t index = transfer->claim.word - transfer->peer->link->own_claims;
    transfer->peer->bulk->claims->cancelled[index / 64] |= UCS_BIT(index % 64);
    transfer->claim.word = NULL;
    return true;
}

_Atomic uint64_t *ucp_rts_word(const ucp_peer_t *peer, const ucp_rts_t *rts)
{
    bool claimed = rts->flags & UCP_RTS_CLAIMED && peer->link && peer->link->peer_claims;
    return claimed ? &peer->link->peer_claims[rts->claim % UCT_CLAIM_WORDS] : NULL;
}

/* An RTS that a forced close has ended still stands, so that its receive fails. */
bool ucp_rts_stands(ucp_peer_t *peer, const ucp_rts_t *rts)
{
    _Atomic uint64_t *word = ucp_rts_word(peer, rts);
    if (!word || atomic_load(word) != word_of(rts->generation, CANCELLED))
        return true;
    atomic_store(word, 0);
    return false;
}

bool ucp_rts_take_up(ucp_peer_t *peer, const ucp_rts_t *rts)
{
    _Atomic uint64_t *word = ucp_rts_word(peer, rts);
    uint64_t untouched = word_of(rts->generation, 0);
    return !word || atomic_compare_exchange_strong(word, &untouched, untouched | TAKEN_UP) ||
           ucp_rts_stands(peer, rts);
}

bool ucp_claim_is_open(const ucp_claim_t *claim)
{
    atomic_thread_fence(memory_order_acquire);
    return atomic_load(claim->word) >> 32 == claim->generation;
}

bool ucp_claim_is_untouched(const ucp_claim_t *claim)
{
    return claim->word && atomic_load(claim->word) == word_of(claim->generation, 0);
}

static size_t chunk_count(const ucp_transfer_t *transfer)
{
    return (transfer->length + transfer->plan.chunk - 1) / transfer->plan.chunk;
}

/* Claims up to `wanted` chunks, and returns how many had been claimed before. */
static size_t claim(ucp_transfer_t *transfer, size_t wanted)
{
    size_t count = chunk_count(transfer);
    uint64_t word = atomic_load(transfer->claim.word);
    while (word >> 32 == transfer->claim.generation && (word & CHUNK_MASK) < count) {
        size_t first = word & CHUNK_MASK;
        uint64_t claimed =
            word_of(transfer->claim.generation, TAKEN_UP | ucs_min(first + wanted, count));
        if (atomic_compare_exchange_weak(transfer->claim.word, &word, claimed))
            return first;
    }
    return count;
}

/* Both sides work towards the middle. A long message often lands in fresh huge pages, and if both
 * faulted on one at once, each would clear a page for it. */
size_t ucp_claim_chunks(ucp_transfer_t *transfer, size_t wanted, size_t *offset)
{
    size_t total = chunk_count(transfer), chunk = transfer->plan.chunk;
    size_t left = total - claim(transfer, wanted);
    size_t count = ucs_min(ucs_min(wanted, left), total - transfer->claim.taken);
    if (!count)
        return 0;
    transfer->claim.taken += count;
    size_t taken = transfer->claim.taken;
    *offset = (transfer->sending ? taken - count : total - taken) * chunk;
    return ucs_min(count * chunk, transfer->length - *offset);
}

size_t ucp_claim_rest(ucp_transfer_t *transfer)
{
    size_t total = chunk_count(transfer), chunk = transfer->plan.chunk;
    size_t claimed = claim(transfer, total);
    size_t shortfall = transfer->claim.taken ? total * chunk - transfer->length : 0;
    return ucs_min(claimed * chunk - shortfall, transfer->length);
}
