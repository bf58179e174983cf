#include "ucp/core/worker.h"

#include <weft/weft.h>

#include <inttypes.h>

static const char *const protocol_names[UCP_PROTOCOLS] = {
    [UCP_PROTOCOL_EAGER] = "eager",
    [UCP_PROTOCOL_RNDV_GET] = "rndv_get",
    [UCP_PROTOCOL_RNDV_PUT] = "rndv_put",
    [UCP_PROTOCOL_RNDV_BOTH] = "rndv_both",
    [UCP_PROTOCOL_RNDV_COPY] = "rndv_copy",
    [UCP_PROTOCOL_RNDV_RELAY] = "rndv_relay",
    [UCP_PROTOCOL_STREAM] = "stream",
    [UCP_PROTOCOL_PUT] = "put",
    [UCP_PROTOCOL_GET] = "get",
    [UCP_PROTOCOL_ATOMIC] = "atomic",
};

size_t weft_worker_traffic(ucp_worker_h worker, weft_traffic_t *entries, size_t capacity)
{
    if (!worker)
        return 0;
    size_t count = 0;
    ucp_worker_enter(worker);
    for (unsigned id = 0; id < uct_transport_count; id++) {
        for (unsigned protocol = 0; protocol < UCP_PROTOCOLS; protocol++) {
            const ucp_traffic_t *counter = &worker->traffic[id][protocol];
            if (counter->messages && entries && count < capacity)
                entries[count] =
                    (weft_traffic_t){uct_transports[id]->name, protocol_names[protocol],
                                     counter->messages, counter->bytes};
            count += counter->messages != 0;
        }
    }
    ucp_worker_leave(worker);
    return count;
}

void ucp_traffic_log(ucp_worker_t *worker)
{
    weft_traffic_t entries[UCT_TRANSPORTS_MAX * UCP_PROTOCOLS];
    size_t count = weft_worker_traffic(worker, entries, countof(entries));
    for (const weft_traffic_t *entry = entries; entry < entries + count; entry++)
        ucs_log_line(
            UCS_LOG_LEVEL_PRINT,
            "stats: worker=%s transport=%s protocol=%s messages=%" PRIu64 " bytes=%" PRIu64,
            worker->name, entry->transport, entry->protocol, entry->messages, entry->bytes);
}
