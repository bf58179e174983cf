/* Mapping and allocating memory, and the keys to it. */
#include "harness/harness.h"

#include <sys/mman.h>

static ucp_mem_attr_t query(ucp_mem_h memh)
{
    ucp_mem_attr_t attr = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS | UCP_MEM_ATTR_FIELD_LENGTH |
                                         UCP_MEM_ATTR_FIELD_MEM_TYPE};
    CHECK_OK(ucp_mem_query(memh, &attr));
    return attr;
}

static ucp_rkey_h own_key(ucp_mem_h memh)
{
    void *packed;
    size_t size;
    ucp_rkey_h rkey;
    CHECK_OK(ucp_rkey_pack(me.context, memh, &packed, &size));
    CHECK(size > 0);
    CHECK_OK(ucp_ep_rkey_unpack(me.ep, packed, &rkey));
    ucp_rkey_buffer_release(packed);
    return rkey;
}

TEST(memory, a_mapping_reports_its_range_and_type, .on = ON_DEFAULTS | ON_GPU, .ranks = 1)
{
    char *buffer = buffer_filled(10000, 1);
    ucp_mem_h memh = map_memory(buffer + 3, 9000, 0);
    ucp_mem_attr_t attr = query(memh);
    CHECK(attr.address == buffer + 3);
    CHECK_EQ(attr.length, 9000);
    CHECK_EQ(attr.mem_type, buffers_are_on_gpu() ? UCS_MEMORY_TYPE_CUDA : UCS_MEMORY_TYPE_HOST);
    CHECK_OK(ucp_mem_unmap(me.context, memh));
    CHECK_PATTERN(buffer, 10000, 1);
}

TEST(memory, an_allocation_is_writable_and_at_least_as_long_as_asked, .on = ON_DEFAULTS, .ranks = 1)
{
    static const unsigned flags[] = {0, UCP_MEM_MAP_NONBLOCK, UCP_MEM_MAP_SYMMETRIC_RKEY};
    for (size_t i = 0; i < COUNT_OF(flags); i++) {
        ucp_mem_h memh = map_memory(NULL, LARGE, UCP_MEM_MAP_ALLOCATE | flags[i]);
        ucp_mem_attr_t attr = query(memh);
        CHECK(attr.length >= LARGE);
        CHECK_EQ(attr.mem_type, UCS_MEMORY_TYPE_HOST);
        buffer_fill(attr.address, attr.length, i);
        CHECK_PATTERN(attr.address, attr.length, i);
        CHECK_OK(ucp_mem_unmap(me.context, memh));
    }
}

TEST(memory, an_allocation_can_be_gpu_memory, .on = ON_GPU, .ranks = 1)
{
    char *source = buffer_filled(LARGE, 1);
    ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                                 UCP_MEM_MAP_PARAM_FIELD_FLAGS |
                                                 UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
                                   .length = LARGE,
                                   .flags = UCP_MEM_MAP_ALLOCATE,
                                   .memory_type = UCS_MEMORY_TYPE_CUDA};
    ucp_mem_h memh;
    CHECK_OK(ucp_mem_map(me.context, &params, &memh));
    CHECK_EQ(query(memh).mem_type, UCS_MEMORY_TYPE_CUDA);

    void *receive = post_recv(mapped_address(memh), LARGE, 0);
    AWAIT(post_send(source, LARGE, 0));
    AWAIT(receive);
    void *send = post_send(mapped_address(memh), LARGE, 1);
    RECEIVE(LARGE, 1);
    AWAIT(send);
    CHECK_OK(ucp_mem_unmap(me.context, memh));
}

