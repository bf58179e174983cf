/* Loading the copy kernel, which the driver compiles from PTX for whichever GPU it finds. */
#pragma once

#include "uct/cuda/lane.h"

/* Whether lane->kernel can be launched. Loads it if that will not mean waiting for other work.
 * The lane's context must be current. */
bool uct_cuda_kernel_ready(uct_cuda_lane_t *lane);
