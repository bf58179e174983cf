/* Put, get, fence and flush, and the checks on keys. Rank 0 is the origin. */
#include "harness/harness.h"

static const size_t sizes[] = {0, 1, SMALL, 3 * KIB + 1, 70 * KIB + 1, LARGE};

#define OFFSET      ((size_t)13)
#define REGION_SIZE (LARGE + 2 * OFFSET)

static void *put(const region_t *region, size_t offset, const void *buffer, size_t size)
{
    return ucp_put_nbx(me.ep, buffer, size, region->address + offset, region->rkey, PLAIN);
}

static void *get(const region_t *region, size_t offset, void *buffer, size_t size)
{
    return ucp_get_nbx(me.ep, buffer, size, region->address + offset, region->rkey, PLAIN);
}

/* Once the origin has come this far, the target must hold the pattern at OFFSET and nothing else.
 * The region is then made blank again. */
static void check_target(const region_t *region, size_t size, uint64_t seed)
{
    BARRIER();
    if (me.rank == TARGET) {
        CHECK_BLANK(region->memory, OFFSET);
        CHECK_PATTERN(region->memory + OFFSET, size, seed);
        CHECK_BLANK(region->memory + OFFSET + size, OFFSET);
        buffer_clear(region->memory + OFFSET, size);
    }
    BARRIER();
}

static void put_every_size(const region_t *region)
{
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        if (me.rank == 0) {
            char *buffer = buffer_filled(sizes[i], i);
            AWAIT(put(region, OFFSET, buffer, sizes[i]));
            buffer_clear(buffer, sizes[i]);
            AWAIT(i % 2 ? ucp_ep_flush_nbx(me.ep, PLAIN) : ucp_worker_flush_nbx(me.worker, PLAIN));
        }
        check_target(region, sizes[i], i);
    }
}

TEST(rma, a_put_has_landed_after_a_flush, .on = ON_ANY_PATH | ON_GPU)
{
    for_each_region_kind(REGION_SIZE, put_every_size);
}

static void get_every_size(const region_t *region)
{
    if (me.rank == TARGET) {
        buffer_fill(region->memory, REGION_SIZE, 0);
    }
    BARRIER();
    for (size_t i = 0; me.rank == 0 && i < COUNT_OF(sizes); i++) {
        char *buffer = buffer_blank(sizes[i]);
        AWAIT(get(region, OFFSET + i, buffer, sizes[i]));
        CHECK_PATTERN(buffer, sizes[i], OFFSET + i);
    }
}

TEST(rma, a_get_has_arrived_when_it_completes, .on = ON_ANY_PATH | ON_GPU)
{
    for_each_region_kind(REGION_SIZE, get_every_size);
}

static void flush_many_slices(const region_t *region)
{
    enum {
        SLICES = 2000,
        SLICE = 517
    };
    size_t total = (size_t)SLICES * SLICE;
    if (me.rank == 0) {
        char *out = buffer_filled(total, 1);
        char *in = buffer_blank(total);
        for (size_t at = 0; at < total; at += SLICE) {
            forget(put(region, OFFSET + at, out + at, SLICE));
        }
        CHECK_OK(flush());
        for (size_t at = 0; at < total; at += SLICE) {
            forget(get(region, OFFSET + at, in + at, SLICE));
        }
        CHECK_OK(flush());
        CHECK_PATTERN(in, total, 1);
    }
    check_target(region, total, 1);
}

TEST(rma, one_flush_completes_thousands_of_operations, .on = ON_ANY_PATH)
{
    for_each_region_kind(REGION_SIZE, flush_many_slices);
}

TEST(rma, an_empty_access_needs_no_key, .on = ON_ANY_PATH, .weft_only = true)
{
    ROUND_TRIP(SMALL);
    AWAIT(ucp_put_nbx(me.ep, buffer_blank(SMALL), 0, 0, NULL, PLAIN));
    AWAIT(ucp_get_nbx(me.ep, buffer_blank(SMALL), 0, 0, NULL, PLAIN));
    CHECK_OK(flush());
}

