/* RDMA reads and writes. A copy is cut into pieces, and each goes to the rail with least to do. A
 * piece is a chain of work requests, one for each segment, with one doorbell and one completion. */
#include "uct/ib/ib.h"

#include "uct/ib/gpu.h"
#include "uct/ib/key.h"
#include "uct/ib/mr.h"

#include <stdlib.h>

/* Below this a second rail saves less than it costs. */
#define STRIPED_MIN    (64 * UCS_KIB)
#define REQUEST_MAX    UCS_MIB
#define LIST_PIECE_MAX (4 * UCS_MIB)

typedef struct {
    ucs_list_t node; /* among the link's waiting copies until it is all posted */
    uct_copy_t *copy;
    ib_key_t key;
    unsigned rails; /* as bits: those that it may use */
    size_t piece;
    size_t next, offset; /* the first segment that is not all posted, and how much of it is */
    unsigned in_flight;
    ucs_status_t status;
    size_t covered;       /* segments that have an MR */
    const ib_mr_t *mrs[]; /* for each segment; a run of the same one is held once */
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

static unsigned usable_rails(const ib_link_t *link, const job_t *job, const ib_mr_t *mr)
{
    bool writes = job->copy->outbound, may_read_far = job->key.access & UCT_ACCESS_READ;
    if (!(writes ? job->key.access & UCT_ACCESS_WRITE : mr->access & IB_ACCESS_OWN_WRITE))
        return 0;
    unsigned rails = 0;
    ucs_for_each_bit (i, job->rails)
        if (mr->rails[i] && (may_read_far || (writes && !needs_flush(link, i, &job->key))))
            rails |= UCS_BIT(i);
    return rails;
}

/* A list shares its region's MR, if that can be had. A lone segment is not worth so large a one. */
static bool find_mrs(const ib_link_t *link, job_t *job)
{
    const uct_copy_t *copy = job->copy;
    ib_domain_t *domain = link->iface->domain;
    for (const ib_mr_t *mr = NULL; job->covered < copy->count; job->mrs[job->covered++] = mr) {
        const uct_segment_t *segment = &copy->segments[job->covered];
        if (mr &&
            uct_range_holds(mr->address, mr->length, (uintptr_t)segment->local, segment->length))
            continue;
        bool shared = !mr && copy->count > 1 && copy->region_length;
        mr = shared ? ib_mr_get(domain, copy->region, copy->region_length) : NULL;
        if (!mr && !(mr = ib_mr_get(domain, segment->local, segment->length)))
            return false;
        job->rails = usable_rails(link, job, mr);
    }
    return true;
}

uct_copier_t ib_who_copies(uct_iface_t *iface, uct_link_t *link, const uct_key_t *key,
                           const void *local, size_t length)
{
    return open_rails(ib_link(link), ib_key(key)) ? UCT_COPIER_LOCAL : UCT_COPIER_NONE;
}

/* The work requests that a rail can take now. A failure would complete them all. */
static int room_on(const ib_link_t *link, unsigned index)
{
    const ib_rdma_qp_t *rdma = &link->rdma_qps[index];
    return ucs_min((int)(rdma->depth - rdma->requests), link->iface->rails[index].cq_room);
}

/* Fills in the job's next work requests, at most `room` of them, and returns how many. */
static unsigned chain_segments(const ib_link_t *link, unsigned index, job_t *job, unsigned room,
                               struct ibv_send_wr *requests, struct ibv_sge *parts)
{
    const uct_copy_t *copy = job->copy;
    uint32_t remote_key = job->key.remote_keys[link->rdma_qps[index].peer_rail];
    unsigned count = 0;
    size_t rest = job->piece;
    do {
        const uct_segment_t *segment = &copy->segments[job->next];
        size_t length = ucs_min(ucs_min(segment->length - job->offset, rest), REQUEST_MAX);
        parts[count] = (struct ibv_sge){(uintptr_t)segment->local + job->offset, length,
                                        job->mrs[job->next]->rails[index]->lkey};
        requests[count] =
            (struct ibv_send_wr){.wr_id = IB_WORK_PIECE,
                                 .next = &requests[count + 1],
                                 .sg_list = &parts[count],
                                 .num_sge = 1,
                                 .opcode = copy->outbound ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ,
                                 .wr.rdma = {segment->far + job->offset, remote_key}};
        rest -= length;
        if ((job->offset += length) == segment->length) {
            job->next++;
            job->offset = 0;
        }
    } while (++count < room && rest && job->next < copy->count);
    return count;
}

static bool post_piece(ib_link_t *link, unsigned index, job_t *job)
{
    ib_rdma_qp_t *rdma = &link->rdma_qps[index];
    ib_rail_t *rail = &link->iface->rails[index];
    struct ibv_send_wr requests[IB_PIECE_SEGMENTS + 1], *refused = requests;
    struct ibv_sge parts[IB_PIECE_SEGMENTS + 1];
    unsigned room = ucs_min(room_on(link, index) - 1, IB_PIECE_SEGMENTS);
    unsigned count = chain_segments(link, index, job, room, requests, parts);
    struct ibv_send_wr *last = &requests[count - 1];
    if (job->copy->outbound && needs_flush(link, index, &job->key)) {
        requests[count] = *last++;
        last->opcode = IBV_WR_RDMA_READ;
        last->wr.rdma.remote_addr += last->sg_list->length - 1;
        last->sg_list = &parts[count++];
        *last->sg_list = (struct ibv_sge){(uintptr_t)rail->sink->addr, 1, rail->sink->lkey};
    }
    last->wr_id += (uintptr_t)job;
    last->send_flags = IBV_SEND_SIGNALED;
    last->next = NULL;

    bool posted = !ibv_post_send(rdma->qp, requests, &refused);
    if (posted) {
        rdma->piece_requests[(rdma->oldest + rdma->in_flight++) % IB_RDMA_DEPTH] = count;
        job->in_flight++;
    } else { /* part of the chain may be out, and must not go on */
        ib_rdma_qp_end(rdma);
        count = refused - requests;
    }
    rdma->requests += count;
    rail->cq_room -= (int)count;
    return posted;
}

/* Returns -1 if all are busy. A busy rail waits until it has room for a long chain. */
static int idlest_rail(const ib_link_t *link, unsigned rails, size_t segments)
{
    int best = -1;
    unsigned least = IB_RDMA_DEPTH;
    ucs_for_each_bit (i, rails) {
        unsigned busy = link->rdma_qps[i].in_flight;
        if (busy < least &&
            room_on(link, i) > (busy ? (int)ucs_min(segments, IB_PIECE_SEGMENTS) : 1)) {
            least = busy;
            best = (int)i;
        }
    }
    return best;
}

static bool is_all_posted(const job_t *job)
{
    return job->status != UCS_OK || job->next == job->copy->count;
}

/* Returns false while the job has more to post. */
static bool post_pieces(ib_link_t *link, job_t *job)
{
    while (!is_all_posted(job)) {
        unsigned rails = job->rails & open_rails(link, &job->key);
        int index = link->peer_ready ? idlest_rail(link, rails, job->copy->count - job->next) : -1;
        if (rails && index < 0)
            return false;
        if (!rails || !post_piece(link, index, job))
            job->status = UCS_ERR_IO_ERROR;
    }
    return true;
}

static ucs_status_t release(ib_link_t *link, job_t *job)
{
    const uct_copy_t *copy = job->copy;
    ucs_status_t status = job->status;
    for (size_t i = 0; i < job->covered; i++) {
        if (i + 1 < job->covered && job->mrs[i + 1] == job->mrs[i])
            continue;
        if (job->mrs[i]->on_gpu && !copy->outbound && status == UCS_OK)
            ib_gpu_flush(link->iface->domain, copy->segments[i].local);
        ib_mr_put(link->iface->domain, job->mrs[i]);
    }
    ucs_list_remove(&job->node);
    free(job);
    return status;
}

static void finish(ib_link_t *link, job_t *job)
{
    uct_copy_t *copy = job->copy;
    ucs_status_t status = release(link, job);
    if (!link->iface->ending)
        copy->done(copy, status);
}

ucs_status_t ib_copy(uct_iface_t *iface, uct_link_t *base, const uct_key_t *packed,
                     uct_copy_t *copy)
{
    ib_link_t *link = ib_link(base);
    const ib_key_t *key = ib_key(packed);
    unsigned rails = open_rails(link, key);
    if (base->status != UCS_OK || !rails)
        return base->status ?: UCS_ERR_UNSUPPORTED;
    if (!uct_copy_far_within(copy, key->address, key->length))
        return UCS_ERR_INVALID_ADDR;
    job_t *job = malloc(sizeof(*job) + copy->count * sizeof(const ib_mr_t *));
    if (!job)
        return UCS_ERR_NO_RESOURCE;
    *job = (job_t){.copy = copy, .key = *key, .rails = rails};
    ucs_list_init(&job->node);
    if (!find_mrs(link, job)) {
        job->status = UCS_ERR_NO_RESOURCE;
        return release(link, job);
    }
    size_t shares = copy->length < STRIPED_MIN ? 1 : ucs_max(__builtin_popcount(job->rails), 1);
    job->piece = ucs_min(ucs_round_up((copy->length + shares - 1) / shares, 4096),
                         copy->count > 1 ? LIST_PIECE_MAX : REQUEST_MAX);

    bool posted = ucs_list_empty(&link->waiting_copies) && post_pieces(link, job);
    if (posted && !job->in_flight)
        return release(link, job);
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
    if (!job) /* a failure within a chain, whose last request follows */
        return;
    ib_rdma_qp_t *rdma = &link->rdma_qps[ib_rail_index(link->iface, rail)];
    unsigned requests = rdma->piece_requests[rdma->oldest++ % IB_RDMA_DEPTH];
    rdma->in_flight--;
    rdma->requests -= requests;
    rail->cq_room += (int)requests;
    if (unlikely(completion->status != IBV_WC_SUCCESS))
        job->status = UCS_ERR_IO_ERROR;
    if (unlikely(rdma->state == IB_QP_DRAINING))
        ib_rdma_qps_mend(link);
    if (!--job->in_flight && is_all_posted(job))
        finish(link, job);
}

void ib_copies_abandon(ib_link_t *link)
{
    for (unsigned i = 0; i < IB_RAILS_MAX; i++) {
        link->iface->rails[i].cq_room += (int)link->rdma_qps[i].requests;
        link->rdma_qps[i].in_flight = link->rdma_qps[i].requests = 0;
    }
    ucs_list_t *lists[] = {&link->running_copies, &link->waiting_copies};
    for (size_t i = 0; i < countof(lists); i++) {
        ucs_list_for_each (job_t, job, lists[i], node) {
            job->status = link->link.status;
            finish(link, job);
        }
    }
}
