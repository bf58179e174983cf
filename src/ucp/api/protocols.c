#include "ucp/api/protocols.h"

#include "ucp/am/am.h"
#include "ucp/rma/rkey.h"
#include "ucp/stream/stream.h"
#include "ucp/tag/tag.h"
#include "ucp/transfer/transfer.h"

/* Hooks run in this order. Transfers come first, as their ending completes the others' requests. */
static const ucp_protocol_ops_t *const protocols[] = {&ucp_transfer_ops, &ucp_tag_ops, &ucp_am_ops,
                                                      &ucp_stream_ops,   &ucp_rma_ops, NULL};

static void register_records(void)
{
    ucp_records_register(protocols);
}

const ucp_protocol_ops_t *const *ucp_protocols(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, register_records);
    return protocols;
}
