/* An error ends the process that meets it, which keeps error paths out of the measuring loops. */
#pragma once

#include "channel.h"

#include <stdbool.h>

/* From now on, send the reason for a failure to the other end of `channel`. */
void fail_report_to(const channel_t *channel, bool also_print);

/* Any thread may call this. */
_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2), cold));
