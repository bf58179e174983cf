/* Cross-memory attach: the kernel copies between two processes' own buffers, once. */
#pragma once

#include "uct/types.h"

#include <stdatomic.h>
#include <sys/types.h>

/* Returns zero or an errno. It stops once `gone` is set, as the number may be another process's by
 * then. `gone` may be null. */
int uct_cma_copy(pid_t process, const uct_copy_t *copy, const atomic_bool *gone);
