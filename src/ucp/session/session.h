/* A session carries the records between two workers over one lane after another, so that each
 * arrives once and in order, though a lane may break at any byte.
 *
 * Records are numbered by counting them at both ends. The sender keeps a copy of each until the
 * receiver acknowledges it. A new lane begins with RESUME, which gives the number of the next
 * record, and then carries all that were kept. The receiver drops those that it has had.
 *
 * Protocols write to the lane itself, which the session taps. So a lane that cannot fail while its
 * peer lives needs no session, and pays nothing for one. A session neither finds lanes nor reads a
 * clock: its owner gives it both. */
#pragma once

#include "ucp/session/kept.h"
#include "ucp/wire.h"
#include "uct/worker.h"

/* Past these, only what the peer's kernel or NIC has yet to acknowledge is kept. */
#define UCP_SESSION_KEPT_MAX (8 * UCS_MIB)
#define UCP_WORKER_KEPT_MAX  (64 * UCS_MIB)

typedef struct ucp_session ucp_session_t;

/* What a worker's sessions share. */
typedef struct {
    ucs_list_t sessions;
    ucp_pages_t pages;
    size_t trimmed_to;
} ucp_sessions_t;

/* Begins a session on its first lane, before any record has passed. Null if memory ran out. */
ucp_session_t *ucp_session_open(ucp_sessions_t *all, uct_link_t *lane);

/* For a session whose link is being reported broken. */
void ucp_session_close(ucp_session_t *session);

/* The session's lane is being reported broken. Returns null if the session cannot go on, as when
 * its lanes have carried nothing for as long as `patience`. Otherwise returns a link that only
 * queues, which stands in for a lane. Once the protocols know of that, call the next. */
uct_link_t *ucp_session_suspend(ucp_session_t *session, uint64_t now, uint64_t patience);

/* Completes the records that have left, or that a lane broke off in. */
void ucp_session_give_back_all(ucp_session_t *session);

bool ucp_session_is_suspended(const ucp_session_t *session);

/* Whether it has yet to hear from the peer since it was suspended. */
bool ucp_session_is_resuming(const ucp_session_t *session);

/* Moves a suspended session to a new lane. */
void ucp_session_resume(ucp_session_t *session, uct_link_t *lane);

/* The rest of the body that is arriving has nowhere to go, on this lane or the next. */
void ucp_session_drop_body(ucp_session_t *session);
