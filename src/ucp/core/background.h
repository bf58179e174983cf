/* Progress without the application. Each worker has a thread, which takes the worker over while the
 * application makes no call, and does all that needs none of the application's code.
 *
 * A call marks its entry with a plain store, and then looks at the worker's guards. The thread sets
 * UCP_GUARD_TAKEN, has the kernel put a memory barrier in every other thread, and then looks at the
 * mark. So at least one sees the other, and only the thread pays. Where the kernel refuses that,
 * and on a worker that threads share, every call takes the lock. */
#pragma once

#include "ucp/core/worker.h"

ucs_status_t ucp_background_start(ucp_worker_t *worker);
void ucp_background_stop(ucp_worker_t *worker);

/* Gets the worker for a thread that is not the application's, unless that is in a call. */
bool ucp_background_take(ucp_worker_t *worker);
void ucp_background_release(ucp_worker_t *worker);

/* Between those two: as ucp_worker_progress(), but it leaves callbacks for the application. */
unsigned ucp_background_progress(ucp_worker_t *worker);

/* Likewise: has the next event wake the thread. False if there is work that none would announce. */
bool ucp_background_arm(ucp_worker_t *worker);

/* For the very end of a call that has left its operation waiting. A caller that posts a flood never
 * gives the thread a turn, so now and then the call takes one in its place. */
void ucp_background_note_backlog(ucp_worker_t *worker);
