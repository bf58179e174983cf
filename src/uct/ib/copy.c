/* RDMA reads and writes. A copy takes a path to each port of its key. It is cut into pieces, and
 * each goes to the queue pair with least to do. */
#include "uct/ib/path.h"

#include "uct/ib/choice.h"
#include "uct/ib/gpu.h"
#include "uct/ib/key.h"

#include <stdlib.h>

/* Below these, another queue pair saves less than it costs. */
#define PIECE_MIN      (32 * UCS_KIB)
#define LIST_PIECE_MIN (256 * UCS_KIB)

#define REQUEST_MAX    UCS_MIB
#define LIST_PIECE_MAX (4 * UCS_MIB)

enum {
    PIECE_SEGMENTS = 64
};

typedef struct ib_job {
    ucs_list_t node; /* among the link's waiting copies until it is all posted */
    uct_copy_t *copy;
    ib_key_t key;
    size_t piece;
    size_t next, offset; /* the first segment that is not all posted, and how much of it is */
    unsigned in_flight;
    ucs_status_t status;

    /* As chosen when the link's paths had changed so often. */
    unsigned path_changes, path_count;
    bool awaits_path;
    struct {
        ib_path_t *path;
        uint32_t remote_key;
    } paths[IB_RAILS_MAX];

    ib_mr_t *region; /* the MR of a memory handle, which holds all the segments; or else: */
    size_t covered;  /* segments that have an MR */
    ib_mr_t *mrs[];  /* for each segment; a run of the same one is held once */
} job_t;

/* Memory. */

static ib_mr_t *mr_of(const job_t *job, size_t segment)
{
    return job->region ?: job->mrs[segment];
}

static bool suits(const job_t *job, const ib_mr_t *mr)
{
    return job->copy->outbound || mr->access & (IB_ACCESS_OWN_WRITE | UCT_ACCESS_WRITE);
}

/* A list shares its region's MR, if that can be had. A lone segment is not worth so large a one. */
static bool find_mrs(ib_domain_t *domain, job_t *job)
{
    const uct_copy_t *copy = job->copy;
    for (ib_mr_t *mr = NULL; job->covered < copy->count;) {
        const uct_segment_t *segment = &copy->segments[job->covered];
        if (!mr && copy->count > 1 && copy->region_length)
            mr = ib_mr_get(domain, copy->region, copy->region_length);
        if (!mr ||
            !uct_range_holds(mr->address, mr->length, (uintptr_t)segment->local, segment->length)) {
            if (!(mr = ib_mr_get(domain, segment->local, segment->length)))
                return false;
        }
        job->mrs[job->covered++] = mr;
        if (!suits(job, mr))
            return false;
    }
    return true;
}

static bool is_reached_by(ib_domain_t *domain, const job_t *job, unsigned port)
{
    bool reached = !job->region || ib_mr_reaches(domain, job->region, port);
    for (size_t i = 0; i < job->covered && reached; i++)
        reached = ib_mr_reaches(domain, job->mrs[i], port);
    return reached;
}

static void release_mrs(ib_domain_t *domain, const job_t *job)
{
    const uct_copy_t *copy = job->copy;
    bool has_read = !copy->outbound && job->status == UCS_OK;
    if (job->region && job->region->on_gpu && has_read)
        ib_gpu_flush(domain, copy->segments->local);
    if (job->region)
        ib_mr_let_go(job->region);
    for (size_t i = 0; i < job->covered; i++) {
        if (i + 1 < job->covered && job->mrs[i + 1] == job->mrs[i])
            continue;
        if (job->mrs[i]->on_gpu && has_read)
            ib_gpu_flush(domain, copy->segments[i].local);
        ib_mr_put(domain, job->mrs[i]);
    }
}

/* Paths. */

/* The best path to one of the peer's ports. While that opens, any open one will do. */
static ib_path_t *choose_path(ib_link_t *link, job_t *job, ib_port_ref_t far, ib_ports_t taken)
{
    ib_domain_t *domain = link->iface->domain;
    const ib_locality_t *locality = mr_of(job, 0)->locality;
    ib_ports_t barred = 0;
    for (unsigned own;
         (own = ib_choose_port(domain, locality, &far, barred | ib_paths_barred(link, far.index),
                               taken)) != IB_NO_PORT;
         barred |= UCS_BIT(own)) {
        if (!is_reached_by(domain, job, own)) {
            if (domain->ports[own].up && !(locality->failed & UCS_BIT(own)))
                return NULL; /* for want of memory, which no other port would mend */
            continue;
        }
        ib_path_t *best = ib_path_want(link, own, far);
        if (!best || best->state == IB_PATH_OPEN)
            return best;
        if (best->state >= IB_PATH_FAILING && best->failures)
            continue;
        job->awaits_path |= !best->overdue;
        ib_path_t *open = ib_path_find_open(link, far.index);
        return open && is_reached_by(domain, job, open->own) ? open : best;
    }
    return NULL;
}

