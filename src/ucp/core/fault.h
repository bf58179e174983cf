/* Which of an endpoint's flushes must tell of a failed operation.
 *
 * Each flush ends an epoch, and operations carry the number of theirs. So with several flushes
 * outstanding, a failure is not used up by one that came before the operation. Only the first and
 * last failed epochs are kept: the flushes between them fail too, and do follow a failure. */
#pragma once

#include <ucs/type/status.h>

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    uint32_t epoch; /* of the newest operation */
    uint32_t first_failed, last_failed;
    ucs_status_t status; /* UCS_OK once all has been told */
    bool epoch_is_open;
} ucp_faults_t;

static inline bool ucp_epoch_precedes(uint32_t a, uint32_t b)
{
    return (int32_t)(a - b) < 0;
}

static inline void ucp_faults_open_epoch(ucp_faults_t *faults)
{
    faults->epoch++;
    faults->epoch_is_open = true;
}

static inline void ucp_faults_close_epoch(ucp_faults_t *faults)
{
    faults->epoch_is_open = false;
}

static inline void ucp_faults_add(ucp_faults_t *faults, uint32_t epoch, ucs_status_t status)
{
    if (faults->status == UCS_OK) {
        faults->status = status;
        faults->first_failed = faults->last_failed = epoch;
    } else if (ucp_epoch_precedes(epoch, faults->first_failed)) {
        faults->first_failed = epoch;
    } else if (ucp_epoch_precedes(faults->last_failed, epoch)) {
        faults->last_failed = epoch;
    }
}

/* What the flush that ends an epoch has to say. */
static inline ucs_status_t ucp_faults_of(const ucp_faults_t *faults, uint32_t epoch)
{
    return ucp_epoch_precedes(epoch, faults->first_failed) ? UCS_OK : faults->status;
}

/* That flush has failed. */
static inline void ucp_faults_reported(ucp_faults_t *faults, uint32_t epoch)
{
    if (!ucp_epoch_precedes(epoch, faults->last_failed))
        faults->status = UCS_OK;
}
