#include "server.h"
#include "harness.h"

static void note_request(ucp_conn_request_h request, void *arg)
{
    server_t *server = arg;
    CHECK(server->requests < MAX_RANKS);
    server->pending[server->requests++] = request;
}

ucs_status_t listen_with(server_t *server, uint16_t port, ucp_listener_params_t params)
{
    ip_address_t address = host_address(port);
    params.field_mask |= UCP_LISTENER_PARAM_FIELD_SOCK_ADDR;
    params.sockaddr = (ucs_sock_addr_t){&address.any, address_length(&address)};
    ucs_status_t status = ucp_listener_create(me.worker, &params, &server->listener);
    if (status == UCS_OK) {
        ucp_listener_attr_t attr = {.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR};
        CHECK_OK(ucp_listener_query(server->listener, &attr));
        server->port = port_of(&attr.sockaddr);
        CHECK(port ? server->port == port : server->port != 0);
    }
    return status;
}

ucs_status_t listen_on(server_t *server, uint16_t port)
{
    *server = (server_t){0};
    return listen_with(server, port,
                       (ucp_listener_params_t){.field_mask = UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
                                               .conn_handler = {note_request, server}});
}

void start_server(server_t *server)
{
    *server = (server_t){0};
    if (me.rank == 0) {
        CHECK_OK(listen_on(server, 0));
    }
    BROADCAST(0, server->port);
}

void stop_server(server_t *server)
{
    BARRIER();
    if (server->listener) {
        ucp_listener_destroy(server->listener);
    }
}

ucp_conn_request_h await_request(server_t *server)
{
    PROGRESS_UNTIL(server->requests > 0);
    return server->pending[--server->requests];
}

ucp_ep_h accept_request(ucp_conn_request_h request)
{
    ucp_ep_params_t params = endpoint_params(NULL);
    params.field_mask |= UCP_EP_PARAM_FIELD_CONN_REQUEST;
    params.conn_request = request;
    ucp_ep_h ep;
    CHECK_OK(ucp_ep_create(me.worker, &params, &ep));
    return ep;
}

ucp_ep_h dial(uint16_t port, unsigned flags)
{
    ip_address_t address = host_address(port);
    ucp_ep_params_t params = endpoint_params(NULL);
    params.field_mask |= UCP_EP_PARAM_FIELD_SOCK_ADDR | UCP_EP_PARAM_FIELD_FLAGS;
    params.flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER | flags;
    params.sockaddr = (ucs_sock_addr_t){&address.any, address_length(&address)};
    ucp_ep_h ep;
    CHECK_OK(ucp_ep_create(me.worker, &params, &ep));
    return ep;
}

void use_as_peer(ucp_ep_h ep)
{
    me.ep = me.eps[1 - me.rank] = ep;
}

void connect_through(server_t *server)
{
    use_as_peer(me.rank == 0 ? accept_request(await_request(server)) : dial(server->port, 0));
    ROUND_TRIP(SMALL);
}

void check_error(ucs_status_t expected)
{
    PROGRESS_UNTIL(me.error.calls > 0);
    progress_a_while();
    CHECK_EQ(me.error.calls, 1);
    CHECK(me.error.ep == me.ep);
    CHECK_STATUS(me.error.status, expected);
}
