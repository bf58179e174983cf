/* What a test's stand-in for a card's kernel driver needs of the stand-in for the GPU's. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* A "dma-buf" is a file that holds this. */
typedef struct {
    uint64_t address, length;
} stand_in_dma_buf_t;

/* The host memory behind a device address, or null if it is not one. */
void *cuda_stand_in_bytes(uint64_t address);
