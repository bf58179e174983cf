#include "contest.h"

#include "display.h"
#include "runner.h"

/* In seconds. */
typedef struct {
    double warm_up;
    double turn;   /* for which a contender keeps the cores */
    double figure; /* of turns that go into one figure */
} pace_t;

static const pace_t thorough = {WARM_UP_SECONDS, 0.02, 0.12};
static const pace_t bulky = {0.02, 0.02, 0.04};
static const pace_t brief = {0.01, 0.005, 0};

void contest_prepare(contest_t *contest, const options_t *options, const setup_t *setup)
{
    contest->options = options;
    contest->pairs[OURS] = (pair_t){.options = options, .settings = {setup->everyone, setup->ours}};
    for (size_t i = 0; i < MAX_RIVALS; i++)
        contest->pairs[FIRST_RIVAL + i] = (pair_t){
            .options = options,
            .library_folder = options->baseline_folder,
            .settings = {setup->everyone, setup->rivals[i].settings},
        };
    for (size_t i = 0; i < MAX_CONTENDERS; i++) {
        contest->pairs[i].network = setup->network.count ? setup->network : options->network;
        contest->pairs[i].unpinned = setup->unpinned || options->unpinned;
    }
}

static job_t job_for(const contest_t *contest, const standing_t *standing, size_t contender)
{
    job_t job = standing->row.job;
    if (contender != OURS && contest->options->rivalry == NO_IDLE_PEERS)
        job.idle_peers = 0;
    return job;
}

/* The order alternates, so that a drift in the machine's speed favours nobody. */
static size_t whose_turn(unsigned lap, size_t place)
{
    return lap % 2 ? MAX_CONTENDERS - 1 - place : place;
}

static void record_stall(series_t *series)
{
    series->error = text_format(STALLS);
}

/* Returns whether the contender goes on. One that has stalled is closed, and keeps its processes.
 */
static bool survives(pair_t *pair, series_t *series, bool succeeded)
{
    if (succeeded && !pair->result.stalled)
        return true;
    if (succeeded && pair_close(pair))
        record_stall(series);
    else
        series->error = pair->leader.error;
    return false;
}

static void measure_figure(contest_t *contest, standing_t *standing, unsigned index, pace_t pace)
{
    const job_t *job = &standing->row.job;
    result_t totals[MAX_CONTENDERS] = {0};
    bool wants_more = true;
    for (unsigned lap = index; wants_more; lap++) {
        wants_more = false;
        for (size_t place = 0; place < MAX_CONTENDERS; place++) {
            size_t i = whose_turn(lap, place);
            pair_t *pair = &contest->pairs[i];
            series_t *series = &standing->series[i];
            if (!series_is_sound(series) || totals[i].elapsed > pace.figure)
                continue;
            if (!survives(pair, series, pair_time(pair, pace.turn)))
                continue;
            totals[i].elapsed += pair->result.elapsed;
            totals[i].waited += pair->result.waited;
            totals[i].messages += pair->result.messages;
            series->figures[index] = job_figure(job, &totals[i]);
            wants_more |= !job->messages && totals[i].elapsed <= pace.figure;
        }
    }
}

static void measure_startups(contest_t *contest, standing_t *standing, unsigned index)
{
    for (size_t place = 0; place < MAX_CONTENDERS; place++) {
        size_t i = whose_turn(index, place);
        pair_t *pair = &contest->pairs[i];
        series_t *series = &standing->series[i];
        job_t job = job_for(contest, standing, i);
        if (!series_is_sound(series))
            continue;
        if (pair_run(pair, &job)) {
            series->figures[index] = job_figure(&job, &pair->result);
            series->path = pair->result.path;
        } else {
            series->error = pair->leader.error;
        }
    }
}

void contest_run(contest_t *contest, standing_t *standing, unsigned first, unsigned end)
{
    display_stage(
        text_format("pair %u of %u: %s ", first + 1, standing->pairs, standing->row.setup->name));
    if (standing->row.job.test == STARTUP) {
        for (unsigned index = first; index < end; index++)
            measure_startups(contest, standing, index);
        return;
    }

    pace_t pace = contest->options->brief ? brief : row_is_bulky(&standing->row) ? bulky : thorough;
    series_t *series = standing->series;
    for (size_t i = 0; i < MAX_CONTENDERS; i++) {
        job_t job = job_for(contest, standing, i);
        pair_t *pair = &contest->pairs[i];
        if (series_is_sound(&series[i]))
            survives(pair, &series[i], pair_open(pair, &job, pace.warm_up));
    }
    for (unsigned index = first; index < end; index++)
        measure_figure(contest, standing, index, pace);
    for (size_t i = 0; i < MAX_CONTENDERS; i++) {
        pair_t *pair = &contest->pairs[i];
        if (!series_is_sound(&series[i]))
            continue;
        if (!pair_close(pair))
            series[i].error = pair->leader.error;
        else if (pair->result.stalled)
            record_stall(&series[i]);
        else
            series[i].path = pair->result.path;
    }
}

void contest_stop(contest_t *contest, standing_t *last)
{
    for (size_t i = 0; i < MAX_CONTENDERS; i++)
        if (!pair_stop(&contest->pairs[i]))
            last->series[i].error = contest->pairs[i].leader.error;
}
