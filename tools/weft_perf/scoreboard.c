#include "scoreboard.h"

#include "display.h"
#include "workloads.h"

#include <inttypes.h>
#include <stdio.h>

#define ROW_FORMAT "%-36s  %12s  %12s  %7s  %-15s %-7s %s\n"

static const char *const verdict_names[] = {[UNJUDGED] = "", [MET] = "met", [MISSED] = "MISSED"};

static const char *rivals_title(const scoreboard_t *board)
{
    if (board->options->rivalry == OTHER_LIBRARY)
        return board->rivals.name;
    return board->options->rivalry == FORCED_PROTOCOLS ? "forced" : "alone";
}

/* Such as "Weft" or "UCX, tuned". */
static text_t contender_name(const scoreboard_t *board, const row_t *row, size_t contender)
{
    if (contender == OURS)
        return text_format("%s", board->ours.name);
    const char *variant = row->setup->rivals[contender - FIRST_RIVAL].name;
    return text_format("%s%s%s", rivals_title(board), variant ? ", " : "", variant ? variant : "");
}

static text_t describe_target(const row_t *row)
{
    const char *relation = job_higher_is_better(&row->job) ? ">=" : "<=";
    if (row->kind == NO_TARGET)
        return (text_t){0};
    if (row->kind == ABSOLUTE)
        return text_format("%s %s", relation, job_format_figure(&row->job, row->goal).text);
    return text_format("%s %gx%s", relation, row->goal,
                       row->kind == TIMES_ROW_ABOVE ? " above" : "");
}

static text_t describe_median(const standing_t *standing, size_t contender)
{
    if (series_failed(&standing->series[contender]))
        return text_format("FAILED     ");
    return job_format_figure(&standing->row.job, standing_median(standing, contender));
}

/* At least three significant digits, and never an exponent. */
static text_t describe_ratio(double ratio)
{
    int decimals = 0;
    for (double limit = 99.95; ratio < limit && decimals < 9; decimals++)
        limit /= 10;
    return text_format("%.*fx", decimals, ratio);
}

static void print_row(const scoreboard_t *board, const standing_t *standing, size_t rival)
{
    const row_t *row = &standing->row;
    const series_t *series = standing->series;
    text_t ratio = {0};
    if (!series_failed(&series[OURS]) && !series_failed(&series[rival]))
        ratio = describe_ratio(standing_ratio(standing, &series[rival]));
    text_t paths = text_format("%s | %s", series[OURS].path.text, series[rival].path.text);
    const char *variant = row->setup->rivals[rival - FIRST_RIVAL].name;
    if (variant)
        text_append(&paths, ", %s", variant);
    printf(ROW_FORMAT, row_name(row).text, describe_median(standing, OURS).text,
           describe_median(standing, rival).text, ratio.text, describe_target(row).text,
           verdict_names[standing_verdict(standing)], paths.text);

    for (size_t i = 0; i < MAX_CONTENDERS; i++)
        if (series_failed(&series[i]))
            printf("    on %s: %s\n", contender_name(board, row, i).text, series[i].error.text);
}

static void print_json_text(const char *key, const char *text)
{
    printf("\"%s\": \"", key);
    for (const unsigned char *next = (const unsigned char *)text; *next; next++)
        printf(*next < ' ' || *next > '~' || *next == '"' || *next == '\\' ? "\\u%04x" : "%c",
               *next);
    printf("\", ");
}

static void print_json_series(const scoreboard_t *board, const standing_t *standing,
                              size_t contender)
{
    const series_t *series = &standing->series[contender];
    printf("%s{", contender == OURS ? "" : ", ");
    print_json_text("name", contender_name(board, &standing->row, contender).text);
    print_json_text("path", series->path.text);
    print_json_text("error", series->error.text);
    printf("\"figures\": [");
    for (unsigned i = 0; i < standing->pairs && !series_failed(series); i++)
        printf("%s%.6g", i ? ", " : "", series->figures[i]);
    printf("]}");
}

/* Our series comes first, and the best rival's second. */
static void print_json_row(const scoreboard_t *board, const standing_t *standing, size_t rival)
{
    const row_t *row = &standing->row;
    printf("{");
    print_json_text("row", row_name(row).text);
    print_json_text("test", workloads[row->job.test].name);
    print_json_text("unit", job_unit(&row->job));
    print_json_text("target", describe_target(row).text);
    print_json_text("verdict", verdict_names[standing_verdict(standing)]);
    printf("\"size\": %" PRIu64 ", \"series\": [", row->job.size);
    print_json_series(board, standing, OURS);
    print_json_series(board, standing, rival);
    for (size_t i = FIRST_RIVAL; i < MAX_CONTENDERS; i++)
        if (i != rival && standing->series[i].entered)
            print_json_series(board, standing, i);
    printf("]}\n");
}

void scoreboard_begin(const scoreboard_t *board)
{
    const options_t *options = board->options;
    if (options->json)
        return;
    display_library(&board->ours);
    if (options->rivalry == OTHER_LIBRARY) {
        printf("beside ");
        display_library(&board->rivals);
    }
    printf("Medians of %u pair(s) of runs on cores %d and %d\n\n", options->pairs,
           options->cores[LEADER], options->cores[FOLLOWER]);
    printf(ROW_FORMAT, "row", text_format("%s     ", board->ours.name).text,
           text_format("%s     ", rivals_title(board)).text, "ratio", "target", "", "paths");
}

void scoreboard_add(scoreboard_t *board, const standing_t *standing)
{
    size_t rival = standing_best_rival(standing);
    board->met += standing_verdict(standing) == MET;
    board->missed += standing_verdict(standing) == MISSED;
    board->failed +=
        series_failed(&standing->series[OURS]) || series_failed(&standing->series[rival]);
    display_clear_progress();
    (board->options->json ? print_json_row : print_row)(board, standing, rival);
}

void scoreboard_end(const scoreboard_t *board)
{
    if (!board->options->json)
        printf("\n%u met, %u missed, %u failed\n", board->met, board->missed, board->failed);
}
