/* Lists of segments, drawn from a seed and compared with memcpy(). */

#include "peer.h"
#include "spy.h"

#include "uct/cuda/piece.h"
#include "uct/cuda_ipc/key.h"

#include <pthread.h>
#include <stdlib.h>

CUresult cuCtxCreate_v2(CUcontext *pctx, unsigned flags, CUdevice dev);

TestSuite(lists, .init = set_up, .fini = tear_down, .timeout = 120);
TestSuite(threads, .init = load_module, .timeout = 60);

#define SIZE (4 * UCS_MIB)

enum {
    SEGMENTS_MAX = 3 * UCT_CUDA_RING_PIECES,
    ROUNDS = 12
};

static uct_segment_t segments[SEGMENTS_MAX];

/* One end of a list. The far one is either host memory or a GPU buffer with a key. */
typedef struct {
    buffer_t buffer;
    bool on_host;
} end_t;

static size_t below(unsigned *seed, size_t limit)
{
    return rand_r(seed) % limit;
}

/* The targets are apart and in no order. The sources may overlap. */
static size_t draw(unsigned seed, CUdeviceptr local, uint64_t far, bool outbound)
{
    static const size_t longest[] = {40, 700, 9000, 70000, 300000, 64};
    size_t limit = longest[seed / 2 % countof(longest)], unit = below(&seed, 2) ? 1 : 16, count = 0;
    for (size_t most = 2 + below(&seed, 3000), to = 0; count < most; count++) {
        size_t length = ucs_round_up(1 + below(&seed, limit), unit);
        size_t from = below(&seed, SIZE - length) / unit * unit, place = below(&seed, count + 1);
        if ((to += below(&seed, 3) * unit) + length > SIZE)
            break;
        segments[count] = segments[place];
        segments[place] = (uct_segment_t){(char *)local + (outbound ? from : to),
                                          far + (outbound ? to : from), length};
        to += length;
    }
    return count;
}

static void fill_end(const end_t *end, unsigned seed)
{
    uint8_t *bytes = pattern(SIZE, seed);
    if (end->on_host)
        memcpy((void *)end->buffer.address, bytes, SIZE);
    else
        CU(cuMemcpyHtoD(end->buffer.address, bytes, SIZE));
    free(bytes);
}

static bool end_holds(const end_t *end, const uint8_t *expected)
{
    uint8_t *found = end->on_host ? NULL : download(end->buffer.address, SIZE);
    bool equal = !memcmp(found ?: (void *)end->buffer.address, expected, SIZE);
    free(found);
    return equal;
}

static ucs_status_t start(const end_t *far, uct_copy_t *copy)
{
    if (far->on_host)
        return staging_ops->memory.stage(rig.staging, copy);
    return far->buffer.key.length
               ? direct_ops->copier.copy(rig.direct, &peer_link, &far->buffer.key, copy)
               : direct_ops->memory.stage(rig.direct, copy);
}

/* Both ways, blocking and not. Returns how many kernels had started when the calls returned. */
static unsigned check_lists(CUdeviceptr local, const end_t *far)
{
    end_t near = {.buffer.address = local};
    unsigned kernels = 0;
    for (unsigned seed = 0; seed < ROUNDS; seed++) {
        bool outbound = seed % 2, blocking = seed % 3 == 0;
        const end_t *to = outbound ? far : &near, *from = outbound ? &near : far;
        uint8_t *source = pattern(SIZE, 1), *expected = pattern(SIZE, 2);
        fill_end(from, 1);
        fill_end(to, 2);
        size_t count = draw(seed, local, far->buffer.address, outbound);
        for (size_t i = 0; i < count; i++) {
            size_t here = (uintptr_t)segments[i].local - local;
            size_t there = segments[i].far - far->buffer.address;
            memcpy(expected + (outbound ? there : here), source + (outbound ? here : there),
                   segments[i].length);
        }

        job_t job;
        uct_copy_t *copy = job_prepare_list(&job, segments, count, outbound);
        copy->done = blocking ? NULL : copy->done;
        unsigned before = spy.kernels;
        cr_assert_eq(start(far, copy), blocking ? UCS_OK : UCS_INPROGRESS, "seed %u", seed);
        cr_assert_eq(job.status, UCS_INPROGRESS, "only progress completes a copy");
        kernels += spy.kernels - before;
        rig_finish(&rig, &job, !blocking);
        cr_assert(end_holds(to, expected) && end_holds(from, source), "seed %u", seed);
        free(source);
        free(expected);
    }
    return kernels;
}

Test(lists, of_a_peers_pieces_take_one_kernel_each)
{
    end_t far = {.buffer = pose_as_peers_pieces(SIZE, 0)};
    cr_assert_eq(check_lists(allocate_virtual(SIZE), &far), ROUNDS);
    cr_assert_eq(spy.copies, 0);
}

