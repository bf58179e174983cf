/* Puts, gets, atomics, flushes and fences. What belongs at an offset of a region is the pattern
 * from that position. */
#include "life.h"

#include <string.h>

#define WORD sizeof(uint64_t)

void regions_map(void)
{
    for (int i = 0; i < REGIONS; i++) {
        ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                                     UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                                     UCP_MEM_MAP_PARAM_FIELD_FLAGS,
                                       .address = i == OWN_REGION ? me->own_region : NULL,
                                       .length = REGION_SIZE,
                                       .flags = i == OWN_REGION ? 0 : UCP_MEM_MAP_ALLOCATE};
        ucp_mem_h memory;
        CHECK_OK(ucp_mem_map(context, &params, &memory));
        ucp_mem_attr_t attr = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};
        CHECK_OK(ucp_mem_query(memory, &attr));
        memcpy((char *)attr.address + WORD, pattern_at(WORD), READABLE);

        region_t *region = &me->regions[i];
        region->address = (uintptr_t)attr.address;
        region->used = WORD + READABLE;
        void *key;
        size_t length;
        CHECK_OK(ucp_rkey_pack(context, memory, &key, &length));
        CHECK(length <= sizeof(region->key));
        memcpy(region->key, key, length);
        ucp_rkey_buffer_release(key);
    }
}

void regions_check(void)
{
    for (region_t *region = me->regions; region < me->regions + REGIONS; region++) {
        unsigned least = region->adds_flushed;
        uint64_t word = *(_Atomic uint64_t *)(uintptr_t)region->address;
        if (word < least || word > region->adds_started)
            FAIL("a word counts %llu adds, of %u that were started and %u flushed",
                 (unsigned long long)word, region->adds_started, least);
    }
}

static region_t *region_of(const entry_t *access)
{
    return &receiver_of(me, access)->regions[access->region];
}

static uint64_t address_of(const entry_t *access)
{
    return region_of(access)->address + access->offset;
}

static ucp_rkey_h key_for(const entry_t *access)
{
    endpoint_t *endpoint = &endpoints[access->connection];
    ucp_rkey_h *key = &endpoint->keys[access->region];
    if (!*key)
        CHECK_OK(ucp_ep_rkey_unpack(endpoint->ep, region_of(access)->key, key));
    return *key;
}

static entry_t random_access(kind_t kind)
{
    return (entry_t){
        .kind = kind, .connection = random_connection(), .region = (int)random_below(REGIONS)};
}

void move_put(void)
{
    entry_t access = random_access(PUT);
    size_t length = random_length();
    if (access.connection == NONE ||
        (access.offset = atomic_fetch_add(&region_of(&access)->used, length)) + length >
            REGION_SIZE)
        return;
    payload_t *payload = random_payload(length);
    payload_fill(payload, access.offset);
    operation_t *put = operation_new(access, payload, NULL);
    operation_started(put,
                      ucp_put_nbx(endpoints[access.connection].ep, payload->buffer, payload->count,
                                  address_of(&access), key_for(&access), &put->param));
}

static void got(operation_t *get, ucs_status_t status)
{
    const entry_t *entry = get->entry;
    if (status == UCS_OK && !payload_holds(get->payload, entry->length, entry->offset) &&
        !is_excused(me, &me->connections[entry->connection]))
        FAIL("%s has wrong data", describe(me, entry));
}

/* Half of the gets read back the last put that a flush or a fence stands behind. */
void move_get(void)
{
    entry_t access = random_access(GET);
    if (access.connection == NONE)
        return;
    size_t length = random_length() % READABLE;
    access.offset = WORD + random_below(READABLE - length);
    for (const entry_t *put = me->entries + (one_in(2) ? me->entry_count : 0); put > me->entries;) {
        put--;
        if (put->kind == PUT && put->connection == access.connection &&
            (put->fenced || put->flushed)) {
            access.region = put->region;
            access.offset = put->offset;
            length = put->length;
            break;
        }
    }
    operation_t *get = operation_new(access, random_payload(length), got);
    operation_started(get, ucp_get_nbx(endpoints[access.connection].ep, get->payload->buffer,
                                       get->payload->count, address_of(&access), key_for(&access),
                                       &get->param));
}

static void fetched(operation_t *add, ucs_status_t status)
{
    region_t *region = region_of(add->entry);
    if (status == UCS_OK && (add->fetched >= region->adds_started ||
                             atomic_exchange(&region->fetched[add->fetched % ENTRIES_MAX], true)))
        FAIL("%s fetched %llu, which is too much or was fetched before", describe(me, add->entry),
             (unsigned long long)add->fetched);
}

void move_atomic(void)
{
    static const uint64_t one = 1;
    entry_t access = random_access(ATOMIC);
    if (access.connection == NONE)
        return;
    bool fetches = one_in(2);
    operation_t *add = operation_new(access, NULL, fetches ? fetched : NULL);
    add->param.op_attr_mask |=
        UCP_OP_ATTR_FIELD_DATATYPE | (fetches ? UCP_OP_ATTR_FIELD_REPLY_BUFFER : 0);
    add->param.datatype = ucp_dt_make_contig(access.region == OWN_REGION ? 4 : 8);
    add->param.reply_buffer = &add->fetched;
    region_of(&access)->adds_started++;
    operation_started(add,
                      ucp_atomic_op_nbx(endpoints[access.connection].ep, UCP_ATOMIC_OP_ADD, &one, 1,
                                        address_of(&access), key_for(&access), &add->param));
}

static bool has_landed(const entry_t *put)
{
    return put->region != OWN_REGION || !memcmp(receiver_of(me, put)->own_region + put->offset,
                                                pattern_at(put->offset), put->length);
}

void accesses_flushed(operation_t *flush, ucs_status_t status)
{
    for (entry_t *access = me->entries; access < flush->entry && status == UCS_OK; access++) {
        if ((access->kind != PUT && access->kind != ATOMIC) || access->flushed ||
            (flush->entry->kind != WORKER_FLUSH && access->connection != flush->entry->connection))
            continue;
        bool landed = has_landed(access);
        if (is_excused(me, &me->connections[access->connection]))
            continue;
        if (!landed)
            FAIL("%s has not landed, but %s has ended", describe(me, access),
                 describe(me, flush->entry));
        access->flushed = true;
        region_of(access)->adds_flushed += access->kind == ATOMIC;
    }
}

void move_flush(void)
{
    int connection = one_in(3) ? NONE : random_connection();
    operation_t *flush = operation_new(
        (entry_t){.kind = connection == NONE ? WORKER_FLUSH : FLUSH, .connection = connection},
        NULL, accesses_flushed);
    operation_started(flush, connection == NONE
                                 ? ucp_worker_flush_nbx(worker, &flush->param)
                                 : ucp_ep_flush_nbx(endpoints[connection].ep, &flush->param));
}

void move_fence(void)
{
    CHECK_OK(ucp_worker_fence(worker));
    for (int i = 0; i < me->entry_count; i++)
        me->entries[i].fenced = true;
}
