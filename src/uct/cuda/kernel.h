/* The copy kernel, which the driver compiles from PTX for whichever GPU it finds. */
#pragma once

#include "uct/cuda/driver.h"

/* Loads it into the current context, for as long as that lasts. Null if the driver refuses. */
CUfunction uct_cuda_kernel_load(void);
