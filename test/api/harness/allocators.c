#include "allocators.h"
#include "gpu.h"
#include "harness.h"

#include "../../../tools/weft_perf/cuda_abi.h"

#define CALL(function, ...) ((function *)gpu_function(#function))(__VA_ARGS__)

static size_t piece_count(const memory_t *memory)
{
    return (memory->size + PIECE_SIZE - 1) / PIECE_SIZE;
}

static void map_piece(const memory_t *memory, size_t index)
{
    allocation_properties_t properties = {
        .type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .handle_types =
            memory->allocator == FROM_PIECES ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR : 0,
        .location_type = CU_MEM_LOCATION_TYPE_DEVICE};
    access_t access = {CU_MEM_LOCATION_TYPE_DEVICE, 0, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    char *piece = memory->bytes + index * PIECE_SIZE;
    uint64_t handle;
    CHECK_EQ(CALL(cuMemCreate, &handle, PIECE_SIZE, &properties, 0), 0);
    CHECK_EQ(CALL(cuMemMap, piece, PIECE_SIZE, 0, handle, 0), 0);
    CHECK_EQ(CALL(cuMemRelease, handle), 0);
    CHECK_EQ(CALL(cuMemSetAccess, piece, PIECE_SIZE, &access, 1), 0);
}

void memory_replace_piece(const memory_t *memory, size_t index)
{
    CHECK_EQ(CALL(cuMemUnmap, memory->bytes + index * PIECE_SIZE, PIECE_SIZE), 0);
    map_piece(memory, index);
}

static int allocate(memory_t *memory)
{
    char **bytes = &memory->bytes;
    size_t size = memory->size;
    switch (memory->allocator) {
    case FROM_MALLOC:
        return !(*bytes = malloc(size));
    case FROM_PINNED:
        return CALL(cuMemHostAlloc, bytes, size, 0);
    case FROM_MANAGED:
        return CALL(cuMemAllocManaged, bytes, size, CU_MEM_ATTACH_GLOBAL);
    case FROM_DEVICE:
        return !(*bytes = gpu_alloc(size));
    case FROM_POOL:
        return CALL(cuMemAllocAsync, bytes, size, NULL);
    default:
        CHECK_EQ(CALL(cuMemAddressReserve, bytes, piece_count(memory) * PIECE_SIZE, 0, NULL, 0), 0);
        for (size_t i = 0; i < piece_count(memory); i++) {
            map_piece(memory, i);
        }
        return 0;
    }
}

void memory_free(const memory_t *memory)
{
    size_t reserved = piece_count(memory) * PIECE_SIZE;
    switch (memory->allocator) {
    case FROM_MALLOC:
        free(memory->bytes);
        break;
    case FROM_PINNED:
        CHECK_EQ(CALL(cuMemFreeHost, memory->bytes), 0);
        break;
    case FROM_MANAGED:
    case FROM_DEVICE:
        gpu_free(memory->bytes);
        break;
    case FROM_POOL:
        CHECK_EQ(CALL(cuMemFreeAsync, memory->bytes, NULL), 0);
        CHECK_EQ(CALL(cuStreamSynchronize, NULL), 0);
        break;
    default:
        CHECK_EQ(CALL(cuMemUnmap, memory->bytes, reserved), 0);
        CHECK_EQ(CALL(cuMemAddressFree, memory->bytes, reserved), 0);
    }
}

static bool is_host(const memory_t *memory)
{
    return memory->allocator <= FROM_PINNED;
}

static char *new_shadow(const memory_t *memory)
{
    char *shadow = malloc(memory->size);
    CHECK(shadow != NULL);
    return shadow;
}

static void upload(const memory_t *memory, char *shadow)
{
    if (is_host(memory)) {
        memcpy(memory->bytes, shadow, memory->size);
    } else {
        gpu_write(memory->bytes, shadow, memory->size);
    }
    free(shadow);
}

memory_t memory_new(allocator_t allocator, size_t size)
{
    memory_t memory = {.allocator = buffers_are_on_gpu() ? allocator : FROM_MALLOC, .size = size};
    if (buffers_are_on_gpu()) {
        gpu_start();
    }
    CHECK_EQ(allocate(&memory), 0);
    char *shadow = new_shadow(&memory);
    buffer_clear(shadow, size);
    upload(&memory, shadow);
    return memory;
}

void memory_fill(const memory_t *memory, uint64_t seed)
{
    char *shadow = new_shadow(memory);
    buffer_fill(shadow, memory->size, seed);
    upload(memory, shadow);
}

void check_memory(const memory_t *memory, size_t offset, size_t size, uint64_t seed)
{
    char *shadow = new_shadow(memory);
    if (is_host(memory)) {
        memcpy(shadow, memory->bytes, memory->size);
    } else {
        gpu_read(shadow, memory->bytes, memory->size);
    }
    CHECK_BLANK(shadow, offset);
    CHECK_PATTERN(shadow + offset, size, seed + offset);
    CHECK_BLANK(shadow + offset + size, memory->size - offset - size);
    free(shadow);
}

size_t gpu_available(void)
{
    gpu_start();
    if (!gpu_is_stand_in() && !getenv("TEST_GPU_IS_OURS")) {
        skip("it needs the card to itself; set TEST_GPU_IS_OURS, and run one test at a time");
    }
    size_t available, total;
    CHECK_EQ(DRIVER(cuMemGetInfo_v2, size_t *, size_t *)(&available, &total), 0);
    return available;
}
