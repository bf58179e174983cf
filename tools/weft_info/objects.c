/* The reports of a context, a worker and an endpoint, as ucx_info gives them. */
#include "json.h"
#include "library.h"
#include "paths.h"
#include "reports.h"

#include "ucp/context/context.h"
#include "uct/describe.h"

static void json_context(ucp_context_h context)
{
    ucp_context_attr_t attr = {.field_mask = UCP_ATTR_FIELD_REQUEST_SIZE |
                                             UCP_ATTR_FIELD_MEMORY_TYPES | UCP_ATTR_FIELD_NAME};
    ucp_context_query(context, &attr);
    json_begin_object("context");
    json_string("name", attr.name);
    json_number("request_bytes", attr.request_size);
    json_begin_array("memory_types");
    ucs_for_each_bit (type, attr.memory_types)
        json_string(NULL, ucs_memory_type_names[type]);
    json_end_array();

    json_begin_array("resources");
    uct_description_t each;
    for (unsigned id = 0; uct_context_describe(&context->uct, id, &each); id++) {
        for (unsigned i = 0; i < each.device_count; i++) {
            json_begin_object(NULL);
            json_string("transport", each.transport->name);
            json_string("device", each.devices[i].name);
            json_end_object();
        }
    }
    json_end_array();
    json_end_object();
}

static void json_worker(const ucp_worker_attr_t *attr)
{
    json_begin_object("worker");
    json_string("name", attr->name);
    json_number("address_bytes", attr->address_length);
    json_string("thread_mode", ucs_thread_mode_names[attr->thread_mode]);
    json_number("max_am_header", attr->max_am_header);
    json_end_object();
}

/* Only the endpoint to the worker itself is real. */
static bool report_endpoint(const options_t *options, ucp_worker_h worker, const void *address)
{
    uct_distance_t distance = options->peer == ANY ? UCT_DISTANCE_SELF : options->peer;
    if (distance == UCT_DISTANCE_SELF && !open_endpoint(worker, address, options->handles_errors))
        return false;
    if (!options->json)
        printf("#\n# UCP endpoint\n#\n");
    print_paths(options, worker, distance, "endpoint", "#   ");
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
        json_worker(&attr);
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
        json_context(context);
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
