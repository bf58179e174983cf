#include "channel.h"

#include "fail.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>

/* The last digit changes with the layout of any message. Another byte order fails to match too. */
#define FRAME_MESSAGE 0x57504d34 /* "WPM4" */
#define FRAME_FAILURE 0x57504634 /* "WPF4" */
#define MAX_BLOB      MIB

typedef struct {
    uint32_t kind;
    uint32_t length;
} frame_t;

static bool poll_until(struct pollfd watched, double deadline, bool spin, ucp_worker_h worker)
{
    double left;
    while ((left = deadline - now()) > 0) {
        if (poll(&watched, 1, spin ? 0 : (int)(left * 1e3) + 1) > 0)
            return true;
        if (worker)
            ucp_worker_progress(worker);
    }
    return false;
}

static bool wait_until_ready(channel_t *channel, short events, double deadline)
{
    struct pollfd watched = {.fd = channel->fd, .events = events};
    if (poll_until(watched, deadline, channel->worker, channel->worker))
        return true;
    channel->error =
        text_format("timed out: no answer from %s in %g s", channel->peer, channel->timeout);
    return false;
}

/* Sends (POLLOUT) or receives (POLLIN) exactly `length` bytes. */
static bool transfer(channel_t *channel, short direction, void *data, size_t length)
{
    double deadline = now() + channel->timeout;
    for (size_t done = 0; done < length;) {
        if (!wait_until_ready(channel, direction, deadline))
            return false;
        char *next = (char *)data + done;
        ssize_t moved = direction == POLLIN
                            ? recv(channel->fd, next, length - done, MSG_DONTWAIT)
                            : send(channel->fd, next, length - done, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (moved > 0) {
            done += moved;
        } else if (moved == 0 || (errno != EAGAIN && errno != EINTR)) {
            channel->error = text_format("%s went away", channel->peer);
            return false;
        }
    }
    return true;
}

static bool send_frame(channel_t *channel, uint32_t kind, const void *body, size_t length)
{
    frame_t frame = {kind, length};
    return transfer(channel, POLLOUT, &frame, sizeof(frame)) &&
           transfer(channel, POLLOUT, (void *)body, length);
}

bool channel_send(channel_t *channel, const void *message, size_t length)
{
    if (send_frame(channel, FRAME_MESSAGE, message, length))
        return true;
    channel_explain_hangup(channel);
    return false;
}

bool channel_receive(channel_t *channel, void *message, size_t length)
{
    frame_t frame;
    if (!transfer(channel, POLLIN, &frame, sizeof(frame)))
        return false;
    if (frame.kind == FRAME_MESSAGE && frame.length == length)
        return transfer(channel, POLLIN, message, length);

    text_t reason = {0};
    if (frame.kind != FRAME_FAILURE || frame.length >= sizeof(reason.text))
        channel->error = text_format("%s is not this version of weft_perf", channel->peer);
    else if (transfer(channel, POLLIN, reason.text, frame.length))
        channel->error = text_format("%s: %s", channel->peer, text_printable(reason.text).text);
    return false;
}

void channel_must_send(channel_t *channel, const void *message, size_t length)
{
    if (!channel_send(channel, message, length))
        fail("%s", channel->error.text);
}

void channel_must_receive(channel_t *channel, void *message, size_t length)
{
    if (!channel_receive(channel, message, length))
        fail("%s", channel->error.text);
}

void channel_must_send_blob(channel_t *channel, const void *blob, uint64_t length)
{
    channel_must_send(channel, &length, sizeof(length));
    channel_must_send(channel, blob, length);
}

void *channel_must_receive_blob(channel_t *channel)
{
    uint64_t length = 0;
    channel_must_receive(channel, &length, sizeof(length));
    if (length > MAX_BLOB)
        fail("%s announced an address or key of %" PRIu64 " bytes", channel->peer, length);
    void *blob = allocate(length, 1);
    channel_must_receive(channel, blob, length);
    return blob;
}

void channel_rest(const channel_t *channel)
{
    struct pollfd watched = {.fd = channel->fd, .events = POLLIN};
    while (channel->local && poll(&watched, 1, -1) < 0 && errno == EINTR)
        continue;
}

bool channel_await(const channel_t *channel, double seconds, bool spin)
{
    struct pollfd watched = {.fd = channel->fd, .events = POLLIN};
    return poll_until(watched, now() + seconds, spin, NULL);
}

void channel_barrier(channel_t *channel)
{
    channel_must_send(channel, NULL, 0);
    channel_must_receive(channel, NULL, 0);
}

void channel_send_failure(channel_t *channel, const text_t *reason)
{
    send_frame(channel, FRAME_FAILURE, reason->text, strlen(reason->text));
}

void channel_explain_hangup(channel_t *channel)
{
    /* Whatever is unread may be followed by a reason, so skip ordinary messages. */
    frame_t frame;
    while (recv(channel->fd, &frame, sizeof(frame), MSG_PEEK | MSG_DONTWAIT) == sizeof(frame)) {
        char skipped[4 * KIB];
        if (!channel_receive(channel, skipped, ucs_min(frame.length, sizeof(skipped))))
            return;
    }
    channel->error = text_format("%s went away", channel->peer);
}
