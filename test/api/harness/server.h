/* A listener at host_address(), and its clients. Rank 0 is the server. */
#pragma once

#include "stage.h"

typedef struct {
    ucp_listener_h listener;
    uint16_t port;
    int requests;
    ucp_conn_request_h pending[MAX_RANKS];
} server_t;

/* Port 0 is any that is free. listen_on() collects the requests for await_request(). */
ucs_status_t listen_with(server_t *server, uint16_t port, ucp_listener_params_t params);
ucs_status_t listen_on(server_t *server, uint16_t port);

/* Every rank calls these together, and learns the port. */
void start_server(server_t *server);
void stop_server(server_t *server);

ucp_conn_request_h await_request(server_t *server);
ucp_ep_h accept_request(ucp_conn_request_h request);
ucp_ep_h dial(uint16_t port, unsigned flags);

/* For ranks 0 and 1: the first makes an endpoint `me.ep`, the second connects the two so. */
void use_as_peer(ucp_ep_h ep);
void connect_through(server_t *server);

/* Waits for the error handler of `me.ep`, which must run once. */
void check_error(ucs_status_t expected);
