/* Measures Weft's own time on the verbs data path, with NICs that do no work:
 *
 *     UCX_TLS=rc UCX_NET_DEVICES=nic0:1,nic1:1,lo weft_fabric weft_ib_overhead
 *
 * The figures include the stand-in's ibv_post_send(), which checks and stores each request. */
#include "../ib_stand_in/stand_in.h"

#include "ucs/clock.h"

#include <ucp/api/ucp.h>

#include <err.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    ROUNDS = 301,
    SENDS = 64,
    BLOCKS = 4096,
    BLOCK = 4096,
};

static const ucp_request_param_t plain;
static ucp_context_h context;
static ucp_worker_h origin, target;
static ucp_ep_h ep;
static ucp_mem_h memh;
static ucp_rkey_h rkey;
static char local[BLOCKS * BLOCK], far[BLOCKS * BLOCK];

static void check(ucs_status_t status)
{
    if (status != UCS_OK)
        errx(1, "%s", ucs_status_string(status));
}

static void await(ucs_status_ptr_t request, ucp_worker_h also)
{
    if (!UCS_PTR_IS_PTR(request)) {
        check(UCS_PTR_STATUS(request));
        return;
    }
    while (ucp_request_check_status(request) == UCS_INPROGRESS) {
        ucp_worker_progress(origin);
        if (also)
            ucp_worker_progress(also);
    }
    check(ucp_request_check_status(request));
    ucp_request_free(request);
}

static void forget(ucs_status_ptr_t request)
{
    if (UCS_PTR_IS_PTR(request))
        ucp_request_free(request);
    else
        check(UCS_PTR_STATUS(request));
}

static ucp_mem_h map(char *memory)
{
    ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                                 UCP_MEM_MAP_PARAM_FIELD_LENGTH,
                                   .address = memory,
                                   .length = sizeof(local)};
    ucp_mem_h mapped;
    check(ucp_mem_map(context, &params, &mapped));
    return mapped;
}

static void set_up(void)
{
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                           .features = UCP_FEATURE_TAG | UCP_FEATURE_RMA};
    check(ucp_init(&params, NULL, &context));
    check(ucp_worker_create(context, &(ucp_worker_params_t){0}, &origin));
    check(ucp_worker_create(context, &(ucp_worker_params_t){0}, &target));
    ucp_worker_attr_t attr = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    check(ucp_worker_query(target, &attr));
    ucp_ep_params_t peer = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                            .address = attr.address};
    check(ucp_ep_create(origin, &peer, &ep));
    await(ucp_ep_flush_nbx(ep, &plain), target);
    memh = map(local);
    void *key;
    size_t size;
    check(ucp_memh_pack(map(far), &(ucp_memh_pack_params_t){0}, &key, &size));
    check(ucp_ep_rkey_unpack(ep, key, &rkey));
}

/* These return nanoseconds for each. */

static double time_sends(void)
{
    uint64_t start = ucs_now();
    for (int i = 0; i < SENDS; i++)
        forget(ucp_tag_send_nbx(ep, local, 8, 1, &plain));
    double each = (double)(ucs_now() - start) / SENDS;
    for (int i = 0; i < SENDS; i++)
        await(ucp_tag_recv_nbx(target, far, 8, 1, UINT64_MAX, &plain), target);
    await(ucp_ep_flush_nbx(ep, &plain), target);
    return each;
}

/* From the first call to the end of the flush. NIXL gives the hint that more will follow. */
static double time_blocks(bool put, uint32_t hint)
{
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_MEMH | hint, .memh = memh};
    uint64_t start = ucs_now();
    for (size_t i = 0; i < BLOCKS; i++) {
        uint64_t there = (uintptr_t)far + i * 77 % BLOCKS * BLOCK;
        forget(put ? ucp_put_nbx(ep, local + i * BLOCK, BLOCK, there, rkey, &param)
                   : ucp_get_nbx(ep, local + i * BLOCK, BLOCK, there, rkey, &param));
    }
    await(ucp_ep_flush_nbx(ep, &plain), target);
    return (double)(ucs_now() - start) / BLOCKS;
}

static double time_puts(void)
{
    return time_blocks(true, UCP_OP_ATTR_FLAG_MULTI_SEND);
}

static double time_gets(void)
{
    return time_blocks(false, UCP_OP_ATTR_FLAG_MULTI_SEND);
}

static double time_plain_puts(void)
{
    return time_blocks(true, 0);
}

static double time_plain_gets(void)
{
    return time_blocks(false, 0);
}

static int compare(const void *one, const void *other)
{
    return (*(const double *)one > *(const double *)other) -
           (*(const double *)one < *(const double *)other);
}

static void report(const char *what, double (*measure)(void))
{
    double times[ROUNDS];
    for (int i = 0; i < ROUNDS; i++)
        times[i] = measure();
    qsort(times, ROUNDS, sizeof(*times), compare);
    printf("%-22s %5.1f ns (median of %d rounds)\n", what, times[ROUNDS / 2], ROUNDS);
}

int main(void)
{
    if (!nic_process)
        errx(2, "run it under weft_fabric");
    alarm(60);
    set_up();
    for (int i = 0; i < 3; i++)
        time_puts();
    nic_process()->does_no_work = true;
    report("a send of 8 bytes", time_sends);
    report("a put's 4 KiB block", time_puts);
    report("a get's 4 KiB block", time_gets);
    report("a put's, with no hint", time_plain_puts);
    report("a get's, with no hint", time_plain_gets);
    return 0;
}
