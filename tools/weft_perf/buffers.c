#include "buffers.h"

#include "fail.h"

#include <stdlib.h>
#include <string.h>

#define CACHE_LINE 64
#define CHUNK      MIB

typedef void visit_fn(const buffers_t *buffers, size_t offset, const void *pattern, size_t length);

static char *allocate_host(size_t length)
{
    /* With overcommit malloc() might agree, and filling the buffers would then wake the killer.
     * The peer may be taking as much at this moment. */
    bool fits = length <= MIB || length <= proc_bytes("/proc/meminfo", "MemAvailable") / 3;
    char *memory = fits ? malloc(length) : NULL;
    if (!memory)
        fail("not enough memory for %zu bytes of buffers; lower -s or -O", length);
    return memory;
}

buffers_t buffers_create(memory_t type, size_t size, size_t count)
{
    buffers_t buffers = {.size = size, .count = count};
    buffers.stride = round_up(size ? size : 1, CACHE_LINE);
    if (type == HOST) {
        buffers.base = allocate_host(buffers.stride * count);
    } else {
        /* A large message in VMM memory spans two pieces. */
        buffers.gpu = gpu_allocate(type, buffers.stride * count, buffers.stride / 2);
        buffers.base = buffers.gpu.address;
    }
    buffers_fill(&buffers, 0);
    return buffers;
}

void buffers_destroy(buffers_t *buffers)
{
    if (buffers->gpu.type == HOST)
        free(buffers->base);
    else
        gpu_free(&buffers->gpu);
}

/* What belongs in `length` bytes of one message, from `offset` in the buffers. */
static void write_pattern(uint64_t *pattern, const buffers_t *buffers, size_t offset, size_t length,
                          uint64_t seed)
{
    size_t stride = buffers->stride;
    if (buffers->sources)
        offset = buffers->sources[offset / stride] * stride + offset % stride;
    for (size_t i = 0; i * sizeof(uint64_t) < length; i++) {
        uint64_t word = (offset / sizeof(uint64_t) + i + 1) * 0x9e3779b97f4a7c15;
        /* Every byte changes with the seed, so that even one stale byte shows. */
        pattern[i] = word ^ (word >> 32) ^ (seed * 0x0101010101010101);
    }
}

/* Shows `visit` what belongs in each chunk. Messages with no gaps between them share chunks, as a
 * visit to a GPU is slow. */
static void for_each_chunk(const buffers_t *buffers, uint64_t seed, visit_fn *visit)
{
    static uint64_t pattern[CHUNK / sizeof(uint64_t)];
    size_t size = buffers->size, stride = buffers->stride;
    size_t together = size && size == stride && size < CHUNK ? CHUNK / size : 1;
    for (size_t message = 0; message < buffers->count; message += together) {
        size_t span = ucs_min(together, buffers->count - message) * size;
        for (size_t done = 0; done < span; done += CHUNK) {
            size_t offset = message * stride + done, length = ucs_min(span - done, CHUNK);
            for (size_t at = 0; at < length; at += stride)
                write_pattern(pattern + at / sizeof(uint64_t), buffers, offset + at,
                              ucs_min(length - at, stride), seed);
            visit(buffers, offset, pattern, length);
        }
    }
}

static void write_chunk(const buffers_t *buffers, size_t offset, const void *pattern, size_t length)
{
    if (buffers->gpu.type == HOST)
        memcpy(buffers->base + offset, pattern, length);
    else
        gpu_write(buffers->base + offset, pattern, length);
}

void buffers_report(size_t message, size_t byte, uint8_t found, uint8_t expected)
{
    fail("wrong data: byte %zu of message %zu is 0x%02x, not 0x%02x", byte, message, found,
         expected);
}

static void check_chunk(const buffers_t *buffers, size_t offset, const void *pattern, size_t length)
{
    static uint8_t staged[CHUNK];
    const uint8_t *expected = pattern;
    const uint8_t *found = (const uint8_t *)buffers->base + offset;
    if (buffers->gpu.type != HOST) {
        gpu_read(staged, found, length);
        found = staged;
    }
    if (memcmp(found, expected, length) == 0)
        return;

    size_t at = 0;
    while (at + 1 < length && found[at] == expected[at])
        at++;
    buffers_report((offset + at) / buffers->stride, (offset + at) % buffers->stride, found[at],
                   expected[at]);
}

void buffers_fill(const buffers_t *buffers, uint64_t seed)
{
    for_each_chunk(buffers, seed, write_chunk);
}

void buffers_check(const buffers_t *buffers, uint64_t seed)
{
    for_each_chunk(buffers, seed, check_chunk);
}
