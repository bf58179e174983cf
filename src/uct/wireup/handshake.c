#include "uct/wireup/handshake.h"

#include "ucs/sys/fd.h"
#include "ucs/sys/socket.h"

#include <errno.h>

static const char magic[] = {'\x89', 'W', 'e', 'f', 't', '\r', '\n', '\x1a'};

typedef union {
    struct cmsghdr header;
    char space[CMSG_SPACE(UCT_HANDSHAKE_FDS * sizeof(int))];
} descriptors_t;

void uct_exchange_init(uct_exchange_t *exchange, int socket)
{
    *exchange = (uct_exchange_t){.handshake.socket = socket};
    for (int i = 0; i < UCT_HANDSHAKE_FDS; i++)
        exchange->handshake.sent[i] = exchange->handshake.received[i] = -1;
}

void uct_handshake_close(uct_handshake_t *handshake)
{
    if (handshake->prepared)
        handshake->prepared->discard(handshake->prepared);
    handshake->prepared = NULL;
    if (handshake->role != UCT_LANE_FIRST) /* the peer may have taken the lane; see heal.c */
        ucs_socket_reset_on_close(handshake->socket);
    ucs_fd_close(&handshake->socket);
    for (int i = 0; i < UCT_HANDSHAKE_FDS; i++) {
        ucs_fd_close(&handshake->sent[i]);
        ucs_fd_close(&handshake->received[i]);
    }
}

int uct_offer(uct_iface_t *iface, uct_handshake_t *handshake, const char *device)
{
    snprintf(handshake->device, sizeof(handshake->device), "%s", device ?: "");
    int error = iface->ops.lane.offer(iface, handshake);
    return !error && device && strcmp(handshake->device, device) != 0 ? ENETDOWN : error;
}

static bool is_between_workers(uct_handshake_kind_t kind)
{
    return kind >= UCT_HANDSHAKE_HELLO && kind <= UCT_HANDSHAKE_WELCOME;
}

/* Whether a message carries the sender's identity. Only a peer that has proved the secret gets it,
 * or a listener that the application chose. */
static bool introduces(uct_handshake_kind_t kind)
{
    return kind == UCT_HANDSHAKE_REQUEST || kind == UCT_HANDSHAKE_WELCOME ||
           kind == UCT_HANDSHAKE_CONN_REQUEST;
}

int uct_handshake_send(const uct_worker_t *worker, uct_exchange_t *exchange,
                       uct_handshake_msg_t msg)
{
    uct_handshake_t *handshake = &exchange->handshake;
    uint8_t *params = handshake->own_params.bytes;
    memcpy(msg.magic, magic, sizeof(magic));
    msg.version = UCT_WIRE_VERSION;
    if (introduces(msg.kind))
        msg.from = worker->identity;
    msg.params_length = handshake->own_params.length;
    if (is_between_workers(msg.kind))
        msg.proof = uct_transcript_add(&exchange->transcript, &msg, params);

    struct iovec parts[] = {{&msg, sizeof(msg)}, {params, msg.params_length}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = countof(parts)};
    descriptors_t descriptors = {.space = {0}};
    size_t count = 0;
    while (count < UCT_HANDSHAKE_FDS && handshake->sent[count] >= 0)
        count++;
    if (count) {
        descriptors.header.cmsg_len = CMSG_LEN(count * sizeof(int));
        descriptors.header.cmsg_level = SOL_SOCKET;
        descriptors.header.cmsg_type = SCM_RIGHTS;
        memcpy(descriptors.space + CMSG_LEN(0), handshake->sent, count * sizeof(int));
        message.msg_control = &descriptors;
        message.msg_controllen = CMSG_SPACE(count * sizeof(int));
    }

    /* A new socket's buffer has room for all of this at once. */
    int error = ucs_socket_send_message(handshake->socket, &message);
    while (count)
        ucs_fd_close(&handshake->sent[--count]);
    return error == EPIPE ? ECONNRESET : error == EAGAIN ? ENOBUFS : error;
}

void uct_handshake_refuse(int socket, int cause)
{
    uct_handshake_msg_t refusal = {.version = UCT_WIRE_VERSION, .kind = UCT_HANDSHAKE_REFUSED};
    memcpy(refusal.magic, magic, sizeof(magic));
    refusal.cause = cause;
    ucs_socket_send(socket, &refusal, sizeof(refusal));
}

