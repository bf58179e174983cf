/* Taking settings from their sources, and printing them. */
#include "ucs/config/settings.h"

#include "ucs/config/settings_names.h"
#include "ucs/log/log.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum {
    HELP_WIDTH = 78
};

/* A line break in a value would corrupt ucp_config_print()'s output, which clients parse. */
static bool has_control_character(const char *text)
{
    while (*text && (*text == '\t' || ((unsigned char)*text >= ' ' && *text != '\x7f')))
        text++;
    return *text;
}

static bool parse(ucs_settings_t *settings, const ucs_setting_t *setting, const char *value)
{
    char copy[2 * UCS_SETTING_TEXT_MAX]; /* the longest value, generously spaced */
    if (snprintf(copy, sizeof(copy), "%s", value) >= (int)sizeof(copy))
        return false;

    char *text = ucs_trim(copy);
    bool automatic = ucs_is_word(text, "auto");
    ucs_settings_t changed = *settings;
    void *field = (char *)&changed + setting->offset;
    bool valid = !has_control_character(text) && setting->type->parse(text, field);
    if (!valid && automatic) { /* where it has no meaning of its own, it is the default */
        snprintf(copy, sizeof(copy), "%s", setting->default_value);
        valid = setting->type->parse(copy, field);
    }
    if (valid)
        *settings = changed;
    return valid;
}

ucs_status_t ucs_settings_assign(ucs_settings_t *settings, const ucs_setting_t *setting,
                                 const char *name, const char *value)
{
    if (parse(settings, setting, value))
        return UCS_OK;
    char shown[200];
    ucs_escape(value, shown, sizeof(shown));
    ucs_error("%s cannot be '%s': it takes %s", name, shown, setting->type->takes);
    return UCS_ERR_INVALID_PARAM;
}

void ucs_settings_init(ucs_settings_t *settings)
{
    memset(settings, 0, sizeof(*settings));
    for (const ucs_setting_t *setting = ucs_settings_table; setting->name; setting++)
        parse(settings, setting, setting->default_value);
}

ucs_status_t ucs_settings_set(ucs_settings_t *settings, const char *name, const char *value)
{
    char full_name[UCS_SETTING_NAME_MAX];
    ucs_setting_complete_name(name, full_name);
    const ucs_setting_t *setting = ucs_setting_find(full_name);
    if (setting)
        return ucs_settings_assign(settings, setting, full_name, value);

    ucs_setting_verdict_t verdict;
    ucs_setting_judge(full_name, &verdict);
    if (verdict.kind == UCS_SETTING_NO_EFFECT) {
        ucs_debug("%s has no effect in Weft", full_name);
        return UCS_OK;
    }
    if (verdict.kind == UCS_SETTING_ACTIVE)
        ucs_error("%s counts only in the environment", full_name);
    else if (verdict.kind == UCS_SETTING_UNKNOWN)
        ucs_error("there is no setting '%s'; weft_info -f lists them", name);
    else
        ucs_error("there is no setting '%s'; did you mean %s?", name, verdict.meant);
    return UCS_ERR_INVALID_PARAM;
}

/* Only once, as an MPI reads the settings for each of its components. */
static void warn_about_typos(void)
{
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    if (atomic_flag_test_and_set(&warned))
        return;
    ucs_setting_verdict_t verdict;
    for (size_t position = 0; ucs_setting_judge_next_variable(&position, &verdict);) {
        if (verdict.kind == UCS_SETTING_MISSPELT)
            ucs_warn("%s is not a setting; did you mean %s?", verdict.name, verdict.meant);
    }
}

static bool read_variable(ucs_settings_t *settings, const ucs_setting_t *setting, const char *name)
{
    const char *value = getenv(name);
    return !value || ucs_settings_assign(settings, setting, name, value) == UCS_OK;
}

ucs_status_t ucs_settings_read_environment(ucs_settings_t *settings, const char *prefix)
{
    bool valid = true; /* carry on after a bad value, so that one run reports them all */
    for (const ucs_setting_t *setting = ucs_settings_table; setting->name; setting++) {
        valid &= read_variable(settings, setting, setting->name);
        if (!prefix || !*prefix)
            continue;

        const char *stem = ucs_setting_stem(setting->name);
        char name[UCS_SETTING_NAME_MAX];
        snprintf(name, sizeof(name), "%.*s%s_%s", (int)(stem - setting->name), setting->name,
                 prefix, stem);
        valid &= read_variable(settings, setting, name);
        snprintf(name, sizeof(name), "%s_%s", prefix, setting->name);
        valid &= read_variable(settings, setting, name);
    }
    if (settings->warn_misspelt)
        warn_about_typos();
    return valid ? UCS_OK : UCS_ERR_INVALID_PARAM;
}

void ucs_settings_peek_environment(ucs_settings_t *settings)
{
    for (const ucs_setting_t *setting = ucs_settings_table; setting->name; setting++) {
        const char *value = getenv(setting->name);
        if (value)
            parse(settings, setting, value);
    }
}

ucs_log_level_t ucs_log_read_environment(char file[static UCS_LOG_FILE_MAX])
{
    ucs_settings_t settings;
    ucs_settings_init(&settings);
    ucs_settings_peek_environment(&settings);
    memcpy(file, settings.log_file, UCS_LOG_FILE_MAX);
    return settings.log_level;
}

static void print_comment(FILE *stream, const char *text)
{
    while (*text) {
        size_t length = strlen(text);
        const char *space = length > HELP_WIDTH ? memrchr(text, ' ', HELP_WIDTH + 1) : NULL;
        if (space)
            length = (size_t)(space - text);
        fprintf(stream, "# %.*s\n", (int)length, text);
        text += length + (space != NULL);
    }
}

static void print_help(FILE *stream, const ucs_setting_t *setting)
{
    char syntax[256];
    snprintf(syntax, sizeof(syntax), "Takes %s. Default: %s", setting->type->takes,
             *setting->default_value ? setting->default_value : "nothing");
    fputc('\n', stream);
    print_comment(stream, setting->help);
    print_comment(stream, syntax);
}

void ucs_setting_print(const ucs_settings_t *settings, const ucs_setting_t *setting, FILE *stream,
                       ucs_config_print_flags_t flags)
{
    char value[UCS_SETTING_TEXT_MAX];
    setting->type->print((const char *)settings + setting->offset, value);
    bool commented =
        (flags & UCS_CONFIG_PRINT_COMMENT_DEFAULT) && strcmp(value, setting->default_value) == 0;
    if (flags & UCS_CONFIG_PRINT_DOC)
        print_help(stream, setting);
    fprintf(stream, "%s%s=%s\n", commented ? "# " : "", setting->name, value);
}

void ucs_settings_print(const ucs_settings_t *settings, FILE *stream, const char *title,
                        ucs_config_print_flags_t flags)
{
    if (flags & UCS_CONFIG_PRINT_HEADER)
        fprintf(stream, "#\n# %s\n#\n", title ? title : "Weft's settings");
    if (!(flags & UCS_CONFIG_PRINT_CONFIG))
        return;
    for (const ucs_setting_t *setting = ucs_settings_table; setting->name; setting++)
        ucs_setting_print(settings, setting, stream, flags);
}
