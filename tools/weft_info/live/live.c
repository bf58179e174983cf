/* --top and --requests. */
#include "live.h"

#include "ucs/clock.h"

#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

/* The others were needed to name its peers. */
static bool keep_only(json_t *processes, pid_t pid)
{
    for (size_t i = json_array_size(processes); i--;)
        if (number_of(json_array_get(processes, i), "pid") != pid)
            json_array_remove(processes, i);
    if (!json_array_size(processes))
        fprintf(stderr,
                "weft_info: process %d has no worker, or is another user's, or is in another "
                "network namespace\n",
                pid);
    return json_array_size(processes);
}

/* Draws as many lines as the terminal has. */
static void draw(const json_t *processes)
{
    char *text = NULL;
    size_t length;
    FILE *page = open_memstream(&text, &length);
    if (!page)
        return;
    print_top(page, processes);
    fclose(page);

    struct winsize window = {0};
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &window);
    unsigned rows = window.ws_row > 2 ? window.ws_row - 2 : 22;
    const char *end = text;
    while (*end && rows--)
        end = strchr(end, '\n') + 1;
    printf("\033[H\033[J%.*s%s", (int)(end - text), text,
           *end ? "There is more; try --pid, or a pipe.\n" : "");
    fflush(stdout);
    free(text);
}

static void print(const options_t *options, json_t *processes)
{
    if (options->json)
        add_report("processes", json_incref(processes));
    else if (options->prometheus)
        print_metrics(processes);
    if (options->json || options->prometheus)
        return;
    if (options->top)
        print_top(stdout, processes);
    if (options->requests)
        print_requests(stdout, processes);
}

bool report_live(const options_t *options)
{
    bool refreshes =
        !options->json && !options->prometheus && !options->requests && isatty(STDOUT_FILENO);
    struct timespec interval = ucs_timespec(options->interval_ns);
    surveys_t earlier = surveys_take(options->answer_timeout_ns);
    bool found;
    do {
        if (earlier.count || refreshes)
            nanosleep(&interval, NULL);
        surveys_t now = surveys_take(options->answer_timeout_ns);
        json_auto_t *processes = live_report(&earlier, &now, options->requests);
        surveys_free(&earlier);
        earlier = now;
        found = !options->pid || keep_only(processes, options->pid);
        if (found && refreshes)
            draw(processes);
        else if (found)
            print(options, processes);
    } while (found && refreshes && !ferror(stdout));
    surveys_free(&earlier);
    return found;
}
