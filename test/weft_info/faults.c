/* Preloaded, it spoils cross-memory attach in the way that TEST_FAULT names. */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

static ssize_t spoil(long call, pid_t pid, const struct iovec *local, const struct iovec *far)
{
    const char *fault = getenv("TEST_FAULT") ?: "";
    if (!strcmp(fault, "crash"))
        raise(SIGUSR1);
    if (!strcmp(fault, "hang"))
        pause();
    if (!strcmp(fault, "deny")) {
        errno = EPERM;
        return -1;
    }
    /* Identities get through, and payloads are lost. */
    return local->iov_len > 64 ? (ssize_t)local->iov_len : syscall(call, pid, local, 1, far, 1, 0);
}

ssize_t process_vm_readv(pid_t pid, const struct iovec *lvec, unsigned long liovcnt,
                         const struct iovec *rvec, unsigned long riovcnt, unsigned long flags)
{
    return spoil(SYS_process_vm_readv, pid, lvec, rvec);
}

ssize_t process_vm_writev(pid_t pid, const struct iovec *lvec, unsigned long liovcnt,
                          const struct iovec *rvec, unsigned long riovcnt, unsigned long flags)
{
    return spoil(SYS_process_vm_writev, pid, lvec, rvec);
}
