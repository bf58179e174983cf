/* Memory from each of CUDA's allocators. Unlike buffer.h's, it has no guards. */
#pragma once

#include "check.h"

typedef enum {
    FROM_MALLOC,
    FROM_PINNED,
    FROM_MANAGED,
    FROM_DEVICE,
    FROM_POOL,           /* cuMemAllocAsync */
    FROM_PIECES,         /* cuMemCreate, exportable, as PyTorch's expandable segments are */
    FROM_PRIVATE_PIECES, /* cuMemCreate, with no handle type */
    ALLOCATORS
} allocator_t;

#define PIECE_SIZE ((size_t)2 << 20)

typedef struct {
    allocator_t allocator;
    char *bytes;
    size_t size;
} memory_t;

/* A rank that has no GPU in this set-up always gets FROM_MALLOC. The contents are blank. */
memory_t memory_new(allocator_t allocator, size_t size);
void memory_free(const memory_t *memory);

/* Maps other memory in place of one piece, at the same address. */
void memory_replace_piece(const memory_t *memory, size_t index);

void memory_fill(const memory_t *memory, uint64_t seed);

/* Checks for the pattern in a range, as placed from the start, and for blanks around it. */
#define CHECK_MEMORY(memory, offset, size, seed) (HERE(), check_memory(memory, offset, size, seed))
void check_memory(const memory_t *memory, size_t offset, size_t size, uint64_t seed);

/* The card's free memory. Skips the test if other programs may be changing it: on a real card,
 * unless TEST_GPU_IS_OURS is set. */
size_t gpu_available(void);
