#include "ucp/transfer/line.h"

#include "ucp/transfer/transfer.h"

void ucp_line_init(ucp_line_t *line)
{
    ucs_list_init(&line->node);
    ucs_list_init(&line->transfers);
}

static ucp_transfer_t *first_in(const ucp_line_t *line)
{
    return ucs_list_empty(&line->transfers)
               ? NULL
               : ucs_list_first(&line->transfers, ucp_transfer_t, node);
}

static void open_at(ucp_line_t *line, uint64_t time)
{
    line->opens_at = time;
    const ucp_transfer_t *first = first_in(line);
    if (!first || time == UCP_LINE_SHUT)
        return;
    ucp_worker_t *worker = first->peer->worker;
    if (!ucs_list_linked(&line->node))
        ucs_list_append(&worker->bulk->lines, &line->node);
    ucp_poller_add(worker, &worker->bulk->poller);
    ucp_transfer_page(first);
}

void ucp_line_join(ucp_line_t *line, ucp_transfer_t *transfer, uint64_t opens_at)
{
    ucs_list_unlink(&transfer->node);
    ucs_list_append(&line->transfers, &transfer->node);
    open_at(line, opens_at);
}

void ucp_line_open(ucp_line_t *line)
{
    open_at(line, 0);
}

/* Each line gets a step, as each has a peer or a device of its own to keep busy. */
size_t ucp_lines_progress(ucp_worker_t *worker)
{
    size_t all_work = 0;
    uint64_t now = ucs_now();
    ucs_list_for_each (ucp_line_t, line, &worker->bulk->lines, node) {
        size_t work = 0;
        line->is_served = true;
        while (work < UCP_STEP && line->opens_at <= now && first_in(line))
            work += ucp_transfer_run(first_in(line));
        line->is_served = false;
        if (line->opens_at == UCP_LINE_SHUT || !first_in(line))
            ucs_list_remove(&line->node);
        all_work += work;
    }
    return all_work;
}
