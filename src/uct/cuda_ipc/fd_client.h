/* Asking a peer's descriptor server. Each question waits a bounded time for the answer.
 * An owner that has left one unread for that long is not waited for again until it reads. */
#pragma once

#include "uct/cuda_ipc/fd_wire.h"

typedef struct {
    int fd; /* or -1, with errno */
    uint64_t server, opened_at;
    uint64_t file; /* its own name in the shared folder, or zero */
} uct_cuda_line_t;

/* Only a peer that is stopped outlasts a `patient` line. */
uct_cuda_line_t uct_cuda_fd_server_connect(uint64_t server, bool patient);
void uct_cuda_fd_server_hang_up(uct_cuda_line_t *line);

/* Returns the descriptor of the piece at an address, or -1. */
int uct_cuda_fd_server_fetch(int line, const uct_cuda_grant_t *grant, uint64_t address,
                             uct_cuda_span_t *piece);

/* Sets a bit in `alive` for each of the question's grants whose memory is still allocated. Returns
 * UCS_ERR_UNREACHABLE if there is no such server, UCS_ERR_TIMED_OUT if the peer is stopped, and
 * UCS_ERR_NO_RESOURCE if we lack the means to ask. */
ucs_status_t uct_cuda_fd_server_check(uint64_t server, bool patient,
                                      const uct_cuda_question_t *question, size_t count,
                                      uint64_t *alive);

/* Closes what is kept for silent owners. */
void uct_cuda_fd_client_cleanup(void);
