#include "ucp/context/region.h"

#include "ucp/context/context.h"
#include "ucp/context/import.h"
#include "ucs/memory/memtype.h"
#include "ucs/sys/fd.h"
#include "ucs/sys/host.h"
#include "ucs/text.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    ANY_ACCESS = UCP_MEM_MAP_PROT_LOCAL_READ | UCP_MEM_MAP_PROT_LOCAL_WRITE |
                 UCP_MEM_MAP_PROT_REMOTE_READ | UCP_MEM_MAP_PROT_REMOTE_WRITE,
};

void ucp_regions_init(ucp_regions_t *regions)
{
    *regions = (ucp_regions_t){.key_table_fd = -1};
    /* By default, workers that serve accesses in turn would keep a mapping waiting for ever. */
    regions->lock = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
}

const ucp_region_t *ucp_region_for(const ucp_regions_t *regions, const ucp_access_t *access,
                                   size_t length, unsigned protection)
{
    const ucp_region_t *region = ucs_ids_get(&regions->ids, access->region);
    bool allowed =
        region && region->secret == access->secret &&
        (region->protection & protection) == protection &&
        ucp_range_within(access->address, length, (uintptr_t)region->address, region->length);
    return allowed ? region : NULL;
}

static const uct_memory_ops_t *device_allocator(const ucp_region_t *region)
{
    uct_reason_t why;
    int id = uct_context_stager(&region->context->uct, region->type, why);
    const uct_ops_t *ops = id < 0 ? NULL : uct_transport_ops(id, why);
    if (!ops)
        ucs_error("cannot map %s memory: %s", ucs_memory_type_names[region->type], why);
    return ops ? &ops->memory : NULL;
}

static bool has_local_peers(const ucp_context_t *context)
{
    ucs_for_each_bit (id, context->uct.usable)
        if (uct_transports[id]->shares_mappings && uct_transports[id]->reach != UCT_REACH_WORKER)
            return true;
    return false;
}

/* Shared if that can be had, so that local peers reach it with plain loads and stores. */
static ucs_status_t allocate_host(ucp_region_t *region, void *fixed)
{
    ucs_shmem_read_overcommit();
    if (has_local_peers(region->context))
        region->fd = ucs_shmem_create("weft-region", region->length);
    if (region->fd >= getdtablesize() / 2) /* leave half of the limit for connections */
        ucs_fd_close(&region->fd);
    if (region->fd >= 0 &&
        (region->address = ucs_shmem_map(region->fd, region->length, fixed, true))) {
        madvise(region->address, region->length, MADV_DOFORK); /* it is the application's */
        if (ucs_shmem_commit(region->address, region->length))
            return UCS_OK;
        munmap(region->address, region->length);
    }
    ucs_fd_close(&region->fd);
    region->address = mmap(fixed, region->length, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | (fixed ? MAP_FIXED : 0), -1, 0);
    if (region->address != MAP_FAILED)
        return UCS_OK;
    ucs_error("ucp_mem_map: cannot allocate %zu bytes: %s", region->length,
              ucs_errno_text(errno == EAGAIN ? UCS_ELOCKED : errno));
    return UCS_ERR_NO_MEMORY;
}

static bool names_exported_handle(const ucp_mem_map_params_t *params)
{
    return ucp_field(params, UCP_MEM_MAP_PARAM_FIELD_EXPORTED_MEMH_BUFFER, exported_memh_buffer,
                     NULL);
}

static ucs_status_t find_memory(ucp_region_t *region, const ucp_mem_map_params_t *params)
{
    if (names_exported_handle(params))
        return ucp_import_open(region, params);
    unsigned flags = ucp_field(params, UCP_MEM_MAP_PARAM_FIELD_FLAGS, flags, 0);
    bool allocate = flags & UCP_MEM_MAP_ALLOCATE, fixed = flags & UCP_MEM_MAP_FIXED;
    uintptr_t address = (uintptr_t)region->address;
    if (fixed && (!allocate || !address || address % sysconf(_SC_PAGESIZE)))
        return ucp_invalid(
            "ucp_mem_map: FIXED needs ALLOCATE and an address at the start of a page");
    if (!allocate && region->length && (!address || region->length > UINTPTR_MAX - address))
        return ucp_invalid("ucp_mem_map: %zu bytes at %p are not memory, and ALLOCATE is not set",
                           region->length, region->address);

    region->type = ucp_field(params, UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE, memory_type,
                             UCS_MEMORY_TYPE_UNKNOWN);
    if ((unsigned)region->type > UCS_MEMORY_TYPE_UNKNOWN)
        return ucp_invalid("ucp_mem_map: %d is not a memory type", region->type);
    if (region->type == UCS_MEMORY_TYPE_UNKNOWN)
        region->type = allocate || !region->length ? UCS_MEMORY_TYPE_HOST
                                                   : ucs_memtype_detect(region->address, false);

    const uct_memory_ops_t *device = NULL;
    if (region->type != UCS_MEMORY_TYPE_HOST && !(device = device_allocator(region)))
        return UCS_ERR_UNSUPPORTED;
    if (!allocate || !region->length)
        return UCS_OK;
    if (device && fixed)
        return ucp_invalid("ucp_mem_map: only host memory can be allocated at a fixed address");
    ucs_status_t status = device ? device->allocate(region->type, region->length, &region->address)
                                 : allocate_host(region, fixed ? region->address : NULL);
    region->allocated = status == UCS_OK;
    return status;
}

