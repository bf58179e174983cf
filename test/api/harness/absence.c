#include "absence.h"
#include "harness.h"

#include <dlfcn.h>

void idle_await(ucs_status_ptr_t operation)
{
    IDLE_UNTIL(!is_pending(operation));
    AWAIT(operation);
}

weft_background_t background(void)
{
    __typeof__(weft_worker_background) *query = dlsym(RTLD_DEFAULT, "weft_worker_background");
    CHECK(query != NULL);
    weft_background_t report;
    query(me.worker, &report);
    return report;
}

void in_each_thread_mode(void (*steps)(void))
{
    for (ucs_thread_mode_t mode = 0; mode < UCS_THREAD_MODE_LAST; mode++) {
        replace_worker(&(ucp_worker_params_t){.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                              .thread_mode = mode});
        connect_all();
        steps();
        BARRIER();
        close_all();
        BARRIER();
    }
}
