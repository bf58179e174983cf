#include "uct/cuda_ipc/fd_client.h"

#include <errno.h>
#include <sys/time.h>

static const struct timeval long_timeout = {.tv_sec = 1}, short_timeout = {.tv_usec = 100000};

enum {
    INTERRUPTIONS_MAX = 16
};

int uct_cuda_fd_server_connect(uint64_t server, bool patient)
{
    const struct timeval *timeout = patient ? &long_timeout : &short_timeout;
    struct sockaddr_un address;
    socklen_t length = uct_cuda_fd_server_address(server, &address);
    int line = uct_cuda_fd_server_socket();
    /* Binding to the family alone has the kernel choose a name for the answers. */
    if (line >= 0 && (bind(line, (struct sockaddr *)&address, sizeof(address.sun_family)) ||
                      setsockopt(line, SOL_SOCKET, SO_RCVTIMEO, timeout, sizeof(*timeout)) ||
                      setsockopt(line, SOL_SOCKET, SO_SNDTIMEO, timeout, sizeof(*timeout)) ||
                      connect(line, (struct sockaddr *)&address, length)))
        ucs_fd_close(&line);
    return line;
}

/* Returns the answer's length, or -1 with errno. */
static ssize_t ask(int line, const uct_cuda_question_t *question, size_t grants,
                   struct msghdr *answer)
{
    if (send(line, question, uct_cuda_question_size(grants), MSG_NOSIGNAL) < 0)
        return -1;
    ssize_t length;
    unsigned interruptions = 0;
    while ((length = recvmsg(line, answer, MSG_CMSG_CLOEXEC)) < 0)
        if (errno != EINTR || ++interruptions == INTERRUPTIONS_MAX)
            return -1;
    return length;
}

int uct_cuda_fd_server_fetch(int line, const uct_cuda_grant_t *grant, uint64_t address,
                             uct_cuda_span_t *piece)
{
    uct_cuda_answer_t answer;
    uct_cuda_answer_init(&answer);
    ssize_t length = ask(line, &(uct_cuda_question_t){address, {*grant}}, 1, &answer.message);
    if (length < 0)
        return -1;

    int fd = -1;
    const struct cmsghdr *rights = CMSG_FIRSTHDR(&answer.message);
    if (rights && rights->cmsg_type == SCM_RIGHTS && rights->cmsg_len >= CMSG_LEN(sizeof(fd))) {
        memcpy(&fd, CMSG_DATA(rights), sizeof(fd));
        fd = ucs_fd_track(fd);
    }
    if (length != sizeof(*piece))
        ucs_fd_close(&fd);
    *piece = answer.piece;
    return fd;
}

ucs_status_t uct_cuda_fd_server_check(uint64_t server, bool patient,
                                      const uct_cuda_question_t *question, size_t count,
                                      uint64_t *alive)
{
    int line = uct_cuda_fd_server_connect(server, patient);
    if (line < 0)
        return UCS_ERR_UNREACHABLE;
    struct msghdr answer = {.msg_iov = &(struct iovec){alive, sizeof(*alive)}, .msg_iovlen = 1};
    ssize_t length = ask(line, question, count, &answer);
    ucs_fd_close(&line);
    if (length == sizeof(*alive))
        return UCS_OK;
    return length < 0 && errno == EAGAIN ? UCS_ERR_TIMED_OUT : UCS_ERR_UNREACHABLE;
}
