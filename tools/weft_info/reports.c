/* The reports about this build, this host and this environment. */
#include "reports.h"

#include "ucs/settings_names.h"

#include <weft/weft.h>

#include <dlfcn.h>
#include <stdlib.h>

static bool fail(const char *what, ucs_status_t status)
{
    fprintf(stderr, "weft_info: cannot %s: %s\n", what, ucs_status_string(status));
    return false;
}

bool report_version(void)
{
    printf("Weft %s, implementing UCP %s\n", weft_version(), ucp_get_version_string());

    /* The loader may have picked another copy than the one beside this program. */
    Dl_info library;
    char *path = dladdr(weft_version(), &library) ? realpath(library.dli_fname, NULL) : NULL;
    printf("Library:  %s\n", path ? path : "unknown");
    free(path);

    printf("Build:    %s\n", WEFT_BUILD);
    printf("Built in: %s\n", WEFT_BUILT_IN);
    printf("Left out: %s\n", WEFT_LEFT_OUT);
    return true;
}

bool report_transports(void)
{
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
    ucp_context_h context;
    ucs_status_t status = ucp_init(&params, NULL, &context);
    if (status != UCS_OK)
        return fail("create a context", status);
    weft_context_print_transports(context, stdout);
    ucp_cleanup(context);
    return true;
}

/* As comments, so that the whole output is a valid settings file. */
static void print_idle_variables(void)
{
    const char *heading = "\n# Also in the environment:\n";
    ucs_setting_verdict_t verdict;
    for (size_t position = 0; ucs_setting_judge_next_variable(&position, &verdict);) {
        if (verdict.kind == UCS_SETTING_ACTIVE)
            continue;

        char name[UCS_SETTING_NAME_MAX];
        ucs_escape(verdict.name, name, sizeof(name));
        printf("%s# %s ", heading, name);
        heading = "";
        if (verdict.kind == UCS_SETTING_NO_EFFECT)
            printf("is accepted, but has no effect in Weft\n");
        else if (verdict.kind == UCS_SETTING_PREFIXED)
            printf("sets %s only for programs that read with its prefix\n", verdict.meant);
        else if (verdict.kind == UCS_SETTING_MISSPELT)
            printf("is not a setting; did you mean %s?\n", verdict.meant);
        else
            printf("is not a setting\n");
    }
}

bool report_settings(bool with_help)
{
    ucp_config_t *config;
    ucs_status_t status = ucp_config_read(NULL, NULL, &config);
    if (status != UCS_OK)
        return fail("read the settings", status);

    unsigned help = with_help ? UCS_CONFIG_PRINT_HEADER | UCS_CONFIG_PRINT_DOC : 0;
    ucp_config_print(config, stdout, "Weft's settings", UCS_CONFIG_PRINT_CONFIG | help);
    ucp_config_release(config);
    print_idle_variables();
    return true;
}
