/* The nodes' lives: starting, running, sleeping and leaving. */
#include "ledger.h"
#include "network.h"
#include "ucp/core/background.h"
#include "ucp/transfer/transfer.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

#define MUST(call) CHECK((call) == UCS_OK, "%s fails", #call)

static void choose_settings(ucp_config_t *config)
{
    static const char *const schemes[] = {"auto", "auto", "auto", "get_zcopy", "put_zcopy"};
    static const char *const budgets[] = {"0", "64K", "1M", "128M"};
    const char *scheme = schemes[below(countof(schemes))],
               *budget = budgets[below(countof(budgets))];
    note("node %u has the scheme %s and a budget of %s", world.starting->id, scheme, budget);
    MUST(ucp_config_modify(config, "TLS", "sim"));
    MUST(ucp_config_modify(config, "WEFT_BACKGROUND", "n")); /* the dice take its place */
    MUST(ucp_config_modify(config, "RNDV_SCHEME", scheme));
    MUST(ucp_config_modify(config, "WEFT_UNEXPECTED_BUDGET", budget));
}

static void request_init(void *request)
{
    CHECK_FOREGROUND();
}

static void start(node_t *node)
{
    world.starting = node;
    node->sleeps = one_in(3);
    ucp_config_t *config;
    MUST(ucp_config_read(NULL, NULL, &config));
    choose_settings(config);
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_REQUEST_INIT,
                           .request_init = request_init,
                           .features = UCP_FEATURE_TAG | UCP_FEATURE_AM | UCP_FEATURE_STREAM |
                                       UCP_FEATURE_RMA | UCP_FEATURE_AMO64 |
                                       (node->sleeps ? UCP_FEATURE_WAKEUP : 0)};
    MUST(ucp_init(&params, config, &node->context));
    ucp_config_release(config);
    MUST(ucp_worker_create(node->context, &(ucp_worker_params_t){0}, &node->worker));
    static uct_connector_t connector;
    connector = *node->worker->uct.connector;
    connector.replace = transport_replace_link;
    connector.stripe = transport_add_stripes;
    node->worker->uct.connector = &connector;
    node->identity = node->worker->uct.identity;
    am_listen(node);

    node->window = calloc(1, WINDOW_SIZE);
    ucp_mem_map_params_t map = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                              UCP_MEM_MAP_PARAM_FIELD_LENGTH,
                                .address = node->window,
                                .length = WINDOW_SIZE};
    MUST(ucp_mem_map(node->context, &map, &node->memh));
}

static void endpoint_failed(void *user_data, ucp_ep_h ep, ucs_status_t status)
{
    node_t *node = user_data;
    CHECK_FOREGROUND();
    for_each_node (peer) {
        if (node->eps[peer->id] != ep)
            continue;
        note("node %u loses %u: %s", node->id, peer->id, ucs_status_string(status));
        CHECK(world.disturbed[node->id][peer->id] && !node->errors[peer->id]++,
              "an error handler runs twice, or with no cause");
        return;
    }
    fail("an error handler runs for an endpoint that was closed");
}

static void connect_to(node_t *node, const node_t *peer)
{
    ucp_worker_attr_t attr = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    MUST(ucp_worker_query(peer->worker, &attr));
    ucp_ep_params_t params = {
        .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                      UCP_EP_PARAM_FIELD_ERR_HANDLER,
        .address = attr.address,
        .err_mode = one_in(2) ? UCP_ERR_HANDLING_MODE_PEER : UCP_ERR_HANDLING_MODE_NONE,
        .err_handler = {endpoint_failed, node}};
    MUST(ucp_ep_create(node->worker, &params, &node->eps[peer->id]));
    ucp_worker_release_address(peer->worker, attr.address);

    void *key;
    size_t length;
    MUST(ucp_memh_pack(peer->memh, &(ucp_memh_pack_params_t){0}, &key, &length));
    MUST(ucp_ep_rkey_unpack(node->eps[peer->id], key, &node->rkeys[peer->id]));
    ucp_memh_buffer_release(key, NULL);
}

void nodes_start(void)
{
    for_each_node (node)
        start(node);
    for_each_node (node)
        for_each_node (peer)
            if (peer != node)
                connect_to(node, peer);
}

static bool is_woken(node_t *node)
{
    struct pollfd event = {.events = POLLIN};
    MUST(ucp_worker_get_efd(node->worker, &event.fd));
    return poll(&event, 1, 0) > 0;
}

unsigned node_run(node_t *node)
{
    if (!node->worker || node->leaving || (node->asleep && !is_woken(node)))
        return 0;
    unsigned events = ucp_worker_progress(node->worker);
    node->asleep = node->sleeps && !events && ucp_worker_arm(node->worker) == UCS_OK;
    return events;
}

unsigned node_run_in_background(node_t *node)
{
    if (!node->worker || node->leaving)
        return 0;
    node->worker->guards |= UCP_GUARD_TAKEN; /* with one thread, it needs no barrier */
    CHECK(ucp_background_take(node->worker), "a worker that is in no call cannot be taken over");
    world.in_background = true;
    unsigned events = ucp_background_progress(node->worker);
    if (!events)
        ucp_background_arm(node->worker);
    world.in_background = false;
    ucp_background_release(node->worker);
    return events;
}

bool nodes_run_freely(void)
{
    time_passes(200 * UCS_MICROSECOND);
    bool any = network_deliver_all();
    for_each_node (node)
        any |= node_run(node) > 0;
    return any;
}

void node_leave(node_t *node)
{
    if (!node->worker)
        return;
    note("node %u leaves", node->id);
    node->leaving = true;
    for_each_node (peer) {
        disturb(node, peer);
        if (peer != node)
            ucp_rkey_destroy(node->rkeys[peer->id]);
    }
    ucp_worker_destroy(node->worker);
    node->worker = NULL;
    memset(node->eps, 0, sizeof(node->eps));
    ledger_drop(node);
    for_each_node (peer)
        if (peer != node)
            wire_cut(wire_between(node, peer));
    for_each_stripe (wire)
        if (wire->ends[0].node == node || wire->ends[1].node == node)
            wire_cut(wire);
}

void nodes_stop(void)
{
    for_each_node (node) {
        const ucp_worker_t *worker = node->worker;
        CHECK(!worker || !worker->bulk->count, "node %u is left with a transfer", node->id);
        CHECK(!worker || !worker->budget.stored, "node %u is left with %zu bytes charged", node->id,
              worker->budget.stored);
    }
    for_each_node (node)
        node_leave(node);
    for_each_node (node) {
        MUST(ucp_mem_unmap(node->context, node->memh));
        ucp_cleanup(node->context);
        free(node->window);
    }
    CHECK(!copier_keys_held(), "%u keys are never released", copier_keys_held());
}