static uct_key_t *make_checked_key(const ucp_region_t *region, unsigned access)
{
    const uct_context_t *context = &region->context->uct;
    ucs_for_each_bit (id, context->direct) {
        if (uct_transports[id]->reach != UCT_REACH_NETWORK ||
            !(context->direct_types[id] & UCS_BIT(region->type)))
            continue;
        uct_reason_t why;
        const uct_ops_t *ops = uct_transport_ops(id, why);
        uct_key_t *key = ops && ops->copier.has_exact_keys ? malloc(sizeof(*key)) : NULL;
        if (!key)
            continue;
        key->transport = id;
        if (ops->copier.pack_key(context, region->address, region->length, access, key) == UCS_OK)
            return key;
        free(key);
    }
    return NULL;
}

static void revoke_checked_key(const ucp_region_t *region, uct_key_t *key)
{
    uct_reason_t why;
    if (key)
        uct_transport_ops(key->transport, why)->copier.release_key(&region->context->uct, key);
    free(key);
}

/* Registering is slow, so it takes no lock: of two threads that race, one gives its key up. */
static const uct_key_t *key_in(ucp_region_t *region, uct_key_t *_Atomic *slot, unsigned access)
{
    uct_key_t *known = atomic_load(slot);
    if (known)
        return known;
    uct_key_t *made = make_checked_key(region, access);
    if (atomic_compare_exchange_strong(slot, &known, made))
        return made;
    revoke_checked_key(region, made);
    return known;
}

const uct_key_t *ucp_region_checked_key(ucp_region_t *region)
{
    return key_in(region, &region->checked_key,
                  UCT_ACCESS_EXACT |
                      (region->protection & UCP_MEM_MAP_PROT_REMOTE_READ ? UCT_ACCESS_READ : 0) |
                      (region->protection & UCP_MEM_MAP_PROT_REMOTE_WRITE ? UCT_ACCESS_WRITE : 0));
}

const uct_key_t *ucp_region_key_for(ucp_regions_t *regions, uint64_t id, const void *buffer,
                                    size_t length, bool for_peer)
{
    ucp_region_t *region = ucs_ids_get(&regions->ids, id);
    if (!region || region->import ||
        !ucp_range_within((uintptr_t)buffer, length, (uintptr_t)region->address, region->length))
        return NULL;
    if (!for_peer && region->checked_key && region->protection & UCP_MEM_MAP_PROT_REMOTE_WRITE)
        return region->checked_key;
    if (region->has_no_own_key || !(region->protection & UCP_MEM_MAP_PROT_REMOTE_READ))
        return NULL;
    const uct_key_t *key = key_in(region, &region->own_key, UCT_ACCESS_READ);
    region->has_no_own_key = !key;
    return key;
}

static void release(ucp_region_t *region)
{
    revoke_checked_key(region, region->checked_key);
    revoke_checked_key(region, region->own_key);
    const uct_memory_ops_t *device;
    if (region->allocated && region->type == UCS_MEMORY_TYPE_HOST)
        munmap(region->address, region->length);
    else if (region->allocated && (device = device_allocator(region)))
        device->release(region->address);
    ucs_fd_close(&region->fd);
    ucp_import_release(region->import);
    free(region);
}