static void choose_paths(ib_link_t *link, job_t *job)
{
    unsigned wanted = ib_rails_wanted(link->iface->domain), qp_count = 0;
    ib_ports_t taken = 0;
    job->path_count = 0;
    job->awaits_path = false;
    for (unsigned i = 0; i < job->key.rail_count && wanted && link->state <= IB_LINK_OPEN; i++) {
        ib_path_t *path = choose_path(link, job, job->key.rails[i].port, taken);
        if (!path || (path->overdue && path->state != IB_PATH_OPEN))
            continue;
        wanted--;
        taken |= UCS_BIT(path->own);
        if (path->state != IB_PATH_OPEN)
            continue;
        job->paths[job->path_count].path = path;
        job->paths[job->path_count++].remote_key = job->key.rails[i].remote_key;
        qp_count += path->qp_count;
    }
    job->path_changes = link->path_changes;

    const uct_copy_t *copy = job->copy;
    size_t share = ucs_round_up(copy->length / ucs_max(qp_count, 1) + 1, 4096);
    job->piece = copy->count > 1 ? ucs_min(ucs_max(share, LIST_PIECE_MIN), LIST_PIECE_MAX)
                                 : ucs_min(ucs_max(share, PIECE_MIN), REQUEST_MAX);
}

/* Posting. */

/* The work requests that a queue pair can take now. It leaves half of a completion queue that
 * cannot grow to the others. */
static int room_on(const ib_rdma_qp_t *rdma)
{
    ib_rail_t *rail = rdma->path->rail;
    if (unlikely(rail->cq_room < rail->cq_low))
        ib_rail_grow_cq(rail);
    int room = (int)(rdma->path->depth - rdma->requests);
    return rdma->in_flight == IB_PIECES_MAX ? 0
           : room < rail->cq_room / 2       ? room
                                            : rail->cq_room / 2;
}

/* Null if all are busy. A busy one waits until it has room for a long chain. Pieces go round the
 * paths before they take a second queue pair of any. */
static ib_rdma_qp_t *idlest_qp(const job_t *job, uint32_t *remote_key)
{
    int segments = (int)ucs_min(job->copy->count - job->next, PIECE_SEGMENTS);
    ib_rdma_qp_t *best = NULL;
    for (unsigned number = 0; number < IB_PATH_QPS_MAX; number++) {
        for (unsigned i = 0; i < job->path_count; i++) {
            ib_path_t *path = job->paths[i].path;
            ib_rdma_qp_t *rdma = &path->qps[number];
            if (number >= path->qp_count || (best && best->in_flight <= rdma->in_flight) ||
                room_on(rdma) <= (rdma->in_flight ? segments : 1))
                continue;
            best = rdma;
            *remote_key = job->paths[i].remote_key;
            if (!rdma->in_flight)
                return best;
        }
    }
    return best;
}

/* Fills in the job's next work requests, at most `room` of them, and returns how many. */
static unsigned chain_segments(job_t *job, const ib_path_t *path, uint32_t remote_key,
                               unsigned room, struct ibv_send_wr *requests, struct ibv_sge *parts)
{
    const uct_copy_t *copy = job->copy;
    enum ibv_wr_opcode opcode = copy->outbound ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ;
    uint64_t id = ib_path_work_id(path);
    size_t rest = job->piece, next = job->next, offset = job->offset;
    unsigned count = 0;
    do {
        const uct_segment_t *segment = &copy->segments[next];
        size_t length = ucs_min(ucs_min(segment->length - offset, rest), REQUEST_MAX);
        const struct ibv_mr *mr = mr_of(job, next)->ports[path->own];
        parts[count] = (struct ibv_sge){(uintptr_t)segment->local + offset, length, mr->lkey};
        struct ibv_send_wr *request = &requests[count];
        request->wr_id = id;
        request->next = request + 1;
        request->sg_list = &parts[count];
        request->num_sge = 1;
        request->opcode = opcode;
        request->send_flags = 0;
        request->wr.rdma.remote_addr = segment->far + offset;
        request->wr.rdma.rkey = remote_key;
        rest -= length;
        if ((offset += length) == segment->length) {
            next++;
            offset = 0;
        }
    } while (++count < room && rest && next < copy->count);
    job->next = next;
    job->offset = offset;
    return count;
}

/* A NIC acknowledges a write that is still on its bus, where a later one with relaxed ordering, or
 * through another NIC, may pass it. A read does not, so it pushes the writes before it home. */
static ib_landmark_t byte_to_read(const job_t *job, const ib_path_t *path,
                                  const struct ibv_send_wr *last_write)
{
    if (!(job->key.access & UCT_ACCESS_READ))
        return path->landmark;
    return (ib_landmark_t){last_write->wr.rdma.remote_addr + last_write->sg_list->length - 1,
                           last_write->wr.rdma.rkey};
}

