#include "uct/ib/path.h"

#include "ucs/log/log.h"
#include "uct/ib/choice.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#define REST_MIN UCS_SECOND /* it doubles with each failure in a row */

/* A peer answers long before this, unless it is stopped, or has no thread and makes no call. */
#define ANSWER_TIME (2 * UCS_SECOND)

enum {
    REST_DOUBLINGS = 5,
    FLOW_LABEL_MASK = 0xfffff,
};

static ib_domain_t *domain_of(const ib_path_t *path)
{
    return path->link->iface->domain;
}

static void enter(ib_path_t *path, ib_path_state_t state, uint64_t delay)
{
    path->state = state;
    path->deadline = ucs_after(delay);
    path->link->path_changes++;
    ib_check_at(path->link, 0);
    if (!ucs_list_empty(&path->link->waiting_copies))
        ib_backlog(&path->link->link);
}

static void say(ib_path_t *path, ib_path_word_t word)
{
    path->unsaid = word;
    path->link->has_path_news = true;
    ib_backlog(&path->link->link);
}

/* Queue pairs. */

static void stop_qps(ib_path_t *path)
{
    for (unsigned i = 0; i < path->qp_count; i++)
        ib_qp_stop(path->qps[i].qp);
}

/* Their pieces fail. The completions of those may be in the queue for a moment yet. */
static void destroy_qps(ib_path_t *path)
{
    unsigned count = path->qp_count;
    path->qp_count = 0;
    for (ib_rdma_qp_t *rdma = path->qps; rdma < path->qps + count; rdma++) {
        if (rdma->pieces)
            ucs_map_remove(&path->rail->rdma_qps, rdma->qp->qp_num);
        ibv_destroy_qp(rdma->qp);
        path->rail->cq_littered += (int)rdma->requests;
    }
    for (ib_rdma_qp_t *rdma = path->qps; rdma < path->qps + count; rdma++) {
        while (rdma->pieces && rdma->in_flight--)
            ib_piece_ended(path->link, rdma->pieces[rdma->oldest++ % IB_PIECES_MAX].job,
                           UCS_ERR_UNREACHABLE);
        free(rdma->pieces);
    }
    if (path->rail->cq_littered)
        path->link->iface->has_news = true;
}

static int make_qp(ib_path_t *path)
{
    ib_rail_t *rail = path->rail;
    struct ibv_qp_init_attr attributes = {.send_cq = rail->cq,
                                          .recv_cq = rail->cq,
                                          .cap = {.max_send_wr = path->depth, .max_send_sge = 1}};
    unsigned access = path->serves ? IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE : 0;
    struct ibv_qp *qp = ib_port_create_qp(rail->port, &attributes, access);
    if (!qp)
        return errno;
    ib_rdma_qp_t *rdma = &path->qps[path->qp_count++];
    *rdma = (ib_rdma_qp_t){.qp = qp, .path = path};
    if (path->serves)
        return 0;
    path->link->iface->polled_rails |= UCS_BIT(path->own);
    rdma->pieces = malloc(IB_PIECES_MAX * sizeof(*rdma->pieces));
    return rdma->pieces && ucs_map_put(&rail->rdma_qps, qp->qp_num, rdma) ? 0 : ENOMEM;
}

static int make_qps(ib_path_t *path, unsigned count)
{
    ib_port_t *port = &domain_of(path)->ports[path->own];
    ucs_service_lock();
    int error =
        ib_rail_is_lost(path->rail) ? ENETDOWN : ib_domain_open_port(domain_of(path), path->own);
    if (!error && !(error = ib_rail_open(path->rail, port, path->link->iface->iface.worker)))
        path->depth = path->serves ? 1 : ucs_min(path->rail->sizes->depth, port->limits.requests);
    ucs_service_unlock();
    path->moves = ib_port_near_end(port).moves;
    path->first_packet = ucs_mix(ucs_now());
    while (!error && path->qp_count < count)
        error = make_qp(path);
    return error;
}