static int keep_descriptors(uct_handshake_t *handshake, struct msghdr *message)
{
    const struct cmsghdr *header = CMSG_FIRSTHDR(message);
    size_t count = 0;
    if (header && header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS)
        count = ucs_min((header->cmsg_len - CMSG_LEN(0)) / sizeof(int), UCT_HANDSHAKE_FDS);
    int error = 0;
    for (size_t i = 0; i < count; i++) {
        int fd;
        memcpy(&fd, CMSG_DATA(header) + i * sizeof(fd), sizeof(fd));
        ucs_fd_close(&handshake->received[i]);
        if ((handshake->received[i] = ucs_fd_track(fd)) < 0)
            error = errno;
    }
    /* The kernel drops those for which the buffer or the process has no room. */
    if (message->msg_flags & MSG_CTRUNC)
        return count == UCT_HANDSHAKE_FDS ? EPROTO : EMFILE;
    return error;
}

/* Reads towards the end of a part that starts `start` bytes into the message. */
static int receive_part(uct_exchange_t *exchange, void *part, size_t start, size_t length)
{
    size_t have = exchange->received_length - start;
    if (have >= length)
        return 0;
    descriptors_t descriptors;
    struct iovec rest = {(char *)part + have, length - have};
    struct msghdr message = {.msg_iov = &rest,
                             .msg_iovlen = 1,
                             .msg_control = &descriptors,
                             .msg_controllen = sizeof(descriptors)};
    ssize_t got = recvmsg(exchange->handshake.socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (got <= 0)
        return !got ? ECONNRESET : errno == EINTR ? EAGAIN : errno;
    int error = keep_descriptors(&exchange->handshake, &message);
    if (error)
        return error;
    exchange->received_length += got;
    return (size_t)got < rest.iov_len ? EAGAIN : 0;
}

int uct_handshake_recv(uct_exchange_t *exchange)
{
    uct_handshake_msg_t *received = &exchange->received;
    int error = receive_part(exchange, received, 0, sizeof(*received));
    if (memcmp(received->magic, magic, ucs_min(exchange->received_length, sizeof(magic))) != 0)
        return EPROTO;
    if (exchange->received_length > sizeof(magic) && received->version != UCT_WIRE_VERSION)
        return EPROTONOSUPPORT;
    exchange->handshake.peer = received->from;
    if (error || received->params_length > UCT_PARAMS_MAX)
        return error ?: EPROTO;
    if (received->kind == UCT_HANDSHAKE_REFUSED)
        return received->cause ? UCT_AT_PEER + received->cause : ESTALE;
    uct_lane_params_t *params = &exchange->handshake.peer_params;
    params->length = received->params_length;
    return receive_part(exchange, params->bytes, sizeof(*received), params->length);
}

int uct_handshake_verify(uct_exchange_t *exchange, uct_handshake_kind_t expected)
{
    const uct_handshake_msg_t *received = &exchange->received;
    ucs_siphash_t proof =
        uct_transcript_add(&exchange->transcript, received, exchange->handshake.peer_params.bytes);
    exchange->received_length = 0;
    bool sound = received->kind == expected && (introduces(expected) || !received->params_length);
    return sound && ucs_siphash_equal(received->proof, proof) ? 0 : EKEYREJECTED;
}

int uct_handshake_recv_extra(uct_exchange_t *exchange, void *extra, size_t length)
{
    return receive_part(exchange, extra,
                        sizeof(uct_handshake_msg_t) + exchange->received.params_length, length);
}

const char *uct_handshake_failure(int error)
{
    switch (error) {
    case EPROTO:
        return "what answers is not Weft, and both ends must run it";
    case EPROTONOSUPPORT:
        return "the peer runs a Weft of another wire version";
    case ESTALE:
        return "another worker answers there";
    case EKEYREJECTED:
        return "what answers cannot prove that it is the peer";
    case ECONNRESET:
        return "it hung up without a handshake, as a peer that is closing or runs UCX would";
    case ETIMEDOUT:
        return "no answer came within WEFT_CONNECT_TIMEOUT: packets are lost on the way, or the "
               "peer is stopped, or it runs UCX";
    case UCT_AT_PEER + EUSERS:
        return "too many connection requests are waiting for the peer's application";
    default:
        break;
    }
    if (error < UCT_AT_PEER)
        return ucs_errno_text(error);
    static __thread char text[UCT_REASON_MAX];
    snprintf(text, sizeof(text), "the peer refused, and says: %s",
             ucs_errno_text(error - UCT_AT_PEER));
    return text;
}

ucs_status_t uct_handshake_status(int error)
{
    if (error == UCT_AT_PEER + EUSERS)
        return UCS_ERR_EXCEEDS_LIMIT;
    ucs_status_t status = ucs_errno_status(error % UCT_AT_PEER);
    return status == UCS_ERR_IO_ERROR ? UCS_ERR_UNREACHABLE : status;
}
