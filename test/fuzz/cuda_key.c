/* The key of cuda_ipc, on the stand-in driver: whatever it says, a copy stays inside the memory
 * that was mapped for it. The input garbles real keys. Our own allocations play the peer's, and a
 * handle opens only if it is one of theirs, as a garbled one could name any process. */
#include "harness/sandbox.h"
#include "harness/victim.h"

#include "uct/cuda_ipc/imports.h"

#include <inttypes.h>
#include <sched.h>
#include <stdio.h>
#include <sys/un.h>

#pragma GCC diagnostic ignored "-Wmissing-prototypes" /* only the linker refers to the wrappers */

#define SIZE (2 * UCS_MIB)

extern const uct_ops_t uct_cuda_ipc_ops;

enum {
    WHOLE,
    IN_TWO_PIECES,
    KINDS
};

/* In a copy's first byte, after the kind. */
enum {
    OUTBOUND = 2,
    OWN_PROCESS = 4,
};

static CUdeviceptr local, far[KINDS];
static uct_key_t keys[KINDS];
static uct_iface_t *iface;
static int open_handles;
static ucs_status_t outcome;

CUresult __wrap_cuIpcOpenMemHandle_v2(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags)
{
    const uct_cuda_key_t *real = (const uct_cuda_key_t *)keys[WHOLE].bytes;
    if (memcmp(&handle, &real->handle, sizeof(handle)) != 0)
        return CUDA_ERROR_INVALID_VALUE;
    open_handles++;
    *address = far[WHOLE];
    return CUDA_SUCCESS;
}

CUresult __wrap_cuIpcCloseMemHandle(CUdeviceptr address)
{
    CHECK(address == far[WHOLE] && open_handles-- > 0);
    return CUDA_SUCCESS;
}

static CUdeviceptr allocate_in_pieces(void)
{
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .requestedHandleTypes =
                                          CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                      .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
    CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUdeviceptr address;
    CHECK(!cuMemAddressReserve(&address, 2 * SIZE, 0, 0, 0));
    for (size_t offset = 0; offset < 2 * SIZE; offset += SIZE) {
        CUmemGenericAllocationHandle piece;
        CHECK(!cuMemCreate(&piece, SIZE, &properties, 0) &&
              !cuMemMap(address + offset, SIZE, 0, piece, 0) && !cuMemRelease(piece));
    }
    CHECK(!cuMemSetAccess(address, 2 * SIZE, &access, 1));
    return address;
}

static void allow_own_server(void)
{
    const uct_cuda_key_t *key = (const uct_cuda_key_t *)keys[IN_TWO_PIECES].bytes;
    struct sockaddr_storage address = {.ss_family = AF_UNIX};
    int length = snprintf(((struct sockaddr_un *)&address)->sun_path + 1, 64,
                          "weft-cuda-%016" PRIx64, key->pass.server);
    sandbox_allow(&address, offsetof(struct sockaddr_un, sun_path) + 1 + length);
}

static void copied(uct_copy_t *copy, ucs_status_t status)
{
    outcome = status;
}

/* The stand-in fails its context for good if a copy strays, so every copy that starts must work. */
static ucs_status_t try_copy(input_t *input)
{
    uint8_t variant = take(input, 1);
    uct_key_t key = keys[variant % KINDS];
    uct_link_t link = {.peer = victim.worker->uct.identity};
    if (!(variant & OWN_PROCESS))
        ((uct_cuda_key_t *)key.bytes)->process = ++link.peer.process;
    uct_segment_t segment = {(void *)(uintptr_t)local, far[variant % KINDS] + SIZE - UINT16_MAX,
                             take(input, 2) ?: 1};
    segment.far += take(input, 8);
    uct_copy_t copy = uct_copy_of(&segment, variant & OUTBOUND, copied);
    garble(&key.length, 1 + sizeof(uct_cuda_key_t), input);
    key.length = ucs_min(key.length, UCT_KEY_MAX); /* as the protocols have checked */

    iface->ops.copier.who_copies(iface, &link, &key, segment.local, copy.length);
    outcome = iface->ops.copier.copy(iface, &link, &key, &copy);
    if (outcome != UCS_INPROGRESS)
        return outcome;
    for (; outcome == UCS_INPROGRESS; sched_yield())
        ucp_worker_progress(victim.worker);
    CHECK(outcome == UCS_OK);
    return outcome;
}

void target_run(input_t *input)
{
    allow_own_server();
    for (unsigned count = 0; input->length && count < 4; count++)
        try_copy(input);
    uct_identity_t peer = victim_peer();
    iface->ops.copier.forget(iface, &peer);
    uct_cuda_imports_empty(); /* or its thread may have a socket open when those are counted */
}

void target_init(void)
{
    CUcontext context;
    CHECK(!cuInit(0) && !cuDevicePrimaryCtxRetain(&context, 0) && !cuCtxSetCurrent(context));
    CHECK(!cuMemAlloc(&local, SIZE) && !cuMemAlloc(&far[WHOLE], SIZE));
    far[IN_TWO_PIECES] = allocate_in_pieces();

    victim_init("self");
    victim_start();
    uct_worker_t *worker = &victim.worker->uct;
    iface = calloc(1, uct_cuda_ipc_ops.iface_size);
    *iface = (uct_iface_t){worker, transport_named("cuda_ipc"), uct_cuda_ipc_ops};
    CHECK(iface->ops.open(iface) == UCS_OK);
    for (unsigned kind = 0; kind < KINDS; kind++)
        CHECK(uct_cuda_key_pack(worker->context, (void *)(uintptr_t)far[kind], SIZE << kind,
                                UCT_ACCESS_READ | UCT_ACCESS_WRITE, &keys[kind]) == UCS_OK);

    /* The keys work until they are garbled. */
    allow_own_server();
    for (uint8_t variant = 0; variant < 8; variant++)
        CHECK(try_copy(&(input_t){(uint8_t[]){variant, 100}, 2}) == UCS_OK);
}

void target_seeds(void)
{
    for (unsigned variant = 0; variant < 8; variant++) {
        for (unsigned copy = 0; copy < 2; copy++) {
            seed_number(variant, 1);
            seed_number(UINT16_MAX, 2);
            seed_bytes((uint8_t[8 + 1 + sizeof(uct_cuda_key_t)]){0}, 9 + sizeof(uct_cuda_key_t));
        }
        seed_end();
    }
}
