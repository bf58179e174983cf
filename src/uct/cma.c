#include "uct/cma.h"

#include <errno.h>
#include <limits.h>
#include <sys/uio.h>

/* The kernel moves at most 2 GiB a call, and stops early at a page that it cannot reach. */
int uct_cma_copy(pid_t process, const uct_copy_t *copy, const atomic_bool *gone)
{
    const uct_segment_t *next = copy->segments, *end = next + copy->count;
    struct iovec local[ucs_min(copy->count, IOV_MAX)], far[ucs_min(copy->count, IOV_MAX)];
    for (size_t done = 0; next < end;) {
        if (gone && atomic_load_explicit(gone, memory_order_relaxed))
            return ESRCH;
        size_t count = ucs_min((size_t)(end - next), IOV_MAX);
        for (size_t i = 0, skip = done; i < count; i++, skip = 0) {
            local[i] = (struct iovec){(char *)next[i].local + skip, next[i].length - skip};
            far[i] = (struct iovec){(void *)(uintptr_t)(next[i].far + skip), local[i].iov_len};
        }
        ssize_t moved = copy->outbound ? process_vm_writev(process, local, count, far, count, 0)
                                       : process_vm_readv(process, local, count, far, count, 0);
        if (moved <= 0)
            return moved ? errno : EFAULT;
        for (done += moved; next < end && done >= next->length; next++)
            done -= next->length;
    }
    return 0;
}
