/* What the manuals allow a socket's calls to fail with, between two workers of this process. */
#include "capture.h"
#include "stand_ins.h"
#include "ucs/clock.h"
#include "ucs/compiler.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <ucp/api/ucp.h>
#include <unistd.h>
#include <weft/weft.h>

static ucp_context_h context;
static struct {
    ucp_worker_h worker;
    ucp_ep_h ep;
    ucs_status_t status;
} sides[2];
static uint64_t deadline;
static _Atomic int failure;

static void tear_down(void)
{
    stand_in_for_send = NULL;
    stand_in_for_sendmsg = NULL;
    for (int i = 0; i < 2; i++)
        ucp_worker_destroy(sides[i].worker);
    ucp_cleanup(context);
}

TestSuite(sockets, .init = capture_start, .fini = tear_down);

static void progress(int side)
{
    if (ucs_now() > deadline)
        cr_assert_fail("it hangs");
    if (!ucp_worker_progress(sides[side].worker))
        usleep(100);
}

static void note_failure(void *status, ucp_ep_h ep, ucs_status_t given)
{
    *(ucs_status_t *)status = given;
}

static void make_context(const char *transport)
{
    deadline = ucs_after(60 * UCS_SECOND);
    setenv("UCX_TLS", transport, 1);
    setenv("UCX_NET_DEVICES", "lo", 1);
    setenv("WEFT_CONNECT_TIMEOUT", "60s", 1);
    setenv("WEFT_BACKGROUND", "n", 1); /* a stand-in must meet the call that the test means */
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                           .features = UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP};
    cr_assert_eq(ucp_init(&params, NULL, &context), UCS_OK);
}

static void make_workers(const char *transport)
{
    make_context(transport);
    for (int i = 0; i < 2; i++)
        cr_assert_eq(ucp_worker_create(context, &(ucp_worker_params_t){0}, &sides[i].worker),
                     UCS_OK);
}

static void make_endpoint(int side)
{
    ucp_worker_attr_t peer = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    cr_assert_eq(ucp_worker_query(sides[!side].worker, &peer), UCS_OK);
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                                            UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                                            UCP_EP_PARAM_FIELD_ERR_HANDLER,
                              .address = peer.address,
                              .err_mode = UCP_ERR_HANDLING_MODE_PEER,
                              .err_handler = {note_failure, &sides[side].status}};
    cr_assert_eq(ucp_ep_create(sides[side].worker, &params, &sides[side].ep), UCS_OK);
    ucp_worker_release_address(sides[!side].worker, peer.address);
}

static void post(int side, ucp_tag_t tag)
{
    void *request = ucp_tag_send_nbx(sides[side].ep, "x", 1, tag, &(ucp_request_param_t){0});
    if (UCS_PTR_IS_PTR(request))
        ucp_request_free(request);
}

static bool has_arrived(int side, ucp_tag_t tag)
{
    ucp_tag_recv_info_t info;
    return ucp_tag_probe_nb(sides[side].worker, tag, UINT64_MAX, 0, &info);
}

static void connect_workers(void)
{
    for (int side = 0; side < 2; side++) {
        make_endpoint(side);
        post(side, 1);
        for (int turn = 0; !has_arrived(!side, 1); turn++)
            progress(turn % 2);
    }
    for (int turn = 0; turn < 8; turn++) /* until nothing is queued */
        progress(turn % 2);
}

static ucs_status_t await_failure(int side)
{
    while (sides[side].status == UCS_OK)
        progress(side);
    return sides[side].status;
}

/* Unlike its descriptor, this is never given to another socket. */
static ino_t identity_of(int fd)
{
    struct stat socket;
    return fstat(fd, &socket) ? 0 : socket.st_ino;
}

static _Atomic ino_t ended;

static ssize_t send_unless_ended(int fd, const void *bytes, size_t length, int flags)
{
    errno = EPIPE;
    return identity_of(fd) == ended ? -1 : __real_send(fd, bytes, length, flags);
}

/* As the kernel does: one call is told the cause, and later ones find the socket shut. */
static ssize_t end_connection(int fd, const void *bytes, size_t length, int flags)
{
    ended = identity_of(fd);
    stand_in_for_send = send_unless_ended;
    for (struct pollfd input = {fd, POLLIN, 0}; poll(&input, 1, 60000) < 0 && errno == EINTR;)
        continue;
    shutdown(fd, SHUT_RD);
    errno = failure;
    return -1;
}

