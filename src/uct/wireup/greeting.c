#include "uct/wireup/greeting.h"

#include "ucs/sys/fd.h"
#include "ucs/sys/socket.h"

#include <errno.h>

static const char magic[] = {'\x89', 'W', 'e', 'f', 't', '\r', '\n', '\x1a'};

typedef union {
    struct cmsghdr header;
    char space[CMSG_SPACE(UCT_GREETING_FDS * sizeof(int))];
} descriptors_t;

void uct_conversation_init(uct_conversation_t *conversation, int socket)
{
    *conversation = (uct_conversation_t){.handshake.socket = socket};
    for (int i = 0; i < UCT_GREETING_FDS; i++)
        conversation->handshake.sent[i] = conversation->handshake.received[i] = -1;
}

void uct_handshake_close(uct_handshake_t *handshake)
{
    if (handshake->draft)
        handshake->draft->discard(handshake->draft);
    handshake->draft = NULL;
    ucs_fd_close(&handshake->socket);
    for (int i = 0; i < UCT_GREETING_FDS; i++) {
        ucs_fd_close(&handshake->sent[i]);
        ucs_fd_close(&handshake->received[i]);
    }
}

static bool is_between_workers(uct_greeting_kind_t kind)
{
    return kind >= UCT_GREETING_HELLO && kind <= UCT_GREETING_WELCOME;
}

/* The others go to a party of which nothing is known. A client has chosen its listener. */
static bool introduces(uct_greeting_kind_t kind)
{
    return kind == UCT_GREETING_REQUEST || kind == UCT_GREETING_WELCOME ||
           kind == UCT_GREETING_CALL;
}

int uct_greeting_say(const uct_worker_t *worker, uct_conversation_t *conversation,
                     uct_greeting_t greeting)
{
    uct_handshake_t *handshake = &conversation->handshake;
    uint8_t *params = handshake->own_params.bytes;
    memcpy(greeting.magic, magic, sizeof(magic));
    greeting.version = UCT_WIRE_VERSION;
    if (introduces(greeting.kind))
        greeting.from = worker->identity;
    greeting.params_length = handshake->own_params.length;
    if (is_between_workers(greeting.kind))
        greeting.proof = uct_transcript_add(&conversation->transcript, &greeting, params);

    struct iovec parts[] = {{&greeting, sizeof(greeting)}, {params, greeting.params_length}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = countof(parts)};
    descriptors_t descriptors = {.space = {0}};
    size_t count = 0;
    while (count < UCT_GREETING_FDS && handshake->sent[count] >= 0)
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

void uct_greeting_refuse(int socket, int cause)
{
    uct_greeting_t refusal = {.version = UCT_WIRE_VERSION, .kind = UCT_GREETING_REFUSED};
    memcpy(refusal.magic, magic, sizeof(magic));
    refusal.cause = cause;
    ucs_socket_send(socket, &refusal, sizeof(refusal));
}

static int keep_descriptors(uct_handshake_t *handshake, struct msghdr *message)
{
    const struct cmsghdr *header = CMSG_FIRSTHDR(message);
    size_t count = 0;
    if (header && header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS)
        count = ucs_min((header->cmsg_len - CMSG_LEN(0)) / sizeof(int), UCT_GREETING_FDS);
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
        return count == UCT_GREETING_FDS ? EPROTO : EMFILE;
    return error;
}

/* Reads towards the end of a part that starts `start` bytes into the conversation. */
static int hear_part(uct_conversation_t *conversation, void *part, size_t start, size_t length)
{
    size_t have = conversation->heard_length - start;
    if (have >= length)
        return 0;
    descriptors_t descriptors;
    struct iovec rest = {(char *)part + have, length - have};
    struct msghdr message = {.msg_iov = &rest,
                             .msg_iovlen = 1,
                             .msg_control = &descriptors,
                             .msg_controllen = sizeof(descriptors)};
    ssize_t got =
        recvmsg(conversation->handshake.socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (got <= 0)
        return !got ? ECONNRESET : errno == EINTR ? EAGAIN : errno;
    int error = keep_descriptors(&conversation->handshake, &message);
    if (error)
        return error;
    conversation->heard_length += got;
    return (size_t)got < rest.iov_len ? EAGAIN : 0;
}

int uct_greeting_hear(uct_conversation_t *conversation)
{
    uct_greeting_t *heard = &conversation->heard;
    int error = hear_part(conversation, heard, 0, sizeof(*heard));
    if (memcmp(heard->magic, magic, ucs_min(conversation->heard_length, sizeof(magic))) != 0)
        return EPROTO;
    if (conversation->heard_length > sizeof(magic) && heard->version != UCT_WIRE_VERSION)
        return EPROTONOSUPPORT;
    conversation->handshake.peer = heard->from;
    if (error || heard->params_length > UCT_PARAMS_MAX)
        return error ?: EPROTO;
    if (heard->kind == UCT_GREETING_REFUSED)
        return heard->cause ? UCT_AT_PEER + heard->cause : ESTALE;
    uct_lane_params_t *params = &conversation->handshake.peer_params;
    params->length = heard->params_length;
    return hear_part(conversation, params->bytes, sizeof(*heard), params->length);
}

int uct_greeting_verify(uct_conversation_t *conversation, uct_greeting_kind_t expected)
{
    const uct_greeting_t *heard = &conversation->heard;
    ucs_siphash_t proof = uct_transcript_add(&conversation->transcript, heard,
                                             conversation->handshake.peer_params.bytes);
    conversation->heard_length = 0;
    bool sound = heard->kind == expected && (introduces(expected) || !heard->params_length);
    return sound && ucs_siphash_equal(heard->proof, proof) ? 0 : EKEYREJECTED;
}

int uct_greeting_hear_extra(uct_conversation_t *conversation, void *extra, size_t length)
{
    return hear_part(conversation, extra,
                     sizeof(uct_greeting_t) + conversation->heard.params_length, length);
}

const char *uct_greeting_failure(int error)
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
        return "it hung up without a greeting, as a peer that is closing or runs UCX would";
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

ucs_status_t uct_greeting_status(int error)
{
    if (error == UCT_AT_PEER + EUSERS)
        return UCS_ERR_EXCEEDS_LIMIT;
    ucs_status_t status = ucs_errno_status(error % UCT_AT_PEER);
    return status == UCS_ERR_IO_ERROR ? UCS_ERR_UNREACHABLE : status;
}
