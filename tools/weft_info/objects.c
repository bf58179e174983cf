/* The reports of a context, a worker and an endpoint, as ucx_info gives them. */
#include "library.h"
#include "paths.h"
#include "reports.h"

#include "ucp/context/context.h"
#include "uct/describe.h"

static json_t *json_context(ucp_context_h context)
{
    ucp_context_attr_t attr = {.field_mask = UCP_ATTR_FIELD_REQUEST_SIZE |
                                             UCP_ATTR_FIELD_MEMORY_TYPES | UCP_ATTR_FIELD_NAME};
    ucp_context_query(context, &attr);
    json_t *resources = json_array();
    uct_description_t each;
    for (unsigned id = 0; uct_context_describe(&context->uct, id, &each); id++)
        for (unsigned i = 0; i < each.device_count; i++)
            json_array_append_new(resources, JSON_OF({"transport", json_text(each.transport->name)},
                                                     {"device", json_text(each.devices[i].name)}));
    return JSON_OF(
        {"name", json_text(attr.name)}, {"request_bytes", json_integer(attr.request_size)},
        {"memory_types", json_memory_types(attr.memory_types)}, {"resources", resources});
}

static json_t *json_worker(const ucp_worker_attr_t *attr)
{
    return JSON_OF({"name", json_text(attr->name)},
                   {"address_bytes", json_integer(attr->address_length)},
                   {"thread_mode", json_text(ucs_thread_mode_names[attr->thread_mode])},
                   {"max_am_header", json_integer(attr->max_am_header)});
}

/* Only the endpoint to the worker itself is real. */
static bool report_endpoint(const options_t *options, ucp_worker_h worker, const void *address)
{
    uct_distance_t distance = options->peer == ANY ? UCT_DISTANCE_SELF : options->peer;
    if (distance == UCT_DISTANCE_SELF && !open_endpoint(worker, address, options->handles_errors))
        return false;
    if (options->json) {
        add_report("endpoint", json_paths(options, worker, distance));
    } else {
        printf("#\n# UCP endpoint\n#\n");
        print_paths(options, worker, distance, "#   ");
    }
    return true;
}

static bool report_worker(const options_t *options, ucp_worker_h worker)
{
    ucp_worker_attr_t attr = {
        .field_mask = UCP_WORKER_ATTR_FIELD_NAME | UCP_WORKER_ATTR_FIELD_ADDRESS |
                      UCP_WORKER_ATTR_FIELD_THREAD_MODE | UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER};
    if (!succeeded(ucp_worker_query(worker, &attr), "query the worker"))
        return false;
    if (options->worker && options->json)
        add_report("worker", json_worker(&attr));
    else if (options->worker)
        ucp_worker_print_info(worker, stdout);
    bool ok = !options->endpoint || report_endpoint(options, worker, attr.address);
    ucp_worker_release_address(worker, attr.address);
    return ok;
}

bool report_objects(const options_t *options)
{
    ucp_context_h context = open_context(options->features);
    if (!context)
        return false;
    if (options->context && options->json)
        add_report("context", json_context(context));
    else if (options->context)
        ucp_context_print_info(context, stdout);

    bool ok = true;
    if (options->worker || options->endpoint) {
        ucp_worker_h worker = open_worker(context);
        ok = worker && report_worker(options, worker);
        ucp_worker_destroy(worker);
    }
    ucp_cleanup(context);
    return ok;
}
