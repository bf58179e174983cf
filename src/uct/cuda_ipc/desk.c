#include "uct/cuda_ipc/desk.h"

#include "ucs/fd.h"
#include "ucs/host.h"
#include "ucs/log.h"
#include "ucs/service.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdalign.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/un.h>

/* Only a peer that is stopped takes this long. */
static const struct timeval answer_timeout = {.tv_sec = 1};

typedef struct {
    uint64_t secret, address;
} question_t;

/* A piece with its descriptor, or with neither a size nor one. */
typedef struct {
    uct_cuda_span_t piece;
    struct iovec body;
    alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    struct msghdr message;
} answer_t;

static void answer_init(answer_t *answer)
{
    *answer = (answer_t){.body = {&answer->piece, sizeof(answer->piece)},
                         .message = {.msg_iov = &answer->body,
                                     .msg_iovlen = 1,
                                     .msg_control = answer->control,
                                     .msg_controllen = sizeof(answer->control)}};
}

static int open_socket(void)
{
    return ucs_fd_track(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
}

static socklen_t address_of(const uct_cuda_desk_t *desk, struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    return offsetof(struct sockaddr_un, sun_path) + 1 +
           snprintf(address->sun_path + 1, sizeof(address->sun_path) - 1, "weft-cuda-%016" PRIx64,
                    desk->name);
}

/* Answering. */

static void asked(ucs_watch_t *unused, uint32_t events);

/* Taken before the service lock. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static ucs_watch_t watch = {.fd = -1, .ready = asked};
static uct_cuda_desk_t own;
static unsigned holders;

static void answer_one(void)
{
    question_t question;
    struct sockaddr_un caller;
    socklen_t caller_length = sizeof(caller);
    if (recvfrom(watch.fd, &question, sizeof(question), MSG_DONTWAIT | MSG_TRUNC,
                 (struct sockaddr *)&caller, &caller_length) != sizeof(question) ||
        question.secret != own.secret)
        return;

    answer_t answer;
    answer_init(&answer);
    answer.message.msg_name = &caller;
    answer.message.msg_namelen = caller_length;
    int fd = -1;
    if (uct_cuda_piece_export(question.address, &answer.piece, &fd)) {
        answer.piece.size = answer.message.msg_controllen = 0;
    } else {
        struct cmsghdr *rights = (struct cmsghdr *)answer.control;
        *rights = (struct cmsghdr){
            .cmsg_len = CMSG_LEN(sizeof(fd)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(CMSG_DATA(rights), &fd, sizeof(fd));
    }
    sendmsg(watch.fd, &answer.message, MSG_DONTWAIT | MSG_NOSIGNAL);
    ucs_fd_close(&fd);
}

static void asked(ucs_watch_t *unused, uint32_t events)
{
    /* Workers must not queue for the service lock behind the driver. */
    ucs_service_unlock();
    pthread_mutex_lock(&lock);
    if (watch.fd >= 0)
        answer_one();
    pthread_mutex_unlock(&lock);
    ucs_service_lock();
}

static void start_answering(void)
{
    static bool told;
    if (!ucs_random(&own, sizeof(own))) {
        if (!told)
            ucs_error("cuda_ipc cannot share cuMemCreate memory: %s", ucs_errno_text(errno));
        told = true;
        return;
    }
    struct sockaddr_un address;
    socklen_t length = address_of(&own, &address);
    ucs_service_lock();
    if ((watch.fd = open_socket()) >= 0 && (bind(watch.fd, (struct sockaddr *)&address, length) ||
                                            !ucs_service_watch(&watch, EPOLLIN)))
        ucs_fd_close(&watch.fd);
    ucs_service_unlock();
}

CUresult uct_cuda_desk_open(uct_cuda_desk_t *desk)
{
    pthread_mutex_lock(&lock);
    if (watch.fd < 0 && holders)
        start_answering();
    CUresult result = watch.fd < 0 ? CUDA_ERROR_OPERATING_SYSTEM : CUDA_SUCCESS;
    *desk = own;
    pthread_mutex_unlock(&lock);
    return result;
}

void uct_cuda_desk_hold(void)
{
    pthread_mutex_lock(&lock);
    holders++;
    pthread_mutex_unlock(&lock);
}

