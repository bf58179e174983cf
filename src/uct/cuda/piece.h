/* The copy kernel's interface: one argument, a list of these, and a block of threads for each. */
#pragma once

#include <stdalign.h>
#include <stdint.h>

#define UCT_CUDA_KERNEL_NAME "weft_copy_pieces"

enum {
    UCT_CUDA_KERNEL_THREADS_MIN = 32
};

typedef struct {
    alignas(32) uint64_t to;
    uint64_t from;
    uint32_t length;
} uct_cuda_piece_t;

_Static_assert(sizeof(uct_cuda_piece_t) == 32, "kernel.ptx depends on this layout");
