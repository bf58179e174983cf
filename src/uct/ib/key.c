#include "uct/ib/key.h"

#include "uct/ib/mr.h"

ucs_status_t ib_pack_key(const uct_context_t *context, const void *address, size_t length,
                         unsigned access, uct_key_t *key)
{
    ib_domain_t *domain = ib_domain(context);
    const ib_mr_t *mr;
    if (access & UCT_ACCESS_EXACT)
        mr = ib_mr_get_exact(domain, address, length, access & ~UCT_ACCESS_EXACT);
    else if (access & UCT_ACCESS_WRITE)
        mr = ib_mr_get_for_peer(domain, address, length);
    else
        mr = ib_mr_get(domain, address, length);
    if (!mr)
        return UCS_ERR_UNSUPPORTED;
    ib_key_t *packed = (ib_key_t *)key->bytes;
    *packed =
        (ib_key_t){mr, (uintptr_t)address, length, .access = mr->access, .on_gpu = mr->on_gpu};
    for (unsigned i = 0; i < IB_RAILS_MAX; i++) {
        if (mr->rails[i]) {
            packed->rails |= UCS_BIT(i);
            packed->remote_keys[i] = mr->rails[i]->rkey;
        }
    }
    key->length = sizeof(*packed);
    return UCS_OK;
}

void ib_release_key(const uct_context_t *context, const uct_key_t *key)
{
    ib_mr_put(ib_domain(context), ((const ib_key_t *)key->bytes)->mr);
}
