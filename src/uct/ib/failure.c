/* Failed completions, ports and sockets, as a status and in words. */
#include "uct/ib/ib.h"

#include "ucs/log/log.h"
#include "ucs/sys/fd.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>

static const char port_down[] =
    "the port went down; check its cable, its switch and the kernel's log";

static const char *likely_cause(enum ibv_wc_status status)
{
    switch (status) {
    case IBV_WC_RETRY_EXC_ERR:
        return "the peer's port does not answer; check the cables and switches, and that both "
               "sides agree on UCX_IB_GID_INDEX and UCX_IB_PKEY";
    case IBV_WC_LOC_PROT_ERR:
    case IBV_WC_LOC_ACCESS_ERR:
        return "the NIC could not reach our memory; for a GPU's, check PCIe ACS, the IOMMU and "
               "the peer-memory module";
    case IBV_WC_REM_ACCESS_ERR:
        return "the peer's NIC refused the key, as it does once the memory is unmapped";
    case IBV_WC_REM_OP_ERR:
        return "the peer's NIC could not reach its memory";
    case IBV_WC_LOC_LEN_ERR:
    case IBV_WC_REM_INV_REQ_ERR:
        return "the two sides disagree on a length; check that their ports have the same MTU";
    case IBV_WC_WR_FLUSH_ERR:
        return "the NIC had stopped the connection after an earlier error";
    default:
        return "the NIC or its driver failed; the kernel's log may say more";
    }
}

void ib_completion_text(const struct ibv_wc *completion, uct_reason_t text)
{
    snprintf(text, UCT_REASON_MAX, "completion status %d (%s), vendor code %#x: %s",
             completion->status, ibv_wc_status_str(completion->status), completion->vendor_err,
             likely_cause(completion->status));
}

/* The NIC may notice before the service thread does. */
static bool peer_has_gone(const ib_link_t *link)
{
    int hang_up = atomic_load(&link->hang_up);
    if (hang_up)
        return hang_up == ECONNRESET || hang_up == EPIPE;
    return poll(&(struct pollfd){link->socket.fd, POLLRDHUP, 0}, 1, 0) > 0;
}

void ib_link_fail(ib_link_t *link, ucs_status_t status, const char *cause)
{
    if (link->link.status != UCS_OK)
        return;
    if (peer_has_gone(link)) {
        /* A peer that lost the same network may hang up before we hear of our own port. */
        bool up = ib_port_is_up(link->rail->port);
        status = up ? UCS_ERR_CONNECTION_RESET : UCS_ERR_UNREACHABLE;
        cause = up ? NULL : port_down;
    }
    if (cause)
        ucs_error("rc_verbs: lost the connection to worker %016" PRIx64 " on %s: %s",
                  link->link.peer.worker, link->rail->port->device.name, cause);
    uct_link_break(&link->link, status);
}

void ib_work_failed(ib_link_t *link, const struct ibv_wc *completion)
{
    uct_reason_t cause;
    ib_completion_text(completion, cause);
    bool silence = completion->status == IBV_WC_RETRY_EXC_ERR;
    ib_link_fail(link, silence ? UCS_ERR_ENDPOINT_TIMEOUT : UCS_ERR_IO_ERROR, cause);
}

/* It is for the protocol to report a refused key, as only it knows if that was a mistake. */
void ib_rdma_qp_failed(ib_link_t *link, const ib_rail_t *rail, const struct ibv_wc *completion)
{
    ib_rdma_qp_t *rdma = &link->rdma_qps[ib_rail_index(link->iface, rail)];
    if (rdma->state != IB_QP_OPEN)
        return;
    bool refusal =
        completion->status == IBV_WC_REM_ACCESS_ERR || completion->status == IBV_WC_WR_FLUSH_ERR;
    if (refusal)
        ib_rdma_qp_suspend(rdma);
    else
        ib_rdma_qp_end(rdma);
    if (link->link.status != UCS_OK || peer_has_gone(link))
        return;
    uct_reason_t cause;
    ib_completion_text(completion, cause);
    ucs_log_line(refusal ? UCS_LOG_LEVEL_DIAG : UCS_LOG_LEVEL_WARN,
                 "rc_verbs: %s RDMA to worker %016" PRIx64 " on %s, after %s",
                 refusal ? "restarting" : "no more", link->link.peer.worker,
                 rail->port->device.name, cause);
}

/* The port may have come back since the event. */
static bool is_down(const ib_port_t *port)
{
    return atomic_load(&port->down) && !ib_port_is_up(port);
}

void ib_link_check(ib_link_t *link)
{
    int hang_up = link->hang_up_seen;
    if (hang_up)
        ib_link_fail(link, ucs_errno_status(hang_up), ucs_errno_text(hang_up));
    if (is_down(link->rail->port))
        ib_link_fail(link, UCS_ERR_UNREACHABLE, port_down);
    if (link->drained_seen)
        ib_link_fail(link, UCS_ERR_IO_ERROR,
                     "the NIC stopped the connection; the kernel's log may say more");
    for (unsigned i = 0; i < IB_RAILS_MAX; i++) {
        const ib_rail_t *rail = &link->iface->rails[i];
        if (rail != link->rail && !link->rdma_qps[i].qp)
            continue;
        bool lost = ib_rail_is_lost(link->iface, i);
        if (lost && (rail == link->rail || link->rdma_qps[i].in_flight)) {
            uct_reason_t cause;
            snprintf(cause, sizeof(cause),
                     "the queues of %s have failed; the kernel's log may say more",
                     rail->port->device.name);
            ib_link_fail(link, UCS_ERR_IO_ERROR, cause);
        }
        if (link->rdma_qps[i].state == IB_QP_ENDED || link->link.status != UCS_OK ||
            !(lost || is_down(rail->port)))
            continue;
        ucs_warn("rc_verbs: no more RDMA to worker %016" PRIx64 " on %s, which %s",
                 link->link.peer.worker, rail->port->device.name,
                 lost ? "has failed" : "went down");
        ib_rdma_qp_end(&link->rdma_qps[i]);
    }
}
