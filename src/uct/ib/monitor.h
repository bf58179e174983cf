/* Tells which addresses have lost their pages, by whatever call, without patching libc.
 *
 * Watched mappings are registered with a userfaultfd in write-protect mode. Nothing is protected,
 * so they never fault, but the kernel holds up each call that unmaps, moves or discards a part of
 * them until a thread of ours has read about it. That thread writes a log, which each user reads
 * at its own pace. */
#pragma once

#include "uct/ib/mappings.h"

/* A user's place in the log. */
typedef uint64_t uct_ib_monitor_cursor_t;

/* The monitor runs while it has users. False if this host does not allow one. */
bool uct_ib_monitor_acquire(uct_ib_monitor_cursor_t *cursor);
void uct_ib_monitor_release(void);

/* The rest are for users, on any thread. */

/* Watches a range until it is unmapped or the monitor stops. False if a loss there could go
 * unreported, or if the application has a userfaultfd of its own on it. */
bool uct_ib_monitor_watch(uct_ib_range_t range);

/* True if every loss in a range of whole pages that happened before this call is in the log. False
 * while some thread is in the middle of causing one, and if the range is no longer watched: shmat()
 * replaces a mapping without an event. */
bool uct_ib_monitor_vouches_for(uct_ib_range_t range);

/* Waits until the losses of the calls that have returned are in the log. */
void uct_ib_monitor_settle(void);

/* Takes the next loss from the log, if there is one. A user that has fallen too far behind is told
 * that every address was lost. */
bool uct_ib_monitor_next_loss(uct_ib_monitor_cursor_t *cursor, uct_ib_range_t *lost);
