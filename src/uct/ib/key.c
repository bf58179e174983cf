#include "uct/ib/key.h"

#include "uct/ib/choice.h"

/* A key has the ports that suit its memory best. For host memory it also has those that carry
 * links, as some peers may reach no other. */
static void add_rails(ib_domain_t *domain, ib_mr_t *mr, ib_key_t *key)
{
    uint8_t order[IB_PORTS_MAX];
    unsigned count = ib_order_ports(domain, mr->locality, order);
    unsigned rails = ib_count_rails(domain, mr->locality, order, count);
    ib_ports_t also = mr->on_gpu ? 0 : domain->link_ports;
    for (unsigned i = 0; i < count && key->rail_count < IB_RAILS_MAX; i++) {
        unsigned port = order[i];
        if ((i < rails || also & UCS_BIT(port) || !key->rail_count) &&
            ib_mr_reaches(domain, mr, port))
            key->rails[key->rail_count++] = (struct ib_key_rail){
                ib_port_near_end(&domain->ports[port]).ref, atomic_load(&mr->ports[port])->rkey};
    }
}

ucs_status_t ib_pack_key(const uct_context_t *context, const void *address, size_t length,
                         unsigned access, uct_key_t *key)
{
    ib_domain_t *domain = ib_domain(context);
    ib_mr_t *mr;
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
    add_rails(domain, mr, packed);
    key->length = ib_key_size(packed);
    if (packed->rail_count)
        return UCS_OK;
    ib_mr_put(domain, mr);
    return UCS_ERR_UNSUPPORTED;
}

void ib_release_key(const uct_context_t *context, const uct_key_t *key)
{
    ib_mr_put(ib_domain(context), ((const ib_key_t *)key->bytes)->mr);
}
