#include "uct/ib/loopback.h"

#include "ucs/clock.h"

#include <errno.h>
#include <sched.h>

#define PATIENCE (5 * UCS_SECOND)

static ib_verdict_t run(struct ibv_qp *qp, struct ibv_cq *cq, struct ibv_send_wr *request,
                        uct_reason_t why)
{
    struct ibv_wc completion;
    int count = ibv_post_send(qp, request, &request) ? -1 : 0;
    for (uint64_t deadline = ucs_after(PATIENCE); !count && ucs_now() < deadline; sched_yield())
        count = ibv_poll_cq(cq, 1, &completion);
    if (count <= 0 || completion.status == IBV_WC_RETRY_EXC_ERR) {
        snprintf(why, UCT_REASON_MAX, "the NIC did not finish a copy to itself");
        return IB_UNDECIDED;
    }
    ib_completion_text(&completion, why);
    return completion.status == IBV_WC_SUCCESS ? IB_PASSED : IB_FAILED;
}

ib_verdict_t ib_loopback_try(ib_port_t *port, uint8_t *host, size_t half, uint64_t far,
                             uint32_t far_key, uct_reason_t why)
{
    struct ibv_mr *mr = ib_port_register(port, host, 2 * half, 0);
    struct ibv_cq *cq = mr ? ib_port_create_cq(port, 2, NULL) : NULL;
    struct ibv_qp_init_attr attributes = {
        .send_cq = cq, .recv_cq = cq, .cap = {.max_send_wr = 2, .max_send_sge = 1}};
    unsigned access = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
    struct ibv_qp *qp = cq ? ib_port_create_qp(port, &attributes, access) : NULL;
    ib_far_end_t itself = {ib_port_near_end(port).address, .qp = qp ? qp->qp_num : 0};
    ib_verdict_t verdict = IB_PASSED;
    if (!qp || (errno = ib_port_connect_qp(port, qp, 0, &itself))) {
        snprintf(why, UCT_REASON_MAX, "no queue pair for it: %s", ib_errno_text(errno));
        verdict = IB_UNDECIDED;
    }

    for (size_t at = 0; at <= half && verdict == IB_PASSED; at += half) {
        struct ibv_send_wr request = {.sg_list =
                                          &(struct ibv_sge){(uintptr_t)host + at, half, mr->lkey},
                                      .num_sge = 1,
                                      .opcode = at ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE,
                                      .send_flags = IBV_SEND_SIGNALED,
                                      .wr.rdma = {far, far_key}};
        verdict = run(qp, cq, &request, why);
    }
    if (qp)
        ibv_destroy_qp(qp);
    if (cq)
        ibv_destroy_cq(cq);
    if (mr)
        ibv_dereg_mr(mr);
    return verdict;
}
