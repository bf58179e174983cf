#include "uct/cuda_ipc/fd_server.h"

#include "ucs/log/log.h"
#include "ucs/siphash.h"
#include "ucs/sys/host.h"
#include "ucs/sys/service.h"
#include "uct/cuda_ipc/fd_wire.h"

#include <errno.h>
#include <linux/sockios.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>

typedef struct {
    struct sockaddr_un address;
    socklen_t length;
    int fd; /* at which it asked */
} caller_t;

static void asked(ucs_watch_t *watch, uint32_t events);

/* Taken before the service lock. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static ucs_watch_t by_name = {-1, asked}, by_file = {-1, asked};
static ucs_socket_file_t file;
static _Atomic uint64_t own_name;
static ucs_siphash_t secret; /* it never leaves the process */
static unsigned holders;

static uint64_t proof_of(const uct_cuda_span_t *span)
{
    return ucs_siphash(secret, span, sizeof(*span)).low;
}

static bool is_genuine(const uct_cuda_grant_t *grant)
{
    return grant->proof == proof_of(&grant->span);
}

/* Returns -1 unless the piece is one of those that were granted. */
static int export_granted(const uct_cuda_grant_t *grant, uint64_t address, uct_cuda_span_t *piece)
{
    int fd;
    if (!is_genuine(grant) || address - grant->span.base >= grant->span.size ||
        uct_cuda_piece_export(address, piece, &fd))
        return -1;
    /* Other memory may have been mapped there. This comes last, so that none can slip in after. */
    if (!uct_cuda_span_is_alive(&grant->span))
        ucs_fd_close(&fd);
    return fd;
}

static void hand_out_piece(caller_t *caller, const uct_cuda_question_t *question)
{
    uct_cuda_answer_t answer;
    uct_cuda_answer_init(&answer);
    answer.message.msg_name = &caller->address;
    answer.message.msg_namelen = caller->length;
    int fd = export_granted(question->grants, question->piece, &answer.piece);
    if (fd < 0) {
        answer.piece = (uct_cuda_span_t){0};
        answer.message.msg_controllen = 0;
    } else {
        struct cmsghdr *rights = (struct cmsghdr *)answer.control;
        *rights = (struct cmsghdr){
            .cmsg_len = CMSG_LEN(sizeof(fd)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(CMSG_DATA(rights), &fd, sizeof(fd));
    }
    sendmsg(caller->fd, &answer.message, MSG_DONTWAIT | MSG_NOSIGNAL);
    ucs_fd_close(&fd);
}

static void tell_of_living(const caller_t *caller, const uct_cuda_grant_t *grants, size_t count)
{
    uint64_t alive = 0;
    for (size_t i = 0; i < count; i++)
        if (is_genuine(&grants[i]) && uct_cuda_span_is_alive(&grants[i].span))
            alive |= UCS_BIT(i);
    sendto(caller->fd, &alive, sizeof(alive), MSG_DONTWAIT | MSG_NOSIGNAL,
           (const struct sockaddr *)&caller->address, caller->length);
}

/* Unread answers use up the socket's room, so a stranger is refused in words only if there are
 * none. */
static bool deserves_answer(int fd, const uct_cuda_grant_t *grants, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (is_genuine(&grants[i]))
            return true;
    int unread;
    return !ioctl(fd, SIOCOUTQ, &unread) && !unread;
}

static void answer_one(int fd)
{
    uct_cuda_question_t question;
    caller_t caller = {.length = sizeof(caller.address), .fd = fd};
    ssize_t length = recvfrom(fd, &question, sizeof(question), MSG_DONTWAIT,
                              (struct sockaddr *)&caller.address, &caller.length);
    if (length < (ssize_t)uct_cuda_question_size(1))
        return;
    size_t count = (length - uct_cuda_question_size(0)) / sizeof(uct_cuda_grant_t);
    if (!deserves_answer(fd, question.grants, count))
        return;
    if (question.piece)
        hand_out_piece(&caller, &question);
    else
        tell_of_living(&caller, question.grants, count);
}

static void asked(ucs_watch_t *watch, uint32_t events)
{
    /* Workers must not queue for the service lock behind the driver. */
    ucs_service_unlock();
    pthread_mutex_lock(&lock);
    if (watch->fd >= 0)
        answer_one(watch->fd);
    pthread_mutex_unlock(&lock);
    ucs_service_lock();
}

static bool answer_at(ucs_watch_t *watch, uint64_t name)
{
    struct sockaddr_un address;
    socklen_t length = uct_cuda_fd_server_address(name, watch == &by_file, &address);
    watch->fd = uct_cuda_fd_server_socket();
    bool bound = watch->fd >= 0 && !bind(watch->fd, (struct sockaddr *)&address, length);
    if (bound && watch == &by_file) {
        ucs_socket_file_own(&file, address.sun_path);
        ucs_socket_file_share(file.path);
    }
    if (!bound || !ucs_service_watch(watch, EPOLLIN))
        ucs_fd_close(&watch->fd);
    return watch->fd >= 0;
}

static void stop_answering(ucs_watch_t *watch)
{
    ucs_service_unwatch(watch);
    ucs_fd_close(&watch->fd);
}

static void start_answering(void)
{
    static bool told;
    uint64_t name;
    if (!ucs_random(&name, sizeof(name)) || !ucs_random(&secret, sizeof(secret))) {
        if (!told)
            ucs_error("cuda_ipc cannot share cuMemCreate memory: %s", ucs_errno_text(errno));
        told = true;
        return;
    }
    ucs_service_lock();
    if (answer_at(&by_name, name)) {
        answer_at(&by_file, name);
        own_name = name;
    }
    ucs_service_unlock();
}

uct_cuda_pass_t uct_cuda_fd_server_grant(const uct_cuda_span_t *span)
{
    pthread_mutex_lock(&lock);
    if (!own_name && holders)
        start_answering();
    uct_cuda_pass_t pass = {own_name, own_name ? proof_of(span) : 0};
    pthread_mutex_unlock(&lock);
    return pass;
}

uint64_t uct_cuda_fd_server_name(void)
{
    return atomic_load_explicit(&own_name, memory_order_relaxed);
}

void uct_cuda_fd_server_hold(void)
{
    pthread_mutex_lock(&lock);
    holders++;
    pthread_mutex_unlock(&lock);
}

void uct_cuda_fd_server_release(void)
{
    pthread_mutex_lock(&lock);
    if (--holders == 0) {
        own_name = 0;
        ucs_service_lock();
        stop_answering(&by_name);
        stop_answering(&by_file);
        ucs_socket_file_remove(&file);
        ucs_service_unlock();
    }
    pthread_mutex_unlock(&lock);
}
