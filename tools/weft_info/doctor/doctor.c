/* Running the checks, and printing what they found. */
#include "doctor.h"

#include "../reports.h"

#include <stdarg.h>

static const char *const severity_names[] = {
    [FINE] = "ok", [NOTE] = "note", [WARNING] = "warning", [FAILURE] = "failure"};

static json_t *findings; /* null unless --json is given */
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
    if (findings) {
        json_array_append_new(findings, JSON_OF({"check", json_text(check)},
                                                {"severity", json_text(severity_names[severity])},
                                                {"text", json_text(text)},
                                                {"fix", json_text(fix ? remedy : NULL)}));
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
    findings = options->json ? json_array() : NULL;
    static survey_t survey;
    take_survey(&survey, options->timeout_ns);
    try_transports(&survey, options->timeout_ns);
    try_background(&survey, options->timeout_ns);
    check_settings(&survey);
    check_process(&survey);
    check_rdma(&survey);
    check_gpus(&survey);

    unsigned failures = counts[FAILURE], warnings = counts[WARNING];
    bool healthy = !failures && !(options->strict && warnings);
    if (findings) {
        add_report("doctor", JSON_OF({"findings", findings}, {"failures", json_integer(failures)},
                                     {"warnings", json_integer(warnings)},
                                     {"healthy", json_boolean(healthy)}));
    } else {
        printf("\n%s: %u failure%s, %u warning%s\n", healthy ? "Healthy" : "Not healthy", failures,
               failures == 1 ? "" : "s", warnings, warnings == 1 ? "" : "s");
    }
    return healthy;
}
