#include "ucp/rma/rkey.h"

#include "ucp/context/export.h"
#include "ucp/core/dormant.h"
#include "ucp/core/fork.h"
#include "ucs/sys/fd.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>

static const char magic[] = UCP_KEY_MAGIC;

static bool attach_transport(ucp_context_t *context, const uct_ops_t *ops, uct_transport_id_t id)
{
    if (uct_transports[id]->links) /* it was attached with the context */
        return true;
    uct_reason_t why;
    pthread_rwlock_wrlock(&context->regions.lock);
    bool attached = context->uct.shared[id] || ops->attach(&context->uct, id, why);
    pthread_rwlock_unlock(&context->regions.lock);
    return attached;
}

static void add_transport_key(const ucp_region_t *region, ucp_packed_key_t *packed)
{
    const uct_context_t *context = &region->context->uct;
    ucs_for_each_bit (id, context->direct) {
        const uct_transport_t *transport = uct_transports[id];
        if (!(transport->direct_types & UCS_BIT(region->type)) ||
            transport->reach != UCT_REACH_HOST)
            continue;
        uct_reason_t why;
        const uct_ops_t *listed = uct_transport_ops(id, why);
        if (!listed)
            continue;
        uct_ops_t ops = uct_ops_with_defaults(listed);
        packed->key.transport = id;
        packed->keyed =
            attach_transport(region->context, &ops, id) &&
            ops.copier.pack_key(context, region->address, region->length,
                                UCT_ACCESS_READ | UCT_ACCESS_WRITE, &packed->key) == UCS_OK;
        if (packed->keyed)
            return;
        packed->key.length = 0;
    }
}

ucs_status_t ucp_memh_pack(ucp_mem_h region, const ucp_memh_pack_params_t *params, void **buffer_p,
                           size_t *buffer_size_p)
{
    if (!region || !params || !buffer_p || !buffer_size_p)
        return ucp_invalid("cannot pack a key: the handle, parameters or result pointers are null");
    if (ucp_context_is_inherited(region->context))
        return ucp_fork_refusal(__func__);
    if (ucp_field(params, UCP_MEMH_PACK_PARAM_FIELD_FLAGS, flags, 0) & UCP_MEMH_PACK_FLAG_EXPORT)
        return ucp_export_pack(region, buffer_p, buffer_size_p);

    /* Imported memory is not here for a peer to copy directly, so its key leads through the link.
     */
    bool direct = region->length && !region->import;
    ucp_packed_key_t *packed = malloc(sizeof(*packed) + sizeof(uct_key_t));
    if (!packed)
        return UCS_ERR_NO_MEMORY;
    const ucp_context_t *context = region->context;
    *packed = (ucp_packed_key_t){
        .host = context->uct.host,
        .process = context->uct.process,
        .region = region->id,
        .secret = region->secret,
        .address = (uintptr_t)region->address,
        .length = region->length,
        .protection = region->protection,
        .type = region->type,
        .key_table = ucs_shmem_handle(
            region->published && !region->import ? context->regions.key_table_fd : -1),
        .memory = ucs_shmem_handle(region->fd),
    };
    if (direct)
        add_transport_key(region, packed);
    *buffer_size_p = offsetof(ucp_packed_key_t, key) + ucp_key_size(&packed->key);
    const uct_key_t *checked = direct ? ucp_region_checked_key(region) : NULL;
    if (checked) {
        memcpy((char *)packed + *buffer_size_p, checked, ucp_key_size(checked));
        *buffer_size_p += ucp_key_size(checked);
    }
    uct_preamble_write(&packed->preamble, magic, *buffer_size_p);
    *buffer_p = packed;
    return UCS_OK;
}

void ucp_memh_buffer_release(void *buffer, const ucp_memh_buffer_release_params_t *params)
{
    free(buffer);
}

