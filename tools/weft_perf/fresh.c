#include "fresh.h"

#include "loop.h"

#include <string.h>

/* Every x86-64 and AArch64 processor has vectors of this width. */
typedef uint64_t words_t __attribute__((vector_size(16)));

#define STEP 0x9e3779b97f4a7c15

static words_t first_words(uint64_t stamp)
{
    return (words_t){0, STEP} + stamp * 0x0101010101010101;
}

static words_t next_words(words_t words)
{
    return words + 2 * STEP;
}

void fresh_write(const buffers_t *buffers, size_t index, uint64_t stamp)
{
    char *buffer = buffer_at(buffers, index);
    words_t words = first_words(stamp);
    /* The stride leaves room for the whole of the last vector. */
#pragma GCC unroll 4
    for (size_t at = 0, size = buffers->size; at < size; at += sizeof(words)) {
        memcpy(buffer + at, &words, sizeof(words));
        words = next_words(words);
    }
}

static void check_bytes(const buffers_t *buffers, size_t index, size_t from, words_t words)
{
    const uint8_t *found = (const uint8_t *)buffer_at(buffers, index);
    for (; from < buffers->size; from += sizeof(words), words = next_words(words)) {
        uint8_t expected[sizeof(words)];
        memcpy(expected, &words, sizeof(words));
        for (size_t at = from; at < ucs_min(from + sizeof(words), buffers->size); at++)
            if (found[at] != expected[at - from])
                buffers_report(index, at, found[at], expected[at - from]);
    }
}

void fresh_read(const buffers_t *buffers, size_t index, uint64_t stamp)
{
    const char *buffer = buffer_at(buffers, index);
    size_t whole = buffers->size - buffers->size % sizeof(words_t);
    words_t words = first_words(stamp), wrong = {0};
#pragma GCC unroll 4
    for (size_t at = 0; at < whole; at += sizeof(words)) {
        words_t found;
        memcpy(&found, buffer + at, sizeof(found));
        wrong |= found ^ words;
        words = next_words(words);
    }
    if (wrong[0] | wrong[1])
        check_bytes(buffers, index, 0, first_words(stamp));
    check_bytes(buffers, index, whole, words);
}
