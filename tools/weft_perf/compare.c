#include "compare.h"

#include "contest.h"
#include "fail.h"
#include "gpu.h"
#include "scoreboard.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The loader silently skips what it cannot use, so ask a process what it really got. */
static library_t probe_baseline(const options_t *options)
{
    const char *given = options->baseline_folder;
    char folder[PATH_MAX];
    if (!realpath(given, folder))
        fail("--compare %s: %s", given, strerror(errno));

    pair_t pair = {.options = options, .library_folder = given};
    if (!pair_start(&pair) || !pair_stop(&pair))
        fail("cannot run on the library in %s: %s", given, pair.leader.error.text);
    if (strcmp(pair.library.folder, folder) != 0)
        fail("--compare %s: no libucp.so.0 was loaded from there; give UCX's lib folder", given);
    return pair.library;
}

/* What some rows need, and a host may lack. */
typedef struct {
    const char *rows;
    bool (*is_needed)(const row_t *row);
    const char *(*why_unavailable)(void);
} need_t;

static const need_t needs[] = {{"GPU", row_needs_gpu, gpu_unavailable},
                               {"link", row_needs_network, network_unavailable}};

/* Returns how many rows are left. */
static size_t drop_rows_that_lack(const need_t *need, const options_t *options, row_t *rows,
                                  size_t count)
{
    const char *reason = NULL;
    size_t kept = 0;
    bool asked = false;
    for (size_t i = 0; i < count; i++) {
        bool is_needed = need->is_needed(&rows[i]);
        if (is_needed && !asked)
            reason = need->why_unavailable();
        asked |= is_needed;
        if (!is_needed || !reason)
            rows[kept++] = rows[i];
    }
    if (reason && kept == 0)
        fail("%s", reason);
    if (reason)
        fprintf(options->json ? stderr : stdout, "Leaving out the %s rows: %s\n", need->rows,
                reason);
    return kept;
}

static void enter(standing_t *standing, const row_t *row, const scoreboard_t *board)
{
    *standing = (standing_t){.row = *row,
                             .higher_is_better = job_higher_is_better(&row->job),
                             .pairs = board->options->pairs};
    for (size_t i = 0; i < MAX_CONTENDERS; i++)
        if (i == OURS || row_has_rival(row, i - FIRST_RIVAL, board->options))
            standing_enter(standing, i);

    /* The table's targets hold only for Weft beside UCX. */
    if (board->options->rivalry == OTHER_LIBRARY &&
        (strcmp(board->ours.name, "Weft") != 0 || strcmp(board->rivals.name, "UCX") != 0))
        standing->row.kind = NO_TARGET;
}

/* The best of several rivals may owe that to luck, so a cliff counts only if it shows again. */
static void run_rematch(contest_t *contest, standing_t *standing)
{
    size_t winner = standing_best_rival(standing);
    for (size_t i = FIRST_RIVAL; i < MAX_CONTENDERS; i++)
        standing->series[i].entered &= i == winner || series_failed(&standing->series[i]);
    contest_run(contest, standing, 0, standing->pairs);
}

static void run_in_one_context(contest_t *contest, standing_t *first, standing_t *end,
                               scoreboard_t *board)
{
    for (standing_t *standing = first; standing < end; standing++) {
        contest_run(contest, standing, 0, standing->pairs);
        if (board->options->rivalry == FORCED_PROTOCOLS && standing_verdict(standing) == MISSED)
            run_rematch(contest, standing);
        if (standing + 1 == end)
            contest_stop(contest, standing);
        scoreboard_add(board, standing);
    }
}

/* Each pair of figures comes from new processes, as where their memory lies matters too. */
static void run_thoroughly(contest_t *contest, standing_t *first, standing_t *end,
                           scoreboard_t *board)
{
    for (unsigned pair = 0; pair < first->pairs; pair++) {
        for (standing_t *standing = first; standing < end; standing++)
            contest_run(contest, standing, pair, pair + 1);
        contest_stop(contest, end - 1);
    }
    for (standing_t *standing = first; standing < end; standing++)
        scoreboard_add(board, standing);
}

bool compare(const options_t *options)
{
    static row_t rows[MAX_ROWS];
    size_t count = targets_select(options, rows);
    if (count == 0 && options->only)
        fail("no row's name contains '%s'; names are like 'sm tag_lat 8 B'", options->only);
    if (count == 0)
        fail("there is only one protocol for messages of that size");
    for (size_t i = 0; i < countof(needs); i++)
        count = drop_rows_that_lack(&needs[i], options, rows, count);

    scoreboard_t board = {.options = options, .ours = library_loaded()};
    board.rivals = options->baseline_folder ? probe_baseline(options) : board.ours;
    standing_t *standings = allocate(count, sizeof(*standings));
    for (size_t i = 0; i < count; i++)
        enter(&standings[i], &rows[i], &board);

    scoreboard_begin(&board);
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && rows[end].setup == rows[first].setup)
            end++;
        contest_t contest;
        contest_prepare(&contest, options, rows[first].setup);
        if (options->brief || row_is_bulky(&rows[first]))
            run_in_one_context(&contest, standings + first, standings + end, &board);
        else
            run_thoroughly(&contest, standings + first, standings + end, &board);
    }
    scoreboard_end(&board);
    for (size_t i = 0; i < count; i++)
        standing_destroy(&standings[i]);
    free(standings);
    return board.failed == 0;
}
