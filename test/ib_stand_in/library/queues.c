/* Making, connecting and destroying queues. They lock as much memory as mlx5's do. */
#include "library.h"

#include <endian.h>
#include <fcntl.h>
#include <sched.h>

enum {
    COMPLETION_BYTES = 64,
    RECEIVE_BYTES = 32,
    SEND_BYTES = 64, /* and as many more as its inline data needs */
    TIME_SCALE = 16, /* a silent peer is given up so many times sooner than the settings say */
};

typedef struct {
    struct ibv_comp_channel verbs;
    int ringing_end;
} channel_t;

static size_t power_of_two(size_t least)
{
    return least > 1 ? UCS_BIT(64 - __builtin_clzll(least - 1)) : least;
}

static uint64_t offset_of(const context_t *context, const ring_t *ring)
{
    return ring ? (char *)ring - context->arena : 0;
}

/* `queue` has its ring and its locked size. A failure destroys the ring, and sets errno. */
static reply_t create(context_t *context, queue_t *queue, command_t command, const int *fd)
{
    reply_t reply = {.error = ENOMEM};
    pthread_mutex_lock(&context->lock);
    if (context->last_id + 1 < QUEUE_IDS_MAX && lock_memory(queue->locked_bytes)) {
        command.id = queue->id = ++context->last_id;
        command.ring = offset_of(context, queue->ring);
        reply = ask(context, command, fd, fd != NULL);
        if (reply.error)
            unlock_memory(queue->locked_bytes);
        else
            context->queues[queue->id] = queue;
    }
    pthread_mutex_unlock(&context->lock);
    pthread_mutex_init(&queue->lock, NULL);
    if (reply.error)
        ring_destroy(context, queue->ring);
    return reply;
}

static void destroy(context_t *context, queue_t *queue)
{
    pthread_mutex_lock(&context->lock);
    ask(context, (command_t){DESTROY, .id = queue->id}, NULL, 0);
    context->queues[queue->id] = NULL;
    pthread_mutex_unlock(&context->lock);
    while (queue->unacknowledged_events)
        sched_yield();
    ring_destroy(context, queue->ring);
    unlock_memory(queue->locked_bytes);
}

static void *kept_unless(int error, void *object)
{
    if (!error)
        return object;
    free(object);
    return fail_with(error);
}

/* Completion queues. */

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC))
        return NULL;
    fcntl(ends[1], F_SETFL, O_NONBLOCK);
    channel_t *channel = malloc(sizeof(*channel));
    *channel = (channel_t){{.context = context, .fd = ends[0]}, ends[1]};
    return &channel->verbs;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
    close(channel->fd);
    close(((channel_t *)channel)->ringing_end);
    free(channel);
    return 0;
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context)
{
    for (uint32_t id; read(channel->fd, &id, sizeof(id)) == sizeof(id);) {
        queue_t *queue = context_of(channel->context)->queues[id];
        if (!queue)
            continue;
        process.events++;
        queue->unacknowledged_events++;
        *cq = &container_of(queue, cq_t, queue)->verbs;
        *cq_context = (*cq)->cq_context;
        return 0;
    }
    return -1;
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned nevents)
{
    ((cq_t *)cq)->queue.unacknowledged_events -= nevents;
}

static size_t cq_bytes(int entries)
{
    return power_of_two(entries + 1) * COMPLETION_BYTES;
}

/* It holds exactly what was asked for. */
struct ibv_cq *ibv_create_cq(struct ibv_context *verbs, int cqe, void *cq_context,
                             struct ibv_comp_channel *channel, int comp_vector)
{
    context_t *context = context_of(verbs);
    if (cqe < 1 || cqe > context->device.model->max_cqe)
        return fail_with(EINVAL);
    cq_t *cq = malloc(sizeof(*cq));
    *cq = (cq_t){{verbs, channel, cq_context, .cqe = cqe},
                 .queue = {.ring = ring_create(context, cqe, sizeof(completion_t)),
                           .locked_bytes = cq_bytes(cqe)}};
    const int *fd = channel ? &((channel_t *)channel)->ringing_end : NULL;
    return kept_unless(create(context, &cq->queue, (command_t){.kind = CREATE_CQ}, fd).error, cq);
}

int ibv_resize_cq(struct ibv_cq *cq, int cqe)
{
    context_t *context = context_of(cq->context);
    queue_t *queue = &((cq_t *)cq)->queue;
    if (process.refuses_resize)
        return EOPNOTSUPP;
    if (cqe < cq->cqe || cqe > context->device.model->max_cqe)
        return EINVAL;
    if (!lock_memory(cq_bytes(cqe)))
        return ENOMEM;
    ring_t *ring = ring_create(context, cqe, sizeof(completion_t));
    pthread_mutex_lock(&queue->lock);
    command_t command = {RESIZE_CQ, queue->id, .ring = offset_of(context, ring)};
    int error = ask(context, command, NULL, 0).error;
    ring_destroy(context, error ? ring : queue->ring);
    unlock_memory(error ? cq_bytes(cqe) : queue->locked_bytes);
    if (!error) {
        queue->ring = ring;
        queue->locked_bytes = cq_bytes(cq->cqe = cqe);
    }
    pthread_mutex_unlock(&queue->lock);
    return error;
}

int ibv_destroy_cq(struct ibv_cq *cq)
{
    destroy(context_of(cq->context), &((cq_t *)cq)->queue);
    free(cq);
    return 0;
}

