/* A job to be watched. It prints its worker's address, and then obeys commands on stdin, saying
 * "ok" to each. Between commands it is blocked outside the library. Its argument is its name. */
#include <ucp/api/ucp.h>

#include <err.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

static ucp_context_h context;
static ucp_worker_h worker;
static ucp_ep_h ep;
static char buffer[64 << 20];
static const ucp_request_param_t plain;

static void check(ucs_status_t status)
{
    if (status != UCS_OK)
        errx(EXIT_FAILURE, "%s", ucs_status_string(status));
}

static void leave_open(ucs_status_ptr_t request)
{
    check(UCS_PTR_IS_ERR(request) ? UCS_PTR_STATUS(request) : UCS_OK);
}

static void finish(ucs_status_ptr_t request)
{
    leave_open(request);
    while (request && ucp_request_check_status(request) == UCS_INPROGRESS)
        ucp_worker_progress(worker);
    if (request) {
        check(ucp_request_check_status(request));
        ucp_request_free(request);
    }
}

static bool has_command(int timeout)
{
    return poll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, timeout);
}

static ucp_ep_h connect_to(const void *address)
{
    ucp_ep_h made;
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = address};
    check(ucp_ep_create(worker, &params, &made));
    return made;
}

static ucp_worker_attr_t address_of(ucp_worker_h owner)
{
    ucp_worker_attr_t attr = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    check(ucp_worker_query(owner, &attr));
    return attr;
}

static void block_in_callback(void *request, ucs_status_t status, void *user_data)
{
    puts("ok");
    has_command(-1);
    *(bool *)user_data = true;
}

static ucs_status_t block_in_handler(void *done, const void *header, size_t header_length,
                                     void *data, size_t length, const ucp_am_recv_param_t *param)
{
    block_in_callback(NULL, UCS_OK, done);
    return UCS_OK;
}

static void block(bool in_handler)
{
    static bool done;
    done = false;
    ucp_am_handler_param_t handler = {.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID |
                                                    UCP_AM_HANDLER_PARAM_FIELD_CB |
                                                    UCP_AM_HANDLER_PARAM_FIELD_ARG,
                                      .cb = block_in_handler,
                                      .arg = &done};
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK |
                                                 UCP_OP_ATTR_FIELD_USER_DATA |
                                                 UCP_OP_ATTR_FLAG_NO_IMM_CMPL,
                                 .cb.send = block_in_callback,
                                 .user_data = &done};
    check(ucp_worker_set_am_recv_handler(worker, &handler));
    ucp_address_t *self = address_of(worker).address;
    leave_open(ucp_am_send_nbx(connect_to(self), !in_handler, NULL, 0, NULL, 0,
                               in_handler ? &plain : &param));
    ucp_worker_release_address(worker, self);
    while (!done)
        ucp_worker_progress(worker);
}

static void sleep_in_poll(void)
{
    struct pollfd fds[] = {{STDIN_FILENO, POLLIN, 0}, {-1, POLLIN, 0}};
    check(ucp_worker_get_efd(worker, &fds[1].fd));
    while (!fds[0].revents)
        if (!ucp_worker_progress(worker) && ucp_worker_arm(worker) == UCS_OK)
            poll(fds, 2, -1);
}

/* Makes and frees all that a survey reads: a worker, peers, endpoints, requests and messages. */
static void churn(void)
{
    ucp_worker_h other;
    check(ucp_worker_create(context, &(ucp_worker_params_t){0}, &other));
    ucp_address_t *address = address_of(other).address;
    ucp_ep_h to_other = connect_to(address);
    ucp_worker_release_address(other, address);
    void *receives[200];
    for (int i = 0; i < 200; i++)
        receives[i] = ucp_tag_recv_nbx(other, buffer, 8, i, UINT64_MAX, &plain);
    for (int i = 400; i--;)
        finish(ucp_tag_send_nbx(to_other, buffer + 8, 8, i, &plain));
    for (int i = 0; i < 200; ucp_request_free(receives[i++]))
        while (ucp_request_check_status(receives[i]) == UCS_INPROGRESS)
            ucp_worker_progress(other), ucp_worker_progress(worker);
    finish(ucp_ep_close_nbx(to_other, &plain));
    ucp_worker_destroy(other);
}

