/* The datagrams that pass between a descriptor server and its clients. */
#pragma once

#include "ucs/sys/fd.h"
#include "ucs/sys/socket_file.h"
#include "uct/cuda_ipc/span.h"

#include <inttypes.h>
#include <stdalign.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

enum {
    UCT_CUDA_GRANTS_MAX = 64
};

typedef struct {
    uct_cuda_span_t span;
    uint64_t proof;
} uct_cuda_grant_t;

/* Only the grants that are used travel. */
typedef struct {
    /* An address in the one span, whose piece is wanted. Zero asks which spans are still allocated,
     * and is answered by a word with a bit for each. */
    uint64_t piece;
    uct_cuda_grant_t grants[UCT_CUDA_GRANTS_MAX];
} uct_cuda_question_t;

static inline size_t uct_cuda_question_size(size_t grants)
{
    return offsetof(uct_cuda_question_t, grants) + grants * sizeof(uct_cuda_grant_t);
}

/* A piece with its descriptor, or with neither a size nor one. */
typedef struct {
    uct_cuda_span_t piece;
    struct iovec body;
    alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    struct msghdr message;
} uct_cuda_answer_t;

static inline void uct_cuda_answer_init(uct_cuda_answer_t *answer)
{
    *answer = (uct_cuda_answer_t){.body = {&answer->piece, sizeof(answer->piece)},
                                  .message = {.msg_iov = &answer->body,
                                              .msg_iovlen = 1,
                                              .msg_control = answer->control,
                                              .msg_controllen = sizeof(answer->control)}};
}

static inline int uct_cuda_fd_server_socket(void)
{
    return ucs_fd_track(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
}

/* A server has an abstract name, and for other network namespaces, a file in the shared folder. */
static inline socklen_t uct_cuda_fd_server_address(uint64_t name, bool is_file,
                                                   struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    int length = snprintf(address->sun_path, sizeof(address->sun_path), "%s/weft-cuda-%016" PRIx64,
                          is_file ? UCS_SHARED_FOLDER : "", name);
    if (!is_file)
        address->sun_path[0] = '\0';
    return offsetof(struct sockaddr_un, sun_path) + length;
}
