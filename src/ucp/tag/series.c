#include "ucp/tag/series.h"

#include "ucp/tag/tag.h"
#include "ucp/transfer/transfer.h"

enum {
    UNKNOWN,
    UNCHANGED,
    REWRITTEN
};

/* A trial's phases, in order. The challenger is first warmed up, as it needs other lines cached. */
enum {
    RESTING,
    TIMING_INCUMBENT,
    WARMING_CHALLENGER,
    TIMING_CHALLENGER,
    PHASES
};

/* In sends. */
enum {
    WARM_UP = 2,
    TIMED = 8,
    WINDOW_MAX = 1024, /* that an application is expected to have in flight */
};

/* In multiples of the sends that a trial has timed, which may be a whole window. */
enum {
    REST_MIN = 4,
    REST_MAX = 512
};

/* A wrong guess costs only time, so two words will do. */
static uint64_t sample_of(const ucp_data_t *data)
{
    const char *bytes = data->buffer;
    return ucs_mix(ucp_read_word(bytes + data->length / 3)) ^
           ucp_read_word(bytes + data->length / 3 * 2);
}

static void follow(ucp_series_t *series, const ucp_data_t *data)
{
    if (data->length != series->length || series->unseen++ > WINDOW_MAX) {
        *series = (ucp_series_t){data->length, data->buffer, .sample = sample_of(data)};
    } else if (data->buffer == series->watched) {
        uint64_t sample = sample_of(data);
        uint8_t contents = sample == series->sample ? UNCHANGED : REWRITTEN;
        if (contents != series->contents)
            series->trial = (ucp_series_trial_t){.rest = WARM_UP};
        series->contents = contents;
        series->sample = sample;
        series->unseen = 0;
    }
}

/* A phase lasts until its sends have ended, or posting them would be all that it times. */
static bool phase_is_over(const ucp_series_trial_t *trial, const ucp_peer_t *peer)
{
    unsigned least = trial->phase == RESTING              ? trial->rest
                     : trial->phase == WARMING_CHALLENGER ? WARM_UP
                                                          : TIMED;
    bool is_quiet = !peer->bulk->sending && ucs_list_empty(&peer->link->queue);
    return trial->sends >= least + (is_quiet ? 0 : WINDOW_MAX);
}

/* The other way must be clearly quicker, so that an application's own jitter does not choose it. */
static void judge(ucp_series_trial_t *trial, uint64_t challenger_ns)
{
    bool was_other = trial->prefers_other;
    uint64_t other_ns = was_other ? trial->incumbent_ns : challenger_ns;
    uint64_t usual_ns = was_other ? challenger_ns : trial->incumbent_ns;
    trial->prefers_other = other_ns < usual_ns - usual_ns / 16;
    unsigned rest = trial->prefers_other == was_other ? 4 * trial->rest : 0;
    trial->rest = ucs_min(ucs_max(rest, REST_MIN * trial->sends), REST_MAX * trial->sends);
}

static void next_phase(ucp_series_trial_t *trial)
{
    uint64_t now = ucs_now(), each_ns = (now - trial->since) / trial->sends;
    if (trial->phase == TIMING_INCUMBENT)
        trial->incumbent_ns = each_ns;
    else if (trial->phase == TIMING_CHALLENGER)
        judge(trial, each_ns);
    trial->phase = (trial->phase + 1) % PHASES;
    trial->sends = 0;
    trial->since = now;
}

static bool has_choice(const ucp_peer_t *peer)
{
    const ucs_settings_t *settings = ucp_worker_settings(peer->worker);
    return peer->link->iface->ops.lane.rivals_copier && settings->rndv_scheme == UCS_RNDV_AUTO &&
           settings->rndv_thresh_intra == UCS_SIZE_AUTO &&
           peer->paths.direct[UCS_MEMORY_TYPE_HOST] >= 0 && !peer->paths.direct_has_failed;
}

bool ucp_series_goes_other_way(ucp_peer_t *peer, const ucp_data_t *data)
{
    if (!has_choice(peer))
        return false;
    ucp_series_t *series = &peer->tag->series;
    follow(series, data);
    bool is_eager = data->length < peer->paths.eager_below[UCS_MEMORY_TYPE_HOST];
    if (series->contents != (is_eager ? UNCHANGED : REWRITTEN))
        return false;
    ucp_series_trial_t *trial = &series->trial;
    if (phase_is_over(trial, peer))
        next_phase(trial);
    trial->sends++;
    return trial->prefers_other != (trial->phase >= WARMING_CHALLENGER);
}
