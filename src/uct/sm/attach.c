/* The copier, by cross-memory attach. */
#include "uct/sm/sm.h"

#include "ucs/log/log.h"
#include "ucs/sys/cpu.h"
#include "ucs/sys/fd.h"
#include "uct/cma.h"

#include <errno.h>
#include <inttypes.h>

/* Where the ring is slow, one copy with half of it on each core soon beats the ring's two. */
size_t sm_direct_from(void)
{
    return ucs_cpu_shares_slowly() ? 28 * UCS_KIB : SIZE_MAX;
}

/* Below this, asking the peer for help costs more than it saves. */
static size_t shared_copy_min(void)
{
    return ucs_min(sm_direct_from(), 64 * UCS_KIB);
}

static void deny(sm_link_t *link, int error)
{
    link->attach = SM_ATTACH_DENIED;
    if (!link->pid)
        ucs_diag("sm: worker %016" PRIx64 " is in another PID namespace; large messages go "
                 "through the ring",
                 link->link.peer.worker);
    else if (error != ESRCH)
        ucs_diag("sm: cross-memory attach to process %d is denied (%s); large messages go through "
                 "the ring. Under Yama, WEFT_SM_ALLOW_PTRACE=y allows it",
                 link->pid, ucs_errno_text(error));
}

/* Reading the peer's identity proves both the permission and that the number is the peer's. */
static bool attached(sm_link_t *link)
{
    if (unlikely(link->attach == SM_ATTACH_UNTRIED)) {
        uint64_t identity = 0;
        uct_segment_t word = {&identity, link->peer_bell->identity_address, sizeof(identity)};
        uct_copy_t copy = uct_copy_of(&word, false, NULL);
        int error = uct_cma_copy(link->pid, &copy, &link->peer_gone);
        link->attach = SM_ATTACH_WORKS;
        if (error || identity != link->link.peer.worker)
            deny(link, error ?: ESRCH);
    }
    return link->attach == SM_ATTACH_WORKS;
}

uct_copier_t sm_who_copies(uct_iface_t *iface, uct_link_t *link, const uct_key_t *key,
                           const void *local, size_t length)
{
    if (!attached(sm_link(link)))
        return UCT_COPIER_NONE;
    return length >= shared_copy_min() ? UCT_COPIER_BOTH : UCT_COPIER_LOCAL;
}

ucs_status_t sm_copy(uct_iface_t *iface, uct_link_t *base, const uct_key_t *key, uct_copy_t *copy)
{
    sm_link_t *link = sm_link(base);
    if (!attached(link))
        return UCS_ERR_UNSUPPORTED;
    int error = uct_cma_copy(link->pid, copy, &link->peer_gone);
    if (error == EFAULT || error == ENOMEM) /* this buffer's trouble, not the peer's */
        ucs_debug("sm: cross-memory attach failed for one buffer: %s", ucs_errno_text(error));
    else if (error)
        deny(link, error);
    return error ? UCS_ERR_IO_ERROR : UCS_OK;
}