/* Without the table peers still have the link, so failing to make it is no error. */
static void publish(ucp_regions_t *regions, ucp_region_t *region, uint64_t secret)
{
    if (!regions->key_table && secret) {
        regions->key_table_fd = ucs_shmem_create("weft-keys", UCP_KEY_TABLE_SIZE);
        regions->key_table = ucs_shmem_map(regions->key_table_fd, UCP_KEY_TABLE_SIZE, NULL, true);
        if (!regions->key_table)
            ucs_fd_close(&regions->key_table_fd);
    }
    size_t index = ucs_id_index(region->id), step = 4096 / sizeof(secret);
    while (regions->key_table && secret && regions->keys_committed <= index &&
           ucs_shmem_commit(regions->key_table + regions->keys_committed, step * sizeof(secret)))
        regions->keys_committed += step;
    region->published = index < regions->keys_committed;
    if (region->published)
        atomic_store(&regions->key_table[index], secret);
}

static void unlock_pages(ucp_regions_t *regions, const ucp_region_t *region)
{
    if (region->locked)
        ucp_pages_unlock(&regions->page_locks, region->address, region->length);
}

static ucs_status_t enrol(ucp_regions_t *regions, ucp_region_t *region, bool locks)
{
    ucs_status_t status = UCS_OK;
    pthread_rwlock_wrlock(&regions->lock);
    if (regions->ids.first_free >= UCP_REGIONS_MAX) {
        ucs_error("ucp_mem_map: a context holds at most %d regions", UCP_REGIONS_MAX);
        status = UCS_ERR_EXCEEDS_LIMIT;
    } else if (locks && region->type == UCS_MEMORY_TYPE_HOST && region->length && !region->import) {
        status =
            ucp_pages_lock(&regions->page_locks, region->address, region->length, &region->locked);
    }
    if (status == UCS_OK && (region->id = ucs_ids_add(&regions->ids, region))) {
        publish(regions, region, region->secret);
    } else if (status == UCS_OK) {
        unlock_pages(regions, region);
        status = UCS_ERR_NO_MEMORY;
    }
    pthread_rwlock_unlock(&regions->lock);
    return status;
}

ucs_status_t ucp_mem_map(ucp_context_h context, const ucp_mem_map_params_t *params,
                         ucp_mem_h *memh_p)
{
    if (!context || !params || !memh_p)
        return ucp_invalid("ucp_mem_map: the context, parameters or result pointer are null");
    if (ucp_context_is_inherited(context))
        return ucp_fork_refusal(__func__);
    if (!names_exported_handle(params) && !(params->field_mask & UCP_MEM_MAP_PARAM_FIELD_LENGTH))
        return ucp_invalid("ucp_mem_map needs a length (UCP_MEM_MAP_PARAM_FIELD_LENGTH)");
    unsigned flags = ucp_field(params, UCP_MEM_MAP_PARAM_FIELD_FLAGS, flags, 0);
    if (flags & UCP_MEM_MAP_LOCK && flags & UCP_MEM_MAP_NONBLOCK)
        return ucp_invalid("ucp_mem_map: LOCK and NONBLOCK exclude each other");
    uint64_t secret;
    if (!ucs_random(&secret, sizeof(secret))) {
        ucs_error("ucp_mem_map: %s", ucs_errno_text(errno));
        return ucs_errno_status(errno) ?: UCS_ERR_IO_ERROR;
    }
    ucp_region_t *region = malloc(sizeof(*region));
    if (!region)
        return UCS_ERR_NO_MEMORY;
    *region = (ucp_region_t){
        .address = ucp_field(params, UCP_MEM_MAP_PARAM_FIELD_ADDRESS, address, NULL),
        .length = ucp_field(params, UCP_MEM_MAP_PARAM_FIELD_LENGTH, length, 0),
        .protection = ucp_field(params, UCP_MEM_MAP_PARAM_FIELD_PROT, prot, ANY_ACCESS),
        .secret = secret,
        .context = context,
        .gate_fd = -1,
        .fd = -1,
    };
    ucs_status_t status =
        find_memory(region, params) ?: enrol(&context->regions, region, flags & UCP_MEM_MAP_LOCK);
    if (status != UCS_OK) {
        release(region);
        return status;
    }
    bool on_device = region->type != UCS_MEMORY_TYPE_HOST;
    uct_context_prepare_gpu(&context->uct, on_device ? region->address : NULL, false);
    *memh_p = region;
    return UCS_OK;
}

ucs_status_t ucp_mem_unmap(ucp_context_h context, ucp_mem_h region)
{
    if (!context || !region || region->context != context)
        return ucp_invalid("ucp_mem_unmap: the handle is null, or not this context's");
    if (ucp_context_is_inherited(context))
        return UCS_OK;
    ucs_status_t status = ucp_export_withdraw(region);
    if (status != UCS_OK)
        return status;
    ucp_regions_t *regions = &context->regions;
    pthread_rwlock_wrlock(&regions->lock);
    publish(regions, region, 0);
    ucs_ids_remove(&regions->ids, region->id);
    unlock_pages(regions, region);
    pthread_rwlock_unlock(&regions->lock);
    release(region);
    return UCS_OK;
}

