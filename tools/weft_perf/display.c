#include "display.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define ERASE_LINE "\r\033[K"
#define NAME_WIDTH 42

static text_t current_stage;
static bool progress_shown;

void display_stage(text_t stage)
{
    current_stage = stage;
}

void display_progress(const job_t *job, double fraction)
{
    static const char full_bar[] = "####################";
    struct winsize terminal;
    if (ioctl(STDERR_FILENO, TIOCGWINSZ, &terminal) != 0)
        return;

    int width = (int)sizeof(full_bar) - 1;
    text_t line = text_format("[%-*.*s] %s%s", width, (int)(fraction * width), full_bar,
                              current_stage.text, job_name(job).text);
    /* A line that wrapped could not be erased. */
    fprintf(stderr, ERASE_LINE "%.*s", terminal.ws_col ? terminal.ws_col - 1 : 79, line.text);
    progress_shown = true;
}

void display_clear_progress(void)
{
    if (progress_shown)
        fputs(ERASE_LINE, stderr);
    progress_shown = false;
}

void display_library(const library_t *library)
{
    printf("%s %s from %s\n", library->name, library->version, library->folder);
}

void display_heading(void)
{
    printf("\n%-*s  %8s       %10s  %s\n", NAME_WIDTH, "test", "result", "messages", "path");
}

void display_result(const job_t *job, const result_t *result)
{
    display_clear_progress();
    if (result->stalled) {
        printf("%-*s  %8s\n", NAME_WIDTH, job_name(job).text, STALLS);
        return;
    }
    printf("%-*s  %13s  %10" PRIu64 "  %s\n", NAME_WIDTH, job_name(job).text,
           job_format_figure(job, job_figure(job, result)).text, result->messages,
           result->path.text);
}

void display_failure(const job_t *job, const text_t *reason)
{
    display_clear_progress();
    printf("%-*s  FAILED: %s\n", NAME_WIDTH, job_name(job).text, reason->text);
}
