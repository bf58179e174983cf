/* Tells GPU memory from host memory. Nothing is intercepted, so the answer comes from the driver
 * unless the address is provably the host's. */
#pragma once

#include "ucs/compiler.h"

#include <ucs/memory/memory_type.h>

#include <stdbool.h>

/* Opens the CUDA driver's library if it is installed, without initialising it. Until it has, all
 * memory is host memory. Returns zero, or the errno of a shortage after which it tries again. */
int ucs_memtype_init(bool *has_driver);

/* Whether the calling thread has a CUDA context. It starts nothing. */
bool ucs_memtype_thread_uses_gpu(void);

/* With `cached`, the program's heap, data and the calling thread's stack skip the driver. */
ucs_memory_type_t ucs_memtype_detect(const void *address, bool cached);
