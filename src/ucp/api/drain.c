/* The last waits of a worker that is being destroyed. Two have no limit but the peer's life, as
 * giving up would lose data or corrupt memory. The rest are a courtesy. */
#include "ucp/api/drain.h"

#include "ucp/transfer/chunk.h"

#include <inttypes.h>
#include <unistd.h>

/* The courtesy lasts while the peer takes something this often, up to the limit. */
#define PATIENCE (2 * UCS_SECOND)
#define LIMIT    (30 * UCS_SECOND)

static bool may_be_written(const ucp_transfer_t *transfer)
{
    ucs_list_for_each (ucp_chunk_t, chunk, &transfer->chunks, node)
        if (chunk->holder == UCP_HOLDER_COPY)
            return true;
    return transfer->peer_may_write && !ucp_transfer_ends_with_link(transfer) &&
           !ucp_peer_is_sibling(transfer->peer);
}

/* Says what the worker must wait for a peer to do, or returns null. A sibling may need this very
 * thread, so it gets only the courtesy. */
static const char *obligation_to(ucp_peer_t *peer)
{
    if (peer->link && !ucp_peer_is_sibling(peer) &&
        !uct_link_has_delivered(peer->link, peer->sent_until))
        return "to take the messages whose sends have completed";
    ucs_list_for_each (ucp_transfer_t, transfer, &peer->bulk->transfers, peer_node)
        if (may_be_written(transfer))
            return "to finish writing into a receive's buffer";
    return NULL;
}

/* With `aloud`, it also says what they are. */
static bool has_obligations(ucp_worker_t *worker, bool aloud)
{
    ucs_map_for_each (ucp_peer_t, peer, &worker->peers) {
        const char *obligation = obligation_to(peer);
        if (obligation && aloud)
            ucs_warn("ucp_worker_destroy is waiting for worker %016" PRIx64 " %s; is it stopped?",
                     peer->id, obligation);
        if (obligation)
            return true;
    }
    return false;
}

static bool progress_or_pause(ucp_worker_t *worker)
{
    bool moved = uct_worker_progress(&worker->uct);
    if (!moved)
        usleep(100);
    return moved;
}

static void linger(ucp_worker_t *worker)
{
    uint64_t limit = ucs_after(LIMIT), patience = ucs_after(PATIENCE);
    while ((worker->bulk->count || uct_worker_lingering(&worker->uct)) &&
           ucs_now() < ucs_min(limit, patience))
        if (progress_or_pause(worker))
            patience = ucs_after(PATIENCE);
}

void ucp_worker_drain(ucp_worker_t *worker)
{
    linger(worker);
    uint64_t warn_at = ucs_after(ucp_worker_settings(worker)->keepalive_ns);
    for (bool aloud = false; has_obligations(worker, aloud); progress_or_pause(worker))
        if ((aloud = ucs_now() >= warn_at))
            warn_at = UINT64_MAX;
    uct_worker_break_links(&worker->uct, UCS_ERR_CANCELED);
    linger(worker);
}
