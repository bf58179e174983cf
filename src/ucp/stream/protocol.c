/* How streams join the core. */
#include "ucp/stream/stream.h"

static void open_worker(ucp_worker_t *worker, void *state)
{
    worker->stream = state;
    ucs_list_init(&worker->stream->held);
    ucs_list_init(&worker->stream->ready);
}

static void close_worker(ucp_worker_t *worker)
{
    ucp_stream_discard_data(&worker->stream->held);
}

static void resume_ep(ucp_ep_t *ep)
{
    ucp_stream_resume_writing(ep);
    ucp_stream_resume_reading(ep);
}

const ucp_protocol_ops_t ucp_stream_ops = {
    .records =
        {
            [UCP_RECORD_STREAM] = {sizeof(ucp_channel_t), ucp_stream_arrived, ucp_stream_place},
            [UCP_RECORD_STREAM_ASK] = {sizeof(ucp_credit_note_t), ucp_stream_asked, NULL},
            [UCP_RECORD_STREAM_GRANT] = {sizeof(ucp_credit_note_t), ucp_stream_granted, NULL},
        },
    .worker_size = sizeof(ucp_stream_worker_t),
    .open = open_worker,
    .close = close_worker,
    .resume_ep = resume_ep,
    .fail_ep = ucp_stream_abort,
    .free_ep = ucp_stream_destroy,
    .cancel = ucp_stream_cancel,
};
