#include "uct/cuda_ipc/batch.h"

#include "ucs/clock.h"
#include "uct/cuda/piece.h"

/* Longer copies outlast the driver call that starts them, so batching gains nothing. */
#define KERNEL_COPY_MAX (4 * UCS_MIB)
#define PIECE_SIZE      (64 * UCS_KIB)
#define PIECES_MAX      (UCT_CUDA_WORKSPACE_SIZE / sizeof(uct_cuda_piece_t))

/* A sender that is posting a window leaves less than this between its messages. */
#define GATHER_GAP (UCS_MICROSECOND * 4 / 5)

enum {
    GATHER_MAX = 128,
    THREADS_MAX = 512,
    BYTES_PER_THREAD = 16
};

/* Until a copy has a ticket, that word holds its far address, and this flag. */
#define BY_KERNEL (UINT64_C(1) << 63)

static bool suits_kernel(const uct_copy_t *copy)
{
    return copy->scratch[UCT_CUDA_TICKET] & BY_KERNEL;
}

static uct_cuda_piece_t ends_of(const uct_copy_t *copy)
{
    uint64_t local = (uintptr_t)copy->local, far = copy->scratch[UCT_CUDA_TICKET] & ~BY_KERNEL;
    return copy->outbound ? (uct_cuda_piece_t){.to = far, .from = local}
                          : (uct_cuda_piece_t){.to = local, .from = far};
}

void uct_cuda_batch_add(uct_cuda_stream_t *stream, uct_copy_t *copy, CUdeviceptr far, bool mapped)
{
    copy->scratch[UCT_CUDA_TICKET] =
        far | (mapped && copy->length <= KERNEL_COPY_MAX ? BY_KERNEL : 0);
    ucs_list_append(&stream->queued, &copy->node);
    stream->gathered++;
}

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

static void transfer(ucs_list_t *list, uct_copy_t *copy)
{
    ucs_list_remove(&copy->node);
    ucs_list_append(list, &copy->node);
}

/* Alone, a copy is quicker by the driver, which has no list to fetch from the host. */
static bool worth_a_kernel(const uct_cuda_stream_t *stream)
{
    unsigned count = 0;
    ucs_list_for_each (uct_copy_t, copy, &stream->queued, node)
        if (suits_kernel(copy) && ++count > 1)
            return true;
    return false;
}

/* Moves as many copies to `listed` as the workspace has room for. Returns the longest's length. */
static size_t list_pieces(uct_cuda_stream_t *stream, ucs_list_t *listed)
{
    uct_cuda_piece_t *pieces = (uct_cuda_piece_t *)stream->board->workspace;
    size_t longest = 0;
    ucs_list_for_each (uct_copy_t, copy, &stream->queued, node) {
        if (!suits_kernel(copy))
            continue;
        if (copy->length > (PIECES_MAX - stream->pieces_used) * PIECE_SIZE)
            return longest;
        uct_cuda_piece_t ends = ends_of(copy);
        for (size_t at = 0; at < copy->length; at += PIECE_SIZE)
            pieces[stream->pieces_used++] = (uct_cuda_piece_t){
                ends.to + at, ends.from + at, ucs_min(copy->length - at, PIECE_SIZE)};
        longest = ucs_max(longest, copy->length);
        transfer(listed, copy);
    }
    return longest;
}

/* Returns false if the launch was refused, and leaves those copies queued. */
static bool launch_kernel(uct_cuda_stream_t *stream)
{
    /* Running kernels read their lists, so the workspace fills up until all have ended. */
    if (ucs_list_empty(&stream->flying))
        stream->pieces_used = 0;
    unsigned first = stream->pieces_used;
    ucs_list_t listed = UCS_LIST_INIT(listed);
    size_t longest = list_pieces(stream, &listed);
    if (!longest)
        return true;

    CUdeviceptr list = stream->pinned.device + offsetof(uct_cuda_board_t, workspace) +
                       first * sizeof(uct_cuda_piece_t);
    size_t threads = ucs_round_up(longest / BYTES_PER_THREAD + 1, UCT_CUDA_KERNEL_THREADS_MIN);
    bool launched = !cuLaunchKernel(stream->kernel, stream->pieces_used - first, 1, 1,
                                    ucs_min(threads, THREADS_MAX), 1, 1, 0, stream->handle,
                                    (void *[]){&list}, NULL);
    ucs_list_for_each (uct_copy_t, copy, &listed, node) {
        if (launched)
            uct_cuda_stream_fly(stream, copy);
        else
            ucs_list_append(&stream->queued, &copy->node);
    }
    return launched;
}

/* Gives the copies that started since the last ticket one of their own. */
static void issue_ticket(uct_cuda_stream_t *stream)
{
    if (ucs_list_empty(&stream->flying))
        return;
    const uct_copy_t *newest = container_of(stream->flying.prev, uct_copy_t, node);
    if (newest->scratch[UCT_CUDA_TICKET] != stream->issued)
        uct_cuda_stream_issue(stream);
}

static CUresult launch_queued(uct_cuda_stream_t *stream, ucs_list_t *failed)
{
    bool batched = stream->kernel && worth_a_kernel(stream) && launch_kernel(stream);
    issue_ticket(stream);

    CUresult failure = CUDA_SUCCESS;
    ucs_list_for_each (uct_copy_t, copy, &stream->queued, node) {
        if (batched && suits_kernel(copy))
            continue; /* it waits for room in the workspace */
        uct_cuda_piece_t ends = ends_of(copy);
        CUresult result = cuMemcpyDtoDAsync(ends.to, ends.from, copy->length, stream->handle);
        ucs_list_remove(&copy->node);
        if (unlikely(result)) {
            failure = result;
            ucs_list_append(failed, &copy->node);
        } else {
            uct_cuda_stream_fly(stream, copy);
        }
    }
    issue_ticket(stream);
    return failure;
}

CUresult uct_cuda_batch_launch(uct_cuda_stream_t *stream, ucs_list_t *failed)
{
    stream->gathered = stream->gathered_before = 0;
    uct_cuda_gate_pass(stream->gate);
    uct_cuda_visit_t visit;
    CUresult result = uct_cuda_pinned_enter(&stream->pinned, &visit);
    if (unlikely(result)) {
        ucs_list_move(failed, &stream->queued);
        return result;
    }
    result = launch_queued(stream, failed);
    uct_cuda_leave(&visit);
    return result;
}

ucs_status_t uct_cuda_batch_bypass(uct_cuda_stream_t *stream, const uct_copy_t *copy,
                                   CUdeviceptr far)
{
    CUdeviceptr local = (uintptr_t)copy->local;
    uct_cuda_gate_pass(stream->gate);
    uct_cuda_visit_t visit;
    CUresult result = uct_cuda_pinned_enter(&stream->pinned, &visit);
    if (!result) {
        result = copy->outbound ? cuMemcpyDtoDAsync(far, local, copy->length, stream->handle)
                                : cuMemcpyDtoDAsync(local, far, copy->length, stream->handle);
        if (!result)
            uct_cuda_stream_issue(stream);
        uct_cuda_leave(&visit);
    }
    if (result)
        return uct_cuda_fail("start a copy between GPU buffers", result);
    return uct_cuda_stream_await(stream);
}
