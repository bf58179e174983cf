#include "pair.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    ADDRESS_MAX = 4096
};

static void check_system(int succeeded, const char *what)
{
    check(succeeded ? UCS_OK : UCS_ERR_IO_ERROR, what);
}

static ucp_ep_h connect_to_other(const pair_t *pair)
{
    ucp_worker_attr_t own = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    check(ucp_worker_query(pair->worker, &own), "get the worker's address");
    check_system(write(pair->socket, own.address, own.address_length) > 0, "send the address");
    ucp_worker_release_address(pair->worker, own.address);

    char other[ADDRESS_MAX];
    check_system(read(pair->socket, other, sizeof(other)) > 0, "receive the other's address");
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                              .address = (const ucp_address_t *)other};
    ucp_ep_h ep;
    check(ucp_ep_create(pair->worker, &params, &ep), "create an endpoint");
    return ep;
}

pair_t pair_start(uint64_t features)
{
    int sockets[2];
    check_system(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets) == 0, "make a socket");
    pid_t child = fork();
    check_system(child >= 0, "fork");

    pair_t pair = {.rank = child == 0};
    pair.socket = sockets[pair.rank];
    close(sockets[!pair.rank]);
    pair.worker = create_worker(features, &pair.context);
    pair.ep = connect_to_other(&pair);
    return pair;
}

void pair_meet(const pair_t *pair)
{
    char token = 0;
    check_system(write(pair->socket, &token, 1) == 1, "meet the other process");
    struct pollfd other = {.fd = pair->socket, .events = POLLIN};
    while (poll(&other, 1, 0) == 0)
        ucp_worker_progress(pair->worker);
    check_system(read(pair->socket, &token, 1) == 1, "meet the other process");
}

int pair_finish(const pair_t *pair)
{
    pair_meet(pair);
    check(wait_for(pair->worker, ucp_ep_close_nbx(pair->ep, &plain)), "close the endpoint");
    pair_meet(pair);
    ucp_worker_destroy(pair->worker);
    ucp_cleanup(pair->context);

    int status = 0;
    if (pair->rank == 0)
        check_system(wait(&status) > 0, "wait for the child");
    return status == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
