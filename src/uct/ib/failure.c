/* A link's failures, as a status and in words. */
#include "uct/ib/path.h"

#include "ucs/log/log.h"
#include "uct/ib/choice.h"

#include <inttypes.h>

static const char *likely_cause(enum ibv_wc_status status)
{
    switch (status) {
    case IBV_WC_RETRY_EXC_ERR:
        return "the peer has died, or its port does not answer; check the cables and switches";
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

/* The peer counts on our having all that our NIC has acknowledged. So the link stops first, and
 * breaks only when that has been delivered. */
void ib_link_fail(ib_link_t *link, ucs_status_t status, const char *cause)
{
    if (link->state >= IB_LINK_FAILED || link->link.status != UCS_OK)
        return;
    link->outage = status == UCS_ERR_CONNECTION_RESET ? UCT_OUTAGE_CONNECTION : UCT_OUTAGE_PATH;
    if (status == UCS_ERR_NO_MEMORY) {
        ucs_error("rc_verbs: closing the connection to worker %016" PRIx64 ": %s",
                  link->link.peer.worker, cause);
        link->outage = UCT_OUTAGE_NONE;
    } else if (!cause || (link->state == IB_LINK_OPEN && ib_socket_has_hung_up(link))) {
        status = UCS_ERR_CONNECTION_RESET;
        link->outage = UCT_OUTAGE_NONE;
    }
    link->cause = cause;
    link->link.never_worked = link->state != IB_LINK_OPEN;
    ib_link_stop(link);
    link->state = IB_LINK_FAILED;
    link->verdict = status;
    ucs_service_lock();
    link->news.failed = true;
    ib_announce(link);
    ucs_service_unlock();
}

void ib_work_failed(ib_link_t *link, const struct ibv_wc *completion)
{
    if (link->state == IB_LINK_TRYING && link->dialled)
        return; /* its trial fails too */
    uct_reason_t text;
    ib_completion_text(completion, text);
    if (link->state < IB_LINK_FAILED)
        ucs_diag("rc_verbs: a message on %s ended with %s", link->rail->port->device.name, text);
    bool silence = completion->status == IBV_WC_RETRY_EXC_ERR;
    if (silence && link->state == IB_LINK_OPEN)
        ib_pair_fails(link->iface->domain, link->rail->port->index, link->peer.ports->index);
    ib_link_fail(link, silence ? UCS_ERR_ENDPOINT_TIMEOUT : UCS_ERR_UNREACHABLE,
                 likely_cause(completion->status));
}

void ib_link_check(ib_link_t *link)
{
    if (link->state >= IB_LINK_LEAVING) {
        ib_link_check_closed(link);
        return;
    }
    if (link->seen.failed && link->outage)
        uct_link_lose(&link->link, link->verdict, link->outage, link->cause);
    else if (link->seen.failed)
        uct_link_break(&link->link, link->verdict);
    if (link->link.status != UCS_OK)
        return;
    const char *trouble = ib_rail_trouble(link->rail, link->moves);
    if (!trouble && link->seen.drained)
        trouble = "the NIC stopped the connection; the kernel's log may say more";
    if (trouble && link->state == IB_LINK_OPEN)
        ib_link_fail(link, UCS_ERR_UNREACHABLE, trouble);
    ib_socket_check(link);
    if (link->state == IB_LINK_OPEN)
        ib_paths_check(link);
    else if (link->state == IB_LINK_TRYING && link->dialled && ucs_now() >= link->deadline)
        ib_trial_failed(link);
    else if (link->state == IB_LINK_TRYING && link->dialled)
        ib_check_at(link, link->deadline);
}
