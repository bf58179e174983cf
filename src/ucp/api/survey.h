/* Answering weft_info's questions about a running process. ucp/survey.h has the format. */
#pragma once

#include "ucp/core/worker.h"

/* survey_socket.c: the process listens for as long as it has a worker. Failing to is no error. */
void ucp_survey_join(const ucp_worker_t *worker);
void ucp_survey_leave(void);

/* survey.c: writes a survey into the first `size` bytes of a file. Safe on any thread. */
void ucp_survey_write(int file, size_t size);
