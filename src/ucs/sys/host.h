/* What tells this process, its network and its host from all others. Host names prove nothing. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* From 8 to 256 bytes that are fit for a secret, and never all zero. If the kernel gives none, it
 * fails with errno: there is no weaker source to fall back on. */
__attribute__((warn_unused_result)) bool ucs_random(void *bytes, size_t length);

/* Equal for processes under one running kernel. Zero, with errno set, if a shortage that may pass
 * keeps it from being read. */
uint64_t ucs_host_id(void);

/* Equal for processes of one host that share the calling thread's network namespace. Zero as
 * above. */
uint64_t ucs_network_id(void);

/* Unique, unlike a process number, across containers and time. A forked child has its own. */
uint64_t ucs_process_id(void);