static void overwrite_across_fences(const region_t *region)
{
    if (me.rank == 0) {
        char *in = buffer_blank(SMALL);
        forget(put(region, OFFSET, buffer_filled(LARGE, 1), LARGE));
        CHECK_OK(ucp_worker_fence(me.worker));
        forget(put(region, OFFSET + LARGE - SMALL, buffer_filled(SMALL, 2), SMALL));
        CHECK_OK(ucp_worker_fence(me.worker));
        AWAIT(get(region, OFFSET + LARGE - SMALL, in, SMALL));
        CHECK_PATTERN(in, SMALL, 2);
        CHECK_OK(flush());
    }
    BARRIER();
    if (me.rank == TARGET) {
        CHECK_PATTERN(region->memory + OFFSET, LARGE - SMALL, 1);
        CHECK_PATTERN(region->memory + OFFSET + LARGE - SMALL, SMALL, 2);
    }
}

TEST(rma, a_fence_orders_small_operations_after_large, .on = ON_ANY_PATH | ON_GPU)
{
    for_each_region_kind(REGION_SIZE, overwrite_across_fences);
}

static void gather_and_scatter(const region_t *region)
{
    for (size_t i = 2; i < COUNT_OF(sizes); i++) {
        if (me.rank == 0) {
            layout_t *out = layout_filled(LAYOUT_IOV, sizes[i], i);
            layout_t *in = layout_blank(LAYOUT_IOV, sizes[i]);
            uint64_t address = region->address + OFFSET;
            ucp_request_param_t *iov = WITH_DATATYPE(ucp_dt_make_iov());

            AWAIT(ucp_put_nbx(me.ep, out->buffer, out->count, address, region->rkey, iov));
            CHECK_OK(flush());
            AWAIT(ucp_get_nbx(me.ep, in->buffer, in->count, address, region->rkey, iov));
            CHECK_LAYOUT(in, sizes[i], i);
            layout_free(out);
            layout_free(in);
        }
        check_target(region, sizes[i], i);
    }
}

TEST(rma, an_iov_is_gathered_and_scattered, .on = ON_ANY_PATH)
{
    for_each_region_kind(REGION_SIZE, gather_and_scatter);
}

enum {
    ELEMENTS = 3
};

/* Three elements that together cover SGL_SIZE bytes at OFFSET, out of order. */
typedef struct {
    void *buffers[ELEMENTS];
    size_t lengths[ELEMENTS];
    uint64_t addresses[ELEMENTS];
    ucp_rkey_h rkeys[ELEMENTS];
    ucp_dt_local_sgl_t local;
    ucp_dt_remote_sgl_t remote;
    ucp_request_param_t param;
} sgl_t;

#define SGL_SIZE (100 * KIB)

static void describe_sgl(sgl_t *sgl, const region_t *region)
{
    static const size_t offsets[ELEMENTS] = {3000, 0, 7};
    *sgl = (sgl_t){
        .lengths = {SGL_SIZE - 3000, 7, 3000 - 7},
        .local = {.field_mask = UCP_DT_LOCAL_SGL_FIELD_BUFFERS | UCP_DT_LOCAL_SGL_FIELD_LENGTHS,
                  .buffers = sgl->buffers,
                  .lengths = sgl->lengths},
        .remote = {.field_mask = UCP_DT_REMOTE_SGL_FIELD_REMOTE_ADDRS |
                                 UCP_DT_REMOTE_SGL_FIELD_LENGTHS | UCP_DT_REMOTE_SGL_FIELD_RKEYS,
                   .remote_addrs = sgl->addresses,
                   .lengths = sgl->lengths,
                   .rkeys = sgl->rkeys},
        .param = {.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REMOTE_DATATYPE |
                                  UCP_OP_ATTR_FIELD_REMOTE | UCP_OP_ATTR_FIELD_REMOTE_COUNT,
                  .datatype = ucp_dt_make_sgl(),
                  .remote_datatype = ucp_dt_make_sgl(),
                  .remote = &sgl->remote,
                  .remote_count = ELEMENTS}};
    for (size_t i = 0; i < ELEMENTS; i++) {
        sgl->buffers[i] = buffer_filled(sgl->lengths[i], offsets[i]);
        sgl->addresses[i] = region->address + OFFSET + offsets[i];
        sgl->rkeys[i] = region->rkey;
    }
}

