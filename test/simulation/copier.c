/* The simulated transport's copier. Like a real one it may refuse, and it ends with its link. */
#include "network.h"

enum {
    KEYS_MAX = 1 << 14
};

static struct {
    copier_kind_t kind;
    uct_copier_t who;
    bool unreliable;
    bool stands[KEYS_MAX];
    uint32_t keys_made, keys_held;
} copier;

static uint32_t number_of(const uct_key_t *key)
{
    uint32_t number;
    memcpy(&number, key->bytes, sizeof(number));
    return number;
}

static ucs_status_t pack_key(const uct_context_t *context, const void *address, size_t length,
                             unsigned access, uct_key_t *key)
{
    if (copier.keys_made == KEYS_MAX || (copier.unreliable && one_in(8)))
        return UCS_ERR_NO_MEMORY;
    key->length = sizeof(copier.keys_made);
    memcpy(key->bytes, &copier.keys_made, key->length);
    copier.stands[copier.keys_made++] = true;
    copier.keys_held++;
    return UCS_OK;
}

static void release_key(const uct_context_t *context, const uct_key_t *key)
{
    CHECK(copier.stands[number_of(key)], "a key is released twice");
    copier.stands[number_of(key)] = false;
    copier.keys_held--;
}

static uct_copier_t who_copies(uct_iface_t *iface, uct_link_t *link, const uct_key_t *key,
                               const void *local, size_t length)
{
    return copier.who;
}

static ucs_status_t move(const wire_t *wire, const uct_copy_t *copy)
{
    if (wire->cut || (copier.unreliable && one_in(8)))
        return UCS_ERR_IO_ERROR;
    for (size_t i = 0; i < copy->count; i++) {
        void *local = copy->segments[i].local, *far = (void *)(uintptr_t)copy->segments[i].far;
        memmove(copy->outbound ? far : local, copy->outbound ? local : far,
                copy->segments[i].length);
    }
    return UCS_OK;
}

static ucs_status_t start_copy(uct_iface_t *iface, uct_link_t *link, const uct_key_t *key,
                               uct_copy_t *copy)
{
    const sim_link_t *lane = container_of(link, sim_link_t, link);
    const wire_t *wire = lane->wire;
    CHECK(link->iface == iface, "a copy is made with no lane");
    if (copier.kind == COPIER_KERNEL)
        return move(wire, copy);
    copy->scratch[0] = (uintptr_t)wire;
    copy->scratch[1] = number_of(key) + (uint64_t)lane->number * KEYS_MAX;
    ucs_list_append(&container_of(iface, sim_iface_t, iface)->copies, &copy->node);
    uct_worker_kick(iface->worker);
    return UCS_INPROGRESS;
}

unsigned copier_progress(ucs_list_t *copies)
{
    unsigned count = 0;
    for (; !ucs_list_empty(copies) && !one_in(2); count++) {
        uct_copy_t *copy = container_of(ucs_list_pop(copies), uct_copy_t, node);
        const wire_t *wire = (const wire_t *)(uintptr_t)copy->scratch[0];
        bool possible = copier.stands[copy->scratch[1] % KEYS_MAX] &&
                        copy->scratch[1] / KEYS_MAX == wire->lanes;
        copy->done(copy, possible ? move(wire, copy) : UCS_ERR_IO_ERROR);
    }
    return count;
}

unsigned copier_keys_held(void)
{
    return copier.keys_held;
}

uct_copier_ops_t copier_choose(copier_kind_t kind)
{
    copier = (typeof(copier)){.kind = kind, .who = UCT_COPIER_LOCAL + below(3)};
    copier.unreliable = one_in(3);
    uct_copier_ops_t ops = {.who_copies = who_copies, .copy = start_copy};
    if (kind == COPIER_NIC) {
        ops.pack_key = pack_key;
        ops.release_key = release_key;
        ops.has_exact_keys = ops.keys_need_release = true;
    }
    return ops;
}