Test(lists, within_the_process_take_one_kernel_each)
{
    peer_link.peer.process = context.process;
    end_t far = {.buffer = allocate_with_key(SIZE, 0)};
    cr_assert_eq(check_lists(allocate(SIZE, 0), &far), ROUNDS);
}

Test(lists, staged_on_the_device_take_one_kernel_each)
{
    end_t far = {.buffer.address = allocate(SIZE, 0)};
    cr_assert_eq(check_lists(allocate(SIZE, 0), &far), ROUNDS);
}

Test(lists, staged_in_pinned_memory_take_one_kernel_each)
{
    void *host;
    CU(cuMemHostAlloc(&host, SIZE, 0));
    end_t far = {.buffer.address = (uintptr_t)host, .on_host = true};
    cr_assert_eq(check_lists(allocate(SIZE, 0), &far), ROUNDS);
}

Test(lists, staged_in_pageable_memory_bounce)
{
    static char host[SIZE];
    end_t far = {.buffer.address = (uintptr_t)host, .on_host = true};
    cr_assert_gt(check_lists(allocate(SIZE, 0), &far), ROUNDS);
}

Test(lists, go_by_the_driver_if_the_kernel_is_refused)
{
    end_t far = {.buffer = pose_as_peers_pieces(SIZE, 0)};
    spy.refuse_kernels = true;
    job_t job;
    CUdeviceptr local = allocate(64, 0);
    fill_end(&far, 1);
    uct_segment_t halves[] = {{(char *)local + 9, far.buffer.address + 9, 55},
                              {(char *)local, far.buffer.address, 9}};
    cr_assert_eq(start(&far, job_prepare_list(&job, halves, 2, false)), UCS_INPROGRESS);
    rig_finish(&rig, &job, 1);
    cr_assert(holds(local, 64, 1) && spy.copies == 2);
}

/* Cuts a range into equal segments, last first. */
static uct_copy_t *slice(job_t *job, CUdeviceptr local, uint64_t far, size_t size, size_t count,
                         bool outbound)
{
    for (size_t i = 0, at = size; i < count; i++) {
        at -= size / count;
        segments[i] = (uct_segment_t){(char *)local + at, far + at, size / count};
    }
    return job_prepare_list(job, segments, count, outbound);
}

Test(lists, are_gathered_into_a_staging_buffer_and_scattered_from_it)
{
    CUdeviceptr ends[] = {allocate(UCT_STAGE_SIZE, 0), allocate(UCT_STAGE_SIZE, 1)};
    uct_buffer_t buffer = {.length = UCT_STAGE_SIZE};
    cr_assert_eq(staging_ops->memory.get_buffer(rig.staging, (void *)ends[0], &buffer), UCS_OK);
    job_t job;
    for (int outbound = 1; outbound >= 0; outbound--) {
        slice(&job, ends[outbound], (uintptr_t)buffer.address, UCT_STAGE_SIZE, 16, outbound);
        cr_assert_eq(staging_ops->memory.stage(rig.staging, &job.copy), UCS_INPROGRESS);
        rig_finish(&rig, &job, 1);
    }
    cr_assert(holds(ends[0], UCT_STAGE_SIZE, 1) && spy.kernels == 2);
}

Test(lists, longer_than_the_ring_wait_for_room)
{
    end_t far = {.buffer = peer_allocate(SEGMENTS_MAX * 24, 1)};
    CUdeviceptr local = allocate(far.buffer.size, 0), behind = allocate(16, 0);
    job_t jobs[3];
    spy.gate_next_kernel = true;
    uct_segment_t ahead[] = {{(char *)behind + 8, far.buffer.address + 8, 3},
                             {(char *)behind + 11, far.buffer.address + 11, 5}};
    cr_assert_eq(start(&far, job_prepare_list(&jobs[2], ahead, 2, false)), UCS_INPROGRESS);
    slice(&jobs[0], local, far.buffer.address, far.buffer.size, SEGMENTS_MAX, false);
    cr_assert_eq(start(&far, &jobs[0].copy), UCS_INPROGRESS);
    start_copy(&rig, &jobs[1], behind, &far.buffer, 0, 8, false);
    for (unsigned i = 0; i < 100; i++)
        rig_progress(&rig);
    cr_assert_eq(spy.kernels, 2, "the first two have yet to read their pieces");
    gate_open();
    rig_finish(&rig, jobs, 3);
    cr_assert(holds(local, far.buffer.size, 1) && holds(behind, 16, 1));
}

Test(lists, longer_than_the_ring_end_when_the_stream_fails)
{
    end_t far = {.buffer = peer_allocate(UCT_CUDA_RING_PIECES + 2, 1)};
    size_t size = far.buffer.size;
    job_t job;
    slice(&job, allocate(size, 0), far.buffer.address, size, size, false);
    spy.fail_streams = true;
    cr_assert_eq(start(&far, &job.copy), UCS_INPROGRESS);
    EVENTUALLY((rig_progress(&rig), job.status != UCS_INPROGRESS));
    cr_assert_eq(job.status, UCS_ERR_IO_ERROR);
}

