/* A client finds a server by IP address and port, and they talk over a stream. The connection takes
 * the best transport between them, which on one host is shared memory.
 *
 *     client_server listen 127.0.0.1 13338     serves one client; port 0 picks a free one
 *     client_server call 127.0.0.1 13338
 */
#include "example.h"

#include <netdb.h>
#include <string.h>

enum {
    TEXT_SIZE = 64
};

/* With a handler, the death of a peer is the application's news, and nothing is logged. The
 * requests that it cuts short fail by themselves, so there is nothing to do here. */
static void on_peer_error(void *arg, ucp_ep_h ep, ucs_status_t status)
{
}

static ucp_ep_h create_endpoint(ucp_worker_h worker, ucp_ep_params_t params)
{
    params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
    params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
    params.err_handler.cb = on_peer_error;
    ucp_ep_h ep;
    check(ucp_ep_create(worker, &params, &ep), "create an endpoint");
    return ep;
}

static void say(ucp_worker_h worker, ucp_ep_h ep, const char *words)
{
    char text[TEXT_SIZE] = "";
    snprintf(text, sizeof(text), "%s", words);
    check(wait_for(worker, ucp_stream_send_nbx(ep, text, sizeof(text), &plain)), "send");
}

static void hear(ucp_worker_h worker, ucp_ep_h ep)
{
    ucp_request_param_t whole = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                 .flags = UCP_STREAM_RECV_FLAG_WAITALL};
    char text[TEXT_SIZE];
    size_t size;
    check(wait_for(worker, ucp_stream_recv_nbx(ep, text, sizeof(text), &size, &whole)), "receive");
    printf("heard: %.*s\n", TEXT_SIZE, text);
}

typedef struct {
    ucp_listener_h listener;
    ucp_conn_request_h first_caller;
} server_t;

static void on_caller(ucp_conn_request_h caller, void *arg)
{
    server_t *server = arg;
    if (server->first_caller)
        ucp_listener_reject(server->listener, caller);
    else
        server->first_caller = caller;
}

static void print_port(ucp_listener_h listener)
{
    ucp_listener_attr_t attr = {.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR};
    check(ucp_listener_query(listener, &attr), "query the listener");
    char port[16] = "?";
    getnameinfo((struct sockaddr *)&attr.sockaddr, sizeof(attr.sockaddr), NULL, 0, port,
                sizeof(port), NI_NUMERICSERV);
    printf("listening on port %s\n", port);
    fflush(stdout);
}

static ucp_ep_h serve(ucp_worker_h worker, ucs_sock_addr_t address)
{
    server_t server = {0};
    ucp_listener_params_t params = {
        .field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
        .sockaddr = address,
        .conn_handler = {.cb = on_caller, .arg = &server},
    };
    check(ucp_listener_create(worker, &params, &server.listener), "listen");
    print_port(server.listener);

    /* Sleep whenever progress finds nothing to do. */
    while (!server.first_caller) {
        if (ucp_worker_progress(worker) == 0)
            check(ucp_worker_wait(worker), "wait");
    }
    ucp_ep_h ep = create_endpoint(worker, (ucp_ep_params_t){
                                              .field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST,
                                              .conn_request = server.first_caller,
                                          });
    hear(worker, ep);
    say(worker, ep, "hello, client");
    ucp_listener_destroy(server.listener);
    return ep;
}

static ucp_ep_h call(ucp_worker_h worker, ucs_sock_addr_t address)
{
    ucp_ep_params_t params = {
        .field_mask = UCP_EP_PARAM_FIELD_FLAGS | UCP_EP_PARAM_FIELD_SOCK_ADDR,
        .flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER,
        .sockaddr = address,
    };
    ucp_ep_h ep = create_endpoint(worker, params);
    say(worker, ep, "hello, server");
    hear(worker, ep);
    return ep;
}

int main(int argc, char **argv)
{
    if (argc != 4 || (strcmp(argv[1], "listen") != 0 && strcmp(argv[1], "call") != 0)) {
        fprintf(stderr, "usage: %s listen|call HOST PORT\n", argv[0]);
        return 2;
    }
    struct addrinfo *found;
    int error =
        getaddrinfo(argv[2], argv[3], &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (error) {
        fprintf(stderr, "cannot look up %s port %s: %s\n", argv[2], argv[3], gai_strerror(error));
        return EXIT_FAILURE;
    }
    ucs_sock_addr_t address = {.addr = found->ai_addr, .addrlen = found->ai_addrlen};

    ucp_context_h context;
    ucp_worker_h worker = create_worker(UCP_FEATURE_STREAM | UCP_FEATURE_WAKEUP, &context);
    ucp_ep_h ep = strcmp(argv[1], "listen") == 0 ? serve(worker, address) : call(worker, address);

    /* Whoever closes second may find the other gone, which is no fault. */
    wait_for(worker, ucp_ep_close_nbx(ep, &plain));
    ucp_worker_destroy(worker);
    ucp_cleanup(context);
    freeaddrinfo(found);
    return EXIT_SUCCESS;
}
