/* RDMA reads and writes. A copy is cut into pieces, and each goes to the rail with least to do. */
#include "uct/ib/ib.h"

#include "uct/ib/gpu.h"
#include "uct/ib/key.h"
#include "uct/ib/mr.h"

#include <stdlib.h>

/* Below this a second rail saves less than it costs. */
#define STRIPED_MIN (64 * UCS_KIB)
#define PIECE_MAX   UCS_MIB

typedef struct {
    ucs_list_t node; /* among the link's waiting copies until it is all posted */
    uct_copy_t *copy;
    const ib_mr_t *mr;
    ib_key_t key;
    unsigned rails; /* as bits: those that it may use */
    size_t piece, posted;
    unsigned in_flight;
    ucs_status_t status;
} job_t;

/* A NIC acknowledges a write that is still on its bus. Our next record stays behind it only if it
 * takes the same NIC to the same memory. Otherwise a read must push the write home. */
static bool needs_flush(const ib_link_t *link, unsigned rail, const ib_key_t *key)
{
    return key->on_gpu || rail != ib_rail_index(link->iface, link->rail);
}

static unsigned open_rails(const ib_link_t *link, const ib_key_t *key)
{
    unsigned rails = 0;
    for (unsigned i = 0; key && i < IB_RAILS_MAX; i++)
        if (link->rdma_qps[i].state == IB_QP_OPEN &&
            key->rails & UCS_BIT(link->rdma_qps[i].peer_rail))
            rails |= UCS_BIT(i);
    return rails;
}

static unsigned usable_rails(const ib_link_t *link, const job_t *job)
{
    bool writes = job->copy->outbound, may_read_far = job->key.access & UCT_ACCESS_READ;
    if (!(writes ? job->key.access & UCT_ACCESS_WRITE : job->mr->access & IB_ACCESS_OWN_WRITE))
        return 0;
    unsigned rails = 0;
    ucs_for_each_bit (i, open_rails(link, &job->key))
        if (job->mr->rails[i] && (may_read_far || (writes && !needs_flush(link, i, &job->key))))
            rails |= UCS_BIT(i);
    return rails;
}

uct_copier_t ib_who_copies(uct_iface_t *iface, uct_link_t *link, const uct_key_t *key,
                           const void *local, size_t length)
{
    return open_rails(ib_link(link), ib_key(key)) ? UCT_COPIER_LOCAL : UCT_COPIER_NONE;
}

static int post_piece(ib_link_t *link, unsigned index, job_t *job, size_t length)
{
    ib_rdma_qp_t *rdma = &link->rdma_qps[index];
    const struct ibv_mr *sink = link->iface->rails[index].sink;
    const uct_copy_t *copy = job->copy;
    uint64_t far = copy->far + job->posted;
    struct ibv_sge data = {(uintptr_t)copy->local + job->posted, length,
                           job->mr->rails[index]->lkey};
    struct ibv_sge last_byte = {(uintptr_t)sink->addr, 1, sink->lkey};
    struct ibv_send_wr *refused, flush,
        request = {.wr_id = (uintptr_t)job + IB_WORK_PIECE,
                   .sg_list = &data,
                   .num_sge = 1,
                   .opcode = copy->outbound ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ,
                   .send_flags = IBV_SEND_SIGNALED,
                   .wr.rdma = {far, job->key.remote_keys[rdma->peer_rail]}};
    if (copy->outbound && needs_flush(link, index, &job->key)) {
        flush = request;
        flush.sg_list = &last_byte;
        flush.opcode = IBV_WR_RDMA_READ;
        flush.wr.rdma.remote_addr = far + length - 1;
        request.wr_id = IB_WORK_PIECE;
        request.send_flags = 0;
        request.next = &flush;
    }
    return ibv_post_send(rdma->qp, &request, &refused);
}

/* Returns -1 if all are busy. */
static int idlest_rail(const ib_link_t *link, unsigned rails)
{
    int best = -1;
    unsigned least = IB_RDMA_DEPTH;
    ucs_for_each_bit (i, rails) {
        if (link->rdma_qps[i].in_flight < least &&
            link->iface->rails[i].cq_room >= IB_PIECE_REQUESTS) {
            least = link->rdma_qps[i].in_flight;
            best = (int)i;
        }
    }
    return best;
}

