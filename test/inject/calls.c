#include "calls.h"

#include <errno.h>
#include <fnmatch.h>
#include <glob.h>
#include <stdio.h>
#include <string.h>

enum {
    CUDA_OUT_OF_MEMORY = 2,
    CUDA_CONTEXT_IS_DESTROYED = 709,
    CUDA_UNKNOWN = 999
};

/* The first row that matches counts. */
static const call_t calls[] = {
    {.names = "malloc calloc aligned_alloc strdup strndup", RETURNS_NULL, ENOMEM, RETURNS_A_THING},
    {.names = "realloc reallocarray", RETURNS_NULL, ENOMEM, REPLACES_A_THING},
    {.names = "mmap mmap64 iconv_open", RETURNS_MINUS_ONE, ENOMEM, RETURNS_A_THING},
    {.names = "fopen fopen64 opendir if_nameindex", RETURNS_NULL, EMFILE, RETURNS_A_THING},
    {.names = "getifaddrs", RETURNS_MINUS_ONE, EMFILE, STORES_A_THING},
    {.names = "free munmap fclose closedir freeifaddrs if_freenameindex iconv_close",
     NEVER_FAILS,
     .ownership = RELEASES_A_THING},

    {.names = "socket socketpair epoll_create1 eventfd memfd_create timerfd_create pipe2 dup fcntl "
              "fcntl64",
     RETURNS_MINUS_ONE,
     EMFILE},
    {.names = "open open64 openat accept4", RETURNS_MINUS_ONE, EMFILE, .interruptible = true},
    {.names = "connect poll ppoll ftruncate ftruncate64 fallocate getrandom",
     RETURNS_MINUS_ONE,
     ENOMEM,
     .interruptible = true},
    {.names = "send sendto recv recvfrom read write pread pwrite*",
     RETURNS_MINUS_ONE,
     ENOMEM,
     .interruptible = true,
     THIRD_ARGUMENT},
    {.names = "sendmsg recvmsg", RETURNS_MINUS_ONE, ENOMEM, .interruptible = true, IN_MESSAGE},
    {.names = "process_vm_readv process_vm_writev",
     RETURNS_MINUS_ONE,
     ENOMEM,
     .shortening = IN_VECTORS},
    {.names = "epoll_wait usleep nanosleep", NEVER_FAILS, .interruptible = true},
    {.names = "epoll_ctl bind listen [gs]etsockopt getsockname getpeername ioctl stat "
              "stat64 fstat "
              "fstat64 lstat* statfs fstatfs access readlink madvise mprotect mlock prctl syscall "
              "getdelim __getdelim getline gethostname getrlimit getrlimit64 uname chmod fchmod "
              "sched_[gs]etaffinity iconv getxattr",
     RETURNS_MINUS_ONE,
     ENOMEM},
    {.names = "dlopen dlsym getcwd realpath fread fgets readdir*", RETURNS_NULL, ENOMEM},
    {.names = "glob glob64", RETURNS_ERROR, GLOB_NOSPACE},
    {.names = "pthread_create pthread_getattr_np pthread_setname_np getpwuid_r getgrgid_r",
     RETURNS_ERROR,
     EAGAIN},

    {.names = "cuStreamCreate* cuEventCreate cuMemAlloc* cuIpcOpenMemHandle* cuMemAddressReserve",
     RETURNS_ERROR,
     CUDA_OUT_OF_MEMORY,
     STORES_A_THING},
    {.names = "cuMemHostRegister*", RETURNS_ERROR, CUDA_OUT_OF_MEMORY, ADOPTS_A_THING},
    {.names = "cuStreamDestroy* cuEventDestroy* cuMemFree* cuIpcCloseMemHandle cuMemAddressFree "
              "cuMemHostUnregister",
     ENDS_IN_ERROR,
     CUDA_UNKNOWN,
     RELEASES_A_THING},
    {.names = "cu*Query cu*Synchronize cu*Release* cuMemUnmap cuCtxPopCurrent* cuThreadExchange*",
     ENDS_IN_ERROR,
     CUDA_UNKNOWN},
    {.names = "cuPointerGetAttributes cuCtxPushCurrent* cuCtxGet* cuDevicePrimaryCtxGetState",
     LOSES_CONTEXT,
     CUDA_CONTEXT_IS_DESTROYED},
    {.names = "cu[A-Z]*", RETURNS_ERROR, CUDA_OUT_OF_MEMORY},

    /* These fail only on arguments that are wrong, or leave nothing to do about it. */
    {.names = "close shutdown unlink munlock msync eventfd_read eventfd_write timerfd_settime "
              "clock_gettime time "
              "sched_yield sched_getcpu __sched_cpucount sysconf sbrk getpid getppid "
              "getpagesize malloc_trim "
              "get*uid get*gid "
              "getauxval getenv secure_getenv getdtablesize dladdr dlerror dl_iterate_phdr "
              "pthread_mutex* pthread_rwlock* pthread_cond* pthread_attr_* pthread_once "
              "pthread_self pthread_equal pthread_join pthread_detach pthread_sigmask sig*set "
              "sigismember "
              "sigpending sigtimedwait "
              "__register_atfork",
     NEVER_FAILS},
    /* Text and memory, and printing to the caller's stream. */
    {.names = "mem* str* stp* *printf fputc fputs putc fwrite fflush ferror feof inet_?to? qsort "
              "fnmatch globfree* newlocale "
              "to*er *scanf __isoc23_str* __*_chk __ctype_* __errno_location explicit_bzero bcmp",
     NEVER_FAILS},
    /* The compiler's, and Weft's own. */
    {.names = "__*san_* __sanitizer_* __cxa_* __tls_get_addr __stack_chk_* __gmon_* _ITM_* "
              "ucs_* uct_* ucp_* weft_*",
     NEVER_FAILS},
};

static bool among(const char *patterns, const char *name)
{
    for (const char *word = patterns; *word; word += strspn(word, " ")) {
        char pattern[64];
        int length = (int)strcspn(word, " ");
        snprintf(pattern, sizeof(pattern), "%.*s", length, word);
        if (fnmatch(pattern, name, 0) == 0)
            return true;
        word += length;
    }
    return false;
}

const call_t *call_named(const char *name)
{
    for (size_t i = 0; i < sizeof(calls) / sizeof(*calls); i++)
        if (among(calls[i].names, name))
            return &calls[i];
    return NULL;
}
