/* A verbs link gives its socket up once it works, so a worker can have many more peers than
 * descriptors, if their handshakes do not all come at once. While descriptors are short, those
 * begin only at a trickle. Outgoing ones yield first, so that two such workers never wait for each
 * other. */
#include "uct/wireup/state.h"

#include "ucs/clock.h"
#include "ucs/sys/fd.h"

#define TRICKLE (20 * UCS_MILLISECOND)

static bool has_passing_sockets(const uct_worker_t *worker)
{
    ucs_for_each_bit (id, worker->context->usable)
        if (uct_transports[id]->connects_through)
            return true;
    return false;
}

uint64_t uct_pace_handshake(uct_worker_t *worker, bool outgoing)
{
    uint64_t *next = &worker->wireup->next_paced[outgoing];
    if (!has_passing_sockets(worker) || !ucs_fd_holds_share(outgoing ? 4 : 2))
        return 0;
    if (ucs_now() < *next)
        return *next;
    *next = ucs_after(TRICKLE);
    return 0;
}
