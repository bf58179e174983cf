#include "uct/ib/key.h"

#include "uct/ib/pin.h"

ucs_status_t ib_pack_key(const uct_context_t *context, const void *address, size_t length,
                         unsigned access, uct_key_t *key)
{
    ib_domain_t *domain = ib_domain(context);
    const ib_pin_t *pin;
    if (access & UCT_ACCESS_EXACT)
        pin = ib_pin_exactly(domain, address, length, access & ~UCT_ACCESS_EXACT);
    else if (access & UCT_ACCESS_WRITE)
        pin = ib_pin_for_peer(domain, address, length);
    else
        pin = ib_pin(domain, address, length);
    if (!pin)
        return UCS_ERR_UNSUPPORTED;
    ib_key_t *packed = (ib_key_t *)key->bytes;
    *packed = (ib_key_t){.pin = pin, .access = pin->access, .on_gpu = pin->on_gpu};
    for (unsigned i = 0; i < IB_RAILS_MAX; i++) {
        if (pin->rails[i]) {
            packed->rails |= UCS_BIT(i);
            packed->remote_keys[i] = pin->rails[i]->rkey;
        }
    }
    key->length = sizeof(*packed);
    return UCS_OK;
}

void ib_release_key(const uct_context_t *context, const uct_key_t *key)
{
    ib_unpin(ib_domain(context), ((const ib_key_t *)key->bytes)->pin);
}
