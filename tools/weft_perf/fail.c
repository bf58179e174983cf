#include "fail.h"

#include "display.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static channel_t witness = {.fd = -1};
static bool print_reason = true;

void fail_report_to(const channel_t *channel, bool also_print)
{
    witness = *channel;
    print_reason = also_print;
}

void fail(const char *format, ...)
{
    /* Never unlocked: the first thread to fail gives the reason. */
    static pthread_mutex_t failing = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&failing);

    text_t reason = {0};
    va_list args;
    va_start(args, format);
    vsnprintf(reason.text, sizeof(reason.text), format, args);
    va_end(args);

    if (print_reason) {
        display_clear_progress();
        fprintf(stderr, "weft_perf: %s\n", reason.text);
    }
    if (witness.fd >= 0)
        channel_send_failure(&witness, &reason);
    /* No destructors: the library may be stuck, or running on another thread. */
    _exit(EXIT_FAILURE);
}
