#include "ucs/sys/shmem.h"

#include "ucs/sys/fd.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <linux/mempolicy.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifndef MFD_NOEXEC_SEAL
#define MFD_NOEXEC_SEAL 0x0008U
#endif

/* Linux 6.3 brought the flag, and vm.memfd_noexec may insist on it. Older kernels refuse it. */
static int create_file(const char *purpose)
{
    const unsigned flags = MFD_CLOEXEC | MFD_ALLOW_SEALING;
    int fd = memfd_create(purpose, flags | MFD_NOEXEC_SEAL);
    return fd < 0 && errno == EINVAL ? memfd_create(purpose, flags) : fd;
}

int ucs_shmem_create(const char *purpose, size_t size)
{
    /* Going over the limit would raise SIGXFSZ. */
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur) {
        errno = EFBIG;
        return -1;
    }
    int fd = ucs_fd_track(create_file(purpose));
    if (fd >= 0 && (TEMP_FAILURE_RETRY(ftruncate(fd, (off_t)size)) ||
                    fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)))
        ucs_fd_close(&fd);
    return fd;
}

void *ucs_shmem_map(int fd, size_t size, void *address, bool writable)
{
    struct stat file;
    int seals = fcntl(fd, F_GET_SEALS);
    if (seals < 0 || fstat(fd, &file))
        return NULL;
    if (!(seals & F_SEAL_SHRINK) || (size_t)file.st_size < size) {
        errno = EPROTO;
        return NULL;
    }
    void *mapping = mmap(address, size, PROT_READ | (writable ? PROT_WRITE : 0),
                         MAP_SHARED | (address ? MAP_FIXED : 0), fd, 0);
    if (mapping == MAP_FAILED) {
        if (errno == EAGAIN) /* after mlockall(MCL_FUTURE) */
            errno = UCS_ELOCKED;
        return NULL;
    }
    madvise(mapping, size, MADV_DONTFORK);
    return mapping;
}

/* Tries to map 16 TiB with no reserve, which only a host that overcommits allows. */
static bool grants_any_mapping(void)
{
    const size_t size = (size_t)1 << 44;
    void *trial = mmap(NULL, size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return trial != MAP_FAILED && munmap(trial, size) == 0;
}

static atomic_bool host_overcommits;

/* A sandbox may hide the setting. If the trial fails too, it is safer to assume a strict host. */
void ucs_shmem_read_overcommit(void)
{
    char mode;
    bool known = ucs_read_file("/proc/sys/vm/overcommit_memory", &mode, 1) == 1;
    host_overcommits = known ? mode != '2' : grants_any_mapping();
}

/* Private memory is charged all at once. Asking for that first keeps a range that cannot fit from
 * taking what the host has left. */
static bool host_has_room(size_t size)
{
    void *trial = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (trial == MAP_FAILED)
        return errno != ENOMEM;
    munmap(trial, size);
    return true;
}

/* The kernel ORs zero into the word, and reports as an error what would be our SIGBUS. Unlike
 * fallocate() this needs no descriptor, and unlike MADV_POPULATE_WRITE, no Linux 5.14. */
static bool touch_from_kernel(uintptr_t word)
{
    return syscall(SYS_futex, word, FUTEX_WAKE_OP_PRIVATE, 0, NULL, word,
                   FUTEX_OP(FUTEX_OP_OR, 0, FUTEX_OP_CMP_EQ, 0)) >= 0;
}

bool ucs_shmem_commit(void *address, size_t size)
{
    if (host_overcommits)
        return true;
    uintptr_t page = sysconf(_SC_PAGESIZE), end = (uintptr_t)address + size;
    bool committed = host_has_room(size);
    for (uintptr_t at = (uintptr_t)address & -page; committed && at < end; at += page)
        committed = touch_from_kernel(at);
    if (!committed)
        errno = UCS_ECOMMIT;
    return committed;
}

uint32_t ucs_pid_namespace(void)
{
    static __thread uint32_t known;
    static __thread unsigned generation;
    if (!known || generation != ucs_fork_generation()) {
        struct stat namespace;
        known = stat("/proc/self/ns/pid", &namespace) ? 0 : namespace.st_ino;
        generation = ucs_fork_generation();
    }
    return known;
}

ucs_shmem_handle_t ucs_shmem_handle(int fd)
{
    struct stat file;
    if (fd < 0 || fstat(fd, &file))
        return (ucs_shmem_handle_t){0};
    return (ucs_shmem_handle_t){
        .pid = getpid(), .fd = fd, .pid_namespace = ucs_pid_namespace(), .inode = file.st_ino};
}

void *ucs_shmem_attach(const ucs_shmem_handle_t *handle, size_t size, bool writable)
{
    /* Here the number would name a process that has nothing to do with us. */
    uint32_t here = ucs_pid_namespace();
    if (handle->pid_namespace && here && handle->pid_namespace != here) {
        errno = ESRCH;
        return NULL;
    }
    char path[48];
    snprintf(path, sizeof(path), "/proc/%d/fd/%d", handle->pid, handle->fd);

    /* The numbers may by now name something else, and merely opening a device can act on it. */
    struct stat file;
    if (stat(path, &file))
        return NULL;
    int fd = -1, flags = (writable ? O_RDWR : O_RDONLY) | O_CLOEXEC | O_NOCTTY | O_NONBLOCK;
    errno = ESTALE;
    if (S_ISREG(file.st_mode) && file.st_ino == handle->inode)
        fd = ucs_fd_track(TEMP_FAILURE_RETRY(open(path, flags)));

    void *mapping = NULL;
    if (ucs_shmem_handle(fd).inode == handle->inode)
        mapping = ucs_shmem_map(fd, size, NULL, writable);
    ucs_fd_close(&fd);
    return mapping;
}

void ucs_shmem_prefer_local_node(void *address, size_t size)
{
    unsigned node;
    if (syscall(SYS_getcpu, NULL, &node, NULL) || node >= 63)
        return;
    unsigned long nodes = 1UL << node;
    uintptr_t page = sysconf(_SC_PAGESIZE), end = ((uintptr_t)address + size) & -page;
    uintptr_t start = ucs_round_up((uintptr_t)address, page);
    if (start < end)
        syscall(SYS_mbind, start, end - start, MPOL_PREFERRED, &nodes, 64UL, 0);
}
