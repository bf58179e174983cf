/* Reliable connections. Each request is executed, and later acknowledged, after delays that come
 * from the seed. */
#include "fabric.h"

#include "ucs/clock.h"

#define PAUSE_MIN (20 * UCS_MICROSECOND) /* before a packet is sent again */
#define PAUSE_MAX (2 * UCS_MILLISECOND)

enum {
    REQUESTS_PER_TURN = 16,
    /* Beside the statuses of completions. */
    DROPPED = -1,
    NOT_READY = -2,
};

static ucs_list_t busy = UCS_LIST_INIT(busy);
static uint64_t dice;

void engine_seed(uint64_t seed)
{
    dice = seed << 32;
}

uint64_t engine_random(void)
{
    return ucs_mix(++dice);
}

static uint64_t delay(void)
{
    uint64_t luck = engine_random() % 1024;
    if (luck >= 32)
        return 0;
    return engine_random() % (luck ? 50 * UCS_MICROSECOND : UCS_MILLISECOND);
}

void event_raise(client_t *client, enum ibv_event_type type, uint32_t object)
{
    if (!client->dead)
        (void)!write(client->events, &(event_t){type, object}, sizeof(event_t));
}

static void complete(const queue_t *qp, completion_t completion, bool solicited)
{
    queue_t *cq = qp->cq;
    ring_t *ring = cq->ring;
    if (cq->failed || cq->client->dead)
        return;
    if (ring->produced - ring->consumed == ring->capacity) {
        fprintf(stderr, "weft_fabric: process %d overran a completion queue\n", cq->client->pid);
        misused = cq->failed = true;
        event_raise(cq->client, IBV_EVENT_CQ_ERR, cq->id);
        return;
    }
    memory_settle(cq->client->port, false);
    completion.qp = qp->id;
    completion.wc.qp_num = qp->number;
    if (completion.wc.status != IBV_WC_SUCCESS) { /* then only the ids are defined */
        completion.wc.opcode = engine_random() % 2 ? IBV_WC_SEND : IBV_WC_RECV;
        completion.wc.byte_len = completion.wc.imm_data = engine_random();
        solicited = true;
    }
    *(completion_t *)ring_entry(ring, ring->produced) = completion;
    ring->produced++;
    unsigned rings_for = RING_ARMED_FOR_ANY | (solicited ? RING_ARMED_FOR_SOLICITED : 0);
    if (ring->flags & rings_for) {
        ring->flags = 0;
        (void)!write(cq->channel, &cq->id, sizeof(cq->id));
    }
}

static void end_send(queue_t *qp, enum ibv_wc_status status)
{
    static const enum ibv_wc_opcode opcodes[] = {[IBV_WR_SEND_WITH_IMM] = IBV_WC_SEND,
                                                 [IBV_WR_RDMA_WRITE] = IBV_WC_RDMA_WRITE,
                                                 [IBV_WR_RDMA_READ] = IBV_WC_RDMA_READ};
    const request_t *request = ring_entry(qp->ring, qp->ring->consumed++);
    if (status != IBV_WC_SUCCESS || request->flags & IBV_SEND_SIGNALED)
        complete(qp,
                 (completion_t){.wc = {request->id, status, opcodes[request->opcode]},
                                .sends_end = qp->ring->consumed},
                 false);
}

static void flush(queue_t *qp)
{
    while (qp->ring->consumed < qp->ring->produced)
        end_send(qp, IBV_WC_WR_FLUSH_ERR);
    qp->executed = qp->ring->consumed;
    for (ring_t *own = qp->srq ? NULL : qp->receives; own && own->consumed < own->produced;) {
        uint64_t id = ((request_t *)ring_entry(own, own->consumed))->id;
        own->consumed++;
        complete(qp, (completion_t){.wc = {id, IBV_WC_WR_FLUSH_ERR}}, false);
    }
}

void qp_fail(queue_t *qp)
{
    if (qp->state == IBV_QPS_ERR)
        return;
    qp->state = IBV_QPS_ERR;
    memory_settle(qp->client->port, true);
    flush(qp);
    if (qp->srq)
        event_raise(qp->client, IBV_EVENT_QP_LAST_WQE_REACHED, qp->id);
}

