/* What `weft_info` shows of the ports. None of it opens one. */
#pragma once

#include "uct/context.h"

unsigned ib_devices(const uct_context_t *context, uct_device_t *devices, uct_reason_t why);
void ib_print_device(const uct_context_t *context, unsigned device, FILE *stream);
unsigned ib_placements(const uct_context_t *context, uct_placement_t *placements);