/* Both ends give a queue pair the same flow label, and the next one the next. */
static int connect_qps(ib_path_t *path, const ib_path_message_t *peer)
{
    uint32_t label = (path->first_packet ^ peer->first_packet) % (FLOW_LABEL_MASK / 2) + 1;
    int error = 0;
    for (unsigned i = 0; i < path->qp_count && !error; i++)
        error = ib_port_connect_qp(
            path->rail->port, path->qps[i].qp, path->first_packet,
            &(ib_far_end_t){peer->address, peer->qps[i], peer->first_packet, label + i});
    return error;
}

/* Finding paths. */

static ib_path_t *find(const ib_link_t *link, bool serves, unsigned own, unsigned far)
{
    ucs_list_for_each (ib_path_t, path, &link->paths, node)
        if (path->own == own && path->far == far && path->serves == serves)
            return path;
    return NULL;
}

static ib_path_t *find_or_add(ib_link_t *link, bool serves, unsigned own, unsigned far)
{
    ib_path_t *path = find(link, serves, own, far);
    if (path || !(path = malloc(sizeof(*path))))
        return path;
    *path = (ib_path_t){
        .link = link, .rail = &link->iface->rails[own], .own = own, .far = far, .serves = serves};
    ucs_list_append(&link->paths, &path->node);
    return path;
}

ib_path_t *ib_path_find_open(const ib_link_t *link, unsigned far)
{
    ucs_list_for_each (ib_path_t, path, &link->paths, node)
        if (path->far == far && path->state == IB_PATH_OPEN && !path->serves)
            return path;
    return NULL;
}

ib_ports_t ib_paths_barred(const ib_link_t *link, unsigned far)
{
    ib_ports_t barred = 0;
    ucs_list_for_each (ib_path_t, path, &link->paths, node)
        if (path->far == far && path->state >= IB_PATH_FAILING && path->failures)
            barred |= path->refused ? ~0U : UCS_BIT(path->own);
    return barred;
}

/* The side that asks. */

void ib_path_fail(ib_path_t *path, const char *cause)
{
    ib_link_t *link = path->link;
    if (path->state >= IB_PATH_FAILING)
        return;
    stop_qps(path);
    if (cause && link->state == IB_LINK_OPEN && !ib_socket_has_hung_up(link))
        ucs_log_line(path->state == IB_PATH_OPEN ? UCS_LOG_LEVEL_WARN : UCS_LOG_LEVEL_DIAG,
                     "rc_verbs: no RDMA for now to port %u of worker %016" PRIx64 " on %s: %s",
                     path->far, link->link.peer.worker,
                     domain_of(path)->ports[path->own].device.name, cause);
    path->failures += cause != NULL;
    path->unsaid = IB_PATH_SILENT;
    enter(path, IB_PATH_FAILING, 0);
}

static void fail_pair(ib_path_t *path, const char *cause)
{
    ib_pair_fails(domain_of(path), path->own, path->far);
    ib_path_fail(path, cause);
}

ib_path_t *ib_path_want(ib_link_t *link, unsigned own, ib_port_ref_t far)
{
    ib_path_t *path = find_or_add(link, false, own, far.index);
    if (likely(!path || path->state != IB_PATH_CLOSED))
        return path;
    unsigned wish = ib_port_near_end(&domain_of(path)->ports[own]).ref.queue_pairs;
    path->serial = ++link->iface->last_path;
    path->overdue = path->failures;
    path->refused = false;
    int error = make_qps(path, ucs_min(ucs_max(wish, far.queue_pairs), IB_PATH_QPS_MAX));
    if (error) {
        ib_path_fail(path, ib_errno_text(error));
    } else {
        say(path, IB_PATH_ASK);
        enter(path, IB_PATH_ASKED, ANSWER_TIME);
    }
    return path;
}

static int post_trial(ib_path_t *path, ib_rdma_qp_t *rdma)
{
    ib_rail_t *rail = path->rail;
    if (rail->cq_room <= 0 && !ib_rail_grow_cq(rail))
        return ENOBUFS;
    struct ibv_send_wr request, *refused;
    struct ibv_sge part;
    ib_rail_prepare_read(rail, path->landmark, &request, &part);
    request.wr_id = ib_path_work_id(path);
    rail->cq_room--;
    rdma->requests++;
    return ibv_post_send(rdma->qp, &request, &refused);
}

