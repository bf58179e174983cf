/* GPU memory as a NIC needs to see it. */
#pragma once

#include "uct/memory.h"

extern const uct_exposure_t uct_cuda_exposure;
