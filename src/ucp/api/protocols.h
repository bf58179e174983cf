#pragma once

#include "ucp/core/protocol.h"

/* Every protocol, and then null. Their records are registered at the first call. */
const ucp_protocol_ops_t *const *ucp_protocols(void);