static void check_write_that_ends_in(int error)
{
    make_workers("tcp");
    connect_workers();
    post(1, 2);
    failure = error;
    stand_in_for_send = end_connection;
    post(0, 2);
    for (int turn = 0; !has_arrived(0, 2) || !has_arrived(1, 2); turn++)
        progress(turn % 2);
    cr_expect(sides[0].status == UCS_OK && sides[1].status == UCS_OK);
    weft_lane_t lane;
    cr_assert_eq(weft_worker_lanes(sides[0].worker, &lane, 1), 1);
    cr_expect_geq(lane.opened, 2, "no connection replaced the first");
}

Test(sockets, a_timeout_that_a_write_meets_loses_nothing)
{
    check_write_that_ends_in(ETIMEDOUT);
}

Test(sockets, nor_does_a_host_that_seems_down)
{
    check_write_that_ends_in(EHOSTDOWN);
}

static ssize_t deny_send(int fd, const void *bytes, size_t length, int flags)
{
    errno = EACCES;
    return -1;
}

static ssize_t deny_sendmsg(int fd, const struct msghdr *message, int flags)
{
    errno = EACCES;
    return -1;
}

Test(sockets, a_write_that_is_denied_fails_its_link)
{
    make_workers("tcp");
    connect_workers();
    stand_in_for_send = deny_send;
    post(0, 2);
    cr_expect_eq(await_failure(0), UCS_ERR_IO_ERROR);
    capture_expect(strerror(EACCES));
}

Test(sockets, a_sleeper_whose_wake_up_is_denied_is_hung_up_on)
{
    make_workers("sm");
    connect_workers();
    while (ucp_worker_arm(sides[1].worker) != UCS_OK)
        progress(1);
    stand_in_for_sendmsg = deny_sendmsg;
    post(0, 2);
    struct pollfd wake_up = {.events = POLLIN};
    cr_assert_eq(ucp_worker_get_efd(sides[1].worker, &wake_up.fd), UCS_OK);
    cr_expect_eq(poll(&wake_up, 1, 0), 1);
    capture_expect(strerror(EACCES));
}

static int pass_on_network_errors(int fd, struct sockaddr *from, socklen_t *length, int flags)
{
    static const int errors[] = {ENETDOWN, EPROTO,       ENOPROTOOPT, EHOSTDOWN,
                                 ENONET,   EHOSTUNREACH, EOPNOTSUPP,  ENETUNREACH};
    static size_t given;
    if (given == countof(errors))
        return __real_accept4(fd, from, length, flags);
    errno = errors[given++];
    return -1;
}

Test(sockets, the_errors_that_accept_passes_on_are_no_news)
{
    stand_in_for_accept4 = pass_on_network_errors;
    make_workers("tcp");
    connect_workers();
    cr_expect_str_empty(capture_take());
}

static int refuse_watches(int set, int operation, int fd, struct epoll_event *event)
{
    if (operation != EPOLL_CTL_ADD)
        return __real_epoll_ctl(set, operation, fd, event);
    errno = ENOSPC;
    return -1;
}

Test(sockets, a_worker_that_may_watch_no_more_names_the_limit)
{
    make_workers("sm");
    stand_in_for_epoll_ctl = refuse_watches;
    ucp_worker_h third;
    cr_expect_eq(ucp_worker_create(context, &(ucp_worker_params_t){0}, &third),
                 UCS_ERR_EXCEEDS_LIMIT);
    capture_expect("max_user_watches");
}

static int refuse_watches_on_files(int set, int operation, int fd, struct epoll_event *event)
{
    struct sockaddr_un address = {0};
    getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof(address)});
    return (address.sun_path[0] ? refuse_watches : __real_epoll_ctl)(set, operation, fd, event);
}

Test(sockets, a_worker_that_fails_to_start_leaves_no_file)
{
    char folder[] = "/tmp/weft-sockets-XXXXXX";
    cr_assert(mkdtemp(folder));
    setenv("WEFT_SOCKET_DIR", folder, 1);
    make_context("sm");
    stand_in_for_epoll_ctl = refuse_watches_on_files;
    cr_expect_neq(ucp_worker_create(context, &(ucp_worker_params_t){0}, &sides[0].worker), UCS_OK);
    cr_expect_eq(rmdir(folder), 0);
}