void qp_wake(queue_t *qp)
{
    if (!ucs_list_linked(&qp->node))
        ucs_list_append(&busy, &qp->node);
}

/* The port to which a queue pair's packets get, or null. */
static port_t *far_port(const queue_t *qp)
{
    const port_t *own = qp->client->port;
    port_t *far =
        &ports[(uint8_t)(qp->far_place - 1) % NIC_HOSTS_MAX][(qp->far_place >> 8) % NICS_MAX];
    bool connected = !qp->client->dead && own && own->state == NIC_UP && far->state == NIC_UP &&
                     place_number(own->place) == qp->own_place &&
                     place_number(far->place) == qp->far_place &&
                     (qp->client->routed || own->place.nic == far->place.nic);
    return connected ? far : NULL;
}

static queue_t *responder_of(const queue_t *qp)
{
    queue_t *far = ucs_map_get(&queue_pairs, qp->far_qp);
    bool answers = far && far->client->port == far_port(qp) && far_port(far) == qp->client->port &&
                   (far->state == IBV_QPS_RTR || far->state == IBV_QPS_RTS) &&
                   far->far_qp == qp->number && far->receive_packet == qp->send_packet;
    return answers ? far : NULL;
}

static int receive(queue_t *far, const request_t *send, void *payload)
{
    ring_t *ring = far->srq ? far->srq->ring : far->receives;
    if (!ring || ring->consumed == ring->produced || (far->srq && far->srq->failed))
        return NOT_READY;
    request_t buffer = *(request_t *)ring_entry(ring, ring->consumed);
    ring->consumed++;
    const region_t *region = region_find(far->client, buffer.local_key, buffer.local, send->length,
                                         IBV_ACCESS_LOCAL_WRITE);
    if (!region || send->length > buffer.length) {
        enum ibv_wc_status status = region ? IBV_WC_LOC_LEN_ERR : IBV_WC_LOC_PROT_ERR;
        complete(far, (completion_t){.wc = {buffer.id, status}}, false);
        qp_fail(far);
        return region ? IBV_WC_REM_INV_REQ_ERR : IBV_WC_REM_OP_ERR;
    }
    memory_write(far->client, region, buffer.local, payload, send->length, false);
    complete(far,
             (completion_t){.wc = {buffer.id, IBV_WC_SUCCESS, IBV_WC_RECV, .byte_len = send->length,
                                   .imm_data = send->immediate, .wc_flags = IBV_WC_WITH_IMM}},
             send->flags & IBV_SEND_SOLICITED);
    return IBV_WC_SUCCESS;
}

static int serve_rdma(queue_t *far, const request_t *request, void *payload)
{
    bool reads = request->opcode == IBV_WR_RDMA_READ;
    unsigned access = reads ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
    const region_t *region =
        region_find(far->client, request->remote_key, request->remote, request->length, access);
    if (!region || !(far->access & access)) {
        event_raise(far->client, IBV_EVENT_QP_ACCESS_ERR, far->id);
        qp_fail(far);
        return IBV_WC_REM_ACCESS_ERR;
    }
    if (reads) {
        memory_settle(far->client->port, region->address != region->iova);
        if (!memory_read(far->client, region, request->remote, payload, request->length))
            return DROPPED;
    } else if (request->length) {
        memory_write(far->client, region, request->remote, payload, request->length, true);
    }
    return IBV_WC_SUCCESS;
}

static void *scratch(size_t size)
{
    static void *bytes;
    static size_t capacity;
    if (size > capacity) {
        free(bytes);
        bytes = calloc(1, capacity = size);
    }
    return bytes;
}

