#include "ucs/sys/exit.h"

#include "ucs/clock.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

/* A thread may be inside the CUDA driver, behind a kernel that never ends. */
#define PATIENCE UCS_SECOND

static atomic_bool begun;
static atomic_uint holders;

/* Each side raises its flag and then looks, so at least one of them sees the other. */
static void await_holders(void)
{
    if (atomic_exchange(&begun, true))
        return;
    for (uint64_t deadline = ucs_after(PATIENCE); holders && ucs_now() < deadline;)
        usleep(100);
}

static void forget_in_child(void)
{
    begun = false;
    holders = 0;
}

void ucs_exit_watch(void)
{
    pthread_atfork(NULL, NULL, forget_in_child);
    atexit(await_holders);
}

bool ucs_exit_hold(void)
{
    holders++;
    if (!begun)
        return true;
    holders--;
    return false;
}

void ucs_exit_release(void)
{
    holders--;
}

bool ucs_exit_has_begun(void)
{
    return begun;
}
