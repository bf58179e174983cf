/* An iface's own stream in one CUDA context. Work on it is counted in tickets: the stream
 * writes each ticket's number to host memory as it passes, so polling takes no driver call. */
#pragma once

#include "uct/cuda/allocation.h"
#include "uct/cuda/gate.h"
#include "uct/cuda/piece.h"
#include "uct/cuda/pinned.h"
#include "uct/worker.h"

#define UCT_CUDA_WORKSPACE_SIZE (128 * UCS_KIB)

/* The part of a stream that the GPU reads and writes. */
typedef struct {
    uct_cuda_piece_t ring[UCT_CUDA_RING_PIECES]; /* a ticket is also a place here */
    char workspace[UCT_CUDA_WORKSPACE_SIZE];     /* the transport's */
    _Atomic uint32_t passed;
} uct_cuda_board_t;

/* A place in a list of segments. */
typedef struct {
    size_t segment, offset;
} uct_cuda_cursor_t;

typedef struct {
    ucs_list_t node; /* in the iface's streams */
    unsigned long long context_id;
    uct_cuda_gate_t *gate;
    CUstream handle;
    uct_cuda_pinned_t pinned;
    uct_cuda_board_t *board;

    ucs_list_t queued;  /* copies that the transport has yet to start */
    ucs_list_t flying;  /* started copies, oldest first */
    uint32_t issued;    /* the last ticket */
    uint64_t issued_at; /* and its time */
    unsigned patience;  /* polls left before the driver is asked about the stream */
    bool unmarked;      /* the stream refused to write a ticket, so only asking will do */
    ucs_status_t status;

    /* See batch.c. */
    CUfunction kernel;                  /* null if the context has none */
    uct_cuda_cursor_t cursor;           /* how much of the first queued copy has started */
    unsigned gathered, gathered_before; /* since the last launch: now, and at the last look */
    uint64_t gather_until;

    uct_copy_t alarm; /* a marker for a sleeping worker, which is set while it has `done` */
} uct_cuda_stream_t;

/* The words of uct_copy_t.scratch. */
enum {
    UCT_CUDA_ROUTE = 0, /* these two while it is queued: see iface.h */
    UCT_CUDA_SHIFT = 1,
    UCT_CUDA_TICKET = 0, /* once it is flying */
    UCT_CUDA_STATUS = 1, /* an error, if it could not be started */
    UCT_CUDA_OWN = 2     /* the transport's */
};

CUresult uct_cuda_stream_open(uct_cuda_stream_t *stream, const uct_cuda_allocation_t *memory);

/* Waits for the stream. Copies that are still on the lists are left as they are. */
void uct_cuda_stream_close(uct_cuda_stream_t *stream);

/* Closes the work so far with a ticket, `steps` after the last. The context must be current. */
void uct_cuda_stream_issue(uct_cuda_stream_t *stream, uint32_t steps);

/* Asks the driver whether the stream has drained, or has failed and will never pass a ticket. */
void uct_cuda_stream_examine(uct_cuda_stream_t *stream);

static inline bool uct_cuda_stream_passed(const uct_cuda_stream_t *stream, uint32_t ticket)
{
    return (int32_t)(atomic_load_explicit(&stream->board->passed, memory_order_acquire) - ticket) >=
           0;
}

/* The result of the work under a ticket, or UCS_INPROGRESS. */
static inline ucs_status_t uct_cuda_stream_poll(uct_cuda_stream_t *stream, uint32_t ticket)
{
    if (uct_cuda_stream_passed(stream, ticket))
        return UCS_OK;
    if (unlikely(stream->status))
        return stream->status;
    if (unlikely(!stream->patience--))
        uct_cuda_stream_examine(stream);
    return UCS_INPROGRESS;
}