void ucp_key_table_release(ucp_key_table_t *table)
{
    if (table && atomic_fetch_sub(&table->references, 1) == 1) {
        munmap((void *)table->secrets, UCP_KEY_TABLE_SIZE);
        free(table);
    }
}

/* A peer's keys nearly all name one table, so it keeps the last. */
static ucp_key_table_t *attach_table(ucp_peer_t *peer, const ucs_shmem_handle_t *handle)
{
    ucp_key_table_t *table = peer ? peer->rma->key_table : NULL;
    if (table && table->inode == handle->inode) {
        table->references++;
        return table;
    }
    table = malloc(sizeof(*table));
    if (!table || !(table->secrets = ucs_shmem_attach(handle, UCP_KEY_TABLE_SIZE, false))) {
        if (!peer || !peer->rma->told_keys_are_hidden)
            ucs_diag(
                "cannot see the keys of process %d (%s), so accesses to it go through the link",
                handle->pid, ucs_errno_text(errno));
        if (peer)
            peer->rma->told_keys_are_hidden = true;
        free(table);
        return NULL;
    }
    table->inode = handle->inode;
    atomic_init(&table->references, peer ? 2 : 1);
    if (peer) {
        ucp_key_table_release(peer->rma->key_table);
        peer->rma->key_table = table;
    }
    return table;
}

static void attach(ucp_ep_t *ep, ucp_rkey_t *rkey)
{
    const ucp_packed_key_t *packed = &rkey->packed;
    const uct_identity_t *self = &ep->worker->uct.identity;
    bool shares = ucp_ep_wake(ep) && uct_transports[ep->peer->transport]->shares_mappings &&
                  (ep->peer->link || ep->peer->address);
    if (packed->host != self->host || !packed->key_table.inode || !packed->length ||
        !(shares || packed->keyed || rkey->checked) ||
        !(rkey->table = attach_table(ep->peer, &packed->key_table)))
        return;
    rkey->live_secret = &rkey->table->secrets[ucs_id_index(packed->region) % UCP_REGIONS_MAX];

    if (!shares || packed->type != UCS_MEMORY_TYPE_HOST)
        return;
    if (packed->process == self->process) {
        rkey->local = (char *)(uintptr_t)packed->address;
    } else if (packed->memory.inode) {
        rkey->local = ucs_shmem_attach(&packed->memory, packed->length,
                                       packed->protection & UCP_MEM_MAP_PROT_REMOTE_WRITE);
        rkey->attached = rkey->local;
    }
}

/* Returns what is wrong with bytes that came from outside, or null. */
static const char *parse(const void *buffer, ucp_rkey_t *rkey)
{
    const uct_preamble_t *preamble = buffer;
    const ucp_packed_key_t *packed = buffer;
    if (!strncmp(preamble->magic, UCP_EXPORT_MAGIC, sizeof(preamble->magic)))
        return "it is an exported handle, for ucp_mem_map()";
    const char *fault = uct_preamble_fault(preamble, magic, offsetof(ucp_packed_key_t, key.bytes),
                                           sizeof(*packed) + sizeof(uct_key_t));
    if (fault)
        return fault;
    const size_t key_offset = offsetof(ucp_packed_key_t, key);
    size_t first = ucs_min(key_offset + ucp_key_size(&packed->key), preamble->length);
    size_t rest = preamble->length - first;
    rkey->checked = rest;
    bool whole =
        ucp_read_keyed(&rkey->packed, key_offset, buffer, first) &&
        (!rest || ucp_read_keyed(&rkey->checked_key, 0, (const char *)buffer + first, rest));
    return whole && packed->type < UCP_MEMORY_TYPES ? NULL : "it is malformed";
}

/* On dynamic windows Open MPI 4 unpacks stray heap bytes, and fails unless it gets a key, which it
 * never uses. So bytes that are nothing like ours make a key that refuses every access. */
static bool is_foreign(const char *bytes)
{
    int alike = 0;
    for (size_t i = 0; i < sizeof(magic) - 1; i++)
        alike += bytes[i] == magic[i];
    return alike < 2;
}

