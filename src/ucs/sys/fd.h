/* The registry of Weft's descriptors. A forked child closes them all, so that it can neither
 * disturb its parent's connections nor hide its parent's death. */
#pragma once

#include <ucs/type/status.h>

#include <stdbool.h>
#include <sys/types.h>

/* Registers the result of a call that opens a close-on-exec descriptor, and returns it, or a
 * higher number for it. A failure passes through with its errno. */
int ucs_fd_track(int fd);

/* Closes a registered descriptor unless it is -1, and sets it to -1. Keeps errno. */
void ucs_fd_close(int *fd);

/* The same registry, for a descriptor that another library opens and closes. False if memory ran
 * out. */
bool ucs_fd_adopt(int fd);
void ucs_fd_disown(int fd);

/* Whether the registered descriptors are at least 1/`parts` of all that the process may have. */
bool ucs_fd_holds_share(unsigned parts);

/* Reads up to `size` bytes of a small file, such as one in /proc. Returns how many, or -1. */
ssize_t ucs_read_file(const char *path, void *buffer, size_t size);

/* Rises in a forked child. An object that holds an older value is the parent's, and unusable. */
unsigned ucs_fork_generation(void);

/* Arranges the handlers above. A module with fork handlers of its own whose locks are held
 * around descriptor calls calls this first, so that fork() takes the locks in the right order. */
void ucs_fd_watch_forks(void);

/* Errnos of our own, for causes that the kernel reports with one that has other meanings too. */
enum {
    UCS_ELOCKED = 1024,
    UCS_EPORTS,
    UCS_ETHREADS,
    UCS_EWATCHES,
    UCS_ERANDOM,
    UCS_ECOMMIT,
};

/* strerror(), naming the limit to raise where there is one. */
const char *ucs_errno_text(int error);
ucs_status_t ucs_errno_status(int error);

/* Whether a call failed for want of memory or descriptors, and so says nothing of what is there. */
bool ucs_errno_is_shortage(int error);