void ucp_regions_destroy(ucp_regions_t *regions)
{
    for (uint32_t i = 0; i < regions->ids.capacity; i++) {
        ucp_region_t *region = regions->ids.slots[i].object;
        if (region) {
            ucp_export_withdraw(region);
            publish(regions, region, 0);
            unlock_pages(regions, region);
            release(region);
        }
    }
    if (regions->key_table)
        munmap((void *)regions->key_table, UCP_KEY_TABLE_SIZE);
    ucs_fd_close(&regions->key_table_fd);
    ucs_ids_destroy(&regions->ids);
    pthread_rwlock_destroy(&regions->lock);
}

ucs_status_t ucp_mem_query(ucp_mem_h region, ucp_mem_attr_t *attr)
{
    if (!region || !attr)
        return ucp_invalid("ucp_mem_query: the handle or the attributes are null");
    if (attr->field_mask & UCP_MEM_ATTR_FIELD_ADDRESS)
        attr->address = region->address;
    if (attr->field_mask & UCP_MEM_ATTR_FIELD_LENGTH)
        attr->length = region->length;
    if (attr->field_mask & UCP_MEM_ATTR_FIELD_MEM_TYPE)
        attr->mem_type = region->type;
    return UCS_OK;
}

ucs_status_t ucp_mem_advise(ucp_context_h context, ucp_mem_h region,
                            ucp_mem_advise_params_t *params)
{
    const uint64_t needed = UCP_MEM_ADVISE_PARAM_FIELD_ADDRESS | UCP_MEM_ADVISE_PARAM_FIELD_LENGTH |
                            UCP_MEM_ADVISE_PARAM_FIELD_ADVICE;
    if (!region || !params || (params->field_mask & needed) != needed ||
        (unsigned)params->advice > UCP_MADV_WILLNEED)
        return ucp_invalid("ucp_mem_advise needs a handle, an address, a length and known advice");
    uintptr_t address = (uintptr_t)params->address;
    if (!ucp_range_within(address, params->length, (uintptr_t)region->address, region->length))
        return ucp_invalid("ucp_mem_advise: the range is outside the mapped memory");

    if (params->advice == UCP_MADV_WILLNEED && region->type == UCS_MEMORY_TYPE_HOST &&
        !region->import) {
        size_t into_page = address % sysconf(_SC_PAGESIZE);
        madvise((char *)params->address - into_page, params->length + into_page, MADV_WILLNEED);
    }
    return UCS_OK;
}

/* The specification is a size, and after a comma, a memory type. */
static bool parse_specification(const char *text, ucp_mem_map_params_t *params)
{
    char copy[128], *type = copy;
    snprintf(copy, sizeof(copy), "%s", text);
    if (!ucs_parse_size(ucs_trim(strsep(&type, ",")), &params->length) ||
        params->length >= UCS_SIZE_AUTO)
        return false;
    if (!type)
        return true;
    const char *name = ucs_trim(type);
    for (params->memory_type = 0; params->memory_type < UCS_MEMORY_TYPE_LAST; params->memory_type++)
        if (ucs_is_word(name, ucs_memory_type_names[params->memory_type]))
            return true;
    return false;
}

void ucp_mem_print_info(const char *mem_spec, ucp_context_h context, FILE *stream)
{
    ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                                 UCP_MEM_MAP_PARAM_FIELD_FLAGS |
                                                 UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
                                   .flags = UCP_MEM_MAP_ALLOCATE};
    if (!mem_spec || !stream || !parse_specification(mem_spec, &params)) {
        ucs_error(
            "ucp_mem_print_info: '%s' is not a size with an optional memory type, like 1M,cuda",
            mem_spec ?: "");
        return;
    }
    ucp_mem_h region;
    if (ucp_mem_map(context, &params, &region) != UCS_OK)
        return;
    char size[UCS_QUANTITY_TEXT_MAX];
    fprintf(stream, "#\n# UCP memory allocation\n#\n#  allocated %s of %s memory at %p, %s\n#\n",
            ucs_size_string(region->length, size), ucs_memory_type_names[region->type],
            region->address,
            region->fd >= 0 ? "which local peers can map" : "private to this process");
    ucp_mem_unmap(context, region);
}