ucs_status_t ucp_ep_rkey_unpack(ucp_ep_h ep, const void *rkey_buffer, ucp_rkey_h *rkey_p)
{
    if (!ep || !rkey_buffer || !rkey_p)
        return ucp_invalid("ucp_ep_rkey_unpack: the endpoint, key or result pointer is null");
    ucp_rkey_t parsed = {.fork_generation = ucs_fork_generation()};
    const char *fault = parse(rkey_buffer, &parsed);
    if (fault && !is_foreign(rkey_buffer))
        return ucp_invalid("ucp_ep_rkey_unpack: the key is refused: %s", fault);

    ucp_rkey_t *rkey = malloc(sizeof(*rkey));
    if (!rkey)
        return UCS_ERR_NO_MEMORY;
    *rkey = parsed;
    atomic_init(&rkey->references, 1);
    if (!ucp_ep_enter(ep, rkey_buffer, UCP_ANY_FEATURE, __func__)) {
        free(rkey);
        return UCS_ERR_INVALID_PARAM;
    }
    attach(ep, rkey);
    ucp_worker_leave(ep->worker);
    *rkey_p = rkey;
    return UCS_OK;
}

/* A child has none of its mappings, and may have put others in their place. */
static bool is_inherited(const ucp_rkey_t *rkey)
{
    return rkey->fork_generation != ucs_fork_generation();
}

void ucp_rkey_destroy(ucp_rkey_h rkey)
{
    if (!rkey || is_inherited(rkey) || atomic_fetch_sub(&rkey->references, 1) > 1)
        return;
    if (rkey->attached)
        munmap(rkey->local, rkey->packed.length);
    ucp_key_table_release(rkey->table);
    free(rkey);
}

ucs_status_t ucp_rkey_refusal(const ucp_rkey_t *rkey, uint64_t address, size_t length,
                              const char *call)
{
    if (!rkey)
        return ucp_invalid("%s: the key is null", call);
    const ucp_packed_key_t *packed = &rkey->packed;
    if (!packed->secret)
        ucs_error("%s: Weft did not make this key; if the peer runs UCX, both ends must run Weft",
                  call);
    else if (!ucp_range_within(address, length, packed->address, packed->length))
        ucs_error("%s: %zu bytes at %#" PRIx64 " are outside the key's %" PRIu64 " at %#" PRIx64,
                  call, length, address, packed->length, packed->address);
    else if (!ucp_rkey_is_live(rkey))
        ucs_error("%s: the peer has unmapped the memory of this key", call);
    else
        ucs_error("%s: the memory was mapped without this kind of remote access", call);
    return UCS_ERR_INVALID_ADDR;
}

ucs_status_t ucp_rkey_ptr(ucp_rkey_h rkey, uint64_t raddr, void **addr_p)
{
    if (!rkey || !addr_p)
        return ucp_invalid("ucp_rkey_ptr: the key or the result pointer is null");
    if (is_inherited(rkey))
        return ucp_fork_refusal(__func__);
    if (!rkey->local)
        return UCS_ERR_UNREACHABLE;
    ucs_status_t status = ucp_rkey_check(rkey, raddr, 1, 0, __func__);
    if (status == UCS_OK)
        *addr_p = ucp_rkey_local(rkey, raddr);
    return status;
}

ucs_status_t ucp_rkey_compare(ucp_worker_h worker, ucp_rkey_h rkey1, ucp_rkey_h rkey2,
                              const ucp_rkey_compare_params_t *params, int *result)
{
    if (!rkey1 || !rkey2 || !params || params->field_mask || !result)
        return ucp_invalid(
            "ucp_rkey_compare needs two keys, a result, and parameters with no fields");
    *result = (rkey1->packed.secret > rkey2->packed.secret) -
              (rkey1->packed.secret < rkey2->packed.secret);
    return UCS_OK;
}
