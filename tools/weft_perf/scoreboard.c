#include "scoreboard.h"

#include "display.h"
#include "workloads.h"

#include "common/json.h"

#include <stdio.h>

#define ROW_FORMAT "%-46s  %12s  %12s  %7s  %-15s %-7s %s\n"

static const char *rivals_title(const scoreboard_t *board)
{
    static const char *const titles[] = {[FORCED_PROTOCOLS] = "forced",
                                         [NO_IDLE_PEERS] = "alone",
                                         [NO_BACKGROUND] = "without",
                                         [TARGETS_ALONE] = ""};
    rivalry_t rivalry = board->options->rivalry;
    return rivalry == OTHER_LIBRARY ? board->rivals.name : titles[rivalry];
}

/* Such as "Weft" or "UCX, tuned". */
static text_t contender_name(const scoreboard_t *board, const row_t *row, size_t contender)
{
    if (contender == OURS)
        return text_format("%s", board->ours.name);
    const char *variant = row->setup->rivals[contender - FIRST_RIVAL].name;
    return text_format("%s%s%s", rivals_title(board), variant ? ", " : "", variant ? variant : "");
}

static text_t describe_target(const standing_t *standing)
{
    const row_t *row = &standing->row;
    const char *relation = standing_relation(standing);
    if (row->kind == NO_TARGET)
        return (text_t){0};
    if (row->kind == NO_STALL)
        return text_format("no stall");
    if (row->kind == ABSOLUTE)
        return text_format("%s %s", relation, job_format_figure(&row->job, row->goal).text);
    return text_format("%s %gx%s", relation, row->goal,
                       row->kind == TIMES_ROW_ABOVE ? " above" : "");
}

static text_t describe_median(const standing_t *standing, size_t contender)
{
    const series_t *series = &standing->series[contender];
    if (!series_is_sound(series))
        return text_format("%s     ", series_failed(series) ? "FAILED" : series->error.text);
    return job_format_figure(&standing->row.job, standing_median(standing, contender));
}

static void print_row(const scoreboard_t *board, const standing_t *standing, size_t rival)
{
    const row_t *row = &standing->row;
    const series_t *series = standing->series;
    const series_t *other =
        row->kind == TIMES_ROW_ABOVE ? standing_above(standing) : &series[rival];
    text_t ratio = text_number(standing_ratio(standing, other));
    if (ratio.text[0])
        text_append(&ratio, "x");
    text_t paths = text_format("%s | %s", series[OURS].path.text, series[rival].path.text);
    const char *variant = row->setup->rivals[rival - FIRST_RIVAL].name;
    if (variant)
        text_append(&paths, ", %s", variant);
    printf(ROW_FORMAT, row_name(row).text, describe_median(standing, OURS).text,
           describe_median(standing, rival).text, ratio.text, describe_target(standing).text,
           verdict_names[standing_verdict(standing)], paths.text);

    for (size_t i = 0; i < MAX_CONTENDERS; i++)
        if (series_failed(&series[i]))
            printf("    on %s: %s\n", contender_name(board, row, i).text, series[i].error.text);
}

static json_t *json_series(const scoreboard_t *board, const standing_t *standing, size_t contender)
{
    const series_t *series = &standing->series[contender];
    json_t *figures = json_array();
    for (unsigned i = 0; i < standing->pairs && series_is_sound(series); i++)
        json_array_append_new(figures, json_real(series->figures[i]));
    return JSON_OF({"name", json_text(contender_name(board, &standing->row, contender).text)},
                   {"path", json_text(series->path.text)}, {"error", json_text(series->error.text)},
                   {"figures", figures});
}

/* Our series comes first, and the best rival's second. */
static void print_json_row(const scoreboard_t *board, const standing_t *standing, size_t rival)
{
    const row_t *row = &standing->row;
    json_t *series = json_pack("[o, o]", json_series(board, standing, OURS),
                               json_series(board, standing, rival));
    for (size_t i = FIRST_RIVAL; i < MAX_CONTENDERS; i++)
        if (i != rival && standing->series[i].entered)
            json_array_append_new(series, json_series(board, standing, i));
    json_t *line = JSON_OF({"row", json_text(row_name(row).text)},
                           {"test", json_text(workloads[row->job.test].name)},
                           {"unit", json_text(job_unit(&row->job))},
                           {"target", json_text(describe_target(standing).text)},
                           {"verdict", json_text(verdict_names[standing_verdict(standing)])},
                           {"size", json_integer(row->job.size)}, {"series", series});
    json_print(line, JSON_ENSURE_ASCII | JSON_REAL_PRECISION(6));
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
    printf("Medians of %u pair(s) of runs on %s\n\n", options->pairs, options_cores(options).text);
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
