#include "uct/wireup/address.h"

#include "uct/wireup/state.h"

typedef struct UCS_WIRE {
    uct_transport_id_t transport;
    uint16_t length;
    uint8_t bytes[];
} uct_section_t;

static const char magic[] = "WftA";

size_t uct_address_pack(uct_worker_t *worker, bool network_only, uct_address_t *address)
{
    *address = (uct_address_t){.identity = worker->identity, .secret = worker->wireup->secret};
    size_t length = sizeof(*address);
    for (unsigned id = 0; id < uct_transport_count; id++) {
        const uct_transport_t *transport = uct_transports[id];
        if (!transport->links || !worker->ifaces[id] || transport->reach == UCT_REACH_WORKER ||
            (network_only && transport->reach != UCT_REACH_NETWORK))
            continue;
        uct_iface_t *iface = worker->ifaces[id];
        uct_section_t *section = (void *)((char *)address + length);
        section->transport = id;
        section->length = iface->ops.lane.address(iface, section->bytes);
        length += sizeof(*section) + section->length;
    }
    uct_address_seal(address, length);
    return length;
}

void uct_address_seal(uct_address_t *address, size_t length)
{
    uct_preamble_write(&address->preamble, magic, length);
}

void uct_address_imagine(uct_worker_t *worker, uct_distance_t distance, uct_address_t *address)
{
    uct_address_pack(worker, false, address);
    address->identity.worker += distance > UCT_DISTANCE_SELF;
    address->identity.process += distance > UCT_DISTANCE_SELF;
    address->identity.network += distance > UCT_DISTANCE_HOST;
    address->identity.host += distance > UCT_DISTANCE_CONTAINER;
    for (unsigned id = 0; id < uct_transport_count && distance > UCT_DISTANCE_HOST; id++) {
        size_t length;
        const void *section = uct_address_section(address, id, &length);
        if (section)
            worker->ifaces[id]->ops.describe.imagine_neighbour((void *)section, length);
    }
}

const char *uct_address_fault(const uct_address_t *address)
{
    return uct_preamble_fault(&address->preamble, magic, sizeof(*address), UCT_ADDRESS_MAX);
}

const void *uct_address_section(const uct_address_t *address, uct_transport_id_t id, size_t *length)
{
    size_t offset = sizeof(*address);
    while (offset + sizeof(uct_section_t) <= address->preamble.length) {
        const uct_section_t *section = (const void *)((const char *)address + offset);
        offset += sizeof(*section) + section->length;
        if (section->transport == id && offset <= address->preamble.length) {
            *length = section->length;
            return section->bytes;
        }
    }
    return NULL;
}
