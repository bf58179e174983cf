#include "ucs/sys/fd.h"

#include "ucs/compiler.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool *tracked;
static size_t capacity, count;
static unsigned generation;

static void lock_registry(void)
{
    pthread_mutex_lock(&lock);
}

static void unlock_registry(void)
{
    pthread_mutex_unlock(&lock);
}

static void close_all_in_child(void)
{
    for (size_t fd = 0; fd < capacity; fd++) {
        if (tracked[fd])
            close((int)fd);
        tracked[fd] = false;
    }
    count = 0;
    generation++;
    unlock_registry();
}

static void register_fork_handlers(void)
{
    pthread_atfork(lock_registry, unlock_registry, close_all_in_child);
}

void ucs_fd_watch_forks(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, register_fork_handlers);
}

unsigned ucs_fork_generation(void)
{
    return generation;
}

static bool make_room(size_t fd)
{
    if (fd < capacity)
        return true;
    size_t larger = 2 * fd + 64;
    bool *table = realloc(tracked, larger);
    if (!table)
        return false;
    memset(table + capacity, 0, larger - capacity);
    tracked = table;
    capacity = larger;
    return true;
}

/* A daemon may have closed its standard streams. What it prints must not land in a connection. */
static int above_standard_streams(int fd)
{
    int higher = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close(fd);
    if (higher < 0)
        errno = EMFILE;
    return higher;
}

bool ucs_fd_adopt(int fd)
{
    ucs_fd_watch_forks();
    lock_registry();
    bool has_room = make_room(fd);
    if (has_room) {
        tracked[fd] = true;
        count++;
    }
    unlock_registry();
    return has_room;
}

int ucs_fd_track(int fd)
{
    if (fd >= 0 && fd <= STDERR_FILENO)
        fd = above_standard_streams(fd);
    if (fd < 0 || ucs_fd_adopt(fd))
        return fd;
    close(fd);
    errno = ENOMEM;
    return -1;
}

static void untrack(int fd)
{
    tracked[fd] = false;
    if (--count == 0) {
        free(tracked);
        tracked = NULL;
        capacity = 0;
    }
}

void ucs_fd_disown(int fd)
{
    lock_registry();
    if ((size_t)fd < capacity && tracked[fd])
        untrack(fd);
    unlock_registry();
}

void ucs_fd_close(int *fd)
{
    if (*fd < 0)
        return;
    int error = errno;
    lock_registry();
    close(*fd);
    untrack(*fd);
    unlock_registry();
    *fd = -1;
    errno = error;
}

bool ucs_fd_holds_share(unsigned parts)
{
    lock_registry();
    size_t held = count;
    unlock_registry();
    return held * parts >= (size_t)getdtablesize();
}

ssize_t ucs_read_file(const char *path, void *buffer, size_t size)
{
    int fd = TEMP_FAILURE_RETRY(open(path, O_RDONLY | O_CLOEXEC));
    if (fd < 0)
        return -1;
    size_t length = 0;
    ssize_t got = 0;
    while (length < size &&
           (got = TEMP_FAILURE_RETRY(read(fd, (char *)buffer + length, size - length))) > 0)
        length += got;
    close(fd);
    return got < 0 ? -1 : (ssize_t)length;
}

typedef struct {
    int error;
    ucs_status_t status;
    const char *text; /* if strerror() would not tell the user what to do */
} meaning_t;

static const meaning_t meanings[] = {
    {ENOMEM, UCS_ERR_NO_MEMORY, NULL},
    {ENOBUFS, UCS_ERR_NO_MEMORY, NULL},
    {UCS_ECOMMIT, UCS_ERR_NO_MEMORY,
     "this host has committed all the memory that vm.overcommit_memory=2 allows (raise "
     "vm.overcommit_ratio, or add swap)"},
    {EMFILE, UCS_ERR_EXCEEDS_LIMIT, "this process is out of descriptors (raise `ulimit -n`)"},
    {ENFILE, UCS_ERR_EXCEEDS_LIMIT, "this host is out of descriptors (raise fs.file-max)"},
    {ETOOMANYREFS, UCS_ERR_EXCEEDS_LIMIT,
     "this user has too many descriptors on their way between processes (raise `ulimit -n`)"},
    {UCS_ELOCKED, UCS_ERR_EXCEEDS_LIMIT,
     "this process locks all its memory, and may lock no more (raise `ulimit -l`)"},
    {UCS_EPORTS, UCS_ERR_EXCEEDS_LIMIT,
     "this host has no free port to call from (widen net.ipv4.ip_local_port_range)"},
    {UCS_ETHREADS, UCS_ERR_EXCEEDS_LIMIT,
     "no more threads are allowed, or no memory for a stack (see `ulimit -u`, `ulimit -v`, "
     "`ulimit -l` and the cgroup's pids.max)"},
    {UCS_EWATCHES, UCS_ERR_EXCEEDS_LIMIT,
     "this user may watch no more descriptors (raise fs.epoll.max_user_watches)"},
    {EFBIG, UCS_ERR_IO_ERROR, "it is over the limit on file size (raise `ulimit -f`)"},
    {UCS_ERANDOM, UCS_ERR_IO_ERROR,
     "there are no random bytes for a secret (let this process's sandbox allow getrandom, or "
     "/dev/urandom)"},
    {EADDRINUSE, UCS_ERR_BUSY, NULL},
    {EADDRNOTAVAIL, UCS_ERR_INVALID_ADDR, NULL},
    {ECONNREFUSED, UCS_ERR_NOT_CONNECTED, NULL},
    {ECONNRESET, UCS_ERR_CONNECTION_RESET, NULL},
    {ECONNABORTED, UCS_ERR_CONNECTION_RESET, NULL},
    {EPIPE, UCS_ERR_CONNECTION_RESET, NULL},
    {ETIMEDOUT, UCS_ERR_ENDPOINT_TIMEOUT, NULL},
    {EHOSTUNREACH, UCS_ERR_UNREACHABLE, NULL},
    {EHOSTDOWN, UCS_ERR_UNREACHABLE, NULL},
    {ENETUNREACH, UCS_ERR_UNREACHABLE, NULL},
    {ENONET, UCS_ERR_UNREACHABLE, NULL},
    {0, UCS_ERR_IO_ERROR, NULL}, /* any other */
};

static const meaning_t *meaning_of(int error)
{
    const meaning_t *meaning = meanings;
    while (meaning->error && meaning->error != error)
        meaning++;
    return meaning;
}

const char *ucs_errno_text(int error)
{
    static __thread char text[96];
    return meaning_of(error)->text ?: strerror_r(error, text, sizeof(text));
}

ucs_status_t ucs_errno_status(int error)
{
    return meaning_of(error)->status;
}

bool ucs_errno_is_shortage(int error)
{
    return error == ENOMEM || error == ENOBUFS || error == EMFILE || error == ENFILE;
}
