#include "ucs/memory/bulk_copy.h"

#include <criterion/criterion.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

enum {
    LONGEST = 9000,
    MARGIN = 128,
    SIZE = LONGEST + 2 * MARGIN
};

static void check_like_memcpy(void (*copy)(void *, const void *, size_t))
{
    static alignas(4096) char source[SIZE], target[SIZE], expected[SIZE];
    unsigned seed = 1;
    for (size_t i = 0; i < SIZE; i++)
        source[i] = (char)rand_r(&seed);
    for (size_t round = 0; round < 3000; round++) {
        size_t length = round < 600 ? round : (size_t)rand_r(&seed) % LONGEST;
        size_t from = rand_r(&seed) % MARGIN, to = rand_r(&seed) % MARGIN;
        copy(target + to, source + from, length);
        memcpy(expected + to, source + from, length);
        cr_assert(!memcmp(target, expected, SIZE), "%zu bytes from %zu to %zu", length, from, to);
    }
}

Test(bulk_copy, each_kind_matches_memcpy_at_any_length_and_alignment)
{
    check_like_memcpy(ucs_bulk_copy);
    check_like_memcpy(ucs_long_copy);
}
