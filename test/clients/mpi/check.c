#include "check.h"

#include <stdio.h>
#include <stdlib.h>

void check_that(bool holding, const char *text, const char *file, int line)
{
    if (!holding) {
        fprintf(stderr, "%s:%d: check failed: %s\n", file, line, text);
        _Exit(EXIT_FAILURE);
    }
}

void report_passed(int rank)
{
    printf("rank %d passed\n", rank);
    fflush(stdout);
}

void *zeroed(size_t size)
{
    void *buffer = calloc(size + 1, 1);
    CHECK(buffer != NULL);
    return buffer;
}

/* Never zero, so that it cannot be mistaken for an untouched byte. */
static uint8_t pattern_at(size_t offset, int seed)
{
    uint32_t mixed = ((uint32_t)offset + (uint32_t)seed * 0x3c6ef372U) * 0x9e3779b1U;
    return (uint8_t)((mixed ^ mixed >> 15) * 0x85ebca6bU >> 24) | 1;
}

void fill_pattern(void *buffer, size_t size, int seed)
{
    uint8_t *bytes = buffer;
    for (size_t i = 0; i < size; i++)
        bytes[i] = pattern_at(i, seed);
}

void *patterned(size_t size, int seed)
{
    void *buffer = zeroed(size);
    fill_pattern(buffer, size, seed);
    return buffer;
}

bool has_pattern(const void *buffer, size_t size, int seed)
{
    const uint8_t *bytes = buffer;
    for (size_t i = 0; i < size; i++) {
        if (bytes[i] != pattern_at(i, seed)) {
            fprintf(stderr, "byte %zu of %zu is %#x, not %#x\n", i, size, bytes[i],
                    pattern_at(i, seed));
            return false;
        }
    }
    return true;
}

bool is_zero(const void *buffer, size_t size)
{
    const uint8_t *bytes = buffer;
    for (size_t i = 0; i < size; i++) {
        if (bytes[i] != 0)
            return false;
    }
    return true;
}
