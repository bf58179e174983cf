/* Input that the application leaves in a socket is moved to the heap by the service thread.
 *
 * A send is complete once our kernel has it, but a flush or a close waits for the peer's, and that
 * takes only what fits its buffer. If the peer then waited for us outside the library, as an MPI
 * rank does in its launcher's barrier, neither would ever go on. */
#include "uct/tcp/tcp.h"

#include "ucs/clock.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <unistd.h>

/* Input must have lain this long. It is also how often a connection in use wakes the thread. */
#define NEGLECT (500 * UCS_MILLISECOND)

/* Covers what a peer may send on its first credits. More counts against the worker's budget. */
#define SPILL_RESERVE UCS_MIB

#define PIECE_MAX (256 * UCS_KIB)

typedef struct {
    ucs_list_t node;
    size_t start, end;
    char bytes[];
} piece_t;

struct tcp_spill {
    atomic_flag reading; /* whoever sets it may read the socket, and has the pieces */
    atomic_bool attended;
    ucs_list_t pieces;
    size_t size;

    tcp_iface_t *iface;
    ucs_watch_t socket; /* the thread has either this or the timer */
    ucs_timer_t timer;
    bool neglected;
    uct_prepared_t prepared;
};

static size_t waiting_input(const tcp_spill_t *spill)
{
    int length = 0;
    ioctl(spill->socket.fd, FIONREAD, &length);
    return length;
}

static void announce(tcp_iface_t *iface)
{
    atomic_store(&iface->has_spilled, true);
    uct_worker_notify(iface->iface.worker);
}

static bool has_room(const tcp_spill_t *spill)
{
    const tcp_iface_t *iface = spill->iface;
    return spill->size < SPILL_RESERVE ||
           iface->spilled < iface->iface.worker->context->settings.unexpected_budget;
}

/* Asks only for what is there, which leaves the connection's end, and its cause, to the worker. */
static bool take_piece(tcp_spill_t *spill)
{
    size_t length = ucs_min(waiting_input(spill), PIECE_MAX);
    piece_t *piece = length && has_room(spill) ? malloc(sizeof(*piece) + length) : NULL;
    ssize_t got = piece ? recv(spill->socket.fd, piece->bytes, length, MSG_DONTWAIT) : 0;
    if (got <= 0) {
        free(piece);
        return false;
    }
    *piece = (piece_t){.end = got};
    ucs_list_append(&spill->pieces, &piece->node);
    spill->size += sizeof(*piece) + got;
    spill->iface->spilled += sizeof(*piece) + got;
    return true;
}

static void free_piece(tcp_spill_t *spill, piece_t *piece)
{
    spill->size -= sizeof(*piece) + piece->end;
    spill->iface->spilled -= sizeof(*piece) + piece->end;
    ucs_list_remove(&piece->node);
    free(piece);
}

static void look_again_later(tcp_spill_t *spill)
{
    atomic_store(&spill->attended, false);
    spill->neglected = false;
    ucs_service_schedule(&spill->timer, ucs_after(NEGLECT));
}

static void input_came(ucs_watch_t *watch, uint32_t events)
{
    tcp_spill_t *spill = container_of(watch, tcp_spill_t, socket);
    if (spill->neglected && !atomic_load(&spill->attended) &&
        !atomic_flag_test_and_set(&spill->reading)) {
        bool took = take_piece(spill);
        atomic_flag_clear(&spill->reading);
        announce(spill->iface); /* also for a worker that found the socket taken */
        if (took)
            return;
    }
    ucs_service_unwatch(watch);
    bool ended = events & EPOLLRDHUP; /* nobody is waiting for room any more */
    if (!ended)
        look_again_later(spill);
}

static void look(ucs_timer_t *timer)
{
    tcp_spill_t *spill = container_of(timer, tcp_spill_t, timer);
    if (atomic_load(&spill->attended) || !ucs_service_watch(&spill->socket, EPOLLIN | EPOLLRDHUP))
        look_again_later(spill);
    else
        spill->neglected = waiting_input(spill);
}

static size_t give_pieces(tcp_spill_t *spill, const struct iovec *part)
{
    size_t given = 0;
    ucs_list_for_each (piece_t, piece, &spill->pieces, node) {
        size_t length = ucs_min(piece->end - piece->start, part->iov_len - given);
        memcpy((char *)part->iov_base + given, piece->bytes + piece->start, length);
        given += length;
        if ((piece->start += length) < piece->end)
            break;
        free_piece(spill, piece);
    }
    return given;
}

ssize_t tcp_spill_receive(tcp_spill_t *spill, struct iovec *parts, size_t count)
{
    atomic_store_explicit(&spill->attended, true, memory_order_relaxed);
    if (unlikely(atomic_flag_test_and_set_explicit(&spill->reading, memory_order_acquire))) {
        errno = EAGAIN;
        return -1;
    }
    ssize_t got;
    if (unlikely(spill->size)) {
        got = (ssize_t)give_pieces(spill, parts);
        if (spill->size)
            announce(spill->iface);
    } else if (count == 1) {
        got = recv(spill->socket.fd, parts->iov_base, parts->iov_len, MSG_DONTWAIT);
    } else {
        got = recvmsg(spill->socket.fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = count},
                      MSG_DONTWAIT);
    }
    atomic_flag_clear_explicit(&spill->reading, memory_order_release);
    return got;
}

void tcp_spill_stop(tcp_spill_t *spill)
{
    ucs_service_lock();
    ucs_service_cancel(&spill->timer);
    ucs_service_unwatch(&spill->socket);
    ucs_service_unlock();
}

void tcp_spill_end(tcp_spill_t *spill)
{
    tcp_spill_stop(spill);
    ucs_list_for_each (piece_t, piece, &spill->pieces, node)
        free_piece(spill, piece);
    free(spill);
}

static void discard(uct_prepared_t *prepared)
{
    tcp_spill_end(container_of(prepared, tcp_spill_t, prepared));
}

void tcp_spill_start(uct_iface_t *iface, uct_handshake_t *handshake)
{
    /* One thread makes these for all workers, whose reads write to them, so they lie apart. */
    size_t page = sysconf(_SC_PAGESIZE);
    tcp_spill_t *spill = handshake->role == UCT_LANE_STRIPE ? NULL : aligned_alloc(page, page);
    if (!spill)
        return;
    *spill = (tcp_spill_t){.reading = ATOMIC_FLAG_INIT,
                           .iface = tcp_iface(iface),
                           .socket = {handshake->socket, input_came},
                           .prepared.discard = discard};
    ucs_list_init(&spill->pieces);
    ucs_timer_init(&spill->timer, look);
    look_again_later(spill);
    handshake->prepared = &spill->prepared;
}

tcp_spill_t *tcp_spill_adopt(uct_handshake_t *handshake)
{
    if (!handshake->prepared)
        return NULL;
    tcp_spill_t *spill = container_of(handshake->prepared, tcp_spill_t, prepared);
    handshake->prepared = NULL;
    if (spill->iface->spilled) /* it may have been announced before there was a link to read */
        announce(spill->iface);
    return spill;
}
