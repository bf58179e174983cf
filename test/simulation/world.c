#include "world.h"

#include "ucs/clock.h"
#include "ucs/containers/map.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

world_t world;
char pattern[PATTERN_SIZE];

/* SplitMix64. */
uint64_t below(uint64_t limit)
{
    uint64_t value = world.dice += 0x9e3779b97f4a7c15;
    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
    value = (value ^ value >> 27) * 0x94d049bb133111eb;
    return (value ^ value >> 31) % limit;
}

bool one_in(unsigned odds)
{
    return !below(odds);
}

size_t any_size(unsigned bits)
{
    return below(UINT64_C(1) << below(bits + 1));
}

node_t *node_with(uint64_t identity)
{
    for_each_node (node)
        if (node->identity.worker == identity)
            return node;
    fail("a worker that nobody made is named");
}

void disturb(const node_t *one, const node_t *other)
{
    world.disturbed[one->id][other->id] = world.disturbed[other->id][one->id] = true;
}

void note(const char *format, ...)
{
    char line[200];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof(line), format, arguments);
    va_end(arguments);
    world.digest = world.digest * 31 + ucs_checksum(line, strlen(line)) + world.now;
    if (world.verbose)
        printf("%9" PRIu64 " us  %s\n", world.now / UCS_MICROSECOND, line);
}

void fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    printf("seed %" PRIu64 " fails: ", world.seed);
    vprintf(format, arguments);
    va_end(arguments);
    printf("\nTo watch it: UCX_LOG_LEVEL=req weft_simulation %" PRIu64 "\n", world.seed);
    fflush(stdout);
    _Exit(EXIT_FAILURE);
}
