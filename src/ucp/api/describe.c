/* What contexts, workers and endpoints say about themselves. */
#include "uct/describe.h"
#include "ucp/core/dormant.h"
#include "ucp/core/explain.h"
#include "ucp/core/listener.h"
#include "ucs/text.h"

#include <weft/weft.h>

#include <inttypes.h>

static uint64_t memory_types(const ucp_context_t *context)
{
    uint64_t types = UCS_BIT(UCS_MEMORY_TYPE_HOST);
    ucs_for_each_bit (id, context->uct.usable)
        types |= uct_transports[id]->staging_types;
    return types;
}

ucs_status_t ucp_context_query(ucp_context_h context, ucp_context_attr_t *attr)
{
    if (!context || !attr)
        return ucp_invalid("ucp_context_query: the context or the attributes are null");
    if (attr->field_mask & UCP_ATTR_FIELD_REQUEST_SIZE)
        attr->request_size = UCP_REQUEST_SIZE;
    if (attr->field_mask & UCP_ATTR_FIELD_THREAD_MODE)
        attr->thread_mode =
            context->shared_by_threads ? UCS_THREAD_MODE_MULTI : UCS_THREAD_MODE_SINGLE;
    if (attr->field_mask & UCP_ATTR_FIELD_MEMORY_TYPES)
        attr->memory_types = memory_types(context);
    if (attr->field_mask & UCP_ATTR_FIELD_NAME)
        memcpy(attr->name, context->name, sizeof(attr->name));
    if (attr->field_mask & UCP_ATTR_FIELD_DEVICE_COUNTER_SIZE)
        attr->device_counter_size = sizeof(uint64_t);
    return UCS_OK;
}

void weft_context_print_transports(ucp_context_h context, FILE *stream)
{
    if (!context || !stream)
        return;
    uct_description_t description;
    for (unsigned id = 0; uct_context_describe(&context->uct, id, &description); id++)
        uct_description_print(&context->uct, &description, stream);
}

/* Open MPI and UCXX parse the resource lines, so they keep UCX's form to the letter. */
void ucp_context_print_info(ucp_context_h context, FILE *stream)
{
    if (!context || !stream)
        return;
    fprintf(stream, "#\n# UCP context %s (Weft %s)\n#\n", context->name, weft_version());
    unsigned resource = 0;
    ucs_for_each_bit (id, context->uct.usable) {
        uct_device_t devices[UCT_DEVICES_MAX];
        uct_reason_t why;
        unsigned count = uct_context_devices(&context->uct, id, false, devices, why);
        for (unsigned i = 0; i < count; i++)
            fprintf(stream, "#      resource %-2u :  md %-2u dev %-2u flags -- %s/%s\n", resource++,
                    (unsigned)id, i, uct_transports[id]->name, devices[i].name);
    }
    fprintf(stream, "#\n");
}

void ucp_worker_print_info(ucp_worker_h worker, FILE *stream)
{
    if (!worker || !stream)
        return;
    uint8_t address[UCT_ADDRESS_MAX];
    char size[UCS_QUANTITY_TEXT_MAX];
    ucp_worker_enter(worker);
    fprintf(stream, "#\n# UCP worker '%s'\n#\n", worker->name);
    fprintf(stream, "#      identity: %016" PRIx64 "\n", worker->uct.identity.worker);
    fprintf(stream, "#       address: %zu bytes\n",
            uct_address_pack(&worker->uct, false, (uct_address_t *)address));
    fprintf(stream, "#   thread mode: %s\n", ucs_thread_mode_names[worker->thread_mode]);
    fprintf(stream, "#         links: %u\n", worker->budget.peers);
    fprintf(stream, "#    unexpected: %zu bytes of %s\n#\n", worker->budget.stored,
            ucs_size_string(ucp_worker_settings(worker)->unexpected_budget, size));
    ucp_worker_leave(worker);
}

static void name_of(const ucp_ep_t *ep, char name[static UCP_ENTITY_NAME_MAX])
{
    if (ep->name)
        memcpy(name, ep->name, UCP_ENTITY_NAME_MAX);
    else
        ucp_name_object(name, NULL, ep);
}

static void print_findings(const ucp_peer_t *peer, FILE *stream)
{
    for (unsigned id = 0; peer->link && id < uct_transport_count; id++) {
        uct_iface_t *iface = peer->worker->uct.ifaces[id];
        if (iface)
            iface->ops.describe.print_peer(iface, &peer->link->peer, "#   ", stream);
    }
}

