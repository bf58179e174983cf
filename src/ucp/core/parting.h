/* Two workers that have no more use for their link close it, which frees a descriptor at each end.
 *
 *   IDLE      -->   from a side whose last endpoint closed a moment ago
 *             <--   KEEP, or AGREE, after which this side starts nothing until it hears
 *   closes the link, or says KEEP if it has had an endpoint meanwhile
 *
 * Nothing fails by it. An endpoint that is made in the middle connects anew. */
#pragma once

#include "ucp/types.h"
#include "uct/worker.h"

typedef enum {
    UCP_PARTING_NONE,
    UCP_PARTING_WISHED, /* it will ask, once nothing refers to the peer */
    UCP_PARTING_ASKED,
    UCP_PARTING_REGRETTED, /* it has asked, and has had an endpoint since */
    UCP_PARTING_AGREED,
} ucp_parting_state_t;

typedef struct {
    ucp_parting_state_t state;
    uct_alarm_t alarm;
} ucp_parting_t;

void ucp_parting_init(ucp_peer_t *peer);

/* A connected peer has no endpoint, and perhaps no other reference. */
void ucp_parting_consider(ucp_peer_t *peer);

/* The same for one whose last endpoint has just gone, so that the wait begins again. */
void ucp_parting_postpone(ucp_peer_t *peer);

/* For a peer whose link has ended as agreed, and that is as new again. */
void ucp_parting_done(ucp_peer_t *peer);

void ucp_parting_asked(uct_link_t *link, const uct_arrival_t *record);
void ucp_parting_agreed(uct_link_t *link, const uct_arrival_t *record);
void ucp_parting_declined(uct_link_t *link, const uct_arrival_t *record);
