/* Small things that every part of the tool uses. */
#pragma once

#include "ucs/compiler.h"

#include <pthread.h>
#include <stddef.h>
#include <stdint.h>
#include <time.h>

#define KIB ((uint64_t)1 << 10)
#define MIB ((uint64_t)1 << 20)
#define GIB ((uint64_t)1 << 30)

/* A short string that is passed by value. */
typedef struct {
    char text[384];
} text_t;

text_t text_format(const char *format, ...) __attribute__((format(printf, 1, 2)));
void text_append(text_t *text, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Three significant digits or more, and never an exponent. NaN is an empty text. */
text_t text_number(double value);

/* Such as "64 KiB", in the largest unit that loses nothing. */
text_t text_size(uint64_t size);

/* What another host wrote, with a '?' for each byte that a terminal might act on. */
text_t text_printable(const char *foreign);

/* The bytes on a line such as "Pss:  12 kB" of a file in /proc. */
uint64_t proc_bytes(const char *path, const char *key);

/* Raises the limit on open files as far as is allowed. */
void allow_many_descriptors(void);

/* Zeroed memory; running out of it ends the process. */
void *allocate(size_t count, size_t size);

/* Failure ends the process. */
pthread_t start_thread(void *(*function)(void *), void *argument);

/* The numbers below `count`, in an order that depends only on the seed. The caller frees them. */
uint32_t *shuffled(uint32_t count, unsigned short seed);

/* Seconds on a clock that all processes of a host share. */
static inline double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static inline uint64_t divide_up(uint64_t value, uint64_t divisor)
{
    return value / divisor + (value % divisor != 0);
}

static inline uint64_t round_up(uint64_t value, uint64_t multiple)
{
    return divide_up(value, multiple) * multiple;
}
