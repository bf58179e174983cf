/* The socket at which the service thread takes requests for a survey. A reader brings the memory
 * for its answer, so nothing is kept for one that is slow. */
#include "ucp/api/survey.h"

#include "ucs/sys/socket.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdalign.h>
#include <sys/epoll.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

/* After this much work for readers, the thread takes none for four times as long. */
#define WORK_BEFORE_PAUSE (2 * UCS_MILLISECOND)

/* Only a shortage fails an accept, and the connection that stays would make us spin. */
#define SHORTAGE_PAUSE (100 * UCS_MILLISECOND)

enum {
    OVERFLOW_UID = 65534
};

/* All under the service lock. */
static struct {
    unsigned workers, fork_generation;
    ucs_watch_t listener;
    ucs_watch_t reader; /* that has yet to send its request. The next takes its place. */
    ucs_timer_t pause;
    uint64_t work;
} server;

static void hang_up(ucs_watch_t *watch)
{
    ucs_service_unwatch(watch);
    ucs_fd_close(&watch->fd);
}

static void pause_for(uint64_t time)
{
    ucs_service_unwatch(&server.listener);
    ucs_service_schedule(&server.pause, ucs_after(time));
    server.work = 0;
}

static void resume(ucs_timer_t *timer)
{
    if (!ucs_service_watch(&server.listener, EPOLLIN))
        pause_for(SHORTAGE_PAUSE);
}

static void book_work(uint64_t since)
{
    server.work += ucs_now() - since;
    if (server.work >= WORK_BEFORE_PAUSE && server.listener.fd >= 0)
        pause_for(4 * server.work);
}

/* In a user namespace, every user whom it does not map appears as the overflow one. */
static bool maps_every_user(void)
{
    char map[64] = "";
    return ucs_read_file("/proc/self/uid_map", map, sizeof(map) - 1) > 0 &&
           strstr(map, "4294967295");
}

static bool is_same_user(int socket)
{
    struct ucred reader;
    return !getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &reader, &(socklen_t){sizeof(reader)}) &&
           reader.uid == geteuid() && (reader.uid != OVERFLOW_UID || maps_every_user());
}

static int receive_file(int socket)
{
    /* With room for exactly one descriptor, the kernel drops any others. */
    alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    struct msghdr message = {.msg_iov = &(struct iovec){&(char){0}, 1},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = CMSG_LEN(sizeof(int))};
    if (recvmsg(socket, &message, MSG_CMSG_CLOEXEC) <= 0)
        return -1;
    const struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
    int file = -1;
    if (rights && rights->cmsg_type == SCM_RIGHTS && rights->cmsg_len == CMSG_LEN(sizeof(file)))
        memcpy(&file, CMSG_DATA(rights), sizeof(file));
    return ucs_fd_track(file);
}

/* Only memory can be sealed, so a write cannot block. Nor may it allocate on our account. */
static size_t room_in(int file)
{
    struct stat status;
    int seals = fcntl(file, F_GET_SEALS);
    if (seals < 0 || !(seals & F_SEAL_GROW) || fstat(file, &status) ||
        status.st_blocks * 512 < status.st_size)
        return 0;
    return ucs_min(status.st_size, UCP_SURVEY_SIZE_MAX);
}

static void answer(ucs_watch_t *reader, uint32_t events)
{
    uint64_t start = ucs_now();
    int socket = reader->fd;
    ucs_service_unwatch(reader);
    reader->fd = -1;

    ucs_service_unlock(); /* workers must not wait for this */
    int file = receive_file(socket);
    size_t room = file < 0 ? 0 : room_in(file);
    if (room >= sizeof(ucp_survey_header_t))
        ucp_survey_write(file, room);
    ucs_fd_close(&file);
    ucs_fd_close(&socket);
    ucs_service_lock();
    book_work(start);
}

static void admit(ucs_watch_t *listener, uint32_t events)
{
    uint64_t start = ucs_now();
    int socket = ucs_fd_track(accept4(listener->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (socket < 0) {
        pause_for(SHORTAGE_PAUSE);
        return;
    }
    if (is_same_user(socket)) {
        hang_up(&server.reader);
        server.reader.fd = socket;
        if (!ucs_service_watch(&server.reader, EPOLLIN))
            hang_up(&server.reader);
    } else {
        ucs_fd_close(&socket);
    }
    book_work(start);
}

static void start_listening(uint64_t name)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    socklen_t length = offsetof(struct sockaddr_un, sun_path) + 1 +
                       snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1,
                                UCP_SURVEY_SOCKET "%016" PRIx64, name);
    int fd = server.listener.fd = ucs_socket_open(AF_UNIX);
    if (fd >= 0 && !bind(fd, (struct sockaddr *)&address, length) && !listen(fd, SOMAXCONN) &&
        ucs_service_watch(&server.listener, EPOLLIN))
        return;
    ucs_diag("weft_info cannot watch this process: %s", ucs_errno_text(errno));
    ucs_fd_close(&server.listener.fd);
}

void ucp_survey_join(const ucp_worker_t *worker)
{
    ucs_service_lock();
    if (!server.workers || server.fork_generation != ucs_fork_generation()) {
        server = (typeof(server)){.fork_generation = ucs_fork_generation(),
                                  .listener = {-1, admit},
                                  .reader = {-1, answer}};
        ucs_timer_init(&server.pause, resume);
        start_listening(worker->uct.identity.worker);
    }
    server.workers++;
    ucs_service_unlock();
}

void ucp_survey_leave(void)
{
    ucs_service_lock();
    if (--server.workers == 0) {
        ucs_service_cancel(&server.pause);
        hang_up(&server.listener);
        hang_up(&server.reader);
    }
    ucs_service_unlock();
}
