#include "uct/tcp/porter.h"

#include "ucs/sys/cores.h"
#include "ucs/sys/fd.h"
#include "ucs/sys/thread.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* The next load, or more room or input, mostly comes sooner than a sleeper could be woken. */
#define SPIN (60 * UCS_MICROSECOND)

enum {
    CORES_MIN = 4,
    PORTERS_PER_PEER = 8,
};

struct tcp_porter {
    pthread_t thread;
    uct_worker_t *worker;
    int socket, bell;
    bool sends;
    atomic_bool busy, sleeps, stops;

    pthread_mutex_t lock; /* held around each system call on the load */
    struct iovec parts[TCP_LOAD_PARTS], *next, *end;
    size_t moved;
    int error;
};

static atomic_uint porter_count;

static unsigned less(unsigned from, unsigned taken)
{
    return from > taken ? from - taken : 0;
}

static unsigned room_for(const uct_worker_t *worker, const uct_identity_t *peer, bool if_idle)
{
    const ucs_settings_t *settings = &worker->context->settings;
    if (settings->tcp_threads != UCS_NUMBER_AUTO)
        return ucs_min(less(settings->tcp_threads, porter_count), PORTERS_PER_PEER);
    ucs_cores_t cores = ucs_cores();
    if (!settings->background || cores.allowed < CORES_MIN)
        return 0;
    unsigned ends = peer->host == worker->identity.host ? 2 : 1;
    unsigned room = ucs_min(less(cores.allowed / ends, 1 + porter_count), PORTERS_PER_PEER);
    return if_idle ? ucs_min(room, cores.idle / ends) : room;
}

unsigned tcp_porters_allowed(const uct_worker_t *worker, const uct_identity_t *peer)
{
    return room_for(worker, peer, true);
}

/* The first porters are at work while the last lanes connect, and would count as load. A lane left
 * without one would then keep the worker from serving the others. */
bool tcp_porter_fits(const uct_worker_t *worker, const uct_identity_t *peer)
{
    return room_for(worker, peer, !porter_count);
}

static void advance(tcp_porter_t *porter, size_t length)
{
    porter->moved += length;
    for (; porter->next < porter->end && length >= porter->next->iov_len; porter->next++)
        length -= porter->next->iov_len;
    if (length)
        *porter->next =
            (struct iovec){(char *)porter->next->iov_base + length, porter->next->iov_len - length};
}

/* Returns whether the socket was ready. */
static bool carry(tcp_porter_t *porter)
{
    struct pollfd input = {porter->socket, POLLIN, 0};
    if (porter->next == porter->end)
        return TEMP_FAILURE_RETRY(poll(&input, 1, 0)) > 0;
    struct msghdr message = {.msg_iov = porter->next, .msg_iovlen = porter->end - porter->next};
    ssize_t moved = porter->sends ? sendmsg(porter->socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL)
                                  : recvmsg(porter->socket, &message, MSG_DONTWAIT);
    if (moved > 0)
        advance(porter, moved);
    else if (!moved || (errno != EAGAIN && errno != EINTR))
        porter->error = moved ? errno : EPIPE;
    return moved > 0 || porter->error;
}

/* Returns whether anything happened. */
static bool work(tcp_porter_t *porter)
{
    if (!porter->busy)
        return false;
    pthread_mutex_lock(&porter->lock);
    bool ready = porter->busy && carry(porter);
    bool done = ready && (porter->next == porter->end || porter->error);
    if (done)
        porter->busy = false;
    pthread_mutex_unlock(&porter->lock);
    if (done)
        uct_worker_notify(porter->worker);
    return ready;
}

/* Each side raises its flag and then looks, so a new load is never slept through. */
static void doze(tcp_porter_t *porter)
{
    porter->sleeps = true;
    struct pollfd fds[] = {{porter->bell, POLLIN, 0},
                           {porter->socket, porter->sends ? POLLOUT : POLLIN, 0}};
    poll(fds, porter->busy ? 2 : 1, -1);
    porter->sleeps = false;
    eventfd_t rings;
    if (fds[0].revents)
        eventfd_read(porter->bell, &rings);
}

static void *run(void *argument)
{
    tcp_porter_t *porter = argument;
    for (uint64_t idle_since = ucs_now(); !porter->stops; ucs_cpu_relax()) {
        if (work(porter))
            idle_since = ucs_now();
        else if (ucs_now() - idle_since > SPIN)
            doze(porter);
    }
    return NULL;
}

static void discard(tcp_porter_t *porter)
{
    ucs_fd_close(&porter->bell);
    pthread_mutex_destroy(&porter->lock);
    free(porter);
}

tcp_porter_t *tcp_porter_start(uct_worker_t *worker, int socket, bool sends)
{
    tcp_porter_t *porter = malloc(sizeof(*porter));
    if (!porter)
        return NULL;
    *porter = (tcp_porter_t){.worker = worker,
                             .socket = socket,
                             .bell = ucs_fd_track(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)),
                             .sends = sends,
                             .lock = PTHREAD_MUTEX_INITIALIZER};
    if (porter->bell < 0 || ucs_thread_start(&porter->thread, "weft-stripe", run, porter)) {
        discard(porter);
        return NULL;
    }
    porter_count++;
    return porter;
}

void tcp_porter_stop(tcp_porter_t *porter)
{
    porter->stops = true;
    eventfd_write(porter->bell, 1);
    pthread_join(porter->thread, NULL);
    porter_count--;
    discard(porter);
}

void tcp_porter_load(tcp_porter_t *porter, const struct iovec *parts, size_t count)
{
    pthread_mutex_lock(&porter->lock);
    porter->next = porter->parts;
    porter->end = porter->parts + count;
    ucs_copy(porter->parts, parts, count * sizeof(*parts));
    porter->busy = true;
    pthread_mutex_unlock(&porter->lock);
    if (porter->sleeps)
        eventfd_write(porter->bell, 1);
}

bool tcp_porter_is_busy(const tcp_porter_t *porter)
{
    return porter->busy;
}

size_t tcp_porter_unload(tcp_porter_t *porter, int *error)
{
    porter->busy = false; /* before the lock, which the thread would otherwise keep taking */
    pthread_mutex_lock(&porter->lock);
    size_t moved = porter->moved;
    *error = porter->error;
    porter->moved = porter->error = 0;
    pthread_mutex_unlock(&porter->lock);
    return moved;
}
