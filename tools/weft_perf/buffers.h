/* A buffer for each message of a window, cut from one allocation, and their known contents. */
#pragma once

#include "gpu.h"

typedef struct {
    char *base;
    size_t size;   /* of a message */
    size_t stride; /* whole cache lines */
    size_t count;
    const uint32_t *sources; /* if set, which of the sender's buffers belongs in each of these */
    gpu_memory_t gpu;        /* its type is HOST for malloc() memory */
} buffers_t;

/* The buffers start with the contents of seed 0. The other calls accept a zeroed buffers_t. */
buffers_t buffers_create(memory_t type, size_t size, size_t count);
void buffers_destroy(buffers_t *buffers);

/* Contents differ with the seed, the buffer and the position in it. */
void buffers_fill(const buffers_t *buffers, uint64_t seed);

/* Ends the process, naming the first wrong byte, unless every buffer has this seed's contents. */
void buffers_check(const buffers_t *buffers, uint64_t seed);

/* Ends the process in the same words, for a check that is made elsewhere. */
_Noreturn void buffers_report(size_t message, size_t byte, uint8_t found, uint8_t expected);
