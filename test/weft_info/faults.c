/* Preloaded, it spoils cross-memory attach or membarrier in the way that TEST_FAULT names. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

static __attribute__((constructor)) void deny_membarrier(void)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_membarrier, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof(filter) / sizeof(*filter), filter};
    if (!strcmp(getenv("TEST_FAULT") ?: "", "no_membarrier") &&
        (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
         prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program)))
        abort();
}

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
