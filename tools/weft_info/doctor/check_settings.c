/* Settings that are valid, but seldom what was meant. The survey has reported the invalid ones. */
#include "doctor.h"

#include "../settings.h"

#include "ucp/core/paths.h"
#include "ucs/config/settings_file.h"

#include <stdlib.h>
#include <unistd.h>

enum {
    LOW_THRESHOLD = 1024
};

static const mention_t *mentions;
static size_t mention_count;
static unsigned doubts;

static void doubt(const char *name, const char *consequence, const char *fix)
{
    const mention_t *mention = deciding_mention(mentions, mention_count, name);
    find(WARNING, "settings", fix, "%s (%s) %s", name, mention ? mention->source : "default",
         consequence);
    doubts++;
}

static void check_transports(const survey_t *survey)
{
    const uct_description_t *sm = surveyed(survey, "sm"), *gpu = surveyed(survey, "cuda_copy");
    if (ruled_out_by_tls(survey, "sm"))
        doubt("UCX_TLS", "rules out shared memory, the quickest way between ranks on one host",
              "Allow sm, or unset it.");
    else if (sm && !sm->direct_types)
        doubt("UCX_TLS", "rules out cma, so large messages within a host are copied twice",
              "Allow cma, or unset it.");
    if (gpu && gpu->device_count && ruled_out_by_tls(survey, "cuda_ipc"))
        doubt("UCX_TLS", "rules out cuda_ipc, so data between this host's GPUs is staged",
              "Allow cuda_ipc, or unset it.");
}

static void check_protocols(const ucs_settings_t *settings)
{
    size_t intra = settings->rndv_thresh_intra, inter = settings->rndv_thresh_inter;
    if (ucs_min(intra, inter) < LOW_THRESHOLD)
        doubt("UCX_RNDV_THRESH", "makes even short messages wait for a round trip", "Unset it.");
    else if ((intra != UCS_SIZE_AUTO && intra > UCP_EAGER_LIMIT) ||
             (inter != UCS_SIZE_AUTO && inter > UCP_EAGER_LIMIT))
        doubt("UCX_RNDV_THRESH", "is above 4M, from where a message is a rendezvous all the same",
              "Unset it, or set at most 4M.");
    if (settings->rndv_scheme == UCS_RNDV_COPY)
        doubt("UCX_RNDV_SCHEME", "turns zero copy off", "Unset it.");
    if (!settings->cuda_ipc_cache)
        doubt("UCX_CUDA_IPC_CACHE", "has a peer's GPU memory mapped anew for each message",
              "Unset it.");
}

static void check_network(const ucs_settings_t *settings)
{
    long ports = settings->tcp_port_last - settings->tcp_port_first + 1;
    if (settings->tcp_port_first && ports < sysconf(_SC_NPROCESSORS_ONLN))
        doubt("UCX_TCP_PORT_RANGE", "has fewer ports than this host has CPUs",
              "Give it a port for each worker on the host.");
    if (settings->keepalive_ns == UCS_TIME_INF)
        doubt("UCX_KEEPALIVE_INTERVAL", "lets a job wait for ever on a host that has died",
              "Unset it.");
}

/* The survey chose its own level, so the user's is read here. */
static void check_log(void)
{
    ucs_settings_t own;
    ucs_settings_init(&own);
    ucs_settings_read_files(&own, &(ucs_settings_reader_t){.quiet = true}, NULL);
    ucs_settings_peek_environment(&own);
    if (own.log_level >= UCS_LOG_LEVEL_DEBUG)
        doubt("UCX_LOG_LEVEL", "logs enough to slow a job down", "Unset it, or set diag.");
}

void check_settings(const survey_t *survey)
{
    if (!survey->settings_valid)
        return;
    mention_count = find_mentions(&mentions);
    check_transports(survey);
    check_protocols(&survey->settings);
    check_network(&survey->settings);
    check_log();

    size_t idle = 0;
    for (size_t i = 0; i < mention_count; i++)
        idle += mentions[i].why_idle[0] != '\0';
    if (idle)
        find(NOTE, "settings", NULL,
             "names that are set to no effect: %zu; weft_info -c lists them", idle);
    else if (!doubts)
        find(FINE, "settings", NULL, "no value is doubtful");
}
