/* Running the checks, and printing what they found. */
#include "doctor.h"

#include "../json.h"
#include "../reports.h"

#include <stdarg.h>

static const char *const severity_names[] = {
    [FINE] = "ok", [NOTE] = "note", [WARNING] = "warning", [FAILURE] = "failure"};

static bool in_json;
static unsigned counts[countof(severity_names)];

void find(severity_t severity, const char *check, const char *fix, const char *format, ...)
{
    char raw[2048], text[sizeof(raw)], remedy[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(raw, sizeof(raw), format, arguments);
    va_end(arguments);
    ucs_escape(raw, text, sizeof(text));
    ucs_escape(fix ?: "", remedy, sizeof(remedy));

    counts[severity]++;
    if (in_json) {
        json_begin_object(NULL);
        json_string("check", check);
        json_string("severity", severity_names[severity]);
        json_string("text", text);
        json_string("fix", fix ? remedy : NULL);
        json_end_object();
        return;
    }
    printf("%-8s %-13s %s\n", severity_names[severity], check, text);
    if (fix)
        printf("%22s Fix: %s\n", "", remedy);
}

const uct_description_t *surveyed(const survey_t *survey, const char *transport)
{
    for (unsigned id = 0; id < survey->transport_count; id++)
        if (!strcmp(survey->transports[id].transport->name, transport))
            return &survey->transports[id];
    return NULL;
}

bool ruled_out_by_tls(const survey_t *survey, const char *transport)
{
    const uct_description_t *found = surveyed(survey, transport);
    return found && !found->device_count && strstr(found->why_not, "UCX_TLS");
}

bool report_health(const options_t *options)
{
    in_json = options->json;
    if (in_json) {
        json_begin_object("doctor");
        json_begin_array("findings");
    }
    static survey_t survey;
    take_survey(&survey, options->timeout_ns);
    try_transports(&survey, options->timeout_ns);
    check_settings(&survey);
    check_process(&survey);
    check_rdma(&survey);
    check_gpus(&survey);

    unsigned failures = counts[FAILURE], warnings = counts[WARNING];
    bool healthy = !failures && !(options->strict && warnings);
    if (in_json) {
        json_end_array();
        json_number("failures", failures);
        json_number("warnings", warnings);
        json_bool("healthy", healthy);
        json_end_object();
    } else {
        printf("\n%s: %u failure%s, %u warning%s\n", healthy ? "Healthy" : "Not healthy", failures,
               failures == 1 ? "" : "s", warnings, warnings == 1 ? "" : "s");
    }
    return healthy;
}
