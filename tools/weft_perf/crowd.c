#include "crowd.h"

#include "watchdog.h"

#include <sched.h>
#include <stdlib.h>

#define HELLO_TAG ((ucp_tag_t)3 << 32)

typedef struct {
    ucp_worker_h worker;
    ucp_ep_h ep;
} bystander_t;

struct crowd {
    ucp_context_h context;
    bystander_t members[];
};

/* The other side's bystanders need our active worker, as ours need theirs. */
static ucs_status_t wait_beside(const bench_t *bench, ucp_worker_h worker, ucs_status_ptr_t request)
{
    ucs_status_t status;
    while (request_is_pending(request, &status))
        if (ucp_worker_progress(worker) + ucp_worker_progress(bench->worker) == 0)
            sched_yield(); /* the library's own thread has only our core to connect on */
    return status;
}

crowd_t *crowd_gather(const bench_t *bench, const ucp_address_t *address)
{
    size_t count = bench->job.idle_peers;
    allow_many_descriptors();
    crowd_t *crowd = allocate(1, sizeof(*crowd) + count * sizeof(bystander_t));
    crowd->context = must_init(UCP_FEATURE_TAG);

    /* In step with the other side, so that neither runs far ahead of what the other has seen. */
    for (bystander_t *member = crowd->members; member < crowd->members + count; member++) {
        watchdog_arm();
        member->worker = must_create_worker(crowd->context);
        member->ep = must_create_ep(member->worker, address);
        ucs_status_ptr_t heard =
            ucp_tag_recv_nbx(bench->worker, NULL, 0, HELLO_TAG, UINT64_MAX, &no_parameters);
        /* A synchronous send proves the connection in both directions. */
        ucs_status_ptr_t said =
            ucp_tag_send_sync_nbx(member->ep, NULL, 0, HELLO_TAG, &no_parameters);
        must_succeed(wait_beside(bench, member->worker, said), "an idle peer's send");
        must_succeed(wait_beside(bench, member->worker, heard), "a receive from an idle peer");
    }
    return crowd;
}

void crowd_disperse(crowd_t *crowd, const bench_t *bench)
{
    for (size_t i = 0; i < bench->job.idle_peers; i++) {
        const bystander_t *member = &crowd->members[i];
        watchdog_arm();
        wait_beside(bench, member->worker, ucp_ep_close_nbx(member->ep, &no_parameters));
        ucp_worker_destroy(member->worker);
    }
    ucp_cleanup(crowd->context);
    free(crowd);
    channel_barrier(bench->channel);
}
