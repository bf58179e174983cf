/* The copy kernel's interface. Its one argument is a run of pieces, in a ring in pinned memory. */
#pragma once

#include <stdalign.h>
#include <stdint.h>

#define UCT_CUDA_KERNEL_NAME "weft_copy_pieces"

enum {
    UCT_CUDA_RING_PIECES = 16384,
    UCT_CUDA_SHARE_MAX = 256,
    UCT_CUDA_TEAM_MIN = 32
};

typedef struct {
    alignas(32) uint64_t to;
    uint64_t from;
    uint32_t length;
} uct_cuda_piece_t;

typedef struct {
    uint64_t ring;
    uint32_t first, count; /* places in the ring wrap around */
    uint32_t share;        /* pieces that a block fetches at once; it needs two threads for each */
    uint32_t team;         /* threads for one piece, a power of two; a block has only whole teams */
} uct_cuda_run_t;

_Static_assert(sizeof(uct_cuda_piece_t) == 32 && sizeof(uct_cuda_run_t) == 24,
               "kernel.ptx depends on these layouts");