static void *put_sgl(const sgl_t *sgl)
{
    return ucp_put_nbx(me.ep, &sgl->local, ELEMENTS, UCP_REMOTE_ADDR_INVALID, UCP_RKEY_INVALID,
                       &sgl->param);
}

static void put_each_element_in_its_place(const region_t *region)
{
    if (me.rank == 0) {
        sgl_t sgl;
        describe_sgl(&sgl, region);
        void *request = put_sgl(&sgl);
        /* The descriptors are copied; only their arrays must last. */
        sgl.local = (ucp_dt_local_sgl_t){0};
        sgl.remote = (ucp_dt_remote_sgl_t){0};
        AWAIT(request);
        CHECK_OK(flush());
    }
    check_target(region, SGL_SIZE, 0);
}

TEST(rma, an_sgl_put_writes_each_element_to_its_own_address, .on = ON_ANY_PATH, .weft_only = true)
{
    for_each_region_kind(REGION_SIZE, put_each_element_in_its_place);
}

TEST(rma, an_sgl_gathers_strided_blocks, .on = ON_ANY_PATH, .weft_only = true)
{
    enum {
        BLOCKS = 5,
        BLOCK = 1000,
        STRIDE = 1024
    };
    region_t region = region_open(REGION_MAPPED, REGION_SIZE);
    if (me.rank == 0) {
        sgl_t sgl;
        describe_sgl(&sgl, &region);
        char *whole = buffer_filled(BLOCKS * BLOCK, 0), *spread = buffer_blank(BLOCKS * STRIDE);
        for (size_t i = 0; i < BLOCKS; i++) {
            memcpy(spread + i * STRIDE, whole + i * BLOCK, BLOCK);
        }
        sgl.buffers[1] = spread;
        sgl.lengths[1] = BLOCK;
        sgl.local.field_mask |= UCP_DT_LOCAL_SGL_FIELD_COUNTS | UCP_DT_LOCAL_SGL_FIELD_STRIDES;
        sgl.local.counts = (size_t[ELEMENTS]){0, BLOCKS, 0};
        sgl.local.strides = (size_t[ELEMENTS]){0, STRIDE, 0};
        AWAIT(put_sgl(&sgl));
        CHECK_OK(flush());
    }
    check_target(&region, BLOCKS * BLOCK, 0);
    region_close(&region);
}

TEST(rma, a_key_may_be_destroyed_while_a_fence_holds_its_access, .on = ON_ANY_PATH,
     .weft_only = true)
{
    region_t region = region_open(REGION_MAPPED, REGION_SIZE);
    if (me.rank == 0) {
        uint64_t address = region.address + OFFSET;
        forget(ucp_put_nbx(me.ep, buffer_filled(SMALL, 1), SMALL, address, region.rkey, PLAIN));
        CHECK_OK(ucp_worker_fence(me.worker));
        forget(ucp_put_nbx(me.ep, buffer_filled(SMALL, 2), SMALL, address, region.rkey, PLAIN));
        ucp_rkey_destroy(region.rkey);
        region.rkey = NULL;
        CHECK_OK(flush());
    }
    check_target(&region, SMALL, 2);
    region_close(&region);
}

