/* Accesses that are gathered or staged for the link take turns on it. Each would otherwise copy its
 * first chunks to the heap at once, and a million blocks would take as much again as they hold. */
#pragma once

#include "ucp/transfer/transfer.h"

/* Runs a transfer that is to send through the link, now or when those before it have ended. */
void ucp_turn_take(ucp_transfer_t *transfer);

unsigned ucp_turns_progress(ucp_worker_t *worker);
bool ucp_turns_are_due(const ucp_worker_t *worker);
