/* Endpoints that are made by socket address. uct/wireup/conn_request.h shows the exchange. */
#pragma once

#include "ucp/core/ep.h"
#include "uct/wireup/conn_request.h"

typedef struct ucp_sockets {
    uct_conn_request_t *request; /* until both sides have the link */
    uint64_t received_at; /* that request's, at a server; zero once the client has confirmed */
    bool client;
    struct sockaddr_storage local, remote;
} ucp_sockets_t;

ucs_status_t ucp_client_create(ucp_worker_t *worker, const ucp_ep_params_t *params, ucp_ep_t **ep);
ucs_status_t ucp_server_create(ucp_worker_t *worker, ucp_conn_request_h request, ucp_ep_t **ep);

/* For an endpoint whose link is up: whether its peer is ready for the channel too. */
bool ucp_sockets_settled(ucp_ep_t *ep);
void ucp_sockets_hang_up(ucp_ep_t *ep);

void ucp_client_opened(uct_link_t *link, const uct_arrival_t *record);
void ucp_conn_request_changed(uct_worker_t *worker, uct_conn_request_t *request);
void ucp_listeners_destroy(ucp_worker_t *worker);
