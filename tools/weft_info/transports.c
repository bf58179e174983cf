/* The report of transports and devices. */
#include "json.h"
#include "library.h"
#include "reports.h"

#include "ucp/context/context.h"
#include "uct/describe.h"

#include <stdlib.h>
#include <strings.h>

static void json_memory_types(const char *key, uint32_t types)
{
    json_begin_array(key);
    ucs_for_each_bit (type, types)
        json_string(NULL, ucs_memory_type_names[type]);
    json_end_array();
}

static void json_device(const uct_context_t *context, const uct_description_t *each, unsigned index)
{
    json_begin_object(NULL);
    json_string("name", each->devices[index].name);
    json_string("detail", each->devices[index].detail);

    char *notes = NULL, *rest;
    size_t length;
    FILE *stream = each->ops->print_device ? open_memstream(&notes, &length) : NULL;
    if (stream) {
        each->ops->print_device(context, index, stream);
        fclose(stream);
    }
    json_begin_array("notes");
    for (char *line = notes ? strtok_r(notes, "\n", &rest) : NULL; line;
         line = strtok_r(NULL, "\n", &rest))
        json_string(NULL, ucs_trim(line));
    json_end_array();
    free(notes);
    json_end_object();
}

static void json_transport(const uct_context_t *context, const uct_description_t *each)
{
    static const char *const reach[] = {
        [UCT_REACH_WORKER] = "worker", [UCT_REACH_HOST] = "host", [UCT_REACH_NETWORK] = "network"};
    const uct_transport_t *transport = each->transport;
    json_begin_object(transport->name);
    json_bool("available", each->device_count);
    if (each->device_count) {
        json_string("reaches", reach[transport->reach]);
        json_bool("carries_messages", transport->links);
        json_number("eager_max", transport->eager_max);
        json_memory_types("zero_copy", each->direct_types);
        json_memory_types("stages", transport->staging_types);
        json_number("assumed_latency_ns", transport->latency_ns);
        json_number("assumed_bandwidth_mb", transport->bandwidth_mb);
    } else {
        json_string("reason", each->why_not);
    }
    json_begin_array("devices");
    for (unsigned i = 0; i < each->device_count; i++)
        json_device(context, each, i);
    json_end_array();
    json_end_object();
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
    if (options->json)
        json_begin_object("transports");
    for (unsigned id = 0; uct_context_describe(&context->uct, id, &each); id++) {
        if (options->transport && strcasecmp(options->transport, each.transport->name) != 0)
            continue;
        any = true;
        if (options->json)
            json_transport(&context->uct, &each);
        else if (options->as_ucx_info)
            print_as_ucx_info(&each);
        else
            uct_description_print(&context->uct, &each, stdout);
    }
    if (options->json)
        json_end_object();
    ucp_cleanup(context);
    if (!any)
        fprintf(stderr, "weft_info: -t names no transport; -d alone lists them\n");
    return any;
}
