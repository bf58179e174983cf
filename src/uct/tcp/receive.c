/* Reading records. Short ones are handled where they land, in a buffer that all links share. Long
 * bodies go from the socket straight to where the protocol wants them. */
#include "uct/tcp/tcp.h"

#include "ucs/sys/socket.h"

#include <errno.h>
#include <stdlib.h>

/* After a long body, reading little ahead keeps the next one out of the shared buffer. */
#define BULKY_READ_SIZE 256

/* So that other links, and other records of this one, need not wait long. */
#define BYTES_PER_POLL (256 * UCS_KIB)
enum {
    READS_PER_POLL = 16
};

/* Handles what it can of some bytes from the stream. Returns how many that was. */
static size_t parse(tcp_link_t *link, const char *bytes, size_t length)
{
    uct_link_t *base = &link->link;
    size_t used = 0;
    while (used < length && base->status == UCS_OK) {
        size_t left = length - used;
        if (base->rx_remaining) {
            size_t piece = ucs_min(left, base->rx_remaining);
            uct_link_continue(base, bytes + used, piece);
            used += piece;
            continue;
        }

        tcp_frame_t frame;
        if (left < sizeof(frame))
            break;
        memcpy(&frame, bytes + used, sizeof(frame));
        size_t prefix = tcp_prefix_length(frame.header_length, frame.body_length);
        if (frame.header_length > UCT_HEADER_MAX)
            uct_link_violation(base, "an oversized header");
        if (left < prefix || base->status != UCS_OK)
            break;

        uct_arrival_t record = {bytes + used + sizeof(frame), frame.header_length,
                                bytes + used + prefix, frame.body_length};
        link->bulky = record.body_length >= TCP_BULKY_BODY;
        used += prefix;
        if (record.body_length <= left - prefix) {
            used += record.body_length;
            uct_link_deliver(base, frame.id, &record);
        } else {
            uct_link_begin(base, frame.id, &record);
        }
    }
    return used;
}

static void keep_partial(tcp_link_t *link, const char *bytes, size_t length)
{
    free(link->partial);
    link->partial = NULL;
    link->partial_length = 0;
    if (!length || link->link.status != UCS_OK)
        return;
    if (!(link->partial = malloc(length))) {
        tcp_fail(link, ENOMEM);
        return;
    }
    memcpy(link->partial, bytes, length);
    link->partial_length = length;
}

static ssize_t read_parts(tcp_link_t *link, struct iovec *parts, size_t count)
{
    if (likely(link->spill))
        return tcp_spill_receive(link->spill, parts, count);
    return recvmsg(link->socket.fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = count},
                   MSG_DONTWAIT);
}

/* Returns the bytes that one system call brought, and whether it filled all that it was given. */
static size_t read_once(tcp_link_t *link, bool *filled)
{
    uct_link_t *base = &link->link;
    char *scratch = tcp_iface(base->iface)->rx_scratch;
    size_t kept = link->partial_length;
    size_t direct = base->rx_cursor ? base->rx_remaining : 0;
    size_t ahead =
        link->bulky && direct == base->rx_remaining ? BULKY_READ_SIZE : TCP_SCRATCH_SIZE - kept;

    struct iovec parts[] = {{base->rx_cursor, direct}, {scratch + kept, ahead}};
    ssize_t got = direct ? read_parts(link, parts, 2) : read_parts(link, &parts[1], 1);
    if (got <= 0) {
        if (got == 0 || (errno != EAGAIN && errno != EINTR))
            tcp_fail(link, got ? errno : EPIPE);
        *filled = false;
        return 0;
    }
    *filled = (size_t)got == direct + ahead;

    size_t placed = ucs_min(got, direct), length = kept + got - placed;
    uct_link_continue(base, NULL, placed);
    ucs_copy(scratch, link->partial, kept);
    size_t used = parse(link, scratch, length);
    if (kept || used < length)
        keep_partial(link, scratch + used, length - used);
    return got;
}

unsigned tcp_receive(tcp_link_t *link)
{
    unsigned reads = 0;
    size_t bytes = 0;
    for (bool more = true; more && reads < READS_PER_POLL && bytes < BYTES_PER_POLL; reads++) {
        size_t got = link->link.status == UCS_OK ? read_once(link, &more) : 0;
        if (!got)
            break;
        bytes += got;
    }
    if (reads && link->spill)
        tcp_iface(link->link.iface)->hot = link;
    return reads;
}

void tcp_drain(uct_link_t *base)
{
    tcp_link_t *link = tcp_link(base);
    ucs_socket_deafen(link->socket.fd);
    tcp_spill_stop(link->spill);
    while (tcp_receive(link))
        continue;
}

void tcp_unload_input(tcp_link_t *link)
{
    int error;
    link->carried += tcp_porter_unload(link->porter, &error);
    if (error)
        tcp_give_up(link, error);
}

/* Headers are read here, and only bodies that have a place by the porter. */
unsigned tcp_receive_ported(tcp_link_t *link)
{
    uct_link_t *base = &link->link;
    if (tcp_porter_is_busy(link->porter) || base->status != UCS_OK)
        return 0;
    tcp_unload_input(link);
    size_t carried = link->carried;
    link->carried = 0;
    uct_link_continue(base, NULL, carried);

    bool more = true;
    for (unsigned reads = 0; reads < READS_PER_POLL && more && base->status == UCS_OK; reads++) {
        if (base->rx_cursor && base->rx_remaining >= TCP_BULKY_BODY && !atomic_load(&link->cause)) {
            tcp_porter_load(link->porter, &(struct iovec){base->rx_cursor, base->rx_remaining}, 1);
            return 1;
        }
        read_once(link, &more);
    }
    if (!more && base->status == UCS_OK && !(base->rx_cursor && base->rx_remaining))
        tcp_porter_load(link->porter, NULL, 0);
    else if (!more && base->status == UCS_OK)
        tcp_porter_load(link->porter, &(struct iovec){base->rx_cursor, base->rx_remaining}, 1);
    return 1;
}
