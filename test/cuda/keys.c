/* A key to memory from cuMemCreate opens what it was made for, and nothing else. */

#include "peer.h"
#include "spy.h"

#include "uct/cuda_ipc/key.h"

#define PIECE (2 * UCS_MIB)

TestSuite(keys, .init = set_up, .fini = tear_down, .timeout = 60);

static uct_cuda_key_t *fields(buffer_t *buffer)
{
    return (uct_cuda_key_t *)buffer->key.bytes;
}

static void expect_refusal(const buffer_t *far)
{
    job_t job;
    uct_copy_t *copy = job_prepare(&job, allocate(8, 0), far->address, 8, false);
    cr_assert_lt(direct_ops->copier.copy(rig.direct, &peer_link, &far->key, copy), UCS_OK);
    cr_assert_eq(spy.pieces_imported, 0);
}

/* The key of one buffer, rewritten to name the memory of another. */
static buffer_t forge(const buffer_t *given, buffer_t *wanted)
{
    buffer_t forged = {wanted->address, wanted->size, given->key};
    fields(&forged)->allocation = fields(wanted)->allocation;
    fields(&forged)->base = fields(wanted)->base;
    fields(&forged)->size = fields(wanted)->size;
    return forged;
}

Test(keys, open_no_other_allocation)
{
    buffer_t given = pose_as_peers_pieces(2 * PIECE, 1), other = pose_as_peers_pieces(2 * PIECE, 2);
    buffer_t forged = forge(&given, &other);
    expect_refusal(&forged);

    CUdeviceptr local = allocate(given.size, 0);
    get(local, &given);
    cr_assert(holds(local, given.size, 1));
}

Test(keys, open_no_neighbouring_piece)
{
    buffer_t both = pose_as_peers_pieces(2 * PIECE, 1), first = {.address = both.address};
    cr_assert_eq(pack_key((void *)first.address, PIECE, &first.key), UCS_OK);
    fields(&first)->process = peer_link.peer.process;
    buffer_t forged = forge(&first, &both);
    expect_refusal(&forged);
}

Test(keys, open_nothing_that_is_mapped_there_later)
{
    buffer_t given = pose_as_peers_pieces(2 * PIECE, 1);
    CUmemGenericAllocationHandle later;
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .requestedHandleTypes =
                                          CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                      .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
    CU(cuCtxSynchronize());
    CU(cuMemCreate(&later, PIECE, &properties, 0));
    CU(cuMemUnmap(given.address, PIECE));
    CU(cuMemMap(given.address, PIECE, 0, later, 0));
    expect_refusal(&given);
}
