/* The report of the settings. */
#include "settings.h"

#include "library.h"
#include "reports.h"

#include "ucp/context/config.h"
#include "ucs/config/settings_file.h"

#include <stdlib.h>
#include <string.h>

static const char environment[] = "environment";
static const char no_effect[] = "is accepted, but has no effect in Weft";

static mention_t *found;
static size_t found_count, found_capacity;

static mention_t *add_mention(const char *name, const char *why_idle)
{
    if (found_count == found_capacity) {
        found_capacity = 2 * found_capacity + 64;
        if (!(found = reallocarray(found, found_capacity, sizeof(*found)))) {
            perror("weft_info");
            exit(EXIT_FAILURE);
        }
    }
    mention_t *mention = &found[found_count++];
    ucs_escape(name, mention->name, sizeof(mention->name));
    ucs_escape(why_idle, mention->why_idle, sizeof(mention->why_idle));
    memcpy(mention->source, environment, sizeof(environment));
    return mention;
}

static void witness(const char *path, unsigned line, const char *name, ucs_line_fate_t fate)
{
    static const char *const why_idle[] = {
        [UCS_LINE_APPLIED] = "",
        [UCS_LINE_NO_EFFECT] = no_effect,
        [UCS_LINE_OTHER_PROGRAM] = "counts only for programs that read with its prefix",
        [UCS_LINE_OTHER_HOST] = "is in a section for other hosts",
    };
    char *source = add_mention(name, why_idle[fate])->source;
    size_t length = ucs_escape(path, source, sizeof(found->source) - sizeof(":4294967295"));
    sprintf(source + length, ":%u", line);
}

static void add_variable(const ucs_setting_verdict_t *verdict)
{
    char why[2 * UCS_SETTING_NAME_MAX] = "";
    if (verdict->kind == UCS_SETTING_NO_EFFECT)
        snprintf(why, sizeof(why), "%s", no_effect);
    else if (verdict->kind == UCS_SETTING_PREFIXED)
        snprintf(why, sizeof(why), "sets %s only for programs that read with its prefix",
                 verdict->meant);
    else if (verdict->kind == UCS_SETTING_MISSPELT)
        snprintf(why, sizeof(why), "is not a setting; did you mean %s?", verdict->meant);
    else if (verdict->kind == UCS_SETTING_UNKNOWN)
        snprintf(why, sizeof(why), "is not a setting");
    add_mention(verdict->name, why);
}

size_t find_mentions(const mention_t **mentions)
{
    found_count = 0;
    ucs_settings_t scratch;
    ucs_settings_init(&scratch);
    ucs_settings_read_files(&scratch, &(ucs_settings_reader_t){.quiet = true, .witness = witness},
                            NULL);
    ucs_setting_verdict_t verdict;
    for (size_t position = 0; ucs_setting_judge_next_variable(&position, &verdict);)
        add_variable(&verdict);
    *mentions = found;
    return found_count;
}

const mention_t *deciding_mention(const mention_t *mentions, size_t count, const char *name)
{
    for (size_t i = count; i--;)
        if (!strcmp(mentions[i].name, name) &&
            (!mentions[i].why_idle[0] || !strcmp(mentions[i].why_idle, no_effect)))
            return &mentions[i];
    return NULL;
}

static bool is_wanted(const options_t *options, const char *name)
{
    return !options->filter || strcasestr(name, options->filter);
}

/* As comments, so that the whole output is a valid settings file. */
static void print_mentions(const options_t *options)
{
    const mention_t *mentions;
    size_t count = find_mentions(&mentions);
    const char *headings[] = {"\n# In files:\n", "\n# Also in the environment:\n"};
    for (size_t i = 0; i < count; i++) {
        const mention_t *mention = &mentions[i];
        bool is_variable = !strcmp(mention->source, environment);
        if (!is_wanted(options, mention->name) || (is_variable && !mention->why_idle[0]))
            continue;
        printf("%s# ", headings[is_variable]);
        headings[is_variable] = "";
        if (!is_variable)
            printf("%s: ", mention->source);
        const mention_t *winner = deciding_mention(mentions, count, mention->name);
        if (mention->why_idle[0])
            printf("%s %s\n", mention->name, mention->why_idle);
        else if (winner && winner != mention)
            printf("%s is overridden (%s)\n", mention->name, winner->source);
        else
            printf("%s is set here\n", mention->name);
    }
}

static void print_text(const options_t *options, const ucs_settings_t *settings)
{
    unsigned flags = (options->with_help ? UCS_CONFIG_PRINT_HEADER | UCS_CONFIG_PRINT_DOC : 0) |
                     (options->comment_defaults ? UCS_CONFIG_PRINT_COMMENT_DEFAULT : 0);
    ucs_settings_print(settings, stdout, NULL, flags);
    for (const ucs_setting_t *setting = ucs_settings_table; setting->name; setting++)
        if (is_wanted(options, setting->name))
            ucs_setting_print(settings, setting, stdout, flags);
    print_mentions(options);
}

static void add_json(const options_t *options, const ucs_settings_t *settings)
{
    const mention_t *mentions;
    size_t count = find_mentions(&mentions);
    json_t *values = json_object(), *idle = json_array();
    for (const ucs_setting_t *setting = ucs_settings_table; setting->name; setting++) {
        if (!is_wanted(options, setting->name))
            continue;
        const mention_t *mention = deciding_mention(mentions, count, setting->name);
        char value[UCS_SETTING_TEXT_MAX];
        setting->type->print((const char *)settings + setting->offset, value);
        json_t *entry =
            JSON_OF({"value", json_text(value)}, {"default", json_text(setting->default_value)},
                    {"source", json_text(mention ? mention->source : "default")},
                    {"takes", options->with_help ? json_text(setting->type->takes) : NULL},
                    {"help", options->with_help ? json_text(setting->help) : NULL});
        json_object_set_new(values, setting->name, entry);
    }
    for (const mention_t *each = mentions; each < mentions + count; each++)
        if (each->why_idle[0] && is_wanted(options, each->name))
            json_array_append_new(idle, JSON_OF({"name", json_text(each->name)},
                                                {"source", json_text(each->source)},
                                                {"reason", json_text(each->why_idle)}));
    add_report("settings", values);
    add_report("idle_settings", idle);
}

bool report_settings(const options_t *options)
{
    ucp_config_t *config;
    if (!succeeded(ucp_config_read(NULL, NULL, &config), "read the settings"))
        return false;
    (options->json ? add_json : print_text)(options, ucp_config_settings(config));
    ucp_config_release(config);
    return true;
}
