/* Guarded buffers, in host or GPU memory as the set-up says for this rank.
 *
 * The pattern is one endless string of bytes, and a seed is a place in it: the slice at offset `k`
 * of a buffer filled from `seed` holds the pattern of `seed + k`. Every function but buffer_free
 * takes a pointer anywhere into a buffer, or into ordinary host memory. */
#pragma once

#include "check.h"

char *buffer_blank(size_t size);
char *buffer_filled(size_t size, uint64_t seed);

/* Checks the guards on both sides. */
void buffer_free(void *buffer);
void buffer_free_all(void);

bool buffers_are_on_gpu(void);

/* Skips the test unless this rank's buffers are GPU memory and there is a GPU. */
void require_gpu_buffers(void);

void buffer_fill(void *buffer, size_t size, uint64_t seed);
void buffer_clear(void *buffer, size_t size);
void buffer_read(void *host, const void *buffer, size_t size);
char buffer_peek(const char *byte); /* which a put or a get may be writing */
void buffer_write(void *buffer, const void *host, size_t size);

#define CHECK_PATTERN(buffer, size, seed)                                                          \
    (HERE(), check_pattern(__FILE__, __LINE__, buffer, size, seed))
#define CHECK_BLANK(buffer, size) (HERE(), check_blank(__FILE__, __LINE__, buffer, size))

void check_pattern(const char *file, int line, const void *buffer, size_t size, uint64_t seed);
void check_blank(const char *file, int line, const void *buffer, size_t size);

/* The next number of a sequence that is the same on every rank and in every run. */
uint32_t next_random(uint64_t *state);
