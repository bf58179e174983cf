#include "gpu.h"
#include "harness.h"

#include <pthread.h>

enum {
    GUARD = 64,
    BLANK = 0xee,
    PERIOD = 65521, /* a prime, so that a misplaced fragment cannot look right */
};

typedef struct allocation {
    struct allocation *next;
    char *data;
    size_t size;
    bool on_gpu;
} allocation_t;

static allocation_t *allocations;
static pthread_mutex_t allocations_lock = PTHREAD_MUTEX_INITIALIZER;

/* Two periods, so that a whole one starts at every place in the first. */
static unsigned char pattern[2 * PERIOD];
static unsigned char blanks[PERIOD];

uint32_t next_random(uint64_t *state)
{
    *state = *state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (uint32_t)(*state >> 33);
}

__attribute__((constructor)) static void make_patterns(void)
{
    uint64_t state = 1;
    for (size_t i = 0; i < PERIOD; i++) {
        pattern[i] = pattern[PERIOD + i] = (unsigned char)(next_random(&state) % BLANK);
    }
    memset(blanks, BLANK, sizeof(blanks));
}

static size_t at_most_a_period(size_t size)
{
    return size < PERIOD ? size : PERIOD;
}

static bool is_on_gpu(const char *pointer)
{
    bool found = false;
    pthread_mutex_lock(&allocations_lock);
    for (allocation_t *it = allocations; it && !found && buffers_are_on_gpu(); it = it->next) {
        found = pointer >= it->data - GUARD && pointer < it->data + it->size + GUARD;
    }
    pthread_mutex_unlock(&allocations_lock);
    return found;
}

bool buffers_are_on_gpu(void)
{
    return setup.on_gpu[me.rank % 2];
}

void buffer_read(void *host, const void *buffer, size_t size)
{
    if (is_on_gpu(buffer)) {
        gpu_read(host, buffer, size);
    } else {
        memcpy(host, buffer, size);
    }
}

__attribute__((no_sanitize("thread"))) char buffer_peek(const char *byte)
{
    char found;
    if (!is_on_gpu(byte)) {
        return *(const volatile char *)byte;
    }
    gpu_read(&found, byte, 1);
    return found;
}

void buffer_write(void *buffer, const void *host, size_t size)
{
    if (is_on_gpu(buffer)) {
        gpu_write(buffer, host, size);
    } else {
        memcpy(buffer, host, size);
    }
}

/* GPU memory is written and read in one piece: each copy is slow on a card that others share. */
static void repeat(char *buffer, size_t size, const unsigned char *period)
{
    char *staged = is_on_gpu(buffer) ? malloc(size + 1) : NULL;
    for (size_t done = 0; done < size; done += PERIOD) {
        memcpy((staged ? staged : buffer) + done, period, at_most_a_period(size - done));
    }
    if (staged) {
        gpu_write(buffer, staged, size);
        free(staged);
    }
}

static void compare(const char *file, int line, const void *buffer, size_t size,
                    const unsigned char *period)
{
    unsigned char *staged = is_on_gpu(buffer) ? malloc(size + 1) : NULL;
    if (staged) {
        gpu_read(staged, buffer, size);
    }
    const unsigned char *bytes = staged ? staged : buffer;
    for (size_t at = 0; at < size; at += PERIOD) {
        if (memcmp(bytes + at, period, at_most_a_period(size - at)) != 0) {
            while (bytes[at] == period[at % PERIOD]) {
                at++;
            }
            check_fail(file, line, "byte %zu of %zu is %#x, not %#x (%#x is blank)", at, size,
                       bytes[at], period[at % PERIOD], BLANK);
        }
    }
    free(staged);
}

void buffer_fill(void *buffer, size_t size, uint64_t seed)
{
    repeat(buffer, size, pattern + seed % PERIOD);
}

void buffer_clear(void *buffer, size_t size)
{
    repeat(buffer, size, blanks);
}

void check_pattern(const char *file, int line, const void *buffer, size_t size, uint64_t seed)
{
    compare(file, line, buffer, size, pattern + seed % PERIOD);
}

void check_blank(const char *file, int line, const void *buffer, size_t size)
{
    compare(file, line, buffer, size, blanks);
}

static char *allocate(size_t size)
{
    allocation_t *allocation = malloc(sizeof(*allocation));
    bool on_gpu = buffers_are_on_gpu();
    char *base = on_gpu ? gpu_alloc(GUARD + size + GUARD) : malloc(GUARD + size + GUARD);
    CHECK(allocation && base);

    pthread_mutex_lock(&allocations_lock);
    *allocation = (allocation_t){allocations, base + GUARD, size, on_gpu};
    allocations = allocation;
    pthread_mutex_unlock(&allocations_lock);

    buffer_clear(base, GUARD);
    buffer_clear(base + GUARD + size, GUARD);
    return base + GUARD;
}

char *buffer_blank(size_t size)
{
    char *buffer = allocate(size);
    buffer_clear(buffer, size);
    return buffer;
}

char *buffer_filled(size_t size, uint64_t seed)
{
    char *buffer = allocate(size);
    buffer_fill(buffer, size, seed);
    return buffer;
}

static allocation_t **find(const void *buffer)
{
    allocation_t **link = &allocations;
    while (*link && (*link)->data != buffer) {
        link = &(*link)->next;
    }
    CHECK(*link != NULL);
    return link;
}

void buffer_free(void *buffer)
{
    pthread_mutex_lock(&allocations_lock);
    allocation_t *allocation = *find(buffer);
    pthread_mutex_unlock(&allocations_lock);

    char *base = allocation->data - GUARD;
    CHECK_BLANK(base, GUARD);
    CHECK_BLANK(allocation->data + allocation->size, GUARD);

    pthread_mutex_lock(&allocations_lock);
    *find(buffer) = allocation->next;
    pthread_mutex_unlock(&allocations_lock);

    if (allocation->on_gpu) {
        gpu_free(base);
    } else {
        free(base);
    }
    free(allocation);
}

void require_gpu_buffers(void)
{
    if (!buffers_are_on_gpu()) {
        skip("this rank uses no GPU in this set-up");
    }
    buffer_free(buffer_blank(1));
}

void buffer_free_all(void)
{
    while (allocations) {
        buffer_free(allocations->data);
    }
}