/* Copies wait for a trial, so it is short, unless the link has shown that these ports work. */
static void begin_trial(ib_path_t *path, const ib_path_message_t *peer)
{
    const ib_link_t *link = path->link;
    path->landmark = peer->landmark;
    path->untried = path->qp_count;
    int error = connect_qps(path, peer);
    for (unsigned i = 0; i < path->qp_count && !error; i++)
        error = post_trial(path, &path->qps[i]);
    bool is_known = path->rail == link->rail && path->far == link->peer.ports->index;
    if (error)
        fail_pair(path, ib_errno_text(error));
    else
        enter(path, IB_PATH_TRYING, is_known || path->overdue ? IB_FULL_TRIAL : IB_QUICK_TRIAL);
}

static void take_answer(ib_path_t *path, const ib_path_message_t *answer)
{
    if (answer->word == IB_PATH_REFUSE) {
        path->refused = true;
        ib_path_fail(path, "the peer cannot use that port");
    } else if (path->state == IB_PATH_ASKED && answer->qp_count == path->qp_count) {
        begin_trial(path, answer);
    } else if (path->state == IB_PATH_ASKED) {
        fail_pair(path, "the peer has no route back");
    }
}

static void end_trial(ib_path_t *path, ib_rdma_qp_t *rdma)
{
    rdma->requests--;
    path->rail->cq_room++;
    if (--path->untried)
        return;
    path->failures = 0;
    ib_pair_works(domain_of(path), path->own, path->far);
    enter(path, IB_PATH_OPEN, UINT64_MAX);
}

/* It is for the protocol to report a refused key, as only it knows if that was a mistake. */
static UCS_OUT_OF_LINE void work_failed(ib_path_t *path, const struct ibv_wc *completion)
{
    uct_reason_t cause;
    ib_completion_text(completion, cause);
    if (completion->status == IBV_WC_REM_ACCESS_ERR && path->state == IB_PATH_OPEN) {
        ucs_diag("rc_verbs: restarting RDMA to worker %016" PRIx64 " on %s, after %s",
                 path->link->link.peer.worker, path->rail->port->device.name, cause);
        ib_path_fail(path, NULL);
    } else if (completion->status == IBV_WC_RETRY_EXC_ERR) {
        fail_pair(path, cause);
    } else {
        ib_path_fail(path, cause);
    }
}

void ib_path_completed(ib_rail_t *rail, const struct ibv_wc *completion)
{
    ib_rdma_qp_t *rdma = ucs_map_get(&rail->rdma_qps, completion->qp_num);
    ib_path_t *path = rdma ? rdma->path : NULL;
    if (unlikely(!path || completion->wr_id / IB_WORK_KINDS != path->serial))
        return;
    if (unlikely(completion->status != IBV_WC_SUCCESS)) {
        work_failed(path, completion);
    } else if (likely(rdma->in_flight)) {
        ib_piece_t piece = rdma->pieces[rdma->oldest++ % IB_PIECES_MAX];
        rdma->in_flight--;
        rdma->requests -= piece.requests;
        rail->cq_room += (int)piece.requests;
        ib_piece_ended(path->link, piece.job, UCS_OK);
    } else if (path->state == IB_PATH_TRYING) {
        end_trial(path, rdma);
    }
}

/* The side that serves. It accepts with no queue pair if its port is good, and only this pair of
 * ports is not. */

static void take_request(ib_path_t *path, const ib_path_message_t *request)
{
    destroy_qps(path);
    path->serial = request->serial;
    int refusal = make_qps(path, request->qp_count);
    int error = refusal ?: connect_qps(path, request);
    if (error) {
        ucs_diag("rc_verbs: no RDMA from worker %016" PRIx64 " on %s: %s",
                 path->link->link.peer.worker, domain_of(path)->ports[path->own].device.name,
                 ib_errno_text(error));
        destroy_qps(path);
    }
    path->state = error ? IB_PATH_CLOSED : IB_PATH_OPEN;
    say(path, refusal ? IB_PATH_REFUSE : IB_PATH_ACCEPT);
}

