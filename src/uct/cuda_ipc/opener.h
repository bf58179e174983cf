/* Opening a mapping waits for its owner, so only threads that want the same owner's take turns. */
#pragma once

#include "ucs/containers/list.h"

#include <stdint.h>

typedef struct {
    ucs_list_t node;
    uint64_t process; /* the owner */
} uct_cuda_opener_t;

void uct_cuda_opener_begin(uct_cuda_opener_t *opener);
void uct_cuda_opener_end(uct_cuda_opener_t *opener);
