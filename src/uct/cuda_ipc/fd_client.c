#include "uct/cuda_ipc/fd_client.h"

#include "ucs/clock.h"
#include "ucs/containers/list.h"
#include "ucs/sys/host.h"

#include <errno.h>
#include <linux/sockios.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/time.h>
#include <unistd.h>

enum {
    INTERRUPTIONS_MAX = 16
};

/* A line whose question is unread. It is kept because it shows when the owner reads again. */
typedef struct {
    ucs_list_t node;
    uct_cuda_line_t line;
} silence_t;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static ucs_list_t silences = UCS_LIST_INIT(silences);

/* The question is in the owner's queue, or that was too full to take it. */
static bool is_unread(int line)
{
    int bytes;
    return (!ioctl(line, SIOCOUTQ, &bytes) && bytes) ||
           poll(&(struct pollfd){line, POLLOUT, 0}, 1, 0) == 0;
}

static void end_silence(silence_t *silence)
{
    ucs_list_remove(&silence->node);
    ucs_fd_close(&silence->line.fd);
    free(silence);
}

/* UINT64_MAX if it is not silent. */
static uint64_t silent_since(uint64_t server)
{
    uint64_t since = UINT64_MAX;
    pthread_mutex_lock(&lock);
    ucs_list_for_each (silence_t, silence, &silences, node) {
        if (!is_unread(silence->line.fd))
            end_silence(silence);
        else if (silence->line.server == server)
            since = ucs_min(since, silence->line.opened_at);
    }
    pthread_mutex_unlock(&lock);
    return since;
}

void uct_cuda_fd_client_cleanup(void)
{
    pthread_mutex_lock(&lock);
    ucs_list_for_each (silence_t, silence, &silences, node)
        end_silence(silence);
    pthread_mutex_unlock(&lock);
}

static bool connect_to(const uct_cuda_line_t *line, bool is_file)
{
    struct sockaddr_un address;
    socklen_t length = uct_cuda_fd_server_address(line->server, is_file, &address);
    return !connect(line->fd, (struct sockaddr *)&address, length);
}

/* Connects the line, and gives it a name for the answers that the server can see. */
static bool reach(uct_cuda_line_t *line)
{
    /* Binding to the family alone has the kernel choose an abstract one. */
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (connect_to(line, false))
        return !bind(line->fd, (struct sockaddr *)&address, sizeof(address.sun_family));
    uint64_t name;
    if (errno != ECONNREFUSED || !connect_to(line, true) || !ucs_random(&name, sizeof(name)))
        return false;
    socklen_t length = uct_cuda_fd_server_address(name, true, &address);
    if (bind(line->fd, (struct sockaddr *)&address, length))
        return false;
    ucs_socket_file_share(address.sun_path);
    line->file = name;
    return true;
}

uct_cuda_line_t uct_cuda_fd_server_connect(uint64_t server, bool patient)
{
    uint64_t patience = patient ? UCS_SECOND : UCS_SECOND / 10;
    uct_cuda_line_t line = {.fd = -1, .server = server, .opened_at = ucs_now()};
    if (silent_since(server) <= line.opened_at - patience) {
        errno = EAGAIN;
        return line;
    }
    struct timeval timeout = {(time_t)(patience / UCS_SECOND),
                              (suseconds_t)(patience % UCS_SECOND / UCS_MICROSECOND)};
    line.fd = uct_cuda_fd_server_socket();
    if (line.fd >= 0 &&
        (setsockopt(line.fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout)) ||
         setsockopt(line.fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout)) || !reach(&line)))
        ucs_fd_close(&line.fd);
    return line;
}

void uct_cuda_fd_server_hang_up(uct_cuda_line_t *line)
{
    if (line->file) {
        struct sockaddr_un address;
        uct_cuda_fd_server_address(line->file, true, &address);
        unlink(address.sun_path);
    }
    silence_t *silence = line->fd >= 0 && is_unread(line->fd) ? malloc(sizeof(*silence)) : NULL;
    if (!silence) {
        ucs_fd_close(&line->fd);
        return;
    }
    shutdown(line->fd, SHUT_RD); /* a late descriptor would keep its memory alive */
    silence->line = *line;
    pthread_mutex_lock(&lock);
    ucs_list_append(&silences, &silence->node);
    pthread_mutex_unlock(&lock);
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
    uct_cuda_line_t line = uct_cuda_fd_server_connect(server, patient);
    struct msghdr answer = {.msg_iov = &(struct iovec){alive, sizeof(*alive)}, .msg_iovlen = 1};
    ssize_t length = line.fd < 0 ? -1 : ask(line.fd, question, count, &answer);
    int error = length < 0 ? errno : 0;
    uct_cuda_fd_server_hang_up(&line);
    if (length == sizeof(*alive))
        return UCS_OK;
    if (error == EAGAIN || error == EINTR)
        return UCS_ERR_TIMED_OUT;
    return ucs_errno_is_shortage(error) ? UCS_ERR_NO_RESOURCE : UCS_ERR_UNREACHABLE;
}
