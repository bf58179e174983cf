#include "ucs/fd.h"

#include "ucs/compiler.h"

#include <errno.h>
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

int ucs_fd_track(int fd)
{
    if (fd < 0)
        return fd;
    ucs_fd_watch_forks();
    lock_registry();
    if (make_room(fd)) {
        tracked[fd] = true;
        count++;
    } else {
        close(fd);
        fd = -1;
        errno = ENOMEM;
    }
    unlock_registry();
    return fd;
}

void ucs_fd_close(int *fd)
{
    if (*fd < 0)
        return;
    int error = errno;
    lock_registry();
    tracked[*fd] = false;
    close(*fd);
    if (--count == 0) {
        free(tracked);
        tracked = NULL;
        capacity = 0;
    }
    unlock_registry();
    *fd = -1;
    errno = error;
}

const char *ucs_errno_text(int error)
{
    static __thread char text[96];
    if (error == EMFILE)
        return "this process is out of descriptors (raise `ulimit -n`)";
    if (error == ENFILE)
        return "this host is out of descriptors (raise fs.file-max)";
    if (error == EFBIG)
        return "it is over the limit on file size (raise `ulimit -f`)";
    return strerror_r(error, text, sizeof(text));
}

ucs_status_t ucs_errno_status(int error)
{
    switch (error) {
    case ENOMEM:
    case ENOBUFS:
        return UCS_ERR_NO_MEMORY;
    case EMFILE:
    case ENFILE:
        return UCS_ERR_EXCEEDS_LIMIT;
    case EADDRINUSE:
        return UCS_ERR_BUSY;
    case EADDRNOTAVAIL:
        return UCS_ERR_INVALID_ADDR;
    case ECONNREFUSED:
        return UCS_ERR_NOT_CONNECTED;
    case ECONNRESET:
    case EPIPE:
        return UCS_ERR_CONNECTION_RESET;
    case ETIMEDOUT:
        return UCS_ERR_ENDPOINT_TIMEOUT;
    case EHOSTUNREACH:
    case ENETUNREACH:
        return UCS_ERR_UNREACHABLE;
    default:
        return UCS_ERR_IO_ERROR;
    }
}
