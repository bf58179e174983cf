/* Shared memory with no name in any file system: it is gone when its last user is. */
#pragma once

#include "ucs/compiler.h"

#include <stdbool.h>

/* How another process of this user and host finds a segment without being sent its descriptor. */
typedef struct UCS_WIRE {
    int32_t pid, fd;
    uint32_t pid_namespace; /* zero if unknown */
    uint64_t inode;         /* zero if there is no segment */
} ucs_shmem_handle_t;

/* Names this process's PID namespace on its host. Zero if unknown. */
uint32_t ucs_pid_namespace(void);

/* Returns a registered descriptor of a zeroed segment that can never change size, or -1. Pages are
 * allocated when first touched; see ucs_shmem_commit(). */
int ucs_shmem_create(const char *purpose, size_t size);

/* Maps a segment, at exactly `address` unless that is null. Refuses one that is too small or could
 * shrink, as touching it would raise SIGBUS. Forked children do not inherit the mapping. */
void *ucs_shmem_map(int fd, size_t size, void *address, bool writable);

/* One side calls this for each writable range, before either touches it. A host that does not
 * overcommit charges for a shared page at its first touch, and raises SIGBUS if it cannot. There
 * this allocates the pages, or fails with errno. Elsewhere it leaves them free until they are used.
 */
bool ucs_shmem_commit(void *address, size_t size);

/* Finds out whether the host overcommits, for all later commits. It is too slow for the way of a
 * message, so it is done for each new context and each allocated region. */
void ucs_shmem_read_overcommit(void);

ucs_shmem_handle_t ucs_shmem_handle(int fd);

/* Null, with errno set, where the owner is gone or hidden, as in another PID namespace. */
void *ucs_shmem_attach(const ucs_shmem_handle_t *handle, size_t size, bool writable);

/* Asks that the whole pages of a range that are not yet touched come from the calling thread's NUMA
 * node. */
void ucs_shmem_prefer_local_node(void *address, size_t size);
