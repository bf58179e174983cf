#include "ucs/sys/thread.h"

#include "ucs/sys/fd.h"

#include <errno.h>
#include <signal.h>

int ucs_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument)
{
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    int error = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (!error)
        pthread_setname_np(*thread, name);
    return error == EAGAIN ? UCS_ETHREADS : error;
}
