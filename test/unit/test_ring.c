#include "uct/sm/ring.h"

#include <criterion/criterion.h>

static sm_rings_t rings;

Test(ring, a_fresh_one_is_empty_at_every_position)
{
    sm_ring_t reader = {0};
    sm_word_t word;
    cr_assert(sm_ring_select(&reader, &rings, SM_RING_SMALL));
    for (unsigned bit = 5; bit < 64; bit++) {
        reader.position = UINT64_C(1) << bit;
        cr_assert_not(sm_ring_peek(&reader, &word));
    }
}

Test(ring, old_payload_never_passes_for_a_record)
{
    sm_ring_t writer = {.position = 7 * SM_RING_SMALL}, reader;
    sm_ring_select(&writer, &rings, SM_RING_SMALL);
    for (int quarter = 0; quarter < 4; quarter++) {
        sm_ring_clear_ahead(&writer, SM_RING_SMALL / 4);
        sm_ring_publish(&writer, 3, 8, 1000, SM_RING_SMALL / 4);
    }
    reader = writer;

    /* A message of the last lap held exactly what the record after this one will. */
    size_t size = sm_record_size(8, 40);
    sm_word_t word, forged = {.id = 1, .stamp = sm_stamp(writer.position + size)};
    memcpy(sm_ring_at(&writer, writer.position + size), &forged, sizeof(forged));
    sm_ring_clear_ahead(&writer, size);
    sm_ring_publish(&writer, 3, 8, 40, size);

    cr_assert(sm_ring_peek(&reader, &word));
    cr_assert(word.id == 3 && word.header_length == 8 && word.body_length == 40);
    reader.position += size;
    cr_assert_not(sm_ring_peek(&reader, &word));
}

Test(ring, only_the_three_sizes_can_be_selected)
{
    sm_ring_t ring = {.position = 32};
    cr_assert_not(sm_ring_select(&ring, &rings, 2 * SM_RING_LARGE));
    cr_assert_not(sm_ring_select(&ring, &rings, 0));
    cr_assert(sm_ring_select(&ring, &rings, SM_RING_LARGE));
    cr_assert_eq(sm_ring_at(&ring, ring.position), rings.large);
}
