/* Endpoints, from addresses and through listeners, in both error modes. */
#include "life.h"

enum {
    OPEN_MAX = 16
};

endpoint_t endpoints[CONNECTIONS_MAX];

/* A client calls from a loopback address that tells the server which endpoint it is. */
static struct sockaddr_in loopback(int life, int connection)
{
    return (struct sockaddr_in){.sin_family = AF_INET,
                                .sin_addr = {htonl(0x7f010000 | life << 8 | (connection + 2))}};
}

static void closed(operation_t *operation, ucs_status_t status)
{
    int number = operation->entry->connection;
    accesses_flushed(operation, status);
    for (int i = 0; i < REGIONS; i++) {
        if (endpoints[number].keys[i])
            ucp_rkey_destroy(endpoints[number].keys[i]);
        endpoints[number].keys[i] = NULL;
    }
}

static void close_connection(int number)
{
    ucp_ep_h ep = endpoints[number].ep;
    bool force = one_in(2);
    endpoints[number].ep = NULL;
    me->connections[number].closure = force ? FORCED : CLOSED;
    operation_t *close =
        operation_new((entry_t){.kind = CLOSE, .connection = number}, NULL, closed);
    close->param.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
    close->param.flags = force ? UCP_EP_CLOSE_FLAG_FORCE : 0;
    operation_started(close, ucp_ep_close_nbx(ep, &close->param));
}

static void handle_error(void *argument, ucp_ep_h ep, ucs_status_t status)
{
    connection_t *connection = argument;
    int number = (int)(connection - me->connections);
    if (ep != endpoints[number].ep || connection->handled || !is_cut_off(me, connection))
        FAIL("the error handler of endpoint %d, to life %d, ran for no reason, twice, or after the "
             "close: %s",
             number, connection->peer, ucs_status_string(status));
    connection->handled = true;
    if (!me->resting && one_in(2))
        close_connection(number);
    maybe_move();
}

static int book(int peer, int ordinal, int partner)
{
    int number = me->connection_count;
    me->connections[number] = (connection_t){
        .peer = peer, .ordinal = ordinal, .partner = partner, .has_handler = one_in(2)};
    me->connection_count++;
    return number;
}

static void create(int number, ucp_ep_params_t params)
{
    if (me->connections[number].has_handler) {
        params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLER | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE;
        params.err_mode = one_in(3) ? UCP_ERR_HANDLING_MODE_NONE : UCP_ERR_HANDLING_MODE_PEER;
        params.err_handler = (ucp_err_handler_t){handle_error, &me->connections[number]};
    }
    CHECK_OK(ucp_ep_create(worker, &params, &endpoints[number].ep));
    me->connections[number].met_peer = ledger->lives[me->connections[number].peer].fate == ALIVE;
}

static int count_by_address(const life_t *life, int peer)
{
    int count = 0;
    for (int i = 0; i < life->connection_count; i++)
        count += life->connections[i].peer == peer && life->connections[i].ordinal != NONE;
    return count;
}

static void connect_by_address(int peer)
{
    int ordinal = count_by_address(me, peer);
    create(book(peer, ordinal, NONE),
           (ucp_ep_params_t){.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                             .address = (ucp_address_t *)ledger->lives[peer].address});
}

static void call_listener(int peer)
{
    int number = book(peer, NONE, NONE);
    struct sockaddr_in own = loopback(life_number(me), number);
    create(number,
           (ucp_ep_params_t){.field_mask = UCP_EP_PARAM_FIELD_FLAGS | UCP_EP_PARAM_FIELD_SOCK_ADDR |
                                           UCP_EP_PARAM_FIELD_LOCAL_SOCK_ADDR,
                             .flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER,
                             .sockaddr = {(void *)&ledger->lives[peer].listener, sizeof(own)},
                             .local_sockaddr = {(void *)&own, sizeof(own)}});
}

static ucp_listener_h listener;

static void answer(ucp_conn_request_h request, void *unused)
{
    ucp_conn_request_attr_t attr = {.field_mask = UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR};
    CHECK_OK(ucp_conn_request_query(request, &attr));
    if (attr.client_address.ss_family == AF_UNSPEC) { /* it has hung up already */
        CHECK_OK(ucp_listener_reject(listener, request));
        return;
    }
    uint32_t caller = ntohl(((struct sockaddr_in *)&attr.client_address)->sin_addr.s_addr);
    int peer = (int)(caller >> 8 & 0xff), partner = (int)(caller & 0xff) - 2;
    connection_t *client = &ledger->lives[peer].connections[partner];
    if (one_in(8) || me->connection_count == CONNECTIONS_MAX || ledger->phase == FINISH) {
        client->rejected = true;
        CHECK_OK(ucp_listener_reject(listener, request));
        return;
    }
    client->partner = book(peer, NONE, partner);
    create(client->partner, (ucp_ep_params_t){.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST,
                                              .conn_request = request});
    maybe_move();
}

void connections_listen(void)
{
    me->listener = loopback(life_number(me), NONE);
    ucp_listener_params_t params = {.field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR |
                                                  UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
                                    .sockaddr = {(void *)&me->listener, sizeof(me->listener)},
                                    .conn_handler = {answer, NULL}};
    CHECK_OK(ucp_listener_create(worker, &params, &listener));
    ucp_listener_attr_t attr = {.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR};
    CHECK_OK(ucp_listener_query(listener, &attr));
    me->listener.sin_port = ((struct sockaddr_in *)&attr.sockaddr)->sin_port;
}

static int list_open(int open[static CONNECTIONS_MAX])
{
    int count = 0;
    for (int i = 0; i < me->connection_count; i++)
        if (endpoints[i].ep)
            open[count++] = i;
    return count;
}

int random_connection(void)
{
    int open[CONNECTIONS_MAX], count = list_open(open);
    if (!count) {
        move_connect();
        return NONE;
    }
    int number = open[random_below(count)];
    return is_cut_off(me, &me->connections[number]) ? open[random_below(count)] : number;
}

void move_connect(void)
{
    int open[CONNECTIONS_MAX], peer = NONE;
    if (list_open(open) >= OPEN_MAX || me->connection_count == CONNECTIONS_MAX)
        return;
    /* Now and then, the peer is one that has gone, or this life itself. */
    for (int tries = 0; tries < 64 && peer == NONE; tries++) {
        const life_t *life = &ledger->lives[random_below(LIVES_MAX)];
        fate_t fate = life->fate;
        if (fate != UNBORN && ((fate == ALIVE && life != me) || one_in(6)))
            peer = life_number(life);
    }
    if (peer != NONE)
        (one_in(3) ? call_listener : connect_by_address)(peer);
}

void move_close(void)
{
    int number = random_connection();
    if (number != NONE)
        close_connection(number);
}

void connections_catch_up(void)
{
    for (int peer = 0; peer < LIVES_MAX; peer++)
        while (ledger->lives[peer].fate == ALIVE && me->connection_count < CONNECTIONS_MAX &&
               count_by_address(me, peer) < count_by_address(&ledger->lives[peer], life_number(me)))
            connect_by_address(peer);
}

void connections_close_all(void)
{
    for (int i = 0; i < me->connection_count; i++)
        if (endpoints[i].ep)
            close_connection(i);
}

void connections_forget(void)
{
    for (int i = 0; i < me->connection_count; i++)
        for (int region = 0; region < REGIONS; region++)
            if (endpoints[i].keys[region])
                ucp_rkey_destroy(endpoints[i].keys[region]);
}
