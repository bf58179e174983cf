/* The report of transports and devices. */
#include "library.h"
#include "reports.h"

#include "ucp/context/context.h"
#include "uct/describe.h"

#include <stdlib.h>
#include <strings.h>

json_t *json_memory_types(uint64_t types)
{
    json_t *names = json_array();
    ucs_for_each_bit (type, types)
        json_array_append_new(names, json_string(ucs_memory_type_names[type]));
    return names;
}

static json_t *json_device(const uct_context_t *context, const uct_description_t *each,
                           unsigned index)
{
    char *notes = NULL, *rest;
    size_t length;
    FILE *stream = open_memstream(&notes, &length);
    if (stream) {
        each->ops.print_device(context, index, stream);
        fclose(stream);
    }
    json_t *lines = json_array();
    for (char *line = notes ? strtok_r(notes, "\n", &rest) : NULL; line;
         line = strtok_r(NULL, "\n", &rest))
        json_array_append_new(lines, json_text(ucs_trim(line)));
    free(notes);
    return JSON_OF({"name", json_text(each->devices[index].name)},
                   {"detail", json_text(each->devices[index].detail)}, {"notes", lines});
}

static json_t *json_transport(const uct_context_t *context, const uct_description_t *each)
{
    static const char *const reach[] = {
        [UCT_REACH_WORKER] = "worker", [UCT_REACH_HOST] = "host", [UCT_REACH_NETWORK] = "network"};
    const uct_transport_t *transport = each->transport;
    json_t *devices = json_array();
    for (unsigned i = 0; i < each->device_count; i++)
        json_array_append_new(devices, json_device(context, each, i));
    if (!each->device_count)
        return JSON_OF({"available", json_false()}, {"reason", json_text(each->why_not)},
                       {"devices", devices});
    return JSON_OF({"available", json_true()}, {"reaches", json_text(reach[transport->reach])},
                   {"carries_messages", json_boolean(transport->links)},
                   {"eager_max", json_integer(transport->eager_max)},
                   {"zero_copy", json_memory_types(each->direct_types)},
                   {"stages", json_memory_types(transport->staging_types)},
                   {"assumed_latency_ns", json_integer(transport->latency_ns)},
                   {"assumed_bandwidth_mb", json_integer(transport->bandwidth_mb)},
                   {"devices", devices});
}

/* Scripts pick these lines out of `ucx_info -d`, and take every name in it as available. */
static void print_as_ucx_info(const uct_description_t *each)
{
    const uct_transport_t *transport = each->transport;
    const char *type = transport->staging_types                ? "accelerator"
                       : transport->reach == UCT_REACH_NETWORK ? "network"
                       : transport->reach == UCT_REACH_HOST    ? "intra-node"
                                                               : "loopback";
    for (unsigned i = 0; i < each->device_count; i++)
        printf("#\n#      Transport: %s\n#         Device: %s\n#           Type: %s\n"
               "#         Detail: %s\n",
               transport->name, each->devices[i].name, type, each->devices[i].detail);
}

bool report_transports(const options_t *options)
{
    ucp_context_h context = open_context(UCP_FEATURE_TAG);
    if (!context)
        return false;
    bool any = false;
    uct_description_t each;
    json_t *report = begin_report("transports");
    for (unsigned id = 0; uct_context_describe(&context->uct, id, &each); id++) {
        if (options->transport && strcasecmp(options->transport, each.transport->name) != 0)
            continue;
        any = true;
        if (report)
            json_object_set_new(report, each.transport->name, json_transport(&context->uct, &each));
        else if (options->as_ucx_info)
            print_as_ucx_info(&each);
        else
            uct_description_print(&context->uct, &each, stdout);
    }
    ucp_cleanup(context);
    if (!any)
        fprintf(stderr, "weft_info: -t names no transport; -d alone lists them\n");
    return any;
}
