#include "ucs/siphash.h"

#include <endian.h>

static uint64_t rotate(uint64_t word, unsigned bits)
{
    return word << bits | word >> (64 - bits);
}

static void stir(uint64_t v[static 4], unsigned rounds)
{
    while (rounds--) {
        v[0] += v[1];
        v[2] += v[3];
        v[1] = rotate(v[1], 13) ^ v[0];
        v[3] = rotate(v[3], 16) ^ v[2];
        v[0] = rotate(v[0], 32) + v[3];
        v[2] += v[1];
        v[1] = rotate(v[1], 17) ^ v[2];
        v[3] = rotate(v[3], 21) ^ v[0];
        v[2] = rotate(v[2], 32);
    }
}

static void absorb(uint64_t v[static 4], uint64_t word)
{
    v[3] ^= word;
    stir(v, 2);
    v[0] ^= word;
}

static uint64_t squeeze(uint64_t v[static 4])
{
    stir(v, 4);
    return v[0] ^ v[1] ^ v[2] ^ v[3];
}

static uint64_t load(const char *bytes, size_t length)
{
    uint64_t word = 0;
    memcpy(&word, bytes, length);
    return le64toh(word);
}

ucs_siphash_t ucs_siphash(ucs_siphash_t key, const void *data, size_t length)
{
    uint64_t v[] = {key.low ^ 0x736f6d6570736575, key.high ^ 0x646f72616e646f6d ^ 0xee,
                    key.low ^ 0x6c7967656e657261, key.high ^ 0x7465646279746573};
    const char *bytes = data;
    size_t left = length;
    for (; left >= sizeof(uint64_t); left -= sizeof(uint64_t), bytes += sizeof(uint64_t))
        absorb(v, load(bytes, sizeof(uint64_t)));
    absorb(v, load(bytes, left) | (uint64_t)length << 56);

    ucs_siphash_t hash;
    v[2] ^= 0xee;
    hash.low = squeeze(v);
    v[1] ^= 0xdd;
    hash.high = squeeze(v);
    return hash;
}