/* Returns false while the job has more to post. */
static bool post_pieces(ib_link_t *link, job_t *job)
{
    while (job->status == UCS_OK && job->posted < job->copy->length) {
        unsigned rails = job->rails & open_rails(link, &job->key);
        int index = link->peer_ready ? idlest_rail(link, rails) : -1;
        if (rails && index < 0)
            return false;
        size_t length = ucs_min(job->piece, job->copy->length - job->posted);
        if (!rails || post_piece(link, index, job, length)) {
            /* Half of a chain may be out, and must not go on. */
            if (rails)
                ib_rdma_qp_end(&link->rdma_qps[index]);
            job->status = UCS_ERR_IO_ERROR;
            break;
        }
        job->posted += length;
        job->in_flight++;
        link->rdma_qps[index].in_flight++;
        link->iface->rails[index].cq_room -= IB_PIECE_REQUESTS;
    }
    return true;
}

static void release(ib_link_t *link, job_t *job)
{
    ucs_list_remove(&job->node);
    ib_mr_put(link->iface->domain, job->mr);
    free(job);
}

static void finish(ib_link_t *link, job_t *job)
{
    uct_copy_t *copy = job->copy;
    ucs_status_t status = job->status;
    if (job->mr->on_gpu && !copy->outbound && status == UCS_OK)
        ib_gpu_flush(link->iface->domain, copy->local);
    release(link, job);
    if (!link->iface->ending)
        copy->done(copy, status);
}

ucs_status_t ib_copy(uct_iface_t *iface, uct_link_t *base, const uct_key_t *key, uct_copy_t *copy)
{
    ib_link_t *link = ib_link(base);
    if (base->status != UCS_OK || !open_rails(link, ib_key(key)))
        return base->status ?: UCS_ERR_UNSUPPORTED;
    const ib_mr_t *mr = ib_mr_get(link->iface->domain, copy->local, copy->length);
    job_t *job = mr ? malloc(sizeof(*job)) : NULL;
    if (!job) {
        if (mr)
            ib_mr_put(link->iface->domain, mr);
        return UCS_ERR_NO_RESOURCE;
    }
    *job = (job_t){.copy = copy, .mr = mr, .key = *ib_key(key)};
    ucs_list_init(&job->node);
    job->rails = usable_rails(link, job);
    size_t shares = copy->length < STRIPED_MIN ? 1 : ucs_max(__builtin_popcount(job->rails), 1);
    job->piece = ucs_min(ucs_round_up((copy->length + shares - 1) / shares, 4096), PIECE_MAX);

    bool posted = ucs_list_empty(&link->waiting_copies) && post_pieces(link, job);
    if (posted && !job->in_flight) {
        ucs_status_t status = job->status;
        release(link, job);
        return status;
    }
    ucs_list_append(posted ? &link->running_copies : &link->waiting_copies, &job->node);
    if (!posted) {
        ib_backlog(base);
        uct_worker_kick(iface->worker);
    }
    return UCS_INPROGRESS;
}

void ib_copies_advance(ib_link_t *link)
{
    while (!ucs_list_empty(&link->waiting_copies)) {
        job_t *job = ucs_list_first(&link->waiting_copies, job_t, node);
        if (!post_pieces(link, job))
            return;
        ucs_list_append(&link->running_copies, ucs_list_pop(&link->waiting_copies));
        if (!job->in_flight)
            finish(link, job);
    }
}

void ib_piece_ended(ib_rail_t *rail, ib_link_t *link, const struct ibv_wc *completion)
{
    job_t *job = (job_t *)(uintptr_t)(completion->wr_id - IB_WORK_PIECE);
    if (unlikely(completion->status != IBV_WC_SUCCESS))
        ib_rdma_qp_failed(link, rail, completion);
    if (!job) /* a write that failed, whose flush follows */
        return;
    ib_rdma_qp_t *rdma = &link->rdma_qps[ib_rail_index(link->iface, rail)];
    rdma->in_flight--;
    rail->cq_room += IB_PIECE_REQUESTS;
    if (unlikely(completion->status != IBV_WC_SUCCESS))
        job->status = UCS_ERR_IO_ERROR;
    if (unlikely(rdma->state == IB_QP_DRAINING))
        ib_rdma_qps_mend(link);
    if (!--job->in_flight && (job->status != UCS_OK || job->posted == job->copy->length))
        finish(link, job);
}

void ib_copies_abandon(ib_link_t *link)
{
    for (unsigned i = 0; i < IB_RAILS_MAX; i++) {
        if (link->rdma_qps[i].in_flight)
            link->iface->rails[i].cq_room += IB_PIECE_REQUESTS * (int)link->rdma_qps[i].in_flight;
        link->rdma_qps[i].in_flight = 0;
    }
    ucs_list_t *lists[] = {&link->running_copies, &link->waiting_copies};
    for (size_t i = 0; i < countof(lists); i++) {
        ucs_list_for_each (job_t, job, lists[i], node) {
            job->status = link->link.status;
            finish(link, job);
        }
    }
}
