/* Starts the library as a job would. Whatever it complains of is a finding, in its own words. */
#include "children.h"
#include "doctor.h"

#include "ucp/context/config.h"
#include "ucp/context/context.h"

#include <stdlib.h>

static bool look_around(void *state, unsigned rank)
{
    survey_t *survey = state;
    ucp_config_t *config;
    /* The complaints must get through, whatever the user has silenced. */
    setenv("UCX_LOG_LEVEL", "warn", 1);
    setenv("UCX_WARN_UNUSED_ENV_VARS", "y", 1);
    if (ucp_config_read(NULL, NULL, &config) != UCS_OK)
        return false;
    survey->settings = *ucp_config_settings(config);
    survey->settings_valid = true;

    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
    ucp_context_h context;
    if (ucp_init(&params, config, &context) != UCS_OK)
        return false;
    while (uct_context_describe(&context->uct, survey->transport_count,
                                &survey->transports[survey->transport_count]))
        survey->transport_count++;
    return true;
}

static const char *after(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) ? NULL : text + strlen(prefix);
}

void take_survey(survey_t *survey, uint64_t timeout_ns)
{
    static const char fix[] = "Correct or remove that setting. weft_info -f says what each takes.";
    outcome_t outcome;
    ucs_settings_init(&survey->settings);
    bool passed = run_children(1, look_around, survey, sizeof(*survey), timeout_ns, &outcome);

    bool explained = false;
    char *log = outcome.log;
    for (const char *message; (message = next_message(&log));) {
        const char *error = after(message, "error: "), *warning = after(message, "warning: ");
        if (error || warning)
            find(error ? FAILURE : WARNING, "settings", fix, "%s", error ?: warning);
        explained |= error != NULL;
    }
    if (!passed && (outcome.trouble[0] || !explained))
        find(FAILURE, "start", "Look at dmesg for a driver in trouble, and at ulimit -a.",
             "the library could not start: %s", outcome.trouble[0] ? outcome.trouble : "it failed");
}
