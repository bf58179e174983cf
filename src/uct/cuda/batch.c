#include "uct/cuda/batch.h"

#include "ucs/clock.h"

/* A longer segment outlasts the driver call that starts it, so gathering it gains nothing. */
#define GATHERED_MAX (4 * UCS_MIB)

/* The few blocks of a list's kernel share their work more evenly in short pieces. */
#define LIST_PIECE    (32 * UCS_KIB)
#define MESSAGE_PIECE (64 * UCS_KIB)

/* A sender that is posting a window leaves less than this between its messages. */
#define GATHER_GAP (UCS_MICROSECOND * 4 / 5)

enum {
    GATHER_MAX = 128,
    ROOM_MIN = UCT_CUDA_RING_PIECES / 4, /* with less, the GPU has work enough for now */
    LIST_BLOCKS = 32,                    /* the other multiprocessors are the application's */
    MESSAGE_BLOCKS = 256, /* gathered messages take the whole GPU, as each would by the driver */
    THREADS_MAX = 512,
    BYTES_PER_THREAD = 64
};

bool uct_cuda_batch_due(uct_cuda_stream_t *stream)
{
    bool lone = stream->gathered == 1 && ucs_list_empty(&stream->flying);
    if (lone || stream->gathered >= GATHER_MAX)
        return true;
    uint64_t now = ucs_now();
    if (stream->gathered != stream->gathered_before)
        stream->gather_until = now + GATHER_GAP;
    stream->gathered_before = stream->gathered;
    return now >= stream->gather_until;
}

/* Puts the first queued copy under the next ticket. */
static void fly(uct_cuda_stream_t *stream, ucs_status_t status)
{
    uct_copy_t *copy = container_of(ucs_list_pop(&stream->queued), uct_copy_t, node);
    copy->scratch[UCT_CUDA_TICKET] = stream->issued + 1;
    copy->scratch[UCT_CUDA_STATUS] = status;
    ucs_list_append(&stream->flying, &copy->node);
}

static CUresult copy_by_driver(const uct_copy_t *copy, const uct_segment_t *segment,
                               CUstream stream)
{
    CUdeviceptr local = (uintptr_t)segment->local,
                far = segment->far + copy->scratch[UCT_CUDA_SHIFT];
    void *host = (void *)(uintptr_t)segment->far;
    if (copy->scratch[UCT_CUDA_ROUTE] & UCT_CUDA_FAR_ON_HOST)
        return copy->outbound ? cuMemcpyDtoHAsync(host, local, segment->length, stream)
                              : cuMemcpyHtoDAsync(local, host, segment->length, stream);
    return copy->outbound ? cuMemcpyDtoDAsync(far, local, segment->length, stream)
                          : cuMemcpyDtoDAsync(local, far, segment->length, stream);
}

static void start_by_driver(uct_cuda_stream_t *stream)
{
    const uct_copy_t *copy = ucs_list_first(&stream->queued, uct_copy_t, node);
    CUresult result = CUDA_SUCCESS;
    for (size_t i = stream->cursor.segment; i < copy->count && !result; i++)
        result = copy_by_driver(copy, &copy->segments[i], stream->handle);
    stream->cursor = (uct_cuda_cursor_t){0};
    fly(stream, unlikely(result) ? uct_cuda_fail("start a GPU copy", result) : UCS_OK);
}

/* The copy at a node of the queue, if there is one and the kernel may take it. */
static const uct_copy_t *for_kernel(const uct_cuda_stream_t *stream, const ucs_list_t *node)
{
    const uct_copy_t *copy = container_of(node, uct_copy_t, node);
    bool suits = node != &stream->queued && !(copy->scratch[UCT_CUDA_ROUTE] & UCT_CUDA_UNMAPPED) &&
                 (copy->count > 1 || copy->length <= GATHERED_MAX);
    return suits ? copy : NULL;
}

/* Alone, a segment is quicker by the driver, which has no list to fetch from the host. */
static bool worth_a_kernel(const uct_cuda_stream_t *stream)
{
    const uct_copy_t *first = for_kernel(stream, stream->queued.next);
    return first && (first->count > 1 || for_kernel(stream, first->node.next));
}

/* Running kernels may yet read the pieces between the last ticket passed and the last issued. */
static int32_t room_in_ring(const uct_cuda_stream_t *stream)
{
    uint32_t passed = atomic_load_explicit(&stream->board->passed, memory_order_acquire);
    return UCT_CUDA_RING_PIECES - (int32_t)(stream->issued - passed);
}

/* The pieces for one kernel. */
typedef struct {
    uint32_t count, room;
    bool has_list;
    size_t bytes;
    uct_cuda_cursor_t cursor;
} listing_t;

