#include "fuzz.h"

#include "sandbox.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length);
const char *__asan_default_options(void);

static const char *seed_folder;
static FILE *seed;

void fuzz_fail(const char *file, int line, const char *condition)
{
    fprintf(stderr, "%s:%d: check failed: %s\n", file, line, condition);
    __builtin_trap();
}

input_t take_bytes(input_t *input, size_t at_most)
{
    input_t part = {input->bytes, ucs_min(at_most, input->length)};
    input->bytes += part.length;
    input->length -= part.length;
    return part;
}

uint64_t take(input_t *input, size_t size)
{
    uint64_t value = 0;
    input_t part = take_bytes(input, size);
    memcpy(&value, part.bytes, part.length);
    return value;
}

void garble(void *object, size_t size, input_t *input)
{
    input_t flips = take_bytes(input, size);
    for (size_t i = 0; i < flips.length; i++)
        ((uint8_t *)object)[i] ^= flips.bytes[i];
}

void *exact_copy(const void *bytes, size_t length)
{
    void *copy = malloc(length); /* NOLINT(clang-analyzer-optin.portability.UnixAPI) */
    CHECK(copy);
    return memcpy(copy, bytes, length);
}

void touch(const void *bytes, size_t length)
{
    const volatile char *range = bytes;
    if (length) {
        (void)range[0];
        (void)range[length - 1];
    }
}

void seed_bytes(const void *bytes, size_t length)
{
    static unsigned count;
    if (!seed) {
        char path[PATH_MAX];
        snprintf(path, sizeof(path), "%s/seed-%u", seed_folder, count++);
        seed = fopen(path, "we");
    }
    CHECK(seed && fwrite(bytes, 1, length, seed) == length);
}

void seed_number(uint64_t value, size_t size)
{
    seed_bytes(&value, size);
}

void seed_end(void)
{
    CHECK(fclose(seed) == 0);
    seed = NULL;
}

/* A peer may announce any length, and a refused allocation is the library's to handle. */
const char *__asan_default_options(void)
{
    return "allocator_may_return_null=1:max_allocation_size_mb=32:quarantine_size_mb=32:"
           "handle_sigill=1";
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    sandbox_enter(*argv);
    /* Every message is formatted. -close_fd_mask=1 then discards it. */
    setenv("UCX_LOG_LEVEL", "debug", true);
    setenv("UCX_LOG_FILE", "stdout", true);
    target_init();
    if ((seed_folder = getenv("FUZZ_SEEDS")))
        target_seeds();
    return 0;
}

/* One bit for each of the lowest descriptors that is open. */
static uint64_t open_descriptors(void)
{
    uint64_t open = 0;
    for (int fd = 0; fd < 32; fd++)
        open |= (uint64_t)(fcntl(fd, F_GETFD) >= 0) << fd;
    return open;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length)
{
    uint64_t before = open_descriptors();
    sandbox_reset();
    target_run(&(input_t){bytes, length});
    /* The service thread, in a target that lets it run, may be about to close one. */
    for (unsigned waited_ms = 0; open_descriptors() & ~before; waited_ms++) {
        CHECK(waited_ms < 20000);
        usleep(1000);
    }
    return 0;
}
