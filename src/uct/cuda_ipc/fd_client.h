/* Asking a peer's descriptor server. Each question waits a bounded time for the answer. */
#pragma once

#include "uct/cuda_ipc/fd_wire.h"

/* Returns a socket on which to ask, or -1. Only a peer that is stopped outlasts a `patient` one. */
int uct_cuda_fd_server_connect(uint64_t server, bool patient);

/* Returns the descriptor of the piece at an address, or -1. */
int uct_cuda_fd_server_fetch(int line, const uct_cuda_grant_t *grant, uint64_t address,
                             uct_cuda_span_t *piece);

/* Sets a bit in `alive` for each of the question's grants whose memory is still allocated. Returns
 * UCS_ERR_TIMED_OUT if the peer is stopped, and UCS_ERR_UNREACHABLE if it cannot be asked. */
ucs_status_t uct_cuda_fd_server_check(uint64_t server, bool patient,
                                      const uct_cuda_question_t *question, size_t count,
                                      uint64_t *alive);