Test(lists, may_span_allocations_and_contexts)
{
    enum {
        BUFFERS = 11,
        PARTS = 4
    };
    end_t far = {.buffer = peer_allocate(PARTS * 100, 1)};
    CUdeviceptr locals[BUFFERS];
    for (unsigned contexts = 1; contexts <= 2; contexts++) {
        for (size_t i = 0; i < BUFFERS; i++) {
            CUcontext own;
            if (contexts == 2 && i == BUFFERS - 1)
                CU(cuCtxCreate_v2(&own, 0, 0));
            locals[i] = allocate(far.buffer.size, 0);
            for (size_t part = 0; part < PARTS; part++)
                segments[part * BUFFERS + i] = (uct_segment_t){
                    (char *)locals[i] + part * 100, far.buffer.address + part * 100, 100};
        }
        job_t job;
        cr_assert_eq(start(&far, job_prepare_list(&job, segments, BUFFERS * PARTS, false)),
                     UCS_INPROGRESS);
        rig_finish(&rig, &job, 1);
        for (size_t i = 0; i < BUFFERS; i++)
            cr_assert(holds(locals[i], far.buffer.size, 1));
        cr_assert_eq(spy.kernels, 1);
    }
}

Test(lists, with_one_stray_segment_touch_nothing)
{
    end_t far = {.buffer = peer_allocate(1024, 1)};
    CUdeviceptr local = allocate(1024, 2);
    for (unsigned stray_far = 0; stray_far <= 1; stray_far++) {
        job_t job;
        slice(&job, local, far.buffer.address, 1024, 8, true);
        if (stray_far)
            segments[5].far = far.buffer.address + 1024 - 127;
        else
            segments[5].local = (char *)local + 1024 - 127;
        cr_assert_eq(start(&far, &job.copy), UCS_ERR_INVALID_ADDR);
    }
    cr_assert(peer_holds(&far.buffer, 1) && !rig.polled[rig.direct->id]);
}

Test(lists, reach_a_region_of_more_pieces_than_a_message_may_have)
{
    const size_t piece = 2 * UCS_MIB, size = 260 * piece;
    end_t far = {.buffer.address =
                     allocate_in_pieces_of(size, piece, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)};
    uct_key_t *key = &far.buffer.key;
    void *address = (void *)far.buffer.address;
    cr_assert_eq(direct_ops->copier.pack_key(&context, address, size, UCT_ACCESS_READ, key),
                 UCS_ERR_UNSUPPORTED);
    cr_assert_eq(pack_key(address, size, key), UCS_OK);
    ((uct_cuda_key_t *)key->bytes)->process = peer_link.peer.process;

    job_t job;
    CUdeviceptr local = allocate(64, 0), last = far.buffer.address + size - piece - 20;
    fill(last, 64, 1);
    cr_assert_eq(start(&far, slice(&job, local, last, 64, 2, false)), UCS_INPROGRESS);
    rig_finish(&rig, &job, 1);
    cr_assert(holds(local, 64, 1));
}

typedef struct {
    end_t ends[2];
    CUdeviceptr local;
    bool right;
} errand_t;

/* Brings 64 bytes from the first end to the second, by way of `local`. */
static void *relay_lists(void *argument)
{
    errand_t *errand = argument;
    errand->right = true;
    for (unsigned i = 0; i < 2; i++) {
        job_t job;
        slice(&job, errand->local, errand->ends[i].buffer.address, 64, 4, i)->done = NULL;
        errand->right &= start(&errand->ends[i], &job.copy) == UCS_OK;
    }
    errand->right &= !current_context();
    return NULL;
}

/* Memory from cuMemCreate names no context, and the thread has none to offer. */
Test(threads, without_a_context_make_none_and_spoil_no_capture)
{
    if (cuInit(0))
        cr_skip_test("there is no GPU");
    CUcontext own;
    CU(cuCtxCreate_v2(&own, 0, 0));
    rig_open(&rig);
    uint8_t host[64], *expected = pattern(sizeof(host), 1);
    errand_t errand = {{{.buffer = pose_as_peers_pieces(SIZE, 1)},
                        {.buffer.address = (uintptr_t)host, .on_host = true}},
                       .local = allocate_virtual(SIZE)};

    CUstream captured;
    CUgraph graph;
    pthread_t thread;
    CU(cuStreamCreate(&captured, CU_STREAM_DEFAULT));
    CU(cuStreamBeginCapture(captured, CU_STREAM_CAPTURE_MODE_GLOBAL));
    cr_assert_eq(pthread_create(&thread, NULL, relay_lists, &errand), 0);
    pthread_join(thread, NULL);
    CU(cuStreamEndCapture(captured, &graph));
    cr_assert(errand.right && !memcmp(host, expected, sizeof(host)));

    unsigned flags;
    int active;
    CU(cuDevicePrimaryCtxGetState(0, &flags, &active));
    cr_assert_not(active);
    rig_close(&rig);
    free(expected);
}
