/* The least job: two workers exchange a few messages. One is destroyed, and the other is still
 * there when first a forked child exits, and then the process. With an argument, the
 * job calls no progress on that one. */
#include <ucp/api/ucp.h>

#include <err.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static ucp_context_h context;
static ucp_worker_h workers[2];
static bool neglects_one;

static void check(ucs_status_t status)
{
    if (status != UCS_OK)
        errx(EXIT_FAILURE, "%s", ucs_status_string(status));
}

static void complete(ucs_status_ptr_t request)
{
    if (!UCS_PTR_IS_PTR(request)) {
        check(UCS_PTR_STATUS(request));
        return;
    }
    while (ucp_request_check_status(request) == UCS_INPROGRESS) {
        ucp_worker_progress(workers[0]);
        if (!neglects_one)
            ucp_worker_progress(workers[1]);
    }
    check(ucp_request_check_status(request));
    ucp_request_free(request);
}

static void send_three(ucp_worker_h from, ucp_worker_h to)
{
    ucp_worker_attr_t attr = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    check(ucp_worker_query(to, &attr));
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                              .address = attr.address};
    ucp_ep_h ep;
    check(ucp_ep_create(from, &params, &ep));
    ucp_worker_release_address(to, attr.address);

    char text[] = "weft";
    for (int i = 0; i < 3; i++) {
        complete(ucp_tag_send_nbx(ep, text, sizeof(text), 0, &(ucp_request_param_t){0}));
        complete(ucp_tag_recv_nbx(to, text, sizeof(text), 0, 0, &(ucp_request_param_t){0}));
    }
}

int main(int argc, char **argv)
{
    neglects_one = argc > 1;
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
    check(ucp_init(&params, NULL, &context));
    for (int i = 0; i < 2; i++) {
        ucp_worker_params_t named = {.field_mask = UCP_WORKER_PARAM_FIELD_NAME,
                                     .name = i ? "abandoned" : "destroyed"};
        check(ucp_worker_create(context, &named, &workers[i]));
    }
    send_three(workers[0], workers[1]);
    send_three(workers[1], workers[0]);
    ucp_worker_destroy(workers[0]);
    if (fork())
        wait(NULL);
    return EXIT_SUCCESS;
}
