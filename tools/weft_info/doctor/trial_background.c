/* Tries whether a worker moves a message while its application makes no call. */
#include "children.h"
#include "doctor.h"

#include "../library.h"

#include "common/request.h"

#include <weft/weft.h>

#include <stdlib.h>
#include <unistd.h>

/* Asking for a request's status makes no progress. */
static bool ends_by_itself(ucs_status_ptr_t request, const char *what)
{
    ucs_status_t status;
    while (request_is_pending(request, &status))
        usleep(100);
    return succeeded(status, what);
}

static bool play(void *report, unsigned rank)
{
    static const ucp_request_param_t plain;
    setenv("UCX_TLS", "self", 1);
    ucp_worker_h worker = open_worker(open_context(UCP_FEATURE_TAG));
    ucp_worker_attr_t attr = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    if (!worker || !succeeded(ucp_worker_query(worker, &attr), "get an address"))
        return false;
    ucp_ep_h ep = open_endpoint(worker, attr.address, false);
    ucp_worker_release_address(worker, attr.address);
    if (!ep)
        return false;

    ucs_status_ptr_t receive = ucp_tag_recv_nbx(worker, NULL, 0, 0, 0, &plain);
    bool passed = ends_by_itself(ucp_tag_send_sync_nbx(ep, NULL, 0, 0, &plain), "send") &&
                  ends_by_itself(receive, "receive");
    weft_worker_background(worker, report);
    ucp_worker_destroy(worker);
    return passed;
}

void try_background(const survey_t *survey, uint64_t timeout_ns)
{
    static const char moved[] = "a thread moved a message while the application made no call";
    weft_background_t report = {0};
    outcome_t outcome;
    char *log = outcome.log;
    if (!survey->settings.background)
        find(NOTE, "background", NULL, "off, by WEFT_BACKGROUND=n: data moves only inside calls");
    else if (!survey->transport_count)
        find(NOTE, "background", NULL, "not tried: the library did not start");
    else if (!run_children(1, play, &report, sizeof(report), timeout_ns, &outcome))
        find(FAILURE, "background", "Lift the limit that is named, or set WEFT_BACKGROUND=n.",
             "the trial failed: %s",
             outcome.trouble[0] ? outcome.trouble : next_message(&log) ?: "no reason was given");
    else if (report.takes_lock)
        find(WARNING, "background",
             "Let the seccomp profile allow membarrier. WEFT_BACKGROUND=n also spares the lock.",
             "%s, but by a lock that every call takes, as membarrier is denied", moved);
    else
        find(FINE, "background", NULL, "%s, by membarrier", moved);
}