TEST(rma, foreign_bytes_make_a_key_that_allows_nothing, .on = ON_DEFAULTS, .ranks = 1, .logs = true,
     .weft_only = true)
{
    char foreign[64] = {0}, *memory = buffer_blank(SMALL);
    ucp_rkey_h rkey;
    CHECK_OK(ucp_ep_rkey_unpack(me.ep, foreign, &rkey));
    CHECK_STATUS(refusal(ucp_put_nbx(me.ep, foreign, SMALL, (uintptr_t)memory, rkey, PLAIN)),
                 UCS_ERR_INVALID_ADDR);
    CHECK(strstr(log_text(), "both ends must run Weft"));
    CHECK_BLANK(memory, SMALL);
    ucp_rkey_destroy(rkey);
}

TEST(rma, an_sgl_whose_sides_disagree_is_refused, .on = ON_DEFAULTS, .logs = true,
     .weft_only = true)
{
    region_t region = region_open(REGION_MAPPED, REGION_SIZE);
    if (me.rank == 0) {
        sgl_t sgl;
        describe_sgl(&sgl, &region);
        sgl.param.remote_count--;
        CHECK_STATUS(refusal(put_sgl(&sgl)), UCS_ERR_INVALID_PARAM);

        describe_sgl(&sgl, &region);
        sgl.remote.lengths = (size_t[ELEMENTS]){1, 2, 3};
        CHECK_STATUS(refusal(put_sgl(&sgl)), UCS_ERR_INVALID_PARAM);

        describe_sgl(&sgl, &region);
        sgl.remote.field_mask &= ~UCP_DT_REMOTE_SGL_FIELD_RKEYS;
        CHECK_STATUS(refusal(put_sgl(&sgl)), UCS_ERR_INVALID_PARAM);
        CHECK_OK(flush());
    }
    check_target(&region, 0, 0);
    region_close(&region);
}

static void check_started(ucs_status_t status)
{
    CHECK(status == UCS_OK || status == UCS_INPROGRESS);
}

static void use_the_older_forms(const region_t *region)
{
    for (size_t i = 1; me.rank == 0 && i < COUNT_OF(sizes); i++) {
        size_t size = sizes[i];
        char *buffer = buffer_blank(size);
        uint64_t address = region->address;

        CHECK_OK(ucp_put(me.ep, buffer_filled(size, 1), size, address, region->rkey));
        CHECK_OK(ucp_ep_flush(me.ep));
        CHECK_OK(ucp_get(me.ep, buffer, size, address, region->rkey));
        CHECK_PATTERN(buffer, size, 1);

        check_started(ucp_put_nbi(me.ep, buffer_filled(size, 2), size, address, region->rkey));
        CHECK_OK(ucp_worker_flush(me.worker));
        check_started(ucp_get_nbi(me.ep, buffer, size, address, region->rkey));
        CHECK_OK(ucp_worker_flush(me.worker));
        CHECK_PATTERN(buffer, size, 2);

        AWAIT_OLD(ucp_put_nb(me.ep, buffer_filled(size, 3), size, address, region->rkey,
                             old_send_callback));
        AWAIT_OLD(ucp_ep_flush_nb(me.ep, 0, old_send_callback));
        AWAIT_OLD(ucp_get_nb(me.ep, buffer, size, address, region->rkey, old_send_callback));
        CHECK_PATTERN(buffer, size, 3);
    }
}

TEST(rma, the_older_forms_put_and_get, .on = ON_ANY_PATH)
{
    for_each_region_kind(REGION_SIZE, use_the_older_forms);
}

TEST(rma, allocated_memory_needs_no_help_from_its_owner, .on = ON_SM, .weft_only = true,
     .unaided = true)
{
    region_t region = region_open(REGION_ALLOCATED, REGION_SIZE);
    ROUND_TRIP(SMALL);
    BARRIER();
    if (me.rank == 0) {
        char *buffer = buffer_blank(LARGE);
        AWAIT(put(&region, OFFSET, buffer_filled(LARGE, 1), LARGE));
        AWAIT(get(&region, OFFSET, buffer, LARGE));
        CHECK_PATTERN(buffer, LARGE, 1);
        CHECK_EQ(traffic("sm", "put"), LARGE);
        CHECK_EQ(traffic("sm", "get"), LARGE);
    }
    IDLE_BARRIER();
    region_close(&region);
}

