/* Posting and polling. */
#include "library.h"

#define MESSAGE_MAX ((size_t)1 << 30)

/* Not atomic, so that it adds little to what is measured. Tests that count have one thread. */
static void count(atomic_ulong *counter, unsigned long more)
{
    unsigned long value = atomic_load_explicit(counter, memory_order_relaxed);
    atomic_store_explicit(counter, value + more, memory_order_relaxed);
}

static void ring_doorbell(qp_t *qp)
{
    command_t doorbell = {DOORBELL, .id = qp->queue.id};
    if (!(atomic_fetch_or(&qp->queue.ring->flags, RING_RUNG) & RING_RUNG))
        TEMP_FAILURE_RETRY(
            send(qp->verbs.context->cmd_fd, &doorbell, sizeof(doorbell), MSG_NOSIGNAL));
}

static int objection(const qp_t *qp, const struct ibv_send_wr *wr, size_t length)
{
    bool sends = wr->opcode == IBV_WR_SEND_WITH_IMM, reads = wr->opcode == IBV_WR_RDMA_READ;
    if (qp->verbs.state < IBV_QPS_RTS || wr->num_sge > 1 || length > MESSAGE_MAX ||
        (wr->num_sge && !length) /* which some NICs take for 2 GiB */ ||
        !(sends || reads || wr->opcode == IBV_WR_RDMA_WRITE) ||
        (wr->send_flags & IBV_SEND_INLINE && (reads || length > qp->cap.max_inline_data)))
        return EINVAL;
    return qp->queue.ring->produced - qp->sends_freed == qp->cap.max_send_wr ? ENOMEM : 0;
}

static void enqueue(ring_t *ring, const struct ibv_send_wr *wr, size_t length)
{
    request_t *request = ring_entry(ring, ring->produced);
    *request = (request_t){.id = wr->wr_id,
                           .local = length ? wr->sg_list->addr : 0,
                           .remote = wr->wr.rdma.remote_addr,
                           .local_key = length ? wr->sg_list->lkey : 0,
                           .remote_key = wr->wr.rdma.rkey,
                           .length = length,
                           .immediate = wr->imm_data,
                           .opcode = wr->opcode,
                           .flags = wr->send_flags};
    if (wr->send_flags & IBV_SEND_INLINE)
        ucs_copy(request->inlined, (void *)(uintptr_t)request->local, length);
    atomic_store_explicit(&ring->produced, ring->produced + 1, memory_order_release);
}

static int post_send(struct ibv_qp *verbs, struct ibv_send_wr *wr, struct ibv_send_wr **refused)
{
    cq_t *cq = (cq_t *)verbs->send_cq;
    qp_t *qp = (qp_t *)verbs;
    bool idle = process.does_no_work;
    int error = 0;
    count(&process.posts, 1);
    if (wr->opcode != IBV_WR_SEND_WITH_IMM)
        process.busy_queue_pairs |= UCS_BIT(qp->queue.id % 64);
    for (; wr; wr = wr->next) {
        size_t length = wr->num_sge ? wr->sg_list->length : 0;
        if ((error = objection(qp, wr, length)))
            break;
        count(&process.requests, 1);
        count(&process.inlined, !!(wr->send_flags & IBV_SEND_INLINE));
        count(&process.signalled, !!(wr->send_flags & IBV_SEND_SIGNALED));
        count(&process.solicited, !!(wr->send_flags & IBV_SEND_SOLICITED));
        if (!idle || wr->opcode == IBV_WR_SEND_WITH_IMM) {
            enqueue(qp->queue.ring, wr, length);
            if (idle && cq->unrung && cq->unrung != qp)
                ring_doorbell(cq->unrung);
            if (idle)
                cq->unrung = qp;
        } else if (wr->send_flags & IBV_SEND_SIGNALED) {
            cq->idle_completions[cq->idle_produced++ % IDLE_COMPLETIONS_MAX] =
                (struct ibv_wc){wr->wr_id, .qp_num = verbs->qp_num};
        }
    }
    *refused = wr;
    if (!idle)
        ring_doorbell(qp);
    return error;
}

static int post_to(ring_t *ring, struct ibv_recv_wr *wr, struct ibv_recv_wr **refused)
{
    for (; (*refused = wr); wr = wr->next) {
        if (!ring || wr->num_sge != 1)
            return EINVAL;
        if (ring->produced - ring->consumed == ring->capacity)
            return ENOMEM;
        *(request_t *)ring_entry(ring, ring->produced) = (request_t){.id = wr->wr_id,
                                                                     .local = wr->sg_list->addr,
                                                                     .local_key = wr->sg_list->lkey,
                                                                     .length = wr->sg_list->length};
        ring->produced++;
    }
    return 0;
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **refused)
{
    return post_to(((qp_t *)qp)->receives, wr, refused);
}

static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **refused)
{
    return post_to(((srq_t *)srq)->queue.ring, wr, refused);
}

/* Only polling a send's completion frees its place in the queue, and those of the sends before. */
static int take_completions(context_t *context, ring_t *ring, int most, struct ibv_wc *completions)
{
    int taken = 0;
    for (; taken < most && ring->consumed < ring->produced; ring->consumed++) {
        const completion_t *completion = ring_entry(ring, ring->consumed);
        queue_t *queue = context->queues[completion->qp];
        if (!queue)
            continue;
        if (completion->sends_end)
            container_of(queue, qp_t, queue)->sends_freed = completion->sends_end;
        completions[taken++] = completion->wc;
    }
    return taken;
}

static int poll_cq(struct ibv_cq *verbs, int most, struct ibv_wc *completions)
{
    context_t *context = context_of(verbs->context);
    cq_t *cq = (cq_t *)verbs;
    queue_t *queue = &cq->queue;
    if (cq->unrung) {
        ring_doorbell(cq->unrung);
        cq->unrung = NULL;
    }
    int taken = 0;
    while (taken < most && cq->idle_consumed != cq->idle_produced)
        completions[taken++] = cq->idle_completions[cq->idle_consumed++ % IDLE_COMPLETIONS_MAX];
    pthread_mutex_lock(&queue->lock);
    taken += take_completions(context, queue->ring, most - taken, completions + taken);
    pthread_mutex_unlock(&queue->lock);
    if (taken)
        count(&process.completions, taken);
    return taken;
}

static int req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
    queue_t *queue = &((cq_t *)cq)->queue;
    pthread_mutex_lock(&queue->lock);
    queue->ring->flags |= solicited_only ? RING_ARMED_FOR_SOLICITED : RING_ARMED_FOR_ANY;
    pthread_mutex_unlock(&queue->lock);
    return cq->channel ? 0 : EINVAL;
}

const struct ibv_context_ops work_ops = {.poll_cq = poll_cq,
                                         .req_notify_cq = req_notify_cq,
                                         .post_srq_recv = post_srq_recv,
                                         .post_send = post_send,
                                         .post_recv = post_recv};
