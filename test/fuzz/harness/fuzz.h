/* What every target has: an input to take values from, seeds to write, and checks. */
#pragma once

#include "ucs/compiler.h"

#include <stdbool.h>

#define CHECK(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))

/* Past its end it yields zeros. */
typedef struct {
    const uint8_t *bytes;
    size_t length;
} input_t;

/* Each target defines these. The first runs once, inside the sandbox. */
void target_init(void);
void target_seeds(void);
void target_run(input_t *input);

/* A little-endian number of `size` bytes. */
uint64_t take(input_t *input, size_t size);
input_t take_bytes(input_t *input, size_t at_most);

/* Flips bits of a valid object, so that an empty input leaves it valid. */
void garble(void *object, size_t size, input_t *input);

/* A copy on the heap with not a byte to spare, so that reading past it is caught. */
void *exact_copy(const void *bytes, size_t length);

/* Has the sanitizer check that a range is alive. */
void touch(const void *bytes, size_t length);

/* Seeds are built piece by piece, in the order that a target takes them. */
void seed_number(uint64_t value, size_t size);
void seed_bytes(const void *bytes, size_t length);
void seed_end(void);

_Noreturn void fuzz_fail(const char *file, int line, const char *condition);
