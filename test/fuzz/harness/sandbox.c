#include "sandbox.h"

#include "fuzz.h"
#include "ucs/clock.h"
#include "ucs/containers/map.h"
#include "ucs/sys/shmem.h"

#include <errno.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/uio.h>
#include <unistd.h>

#pragma GCC diagnostic ignored "-Wmissing-prototypes" /* only the linker refers to these */

int __real_connect(int fd, const struct sockaddr *address, socklen_t length);
void *__real_ucs_shmem_attach(const ucs_shmem_handle_t *handle, size_t size, bool writable);

static _Atomic uint64_t now = UCS_SECOND, throws = UINT32_MAX;
static struct sockaddr_storage allowed;
static socklen_t allowed_length;

/* Only loopback is up in a new network namespace. */
static bool confined(void)
{
    struct ifaddrs *entries;
    if (getpid() != 1 || getifaddrs(&entries))
        return false;
    bool alone = true;
    for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next)
        alone &= entry->ifa_flags & IFF_LOOPBACK || !(entry->ifa_flags & IFF_UP);
    freeifaddrs(entries);
    return alone;
}

void sandbox_enter(char **argv)
{
    if (getenv("FUZZ_CONFINED")) {
        CHECK(confined());
        return;
    }
    char *command[64] = {IN_NETNS, "unshare", "--pid", "--fork", "--kill-child", "--mount-proc"};
    for (size_t count = 6; *argv; count++) {
        CHECK(count + 1 < countof(command));
        command[count] = *argv++;
    }
    setenv("FUZZ_CONFINED", "1", true);
    execv(command[0], command);
    perror(command[0]);
    exit(EXIT_FAILURE);
}

void sandbox_reset(void)
{
    now = UCS_SECOND;
    throws = 0;
    allowed_length = 0;
}

/* Reaching out. */

void sandbox_allow(const struct sockaddr_storage *address, socklen_t length)
{
    allowed = *address;
    allowed_length = length;
}

int __wrap_connect(int fd, const struct sockaddr *address, socklen_t length)
{
    CHECK(length && length <= sizeof(allowed));
    if (length == allowed_length && !memcmp(address, &allowed, length))
        return __real_connect(fd, address, length);
    errno = ECONNREFUSED;
    return -1;
}

/* The peer has every address with a clear top bit. */
static ssize_t copy_with_peer(const struct iovec *local, const struct iovec *far, bool reading)
{
    touch(local->iov_base, local->iov_len);
    errno = EFAULT;
    if ((intptr_t)far->iov_base < 0)
        return -1;
    if (reading)
        memset(local->iov_base, (uint8_t)PEER_WORKER, local->iov_len);
    return (ssize_t)local->iov_len;
}

ssize_t __wrap_process_vm_readv(pid_t pid, const struct iovec *local, unsigned long local_count,
                                const struct iovec *far, unsigned long far_count,
                                unsigned long flags)
{
    return copy_with_peer(local, far, true);
}

ssize_t __wrap_process_vm_writev(pid_t pid, const struct iovec *local, unsigned long local_count,
                                 const struct iovec *far, unsigned long far_count,
                                 unsigned long flags)
{
    return copy_with_peer(local, far, false);
}

/* Only this process's own sealed memory. */
void *__wrap_ucs_shmem_attach(const ucs_shmem_handle_t *handle, size_t size, bool writable)
{
    int seals = handle->pid == getpid() ? fcntl(handle->fd, F_GET_SEALS) : -1;
    if (seals >= 0 && seals & F_SEAL_SHRINK)
        return __real_ucs_shmem_attach(handle, size, writable);
    errno = EACCES;
    return NULL;
}

/* Time and chance. */

void sandbox_skip_to(uint64_t time)
{
    if (time > now)
        now = time;
}

int sandbox_clock_gettime(clockid_t clock, struct timespec *time)
{
    uint64_t then = atomic_fetch_add(&now, 100 * UCS_MICROSECOND);
    *time = (struct timespec){(time_t)(then / UCS_SECOND), (long)(then % UCS_SECOND)};
    return 0;
}

void (*sandbox_while_asleep)(void);

/* The library sleeps only to wait for a peer, and a scripted one has no more to say by then. */
int sandbox_usleep(useconds_t delay)
{
    now += UCS_SECOND;
    if (sandbox_while_asleep)
        sandbox_while_asleep();
    return 0;
}

bool __wrap_ucs_random(char *bytes, size_t length)
{
    for (size_t at = 0; at < length; at += sizeof(uint64_t)) {
        uint64_t word = ucs_mix(atomic_fetch_add(&throws, 1) + 1) ?: 1;
        memcpy(bytes + at, &word, ucs_min(length - at, sizeof(word)));
    }
    return true;
}

uint64_t __wrap_ucs_host_id(void)
{
    return 1;
}

uint64_t __wrap_ucs_network_id(void)
{
    return 2;
}

uint64_t __wrap_ucs_process_id(void)
{
    return 3;
}
