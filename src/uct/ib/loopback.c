#include "uct/ib/loopback.h"

#include "ucs/clock.h"

#include <errno.h>
#include <sched.h>

#define PATIENCE (5 * UCS_SECOND)

static int build(ib_loopback_t *loopback, const ib_port_t *port, void *host, size_t size)
{
    if (!(loopback->mr = ib_port_register(port, host, size)) ||
        !(loopback->cq = ib_port_create_cq(port, 2, NULL)))
        return errno;
    struct ibv_qp_init_attr attributes = {.send_cq = loopback->cq,
                                          .recv_cq = loopback->cq,
                                          .cap = {.max_send_wr = 2, .max_send_sge = 1}};
    if (!(loopback->qp = ib_port_create_qp(port, &attributes)))
        return errno;
    ib_far_end_t itself = {.address = port->address, .qp = loopback->qp->qp_num};
    return ib_port_connect_qp(port, loopback->qp, 0, &itself);
}

bool ib_loopback_open(ib_loopback_t *loopback, const ib_port_t *port, void *host, size_t size,
                      uct_reason_t why)
{
    *loopback = (ib_loopback_t){0};
    int error = build(loopback, port, host, size);
    if (error) {
        snprintf(why, UCT_REASON_MAX, "no queue pair for it: %s", ib_errno_text(error));
        ib_loopback_close(loopback);
    }
    return !error;
}

bool ib_loopback_copy(ib_loopback_t *loopback, enum ibv_wr_opcode opcode, void *local, uint64_t far,
                      uint32_t far_key, size_t length, uct_reason_t why)
{
    struct ibv_sge part = {(uintptr_t)local, length, loopback->mr->lkey};
    struct ibv_send_wr *refused, request = {.sg_list = &part,
                                            .num_sge = 1,
                                            .opcode = opcode,
                                            .send_flags = IBV_SEND_SIGNALED,
                                            .wr.rdma = {far, far_key}};
    struct ibv_wc completion;
    int count = ibv_post_send(loopback->qp, &request, &refused) ? -1 : 0;
    for (uint64_t deadline = ucs_after(PATIENCE); !count && ucs_now() < deadline; sched_yield())
        count = ibv_poll_cq(loopback->cq, 1, &completion);
    if (count <= 0)
        snprintf(why, UCT_REASON_MAX, "the card did not finish a copy");
    else if (completion.status != IBV_WC_SUCCESS)
        ib_completion_text(&completion, why);
    return count > 0 && completion.status == IBV_WC_SUCCESS;
}

void ib_loopback_close(ib_loopback_t *loopback)
{
    if (loopback->qp)
        ibv_destroy_qp(loopback->qp);
    if (loopback->cq)
        ibv_destroy_cq(loopback->cq);
    if (loopback->mr)
        ibv_dereg_mr(loopback->mr);
}