static void post_piece(job_t *job, ib_rdma_qp_t *rdma, uint32_t remote_key)
{
    ib_path_t *path = rdma->path;
    struct ibv_send_wr requests[PIECE_SEGMENTS + 1], *refused;
    struct ibv_sge parts[PIECE_SEGMENTS + 1];
    unsigned room = ucs_min(room_on(rdma) - 1, PIECE_SEGMENTS);
    unsigned count = chain_segments(job, path, remote_key, room, requests, parts);
    struct ibv_send_wr *last = &requests[count - 1];
    if (job->copy->outbound) {
        ib_rail_prepare_read(path->rail, byte_to_read(job, path, last), last + 1, &parts[count++]);
        last++;
    }
    last->wr_id = ib_path_work_id(path);
    last->send_flags = IBV_SEND_SIGNALED;
    last->next = NULL;

    /* If it is refused, part of the chain may be out. So it is given up with the path. */
    rdma->pieces[(rdma->oldest + rdma->in_flight++) % IB_PIECES_MAX] = (ib_piece_t){job, count};
    rdma->requests += count;
    path->rail->cq_room -= (int)count;
    job->in_flight++;
    int error = ibv_post_send(rdma->qp, requests, &refused);
    if (unlikely(error))
        ib_path_fail(path, ib_errno_text(error));
}

static bool is_all_posted(const job_t *job)
{
    return job->status != UCS_OK || job->next == job->copy->count;
}

/* Returns false while the job has more to post. */
static bool post_pieces(ib_link_t *link, job_t *job)
{
    while (!is_all_posted(job)) {
        if (job->path_changes != link->path_changes)
            choose_paths(link, job);
        uint32_t remote_key;
        ib_rdma_qp_t *rdma = idlest_qp(job, &remote_key);
        if (rdma)
            post_piece(job, rdma, remote_key);
        else if (job->path_count || job->awaits_path)
            return false;
        else
            job->status = UCS_ERR_UNREACHABLE;
    }
    return true;
}

/* Jobs. */

static ucs_status_t release(ib_link_t *link, job_t *job)
{
    ucs_status_t status = job->status;
    release_mrs(link->iface->domain, job);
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

uct_copier_t ib_who_copies(uct_iface_t *iface, uct_link_t *link, const uct_key_t *key,
                           const void *local, size_t length)
{
    return ib_key(key) ? UCT_COPIER_LOCAL : UCT_COPIER_NONE;
}

/* Only a read of the GPU's own memory pushes writes into it. */
static bool allows(const ib_key_t *key, bool writing)
{
    return (key->access & UCT_ACCESS_READ || (writing && !key->on_gpu)) &&
           (key->access & UCT_ACCESS_WRITE || !writing);
}

ucs_status_t ib_copy(uct_iface_t *iface, uct_link_t *base, const uct_key_t *packed,
                     uct_copy_t *copy)
{
    ib_link_t *link = ib_link(base);
    const ib_key_t *key = ib_key(packed);
    if (base->status != UCS_OK || !key || !allows(key, copy->outbound))
        return base->status ?: UCS_ERR_UNSUPPORTED;
    if (!uct_copy_far_within(copy, key->address, key->length))
        return UCS_ERR_INVALID_ADDR;
    ib_mr_t *region = copy->region_key ? ib_key(copy->region_key)->mr : NULL;
    job_t *job = malloc(sizeof(*job) + (region ? 0 : copy->count) * sizeof(ib_mr_t *));
    if (!job)
        return UCS_ERR_NO_RESOURCE;
    *job = (job_t){.copy = copy, .path_changes = link->path_changes - 1, .region = region};
    memcpy(&job->key, key, packed->length);
    ucs_list_init(&job->node);
    if (region)
        ib_mr_hold(region);
    if (region ? !suits(job, region) : !find_mrs(link->iface->domain, job)) {
        job->status = UCS_ERR_NO_RESOURCE;
        return release(link, job);
    }

    bool posted = ucs_list_empty(&link->waiting_copies) && post_pieces(link, job);
    if (posted && !job->in_flight)
        return release(link, job);
    if (!posted) {
        ucs_list_append(&link->waiting_copies, &job->node);
        ib_backlog(base);
    }
    if (unlikely(link->iface->stirred))
        uct_worker_kick(iface->worker);
    return UCS_INPROGRESS;
}

void ib_copies_advance(ib_link_t *link)
{
    while (!ucs_list_empty(&link->waiting_copies)) {
        job_t *job = ucs_list_first(&link->waiting_copies, job_t, node);
        /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a job leaves the list before it is freed */
        if (!post_pieces(link, job))
            return;
        ucs_list_remove(&job->node);
        if (!job->in_flight)
            finish(link, job);
    }
}

void ib_piece_ended(ib_link_t *link, job_t *job, ucs_status_t status)
{
    job->status = job->status ?: status;
    if (!--job->in_flight && is_all_posted(job))
        finish(link, job);
}