/* Both sides. */

void ib_paths_hear(ib_link_t *link, const void *bytes, size_t length)
{
    const ib_path_message_t *message = bytes;
    if (length != sizeof(*message) || message->own_port >= IB_PORTS_MAX ||
        message->far_port >= link->iface->domain->port_count ||
        message->qp_count > IB_PATH_QPS_MAX || !message->word || message->word > IB_PATH_REFUSE) {
        uct_link_violation(&link->link, "a malformed message about a path");
        return;
    }
    if (link->state != IB_LINK_OPEN)
        return;
    ib_path_t *path;
    if (message->word != IB_PATH_ASK) {
        path = find(link, false, message->far_port, message->own_port);
        if (path && path->serial == message->serial && path->state != IB_PATH_CLOSED)
            take_answer(path, message);
    } else if ((path = find_or_add(link, true, message->far_port, message->own_port))) {
        take_request(path, message);
    } else {
        ib_link_fail(link, UCS_ERR_NO_MEMORY, "this process is out of memory");
    }
}

static bool speak(ib_path_t *path)
{
    ib_path_message_t message = {path->unsaid,   path->own,    path->far,
                                 path->qp_count, path->serial, .first_packet = path->first_packet};
    if (path->qp_count) {
        message.address = ib_port_near_end(path->rail->port).address;
        message.landmark = ib_rail_landmark(path->rail);
    }
    for (unsigned i = 0; i < path->qp_count; i++)
        message.qps[i] = path->qps[i].qp->qp_num;
    return ib_send_whole(path->link, IB_MARK_PATH, &message, sizeof(message));
}

void ib_paths_speak(ib_link_t *link)
{
    ucs_list_for_each (ib_path_t, path, &link->paths, node) {
        if (path->unsaid && !speak(path))
            return;
        path->unsaid = IB_PATH_SILENT;
    }
    link->has_path_news = false;
}

static void meet_deadline(ib_path_t *path)
{
    if (path->state == IB_PATH_ASKED) {
        path->overdue = true;
        enter(path, IB_PATH_ASKED, UINT64_MAX);
    } else if (path->state == IB_PATH_TRYING) {
        fail_pair(path, "no packet gets there and back");
    } else if (path->state == IB_PATH_FAILING) {
        destroy_qps(path);
        enter(path, IB_PATH_RESTING,
              path->failures ? REST_MIN << ucs_min(path->failures - 1, REST_DOUBLINGS) : 0);
    } else {
        enter(path, IB_PATH_CLOSED, UINT64_MAX);
    }
}

/* The peer would otherwise learn of our port's failure only by a timeout. */
static void check_port(ib_path_t *path)
{
    const char *trouble = path->qp_count ? ib_rail_trouble(path->rail, path->moves) : NULL;
    if (trouble && path->serves) {
        destroy_qps(path);
        path->state = IB_PATH_CLOSED;
        say(path, IB_PATH_REFUSE);
    } else if (trouble) {
        ib_path_fail(path, trouble);
    }
}

void ib_paths_check(ib_link_t *link)
{
    ucs_list_for_each (ib_path_t, path, &link->paths, node) {
        check_port(path);
        if (!path->serves && ucs_now() >= path->deadline)
            meet_deadline(path);
        else if (!path->serves && path->deadline != UINT64_MAX)
            ib_check_at(link, path->deadline);
    }
}

void ib_paths_stop(ib_link_t *link)
{
    ucs_list_for_each (ib_path_t, path, &link->paths, node) {
        stop_qps(path);
        path->state = IB_PATH_FAILING;
    }
    link->path_changes++;
}

/* Copies that are still waiting then find no path, and end. */
void ib_paths_destroy(ib_link_t *link)
{
    ucs_list_for_each (ib_path_t, path, &link->paths, node)
        destroy_qps(path);
    ib_copies_advance(link);
    ucs_list_for_each (ib_path_t, path, &link->paths, node)
        free(path);
    ucs_list_init(&link->paths);
}