/* A refused access is reported by the operation or by the next flush. */
static bool is_refused(void *operation)
{
    ucs_status_t status = finish(operation);
    return flush() != UCS_OK || status != UCS_OK;
}

static void check_access_is_refused(const region_t *region, size_t offset, size_t size)
{
    char *buffer = buffer_filled(size, 1);
    uint64_t one = 1;
    CHECK(is_refused(put(region, offset, buffer, size)));
    CHECK(is_refused(get(region, offset, buffer, size)));
    if (size == sizeof(one)) {
        CHECK(is_refused(ucp_atomic_op_nbx(me.ep, UCP_ATOMIC_OP_ADD, &one, 1,
                                           region->address + offset, region->rkey,
                                           WITH_DATATYPE(ucp_dt_make_contig(sizeof(one))))));
    }
    CHECK_PATTERN(buffer, size, 1);
}

static void reach_outside(const region_t *region)
{
    if (me.rank == 0) {
        check_access_is_refused(region, (size_t)-8, 8);
        check_access_is_refused(region, 4 * MIB, 8);
        check_access_is_refused(region, 4 * MIB - 1, 2);
        check_access_is_refused(region, 3 * MIB, LARGE);
        check_access_is_refused(region, (size_t)-8 - region->address, 16); /* wraps around */
    }
    BARRIER();
    if (me.rank == TARGET) {
        CHECK_BLANK(region->memory, 4 * MIB);
    }
}

TEST(rma, a_range_outside_the_key_is_refused, .on = ON_ANY_PATH, .weft_only = true, .logs = true)
{
    for_each_region_kind(4 * MIB, reach_outside);
    ROUND_TRIP(SMALL);
}

TEST(rma, a_key_dies_with_its_mapping, .on = ON_ANY_PATH, .weft_only = true, .logs = true)
{
    for (region_kind_t kind = REGION_MAPPED; kind <= REGION_ALLOCATED; kind++) {
        region_t region = region_open(kind, LARGE);
        if (me.rank == TARGET) {
            CHECK_OK(ucp_mem_unmap(me.context, region.memh));
            /* A new mapping of the same memory does not revive the old key. */
            region.memh = kind == REGION_MAPPED ? map_memory(region.memory, LARGE, 0) : NULL;
        }
        BARRIER();
        if (me.rank == 0) {
            check_access_is_refused(&region, 0, 8);
            check_access_is_refused(&region, 0, LARGE);
        }
        BARRIER();
        if (region.memh) {
            CHECK_BLANK(region.memory, LARGE);
        }
        region_close(&region);
    }
}

TEST(rma, a_read_only_key_gets_but_does_not_put, .on = ON_ANY_PATH, .weft_only = true, .logs = true)
{
    char *buffer = me.rank == TARGET ? buffer_filled(KIB, 1) : buffer_blank(KIB);
    ucp_mem_h memh = NULL;
    if (me.rank == TARGET) {
        ucp_mem_map_params_t params = {
            .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                          UCP_MEM_MAP_PARAM_FIELD_PROT,
            .address = buffer,
            .length = KIB,
            .prot = UCP_MEM_MAP_PROT_LOCAL_READ | UCP_MEM_MAP_PROT_REMOTE_READ};
        CHECK_OK(ucp_mem_map(me.context, &params, &memh));
    }
    region_t region = region_share(memh);
    if (me.rank == 0) {
        CHECK(is_refused(put(&region, 0, buffer, KIB)));
        AWAIT(get(&region, 0, buffer, KIB));
    }
    BARRIER();
    CHECK_PATTERN(buffer, KIB, 1);
    region_close(&region);
}