void uct_cuda_desk_release(void)
{
    pthread_mutex_lock(&lock);
    if (--holders == 0) {
        ucs_service_lock();
        ucs_service_unwatch(&watch);
        ucs_fd_close(&watch.fd);
        ucs_service_unlock();
    }
    pthread_mutex_unlock(&lock);
}

/* Asking. */

static int call(const uct_cuda_desk_t *desk)
{
    struct sockaddr_un address;
    socklen_t length = address_of(desk, &address);
    int line = open_socket();
    /* Binding to the family alone has the kernel choose a name for the answers. */
    if (line >= 0 &&
        (bind(line, (struct sockaddr *)&address, sizeof(address.sun_family)) ||
         setsockopt(line, SOL_SOCKET, SO_RCVTIMEO, &answer_timeout, sizeof(answer_timeout)) ||
         setsockopt(line, SOL_SOCKET, SO_SNDTIMEO, &answer_timeout, sizeof(answer_timeout)) ||
         connect(line, (struct sockaddr *)&address, length)))
        ucs_fd_close(&line);
    return line;
}

/* Returns the piece's descriptor, or -1. */
static int ask(int line, question_t question, uct_cuda_span_t *piece)
{
    enum {
        INTERRUPTIONS_MAX = 16
    };
    if (send(line, &question, sizeof(question), MSG_NOSIGNAL) < 0)
        return -1;
    answer_t answer;
    answer_init(&answer);
    ssize_t length;
    unsigned interruptions = 0;
    while ((length = recvmsg(line, &answer.message, MSG_CMSG_CLOEXEC)) < 0)
        if (errno != EINTR || ++interruptions == INTERRUPTIONS_MAX)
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

static CUresult map_piece(int fd, CUdeviceptr address, size_t size)
{
    CUmemGenericAllocationHandle handle;
    CUresult result = cuMemImportFromShareableHandle(&handle, (void *)(uintptr_t)fd,
                                                     CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    if (result)
        return result;
    result = cuMemMap(address, size, 0, handle, 0);
    cuMemRelease(handle); /* the mapping keeps it */
    return result;
}

/* Extends `mapped` piece by piece, until it should be the span. */
static CUresult map_pieces(const uct_cuda_desk_t *desk, const uct_cuda_span_t *span,
                           CUdeviceptr address, uct_cuda_span_t *mapped)
{
    int line = call(desk);
    CUresult result = line < 0 ? CUDA_ERROR_OPERATING_SYSTEM : CUDA_SUCCESS;
    while (!result && mapped->size < span->size) {
        uct_cuda_span_t piece;
        uint64_t next = span->base + mapped->size;
        int fd = ask(line, (question_t){desk->secret, next}, &piece);
        if (fd < 0)
            result = CUDA_ERROR_OPERATING_SYSTEM;
        else if (piece.base != next || !piece.size || piece.size > span->size - mapped->size)
            result = CUDA_ERROR_INVALID_VALUE;
        else if (!(result = map_piece(fd, address + mapped->size, piece.size)))
            uct_cuda_span_extend(mapped, &piece);
        ucs_fd_close(&fd);
    }
    ucs_fd_close(&line);
    /* The peer may have mapped other memory there since it made the key. */
    return result ?: mapped->id == span->id ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult uct_cuda_desk_map(const uct_cuda_desk_t *desk, const uct_cuda_span_t *span,
                           CUdevice device, CUdeviceptr *address)
{
    CUresult result = cuMemAddressReserve(address, span->size, 0, 0, 0);
    if (result)
        return result;
    uct_cuda_span_t mapped = {.base = span->base};
    CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, device},
                              CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    result = map_pieces(desk, span, *address, &mapped)
                 ?: cuMemSetAccess(*address, span->size, &access, 1);
    if (result && mapped.size)
        cuMemUnmap(*address, mapped.size);
    if (result)
        cuMemAddressFree(*address, span->size);
    return result;
}

void uct_cuda_desk_unmap(CUdeviceptr address, size_t size)
{
    uct_cuda_visit_t visit;
    uct_cuda_relax(&visit);
    cuMemUnmap(address, size);
    cuMemAddressFree(address, size);
    uct_cuda_restore(&visit);
}
