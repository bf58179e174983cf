/* The table of transports and devices that `weft_info -d` shows. */
#include "uct/describe.h"

#include "ucs/text.h"

static void print_types(FILE *stream, const char *role, uint32_t types)
{
    if (!types)
        return;
    fprintf(stream, "    %-12s", role);
    ucs_for_each_bit (type, types)
        fprintf(stream, " %s", ucs_memory_type_names[type]);
    fprintf(stream, " memory\n");
}

static void print_capabilities(const uct_description_t *description, FILE *stream)
{
    static const char *const reach[] = {[UCT_REACH_WORKER] = "the worker itself",
                                        [UCT_REACH_HOST] = "this host",
                                        [UCT_REACH_NETWORK] = "any host"};
    const uct_transport_t *transport = description->transport;
    char size[24];
    fprintf(stream, "    reaches      %s\n", reach[transport->reach]);
    if (transport->links)
        fprintf(stream, "    messages     eager up to %s\n",
                ucs_size_string(transport->eager_max, size));
    print_types(stream, "zero copy", description->direct_types);
    print_types(stream, "stages", transport->staging_types);
    fprintf(stream, "    assumed cost %u ns, %u MB/s\n", transport->latency_ns,
            transport->bandwidth_mb);
}

bool uct_context_describe(const uct_context_t *context, unsigned id, uct_description_t *description)
{
    if (id >= uct_transport_count)
        return false;
    *description = (uct_description_t){.transport = uct_transports[id],
                                       .direct_types = context->direct_types[id]};
    char *why = memcpy(description->why_not, context->why_not[id], sizeof(uct_reason_t));
    if (context->usable & UCS_BIT(id))
        description->device_count =
            uct_context_devices(context, id, true, description->devices, why);
    if (description->device_count)
        description->ops = uct_ops_with_defaults(uct_transport_ops(id, why)).describe;
    return true;
}

void uct_description_print(const uct_context_t *context, const uct_description_t *description,
                           FILE *stream)
{
    const char *name = description->transport->name;
    if (!description->device_count) {
        fprintf(stream, "%s: not available: %s\n", name, description->why_not);
        return;
    }
    fprintf(stream, "%s:\n", name);
    print_capabilities(description, stream);
    for (unsigned i = 0; i < description->device_count; i++) {
        const uct_device_t *device = &description->devices[i];
        fprintf(stream, "    device       %s (%s)\n", device->name, device->detail);
        description->ops.print_device(context, i, stream);
    }
}