/* Connecting a TCP socket to no address resets its connection. */
static void reset_connections(void)
{
    for (int fd = 3; fd < 256; fd++) {
        struct sockaddr_storage peer = {0};
        if (!getpeername(fd, (struct sockaddr *)&peer, &(socklen_t){sizeof(peer)}) &&
            peer.ss_family != AF_UNIX)
            (void)!connect(fd, &(struct sockaddr){AF_UNSPEC}, sizeof(struct sockaddr));
    }
}

/* These go on until the next command comes. */
static bool stay(const char *how, size_t size)
{
    if (!strcmp(how, "callback") || !strcmp(how, "handler")) {
        block(how[0] == 'h');
        return true;
    }
    if (!strstr(" spin sleep churn pour drink ", how))
        return false;
    puts("ok");
    while (!has_command(0)) {
        ucp_tag_recv_info_t info;
        if (!strcmp(how, "sleep"))
            sleep_in_poll();
        else if (!strcmp(how, "churn"))
            churn();
        else if (!strcmp(how, "pour") && !usleep(1000))
            finish(ucp_tag_send_nbx(ep, buffer, size, 0, &plain));
        else if (!strcmp(how, "drink") && ucp_tag_probe_nb(worker, 0, 0, 0, &info))
            finish(ucp_tag_recv_nbx(worker, buffer, info.length, 0, 0, &plain));
        else if (!ucp_worker_progress(worker))
            usleep(100);
    }
    return true;
}

static ucs_status_ptr_t start(const char *what, size_t size, ucp_tag_t tag, ucp_tag_t mask)
{
    size_t length;
    if (!strcmp(what, "send"))
        return ucp_tag_send_nbx(ep, buffer, size, tag, &plain);
    if (!strcmp(what, "recv"))
        return ucp_tag_recv_nbx(worker, buffer, size, tag, mask, &plain);
    if (!strcmp(what, "am"))
        return ucp_am_send_nbx(ep, 1, NULL, 0, buffer, size, &plain);
    if (!strcmp(what, "write"))
        return ucp_stream_send_nbx(ep, buffer, size, &plain);
    if (!strcmp(what, "read"))
        return ucp_stream_recv_nbx(ep, buffer, size, &length, &plain);
    if (!strcmp(what, "flush"))
        return ucp_ep_flush_nbx(ep, &plain);
    if (!strcmp(what, "close"))
        return ucp_ep_close_nbx(ep, &plain);
    if (strcmp(what, "reset") != 0)
        errx(EXIT_FAILURE, "no such command: %s", what);
    reset_connections();
    return NULL;
}

/* "connect HEX", or "WHAT SIZE TAG MASK COUNT", where a capital letter waits for each. The tags
 * count upwards. */
static void obey(char *line)
{
    char *what = strsep(&line, " \n");
    if (!strcmp(what, "connect")) {
        char address[4096];
        for (size_t i = 0; line[2 * i] != '\n'; i++)
            address[i] = (char)strtoul((char[]){line[2 * i], line[2 * i + 1], 0}, NULL, 16);
        ep = connect_to(address);
        puts("ok");
        return;
    }
    size_t size = strtoull(line, &line, 0);
    ucp_tag_t tag = strtoull(line, &line, 0), mask = strtoull(line, &line, 0);
    if (stay(what, size))
        return;
    bool waits = what[0] < 'a';
    what[0] |= 'a' - 'A';
    for (size_t count = strtoull(line, NULL, 0); count--;)
        (waits ? finish : leave_open)(start(what, size, tag++, mask));
    puts("ok");
}

int main(int argc, char **argv)
{
    prctl(PR_SET_NAME, argv[1]);
    setvbuf(stdout, NULL, _IOLBF, 0);
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                           .features = UCP_FEATURE_TAG | UCP_FEATURE_AM | UCP_FEATURE_STREAM |
                                       (getenv("TEST_WAKEUP") ? UCP_FEATURE_WAKEUP : 0)};
    check(ucp_init(&params, NULL, &context));
    ucp_worker_params_t naming = {.field_mask = UCP_WORKER_PARAM_FIELD_NAME, .name = argv[1]};
    check(ucp_worker_create(context, &naming, &worker));
    ucp_worker_attr_t own = address_of(worker);
    for (size_t i = 0; i < own.address_length; i++)
        printf("%02x", ((const unsigned char *)own.address)[i]);
    putchar('\n');
    ucp_worker_release_address(worker, own.address);

    for (char line[8192]; fgets(line, sizeof(line), stdin);)
        obey(line);
    return 0;
}
