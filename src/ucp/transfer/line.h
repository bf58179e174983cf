/* Transfers that wait for staging memory. Only the first in a line is tried, so that a long line
 * costs a poll no more than a short one. */
#pragma once

#include "ucp/types.h"
#include "ucs/containers/list.h"

/* For a line that nothing but ucp_line_open() opens. */
#define UCP_LINE_SHUT UINT64_MAX

typedef struct {
    ucs_list_t node; /* among the worker's, unless it is shut or empty */
    ucs_list_t transfers;
    uint64_t opens_at;
    bool is_served; /* its first is running */
} ucp_line_t;

void ucp_line_init(ucp_line_t *line);

/* Puts a transfer last, and has the line wait until that time. */
void ucp_line_join(ucp_line_t *line, ucp_transfer_t *transfer, uint64_t opens_at);

/* Has progress run its transfers in turn, until one must join it again. */
void ucp_line_open(ucp_line_t *line);

static inline bool ucp_line_would_be_jumped(const ucp_line_t *line)
{
    return !ucs_list_empty(&line->transfers) && !line->is_served;
}

/* Returns about how many bytes the CPU copied. */
size_t ucp_lines_progress(ucp_worker_t *worker);
