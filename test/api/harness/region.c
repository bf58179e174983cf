#include "harness.h"

ucp_mem_h map_memory(void *address, size_t size, unsigned flags)
{
    ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                                 UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                                 UCP_MEM_MAP_PARAM_FIELD_FLAGS,
                                   .address = address,
                                   .length = size,
                                   .flags = flags};
    ucp_mem_h memh;
    CHECK_OK(ucp_mem_map(me.context, &params, &memh));
    return memh;
}

void *mapped_address(ucp_mem_h memh)
{
    ucp_mem_attr_t attr = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};
    CHECK_OK(ucp_mem_query(memh, &attr));
    return attr.address;
}

region_t region_share(ucp_mem_h memh_at_target)
{
    region_t region = {.memh = memh_at_target};
    char key[1024] = {0};

    if (me.rank == TARGET) {
        void *packed;
        size_t size;
        CHECK_OK(ucp_rkey_pack(me.context, region.memh, &packed, &size));
        CHECK(size <= sizeof(key));
        memcpy(key, packed, size);
        ucp_rkey_buffer_release(packed);
        region.memory = mapped_address(region.memh);
        region.address = (uintptr_t)region.memory;
    }
    BROADCAST(TARGET, region.address);
    BROADCAST(TARGET, key);
    if (me.rank != TARGET) {
        CHECK_OK(ucp_ep_rkey_unpack(endpoint_to(TARGET), key, &region.rkey));
    }
    BARRIER();
    return region;
}

region_t region_open(region_kind_t kind, size_t size)
{
    ucp_mem_h memh = NULL;
    if (me.rank == TARGET && kind == REGION_MAPPED) {
        memh = map_memory(buffer_blank(size), size, 0);
    } else if (me.rank == TARGET) {
        memh = map_memory(NULL, size, UCP_MEM_MAP_ALLOCATE);
        buffer_clear(mapped_address(memh), size);
    }
    return region_share(memh);
}

void region_close(region_t *region)
{
    if (region->rkey) {
        ucp_rkey_destroy(region->rkey);
    }
    BARRIER();
    if (region->memh) {
        CHECK_OK(ucp_mem_unmap(me.context, region->memh));
    }
}

void for_each_region_kind(size_t size, void (*steps)(const region_t *region))
{
    for (region_kind_t kind = REGION_MAPPED; kind <= REGION_ALLOCATED; kind++) {
        region_t region = region_open(kind, size);
        steps(&region);
        region_close(&region);
    }
}
