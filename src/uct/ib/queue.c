#include "uct/ib/queue.h"

#include "uct/ib/rcache.h"

#include <errno.h>

/* What to evict first for a queue, whose size only the driver knows. */
#define QUEUE_BYTES (64 * UCS_KIB)

enum {
    PACKET_NUMBER_MASK = 0xffffff,
    HOP_LIMIT = 255,
    ACK_TIMEOUT = 18,     /* 4.096 us * 2^18, a second */
    RETRIES = 6,          /* soft-RoCE takes seven to mean for ever */
    RETRY_FOR_EVER = 7,   /* a receiver that is short of buffers is only busy */
    NOT_READY_PAUSE = 12, /* 0.64 ms */
    INLINE_STEP = 16,
};

struct ibv_mr *ib_port_register(const ib_port_t *port, void *address, size_t length,
                                unsigned access)
{
    struct ibv_mr *mr;
    size_t room = length;
    do
        mr = ibv_reg_mr(port->pd, address, length, IBV_ACCESS_LOCAL_WRITE | access);
    while (!mr && ib_made_room(&room));
    return mr;
}

struct ibv_cq *ib_port_create_cq(const ib_port_t *port, int entries,
                                 struct ibv_comp_channel *channel)
{
    struct ibv_cq *cq;
    size_t room = QUEUE_BYTES;
    do
        cq = ibv_create_cq(port->verbs, entries, NULL, channel, 0);
    while (!cq && ib_made_room(&room));
    return cq;
}

bool ib_cq_resize(struct ibv_cq *cq, int entries)
{
    size_t room = QUEUE_BYTES;
    while ((errno = ibv_resize_cq(cq, entries)))
        if (!ib_made_room(&room))
            return false;
    return true;
}

struct ibv_srq *ib_port_create_srq(const ib_port_t *port, unsigned receives)
{
    struct ibv_srq *srq;
    size_t room = QUEUE_BYTES;
    do
        srq = ibv_create_srq(
            port->pd, &(struct ibv_srq_init_attr){.attr = {.max_wr = receives, .max_sge = 1}});
    while (!srq && ib_made_room(&room));
    return srq;
}

struct ibv_qp *ib_port_create_qp(ib_port_t *port, struct ibv_qp_init_attr *attributes,
                                 unsigned access)
{
    /* A NIC tells how much it can send inline only by refusing more. */
    attributes->qp_type = IBV_QPT_RC;
    struct ibv_qp_cap wanted = attributes->cap;
    struct ibv_qp *qp;
    for (size_t room = QUEUE_BYTES; !(qp = ibv_create_qp(port->pd, attributes));
         attributes->cap = wanted) {
        if (ib_made_room(&room))
            continue;
        if (!wanted.max_inline_data || errno == ENOMEM)
            return NULL;
        wanted.max_inline_data -= ucs_min(wanted.max_inline_data, INLINE_STEP);
    }

    struct ibv_qp_attr initial = {.qp_state = IBV_QPS_INIT,
                                  .pkey_index = ib_port_near_end(port).partition_index,
                                  .port_num = port->number,
                                  .qp_access_flags = access};
    int error = ibv_modify_qp(qp, &initial,
                              IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    if (!error)
        return qp;
    ibv_destroy_qp(qp);
    errno = error;
    return NULL;
}

int ib_port_connect_qp(ib_port_t *port, struct ibv_qp *qp, uint32_t first_packet,
                       const ib_far_end_t *far)
{
    ib_near_end_t near = ib_port_near_end(port);
    struct ibv_qp_attr receiving = {
        .qp_state = IBV_QPS_RTR,
        .path_mtu = ucs_min(near.address.mtu, far->address.mtu),
        .dest_qp_num = far->qp,
        .rq_psn = far->first_packet & PACKET_NUMBER_MASK,
        .max_dest_rd_atomic = near.address.reads,
        .min_rnr_timer = NOT_READY_PAUSE,
        .ah_attr = {.grh = {.flow_label = far->flow_label,
                            .sgid_index = near.gid_index,
                            .hop_limit = HOP_LIMIT,
                            .traffic_class = near.traffic_class},
                    .dlid = far->address.lid,
                    .sl = near.service_level,
                    .is_global = near.address.routed || far->address.routed,
                    .port_num = port->number},
    };
    memcpy(receiving.ah_attr.grh.dgid.raw, far->address.gid, sizeof(far->address.gid));
    struct ibv_qp_attr sending = {
        .qp_state = IBV_QPS_RTS,
        .sq_psn = first_packet & PACKET_NUMBER_MASK,
        .timeout = ACK_TIMEOUT,
        .retry_cnt = RETRIES,
        .rnr_retry = RETRY_FOR_EVER,
        .max_rd_atomic = ucs_min(port->limits.reads_started, far->address.reads),
    };
    int error = ibv_modify_qp(qp, &receiving,
                              IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                                  IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    if (error)
        return error;
    return ibv_modify_qp(qp, &sending,
                         IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                             IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
}

void ib_qp_stop(struct ibv_qp *qp)
{
    ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE);
}
