#include "ucp/tag/repeats.h"

#include "ucp/tag/tag.h"
#include "ucp/transfer/transfer.h"

/* A trial's phases, in order. The other way is first warmed up, as it needs other lines cached. */
enum {
    RESTING,
    TIMING_USUAL,
    WARMING_OTHER,
    TIMING_OTHER,
    PHASES
};

/* In sends. */
enum {
    WARM_UP = 2,
    TIMED = 8,
    REST_MIN = 32,
    REST_MAX = 4096,
    OVERRUN_MAX = 1024,
};

/* A wrong guess costs only time, so two words will do. */
static uint64_t fingerprint_of(const ucp_data_t *data)
{
    const char *bytes = data->buffer;
    uint64_t sample = ucs_mix(ucp_read_word(bytes + data->length / 3) ^ data->length);
    return ucs_mix(sample ^ ucp_read_word(bytes + data->length / 3 * 2)) ^ (uintptr_t)bytes;
}

static bool is_repeat(ucp_repeats_t *repeats, const ucp_data_t *data)
{
    uint64_t fingerprint = fingerprint_of(data), *known = repeats->fingerprints;
    if (fingerprint == known[0])
        return true;
    bool was_known = fingerprint == known[1];
    known[1] = known[0];
    known[0] = fingerprint;
    return was_known;
}

static bool has_choice(ucp_peer_t *peer)
{
    const ucs_settings_t *settings = ucp_worker_settings(peer->worker);
    return peer->link->iface->ops.lane.rivals_copier && settings->rndv_scheme == UCS_RNDV_AUTO &&
           settings->rndv_thresh_intra == UCS_SIZE_AUTO &&
           peer->paths.direct[UCS_MEMORY_TYPE_HOST] >= 0 && !peer->paths.direct_has_failed;
}

/* A phase lasts until its sends have ended, or posting them would be all that it times. */
static bool phase_is_over(const ucp_peer_t *peer, const ucp_repeats_t *repeats)
{
    unsigned least = repeats->run.phase == RESTING         ? repeats->run.rest ?: WARM_UP
                     : repeats->run.phase == WARMING_OTHER ? WARM_UP
                                                           : TIMED;
    bool is_quiet = !peer->worker->bulk->sending && ucs_list_empty(&peer->link->queue);
    return repeats->run.sends >= least + (is_quiet ? 0 : OVERRUN_MAX);
}

/* An eager send waits for nobody, so a rendezvous must be clearly quicker. */
static void judge(ucp_repeats_t *repeats, uint64_t other_ns)
{
    bool was_direct = repeats->run.prefers_direct;
    uint64_t direct_ns = was_direct ? repeats->run.usual_ns : other_ns;
    uint64_t eager_ns = was_direct ? other_ns : repeats->run.usual_ns;
    repeats->run.prefers_direct = direct_ns < eager_ns - eager_ns / 8;
    unsigned rest = repeats->run.prefers_direct == was_direct ? 4 * repeats->run.rest : 0;
    repeats->run.rest = ucs_min(ucs_max(rest, REST_MIN), REST_MAX);
}

static void next_phase(ucp_repeats_t *repeats)
{
    uint64_t now = ucs_now(), each_ns = (now - repeats->run.since) / repeats->run.sends;
    if (repeats->run.phase == TIMING_USUAL)
        repeats->run.usual_ns = each_ns;
    else if (repeats->run.phase == TIMING_OTHER)
        judge(repeats, each_ns);
    repeats->run.phase = (repeats->run.phase + 1) % PHASES;
    repeats->run.sends = 0;
    repeats->run.since = now;
}

bool ucp_repeats_choose_direct(ucp_peer_t *peer, const ucp_data_t *data)
{
    ucp_repeats_t *repeats = &peer->tag->repeats;
    if (!has_choice(peer))
        return false;
    if (!is_repeat(repeats, data)) {
        memset(&repeats->run, 0, sizeof(repeats->run));
        return false;
    }
    if (phase_is_over(peer, repeats))
        next_phase(repeats);
    repeats->run.sends++;
    return repeats->run.prefers_direct != (repeats->run.phase >= WARMING_OTHER);
}
