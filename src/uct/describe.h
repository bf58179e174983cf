/* What a context knows of each transport, for `weft_info`. */
#pragma once

#include "uct/context.h"

typedef struct {
    const uct_transport_t *transport;
    uct_describe_ops_t ops;
    uint32_t direct_types;
    unsigned device_count; /* none if it cannot be used */
    uct_device_t devices[UCT_DEVICES_MAX];
    uct_reason_t why_not;
} uct_description_t;

/* Loads the transport's module, and may start its driver. Returns false past the last one. */
bool uct_context_describe(const uct_context_t *context, unsigned id,
                          uct_description_t *description);

void uct_description_print(const uct_context_t *context, const uct_description_t *description,
                           FILE *stream);
