/* What tells this process, its network and its host from all others. Host names prove nothing. */
#pragma once

#include <stdint.h>

/* Never zero. */
uint64_t ucs_random(void);

/* Equal for processes under one running kernel. Zero, with errno set, if a shortage that may pass
 * keeps it from being read. */
uint64_t ucs_host_id(void);

/* Equal for processes of one host that share the calling thread's network namespace. Zero as
 * above. */
uint64_t ucs_network_id(void);

/* Unique, unlike a process number, across containers and time. A forked child has its own. */
uint64_t ucs_process_id(void);