/* Returns whether all of the copy fitted. */
static bool list_pieces(uct_cuda_stream_t *stream, const uct_copy_t *copy, listing_t *listing)
{
    uint64_t shift = copy->scratch[UCT_CUDA_SHIFT];
    uct_cuda_cursor_t *next = &listing->cursor;
    size_t piece_max = copy->count > 1 ? LIST_PIECE : MESSAGE_PIECE;
    listing->has_list |= copy->count > 1;
    while (listing->count < listing->room) {
        const uct_segment_t *segment = &copy->segments[next->segment];
        size_t at = next->offset, length = ucs_min(segment->length - at, piece_max);
        uint64_t local = (uintptr_t)segment->local + at, far = segment->far + shift + at;
        stream->board->ring[(stream->issued + listing->count++) % UCT_CUDA_RING_PIECES] =
            (uct_cuda_piece_t){copy->outbound ? far : local, copy->outbound ? local : far, length};
        listing->bytes += length;
        next->offset = at + length < segment->length ? at + length : 0;
        if (!next->offset && ++next->segment == copy->count) {
            next->segment = 0;
            return true;
        }
    }
    return false;
}

static CUresult launch_kernel(const uct_cuda_stream_t *stream, const listing_t *listing)
{
    uint32_t count = listing->count, blocks_max = listing->has_list ? LIST_BLOCKS : MESSAGE_BLOCKS;
    uct_cuda_run_t run = {stream->pinned.device + offsetof(uct_cuda_board_t, ring), stream->issued,
                          count, ucs_min((count - 1) / blocks_max + 1, UCT_CUDA_SHARE_MAX),
                          UCT_CUDA_TEAM_MIN};
    /* A team is as large as the mean piece can use. */
    while (run.team < THREADS_MAX && (size_t)run.team * BYTES_PER_THREAD * count < listing->bytes)
        run.team *= 2;
    unsigned blocks = ucs_min((count - 1) / run.share + 1, blocks_max);
    return cuLaunchKernel(stream->kernel, blocks, 1, 1, ucs_min(run.team * run.share, THREADS_MAX),
                          1, 1, 0, stream->handle, (void *[]){&run}, NULL);
}

/* Returns false if the launch was refused, and leaves those copies queued. */
static bool start_by_kernel(uct_cuda_stream_t *stream)
{
    listing_t listing = {.room = room_in_ring(stream), .cursor = stream->cursor};
    size_t whole = 0;
    for (const uct_copy_t *copy = for_kernel(stream, stream->queued.next);
         copy && list_pieces(stream, copy, &listing); copy = for_kernel(stream, copy->node.next))
        whole++;
    if (launch_kernel(stream, &listing))
        return false;
    stream->cursor = listing.cursor;
    while (whole--)
        fly(stream, UCS_OK);
    uct_cuda_stream_issue(stream, listing.count);
    return true;
}

/* A failed stream frees no room, and must not keep copies from learning of the failure. */
static bool is_backed_up(uct_cuda_stream_t *stream)
{
    return room_in_ring(stream) < ROOM_MIN &&
           uct_cuda_stream_poll(stream, stream->issued) == UCS_INPROGRESS;
}

static void start_queued(uct_cuda_stream_t *stream)
{
    /* An idle stream goes back to the ring's start, which both processors have cached. */
    if (worth_a_kernel(stream) && ucs_list_empty(&stream->flying) &&
        uct_cuda_stream_passed(stream, stream->issued)) {
        stream->issued += -stream->issued % UCT_CUDA_RING_PIECES;
        atomic_store_explicit(&stream->board->passed, stream->issued, memory_order_relaxed);
    }
    bool has_kernel = stream->kernel, needs_ticket = false;
    while (!ucs_list_empty(&stream->queued) && !is_backed_up(stream)) {
        if (!has_kernel || !worth_a_kernel(stream)) {
            start_by_driver(stream);
            needs_ticket = true;
        } else if (room_in_ring(stream) > 0 && start_by_kernel(stream)) {
            needs_ticket = false;
        } else {
            has_kernel = false;
        }
    }
    if (needs_ticket)
        uct_cuda_stream_issue(stream, 1);
}

void uct_cuda_batch_launch(uct_cuda_stream_t *stream, bool alive)
{
    stream->gathered = stream->gathered_before = 0;
    if (unlikely(is_backed_up(stream)))
        return;
    uct_cuda_gate_pass(stream->gate);
    uct_cuda_visit_t visit;
    CUresult result = alive ? uct_cuda_enter(stream->pinned.context, &visit)
                            : uct_cuda_pinned_enter(&stream->pinned, &visit);
    if (likely(!result)) {
        start_queued(stream);
        uct_cuda_leave(&visit);
        return;
    }
    stream->status = uct_cuda_fail("start a GPU copy", result);
    stream->cursor = (uct_cuda_cursor_t){0};
    while (!ucs_list_empty(&stream->queued))
        fly(stream, stream->status);
    stream->issued++;
}

ucs_status_t uct_cuda_batch_finish(uct_cuda_stream_t *stream, uct_copy_t *copy)
{
    while (!ucs_list_empty(&stream->queued))
        uct_cuda_batch_launch(stream, true);
    ucs_list_remove(&copy->node);
    ucs_status_t status;
    while ((status = uct_cuda_stream_poll(stream, stream->issued)) == UCS_INPROGRESS)
        continue;
    return status ?: (ucs_status_t)copy->scratch[UCT_CUDA_STATUS];
}