static int execute(queue_t *qp, request_t *request)
{
    bool reads = request->opcode == IBV_WR_RDMA_READ;
    const region_t *local = NULL;
    if (request->length && !(request->flags & IBV_SEND_INLINE) &&
        !(local = region_find(qp->client, request->local_key, request->local, request->length,
                              reads ? IBV_ACCESS_LOCAL_WRITE : 0)))
        return IBV_WC_LOC_PROT_ERR;
    queue_t *far = responder_of(qp);
    if (!far)
        return DROPPED;

    void *payload = local ? scratch(request->length) : request->inlined;
    if (local && !reads &&
        !memory_read(qp->client, local, request->local, payload, request->length))
        return DROPPED;
    int status = request->opcode == IBV_WR_SEND_WITH_IMM ? receive(far, request, payload)
                                                         : serve_rdma(far, request, payload);
    if (status != IBV_WC_SUCCESS)
        return status;
    if (local && reads)
        memory_write(qp->client, local, request->local, payload, request->length, false);
    (reads ? far : qp)->client->port->bytes_sent += request->length;
    return status;
}

static void acknowledge(queue_t *qp)
{
    while (qp->ring->consumed < qp->executed)
        end_send(qp, IBV_WC_SUCCESS);
}

/* A command takes longer than an acknowledgement that is on its way. */
void qp_stop(queue_t *qp)
{
    if (far_port(qp))
        acknowledge(qp);
    qp_fail(qp);
}

static void fail_oldest(queue_t *qp, enum ibv_wc_status status)
{
    if (qp->state != IBV_QPS_ERR) /* as one that is connected to itself is by now */
        end_send(qp, status);
    qp_fail(qp);
}

/* A receiver that says it is not ready is tried for ever, and a silent one for a while. */
static void retry(queue_t *qp, int outcome, uint64_t now)
{
    qp->pause_ns = ucs_min(ucs_max(2 * qp->pause_ns, PAUSE_MIN), PAUSE_MAX);
    qp->execute_at = qp->acknowledge_at = now + qp->pause_ns;
    qp->give_up_at = outcome == NOT_READY ? 0 : qp->give_up_at ?: now + qp->patience_ns;
    if (qp->give_up_at && now >= qp->give_up_at)
        fail_oldest(qp, IBV_WC_RETRY_EXC_ERR);
}

static void take_turn(queue_t *qp, uint64_t now)
{
    ring_t *ring = qp->ring;
    for (unsigned i = 0; i < REQUESTS_PER_TURN && qp->state == IBV_QPS_RTS &&
                         qp->executed < ring->produced && now >= qp->execute_at;
         i++) {
        int outcome = execute(qp, ring_entry(ring, qp->executed));
        if (outcome == IBV_WC_SUCCESS) {
            if (qp->executed++ == ring->consumed)
                qp->acknowledge_at = now + delay();
            qp->execute_at = now + delay();
            qp->give_up_at = qp->pause_ns = 0;
            continue;
        }
        if (outcome > 0 || far_port(qp))
            acknowledge(qp);
        if (outcome > 0)
            fail_oldest(qp, outcome);
        else
            retry(qp, outcome, now);
    }
    /* An acknowledgement can be lost too, so a request may fail though it has arrived. */
    if (ring->consumed < qp->executed && now >= qp->acknowledge_at) {
        if (far_port(qp))
            acknowledge(qp);
        else
            retry(qp, DROPPED, now);
    }
    if (qp->state == IBV_QPS_ERR)
        flush(qp);
}

bool engine_has_work_of(pid_t pid)
{
    ucs_map_for_each (const queue_t, qp, &queue_pairs)
        if (qp->client->pid == pid && qp->ring->consumed < qp->ring->produced && !qp->pause_ns)
            return true;
    return false;
}

uint64_t engine_run(void)
{
    uint64_t now = ucs_now(), next = UINT64_MAX;
    ucs_list_for_each (queue_t, qp, &busy, node) {
        ring_t *ring = qp->ring;
        take_turn(qp, now);
        /* The poster raises its count and then looks at the flag, and we do the reverse. */
        if (qp->executed == ring->produced)
            ring->flags = 0;
        if (qp->executed < ring->produced)
            next = ucs_min(next, qp->execute_at);
        else if (ring->consumed == qp->executed)
            ucs_list_remove(&qp->node);
        if (ring->consumed < qp->executed)
            next = ucs_min(next, qp->acknowledge_at);
    }
    return ucs_min(next, memory_settle_overdue(now));
}
