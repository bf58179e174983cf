/* The table of transports and devices that `weft_info -d` shows. */
#include "uct/context.h"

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

static void print_capabilities(const uct_context_t *context, uct_transport_id_t id, FILE *stream)
{
    static const char *const reach[] = {[UCT_REACH_WORKER] = "the worker itself",
                                        [UCT_REACH_HOST] = "this host",
                                        [UCT_REACH_NETWORK] = "any host"};
    const uct_transport_t *transport = uct_transports[id];
    char size[24];
    fprintf(stream, "    reaches      %s\n", reach[transport->reach]);
    if (transport->links)
        fprintf(stream, "    messages     eager up to %s\n",
                ucs_size_string(transport->eager_max, size));
    print_types(stream, "zero copy", context->direct_types[id]);
    print_types(stream, "stages", transport->staging_types);
    fprintf(stream, "    assumed cost %u ns, %u MB/s\n", transport->latency_ns,
            transport->bandwidth_mb);
}

void uct_context_print(const uct_context_t *context, FILE *stream)
{
    for (unsigned id = 0; id < uct_transport_count; id++) {
        uct_device_t devices[UCT_DEVICES_MAX];
        uct_reason_t why;
        memcpy(why, context->why_not[id], sizeof(why));
        unsigned count = 0;
        if (context->usable & UCS_BIT(id))
            count = uct_context_devices(context, id, true, devices, why);
        if (!count) {
            fprintf(stream, "%s: not available: %s\n", uct_transports[id]->name, why);
            continue;
        }
        fprintf(stream, "%s:\n", uct_transports[id]->name);
        print_capabilities(context, id, stream);
        const uct_ops_t *ops = uct_transport_ops(id, why);
        for (unsigned i = 0; i < count; i++) {
            fprintf(stream, "    device       %s (%s)\n", devices[i].name, devices[i].detail);
            if (ops->print_device)
                ops->print_device(context, i, stream);
        }
    }
}