/* OpenSHMEM puts its symmetric heap at the same address in every process. */
TEST(memory, a_fixed_allocation_lands_where_it_is_told, .on = ON_DEFAULTS, .ranks = 1)
{
    char *hole = mmap(NULL, 8 * MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(hole != MAP_FAILED);
    munmap(hole, 8 * MIB);

    char *place = hole + 2 * MIB;
    ucp_mem_h memh = map_memory(place, MIB, UCP_MEM_MAP_ALLOCATE | UCP_MEM_MAP_FIXED);
    CHECK(mapped_address(memh) == place);
    buffer_fill(place, MIB, 1);
    CHECK_OK(ucp_mem_unmap(me.context, memh));
}

/* MPICH maps empty windows like any other. */
TEST(memory, an_empty_mapping_has_a_key, .on = ON_DEFAULTS, .ranks = 1)
{
    ucp_mem_h handles[] = {map_memory(NULL, 0, UCP_MEM_MAP_ALLOCATE), map_memory(NULL, 0, 0),
                           map_memory(buffer_blank(1), 0, 0)};
    for (size_t i = 0; i < COUNT_OF(handles); i++) {
        CHECK_EQ(query(handles[i]).length, 0);
        ucp_rkey_destroy(own_key(handles[i]));
        CHECK_OK(ucp_mem_unmap(me.context, handles[i]));
    }
}

TEST(memory, advice_must_lie_inside_the_mapping, .on = ON_DEFAULTS, .ranks = 1, .logs = true)
{
    ucp_mem_h memh = map_memory(NULL, MIB, UCP_MEM_MAP_ALLOCATE | UCP_MEM_MAP_NONBLOCK);
    ucp_mem_advise_params_t params = {.field_mask = UCP_MEM_ADVISE_PARAM_FIELD_ADDRESS |
                                                    UCP_MEM_ADVISE_PARAM_FIELD_LENGTH |
                                                    UCP_MEM_ADVISE_PARAM_FIELD_ADVICE,
                                      .address = mapped_address(memh),
                                      .length = MIB,
                                      .advice = UCP_MADV_WILLNEED};
    buffer_fill(params.address, MIB, 1);
    CHECK_OK(ucp_mem_advise(me.context, memh, &params));
    CHECK_PATTERN(params.address, MIB, 1);

    params.length = query(memh).length + 1;
    CHECK_STATUS(ucp_mem_advise(me.context, memh, &params), UCS_ERR_INVALID_PARAM);
    CHECK_OK(ucp_mem_unmap(me.context, memh));
}

TEST(memory, a_packed_handle_serves_as_a_key, .on = ON_DEFAULTS, .ranks = 1, .weft_only = true)
{
    char *source = buffer_filled(KIB, 1);
    char *copy = buffer_blank(KIB);
    ucp_mem_h memh = map_memory(source, KIB, 0);
    void *packed;
    size_t size;
    ucp_rkey_h rkey;
    CHECK_OK(ucp_memh_pack(memh, &(ucp_memh_pack_params_t){0}, &packed, &size));
    CHECK_OK(ucp_ep_rkey_unpack(me.ep, packed, &rkey));
    ucp_memh_buffer_release(packed, &(ucp_memh_buffer_release_params_t){0});

    AWAIT(ucp_get_nbx(me.ep, copy, KIB, (uintptr_t)source, rkey, PLAIN));
    CHECK_PATTERN(copy, KIB, 1);
    ucp_rkey_destroy(rkey);
    CHECK_OK(ucp_mem_unmap(me.context, memh));
}

TEST(memory, keys_compare_consistently, .on = ON_DEFAULTS, .ranks = 1)
{
    ucp_mem_h one = map_memory(NULL, KIB, UCP_MEM_MAP_ALLOCATE);
    ucp_mem_h other = map_memory(NULL, KIB, UCP_MEM_MAP_ALLOCATE);
    ucp_rkey_h keys[] = {own_key(one), own_key(other)};
    ucp_rkey_compare_params_t params = {0};
    int same;
    int forwards;
    int backwards;

    CHECK_OK(ucp_rkey_compare(me.worker, keys[0], keys[0], &params, &same));
    CHECK_OK(ucp_rkey_compare(me.worker, keys[0], keys[1], &params, &forwards));
    CHECK_OK(ucp_rkey_compare(me.worker, keys[1], keys[0], &params, &backwards));
    CHECK_EQ(same, 0);
    CHECK_EQ(forwards<0, backwards> 0);
    CHECK_EQ(forwards > 0, backwards < 0);
    /* OpenSHMEM uses one key for all that are equal, and Weft checks each against its range. */
    CHECK(forwards != 0 || !on_weft());

    ucp_rkey_destroy(keys[0]);
    ucp_rkey_destroy(keys[1]);
    CHECK_OK(ucp_mem_unmap(me.context, one));
    CHECK_OK(ucp_mem_unmap(me.context, other));
}

TEST(memory, a_local_peer_gets_a_pointer_to_allocated_memory, .on = ON_SM | ON_SELF, .logs = true)
{
    region_t region = region_open(REGION_ALLOCATED, MIB);
    if (me.rank == 0) {
        void *pointer;
        CHECK_OK(ucp_rkey_ptr(region.rkey, region.address + 100, &pointer));
        buffer_fill(pointer, MIB - 100, 1);
    }
    BARRIER();
    if (me.rank == TARGET) {
        CHECK_BLANK(region.memory, 100);
        CHECK_PATTERN(region.memory + 100, MIB - 100, 1);
    }
    region_close(&region);
}

TEST(memory, there_is_no_pointer_to_memory_that_is_not_shared, .on = ON_PEERS)
{
    region_t region = region_open(setup_is("sm") ? REGION_MAPPED : REGION_ALLOCATED, MIB);
    if (me.rank == 0) {
        void *pointer;
        CHECK_STATUS(ucp_rkey_ptr(region.rkey, region.address, &pointer), UCS_ERR_UNREACHABLE);
    }
    region_close(&region);
}