/* Shared receive queues. */

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *srq_init_attr)
{
    context_t *context = context_of(pd->context);
    uint32_t count = srq_init_attr->attr.max_wr, most = context->device.model->max_srq_wr;
    if (count > most)
        return fail_with(most ? EINVAL : EOPNOTSUPP);
    srq_t *srq = malloc(sizeof(*srq));
    *srq = (srq_t){{.context = pd->context, .pd = pd},
                   {.ring = ring_create(context, count, sizeof(request_t)),
                    .locked_bytes = power_of_two(count + 1) * RECEIVE_BYTES}};
    return kept_unless(create(context, &srq->queue, (command_t){.kind = CREATE_SRQ}, NULL).error,
                       srq);
}

int ibv_destroy_srq(struct ibv_srq *srq)
{
    destroy(context_of(srq->context), &((srq_t *)srq)->queue);
    free(srq);
    return 0;
}

/* Queue pairs. */

static bool is_within_limits(const model_t *model, const struct ibv_qp_init_attr *wanted)
{
    const struct ibv_qp_cap *cap = &wanted->cap;
    return wanted->qp_type == IBV_QPT_RC && wanted->send_cq == wanted->recv_cq &&
           cap->max_send_wr && cap->max_send_wr <= (unsigned)model->max_qp_wr &&
           cap->max_recv_wr <= (unsigned)model->max_qp_wr && cap->max_send_sge <= 1 &&
           cap->max_recv_sge <= 1 && cap->max_inline_data <= model->max_inline;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
    context_t *context = context_of(pd->context);
    struct ibv_qp_cap cap = qp_init_attr->cap;
    struct ibv_srq *srq = qp_init_attr->srq;
    struct ibv_cq *cq = qp_init_attr->send_cq;
    if (!is_within_limits(context->device.model, qp_init_attr))
        return fail_with(EINVAL);
    if (context->queue_pairs >= context->device.model->max_qp)
        return fail_with(ENOMEM);

    size_t inline_bytes = ucs_round_up(cap.max_inline_data, SEND_BYTES);
    qp_t *qp = malloc(sizeof(*qp));
    *qp = (qp_t){
        {pd->context, qp_init_attr->qp_context, pd, cq, cq, srq, .qp_type = IBV_QPT_RC},
        {.ring = ring_create(context, cap.max_send_wr, sizeof(request_t) + inline_bytes),
         .locked_bytes = power_of_two(cap.max_send_wr * (SEND_BYTES + inline_bytes)) +
                         power_of_two(cap.max_recv_wr) * RECEIVE_BYTES},
        cap,
        .receives =
            cap.max_recv_wr ? ring_create(context, cap.max_recv_wr, sizeof(request_t)) : NULL,
    };
    command_t command = {CREATE_QP, .receive_ring = offset_of(context, qp->receives),
                         .cq = ((cq_t *)cq)->queue.id, .srq = srq ? ((srq_t *)srq)->queue.id : 0};
    reply_t reply = create(context, &qp->queue, command, NULL);
    if (reply.error)
        ring_destroy(context, qp->receives);
    qp->verbs.qp_num = reply.number;
    context->queue_pairs += !reply.error;
    process.queue_pairs += !reply.error;
    return kept_unless(reply.error, qp);
}

/* The attributes that each step of a reliable connection takes. */
static const int masks[] = {
    [IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
    [IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                    IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
    [IBV_QPS_RTS] = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                    IBV_QP_MAX_QP_RD_ATOMIC,
    [IBV_QPS_ERR] = 0,
};

static bool aim(context_t *context, const struct ibv_qp_attr *attr, command_t *command)
{
    const struct ibv_ah_attr *far = &attr->ah_attr;
    bool ethernet = context->device.model->link_layer == IBV_LINK_LAYER_ETHERNET;
    command->qp.far_qp = attr->dest_qp_num;
    command->qp.packet = attr->rq_psn;
    command->qp.far_place = ethernet ? be64toh(far->grh.dgid.global.interface_id) : far->dlid;
    process.traffic_class = far->grh.traffic_class;
    process.flow_labels |= UCS_BIT(far->grh.flow_label % 32);
    return (far->is_global || !ethernet) &&
           gid_place(context, far->grh.sgid_index, &command->place);
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
    context_t *context = context_of(qp->context);
    int max_reads = context->device.model->max_reads;
    command_t command = {MODIFY_QP, ((qp_t *)qp)->queue.id,
                         .qp = {attr->qp_state, attr->qp_access_flags, .packet = attr->sq_psn,
                                .patience_ns = (UINT64_C(4096) << attr->timeout) *
                                               (attr->retry_cnt + 1) / TIME_SCALE}};
    if (attr_mask != (masks[attr->qp_state] | IBV_QP_STATE) || attr->max_rd_atomic > max_reads ||
        attr->max_dest_rd_atomic > max_reads ||
        (attr->qp_state == IBV_QPS_RTR && !aim(context, attr, &command)))
        return EINVAL;
    int error = ask(context, command, NULL, 0).error;
    if (!error)
        qp->state = attr->qp_state;
    return error;
}

/* Its completions go with it, and the shared buffers in those are lost. */
int ibv_destroy_qp(struct ibv_qp *verbs)
{
    context_t *context = context_of(verbs->context);
    qp_t *qp = (qp_t *)verbs;
    queue_t *cq = &((cq_t *)verbs->send_cq)->queue;
    pthread_mutex_lock(&cq->lock);
    destroy(context, &qp->queue);
    pthread_mutex_unlock(&cq->lock);
    process.hasty_ends += verbs->srq && verbs->state == IBV_QPS_ERR && !qp->drained;
    ring_destroy(context, qp->receives);
    if (((cq_t *)verbs->send_cq)->unrung == qp)
        ((cq_t *)verbs->send_cq)->unrung = NULL;
    context->queue_pairs--;
    process.queue_pairs--;
    free(qp);
    return 0;
}
