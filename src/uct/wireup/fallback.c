/* Telling the user that a peer has fallen to TCP though a quicker transport should have served.
 * One that the settings on either side rule out, or that cannot span the distance, was not
 * expected. */
#include "uct/wireup/state.h"

#include "ucs/log/log.h"

#include <inttypes.h>
#include <unistd.h>

extern const uct_transport_t uct_tcp;

static const char *fix_for(const uct_worker_t *worker, const uct_identity_t *peer,
                           const uct_transport_t *quicker)
{
    if (quicker->reach == UCT_REACH_HOST && peer->network != worker->identity.network)
        return "Give both containers the same /dev/shm, or name a folder that they share in "
               "WEFT_SOCKET_DIR";
    if (quicker->device_folder && access(quicker->device_folder, F_OK))
        return "Load ib_uverbs, and give a container --device /dev/infiniband";
    return "Run weft_info --doctor as the job is run";
}

/* Only the first is a warning, as the same cause holds for thousands of peers. */
void uct_fallback_tell(const uct_worker_t *worker, const uct_identity_t *peer,
                       uct_transport_id_t quicker, const char *why)
{
    static atomic_bool told[UCT_TRANSPORTS_MAX];
    const uct_transport_t *transport = uct_transports[quicker];
    ucs_log_line(atomic_exchange(&told[quicker], true) ? UCS_LOG_LEVEL_DIAG : UCS_LOG_LEVEL_WARN,
                 "worker %016" PRIx64 " is reached by tcp, which is slower than %s: %s. %s; or "
                 "choose TCP with UCX_TLS=^%s",
                 peer->worker, transport->name, why, fix_for(worker, peer, transport),
                 transport->name);
}

bool uct_is_last_resort(uct_transport_id_t id)
{
    return uct_transports[id] == &uct_tcp;
}

void uct_fallback_check(uct_worker_t *worker, const uct_identity_t *peer,
                        const uct_address_t *address)
{
    const uct_context_t *context = worker->context;
    bool same_host = peer->host == context->host;
    for (unsigned id = 0; id < uct_transport_count; id++) {
        const uct_transport_t *transport = uct_transports[id];
        if (!transport->links || transport->latency_ns >= uct_tcp.latency_ns ||
            transport->reach != (same_host ? UCT_REACH_HOST : UCT_REACH_NETWORK))
            continue;
        size_t length;
        if (address && !uct_address_section(address, id, &length))
            continue; /* the application asked for an address without it */
        uct_reason_t why;
        bool expected = (context->usable & peer->transports & UCS_BIT(id)) ||
                        context->idle_hardware & UCS_BIT(id);
        bool evident = uct_rules_out(worker, peer, NULL, id, why);
        if (expected &&
            (address ? !evident && uct_rules_out(worker, peer, address, id, why) : evident))
            uct_fallback_tell(worker, peer, id, why);
    }
}