void ucp_ep_print_info(ucp_ep_h ep, FILE *stream)
{
    if (!ep || !stream || !ucp_ep_enter(ep, stream, UCP_ANY_FEATURE, __func__))
        return;
    char name[UCP_ENTITY_NAME_MAX];
    ucp_explanation_t explanation;
    name_of(ep, name);
    fprintf(stream, "#\n# UCP endpoint %s\n#\n", name);
    if (ep->status != UCS_OK) {
        fprintf(stream, "#   failed: %s\n", ucs_status_string(ep->status));
    } else if (ucp_explain_peer(ucp_ep_wake(ep), &explanation)) {
        const ucp_peer_t *peer = ep->peer;
        fprintf(stream, "#   peer %016" PRIx64 " on %s/%s\n", peer->id,
                uct_transports[peer->transport]->name,
                peer->link ? peer->link->device : "(not connected yet)");
        ucp_explanation_print(&explanation, "#   ", stream);
        print_findings(peer, stream);
    } else {
        fprintf(stream, "#   connecting\n");
    }
    fprintf(stream, "#\n");
    ucp_worker_leave(ep->worker);
}

/* The link's transport comes first, then any other that copies directly. */
static void list_transports(ucp_ep_t *ep, ucp_transports_t *list)
{
    ucp_transport_entry_t entries[1 + UCP_MEMORY_TYPES];
    unsigned count = 0;
    ucp_paths_t paths;
    if (ucp_peer_paths(ucp_ep_wake(ep), &paths)) {
        const ucp_peer_t *peer = ep->peer;
        const uct_transport_t *link = uct_transports[peer->transport];
        const char *unconnected = link->reach == UCT_REACH_NETWORK ? "any" : "memory";
        entries[count++] =
            (ucp_transport_entry_t){link->name, peer->link ? peer->link->device : unconnected};
        for (unsigned type = 0; type < UCP_MEMORY_TYPES; type++) {
            const uct_transport_t *direct =
                paths.direct[type] < 0 ? link : uct_transports[paths.direct[type]];
            if (direct != link)
                entries[count++] =
                    (ucp_transport_entry_t){direct->name, ucs_memory_type_names[type]};
        }
    }
    list->num_entries = ucs_min(list->num_entries, count);
    for (unsigned i = 0; i < list->num_entries; i++)
        memcpy((char *)list->entries + i * list->entry_size, &entries[i],
               ucs_min(list->entry_size, sizeof(*entries)));
}

ucs_status_t ucp_ep_query(ucp_ep_h ep, ucp_ep_attr_t *attr)
{
    if (!attr || (attr->field_mask & UCP_EP_ATTR_FIELD_TRANSPORTS && !attr->transports.entries))
        return ucp_invalid("ucp_ep_query: the attributes or transport entries are null");
    if (!ucp_ep_enter(ep, attr, UCP_ANY_FEATURE, __func__))
        return UCS_ERR_INVALID_PARAM;
    if (attr->field_mask & UCP_EP_ATTR_FIELD_NAME)
        name_of(ep, attr->name);
    if (attr->field_mask & UCP_EP_ATTR_FIELD_USER_DATA)
        attr->user_data = ep->user_data;
    if (attr->field_mask & UCP_EP_ATTR_FIELD_TRANSPORTS)
        list_transports(ep, &attr->transports);

    ucs_status_t status = UCS_OK;
    if (attr->field_mask & (UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR | UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR)) {
        if (!ep->sockets || ep->sockets->local.ss_family == AF_UNSPEC)
            status = UCS_ERR_NOT_CONNECTED;
        if (status == UCS_OK && attr->field_mask & UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR)
            attr->local_sockaddr = ep->sockets->local;
        if (status == UCS_OK && attr->field_mask & UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR)
            attr->remote_sockaddr = ep->sockets->remote;
    }
    ucp_worker_leave(ep->worker);
    return status;
}

ucs_status_t ucp_ep_evaluate_perf(ucp_ep_h ep, const ucp_ep_evaluate_perf_param_t *param,
                                  ucp_ep_evaluate_perf_attr_t *attr)
{
    if (!param || !attr || !(param->field_mask & UCP_EP_PERF_PARAM_FIELD_MESSAGE_SIZE) ||
        !(attr->field_mask & UCP_EP_PERF_ATTR_FIELD_ESTIMATED_TIME))
        return ucp_invalid("ucp_ep_evaluate_perf needs a message size and a result");
    if (!ucp_ep_enter(ep, param, UCP_ANY_FEATURE, __func__))
        return UCS_ERR_INVALID_PARAM;
    ucp_paths_t paths;
    ucs_status_t status = ep->status;
    if (status == UCS_OK && !ucp_peer_paths(ucp_ep_wake(ep), &paths))
        status = UCS_ERR_NOT_CONNECTED;
    if (status == UCS_OK) {
        const uct_transport_t *link = uct_transports[ep->peer->transport];
        attr->estimated_time =
            link->latency_ns * 1e-9 + (double)param->message_size / (link->bandwidth_mb * 1e6);
    }
    ucp_worker_leave(ep->worker);
    return status;
}
