/* What a settings file may hold, however it was saved. */
#include "ucs/compiler.h"
#include "ucs/config/settings_file.h"
#include "ucs/config/settings_names.h"
#include "ucs/log/log.h"
#include "ucs/sys/fd.h"

#include <fnmatch.h>
#include <iconv.h>
#include <limits.h>
#include <stdlib.h>

enum {
    ERRORS_MAX = 10, /* a file with more is probably not a settings file */
    SETTINGS_MAX = 128
};

typedef struct {
    ucs_settings_t *settings;
    const ucs_settings_reader_t *reader;
    const char *path;
    unsigned line;
    bool for_other_hosts;             /* a condition of this section does not hold */
    bool set_by_prefix[SETTINGS_MAX]; /* a later plain name does not override these */
} parser_t;

/* Bytes to text */

static bool from_utf16(const void *bytes, size_t length, char *text, size_t *text_length)
{
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if (converter == (iconv_t)-1)
        return false;
    char *in = (char *)bytes, *out = text;
    size_t room = 2 * length;
    bool whole = iconv(converter, &in, &length, &out, &room) != (size_t)-1;
    iconv_close(converter);
    *text_length = (size_t)(out - text);
    return whole;
}

/* Undoes, in place, what editors and web pages do to text. */
static void make_plain(char *text)
{
    static const char *const swaps[][2] = {
        {"\r\n", "\n"},  {"\r", "\n"},     {"\x1a", ""},     {"\ufeff", ""},  {"\u200b", ""},
        {"\u00a0", " "}, {"\u201c", "\""}, {"\u201d", "\""}, {"\u2018", "'"}, {"\u2019", "'"},
    };
    char *out = text;
    while (*text) {
        size_t i = *text >= ' ' && *text <= '~' ? countof(swaps) : 0;
        while (i < countof(swaps) && strncmp(text, swaps[i][0], strlen(swaps[i][0])) != 0)
            i++;
        if (i == countof(swaps)) {
            *out++ = *text++;
        } else {
            text += strlen(swaps[i][0]);
            out = mempcpy(out, swaps[i][1], strlen(swaps[i][1]));
        }
    }
    *out = '\0';
}

/* `text` has room for twice the bytes, and a terminator. */
static bool decode(const void *bytes, size_t length, char *text)
{
    bool wide = length >= 2 && (!memcmp(bytes, "\xff\xfe", 2) || !memcmp(bytes, "\xfe\xff", 2));
    if (!wide)
        ucs_copy(text, bytes, length);
    else if (!from_utf16(bytes, length, text, &length))
        return false;
    text[length] = '\0';
    if (strlen(text) != length)
        return false;
    make_plain(text);
    return true;
}

/* Sections, which UCX's files use to hold settings for one kind of host */

static const char *cpu_vendor(void)
{
#if defined(__x86_64__)
    if (__builtin_cpu_is("amd"))
        return "AMD";
    if (__builtin_cpu_is("intel"))
        return "Intel";
#endif
    return "unknown";
}

/* Returns false if the line is not a condition. */
static bool read_condition(parser_t *parser, const char *name, char *pattern)
{
    char fact[NAME_MAX] = "";
    if (ucs_is_word(name, "CPU vendor"))
        ucs_append(fact, sizeof(fact), "%s", cpu_vendor());
    else if (ucs_is_word(name, "Product name"))
        ucs_read_file("/sys/devices/virtual/dmi/id/product_name", fact, sizeof(fact) - 1);
    else if (!ucs_is_word(name, "CPU model")) /* always unknown: the names are UCX's own */
        return false;
    ucs_lower_case(fact);
    ucs_lower_case(pattern);
    parser->for_other_hosts |=
        strlen(pattern) >= NAME_MAX || fnmatch(pattern, *fact ? ucs_trim(fact) : "unknown", 0) != 0;
    return true;
}

/* Lines */

static void witness(const parser_t *parser, const char *name, ucs_line_fate_t fate)
{
    if (parser->reader->witness)
        parser->reader->witness(parser->path, parser->line, name, fate);
}

static void warn_about_name(const parser_t *parser, const char *typed,
                            const ucs_setting_verdict_t *verdict)
{
    if (parser->reader->quiet)
        return;
    ucs_settings_t later = *parser->settings; /* the environment has the last word */
    ucs_settings_peek_environment(&later);
    if (!later.warn_misspelt)
        return;
    if (verdict->kind == UCS_SETTING_MISSPELT)
        ucs_warn("%s:%u: %.100s is not a setting; did you mean %s?", parser->path, parser->line,
                 typed, verdict->meant);
    else if (verdict->kind == UCS_SETTING_ACTIVE)
        ucs_warn("%s:%u: %s counts only in the environment", parser->path, parser->line,
                 verdict->name);
    else
        ucs_warn("%s:%u: %.100s is not a setting; weft_info -f lists them", parser->path,
                 parser->line, typed);
}

static bool apply(parser_t *parser, const ucs_setting_t *setting, bool prefixed, const char *name,
                  const char *value)
{
    bool *set_by_prefix = &parser->set_by_prefix[(setting - ucs_settings_table) % SETTINGS_MAX];
    if (*set_by_prefix && !prefixed)
        return true;
    *set_by_prefix = prefixed;

    char place[PATH_MAX + 2 * UCS_SETTING_NAME_MAX];
    snprintf(place, sizeof(place), "%s:%u: %s", parser->path, parser->line, name);
    witness(parser, setting->name, setting->no_effect ? UCS_LINE_NO_EFFECT : UCS_LINE_APPLIED);
    return ucs_settings_assign(parser->settings, setting, place, value) == UCS_OK;
}

static bool read_setting(parser_t *parser, const char *typed, const char *value)
{
    char name[UCS_SETTING_NAME_MAX];
    const ucs_setting_t *prefixed = ucs_setting_find_prefixed(typed, parser->reader->prefix);
    ucs_setting_complete_name(typed, name);
    const ucs_setting_t *setting = prefixed ?: ucs_setting_find(name);
    if (parser->for_other_hosts) {
        if (setting)
            witness(parser, setting->name, UCS_LINE_OTHER_HOST);
        return true;
    }
    if (setting)
        return apply(parser, setting, prefixed, prefixed ? typed : name, value);

    ucs_setting_verdict_t verdict;
    ucs_setting_judge(name, &verdict);
    if (verdict.kind == UCS_SETTING_NO_EFFECT)
        witness(parser, name, UCS_LINE_NO_EFFECT);
    else if (verdict.kind == UCS_SETTING_PREFIXED)
        witness(parser, name, UCS_LINE_OTHER_PROGRAM);
    else
        warn_about_name(parser, typed, &verdict);
    return true;
}

/* A comment begins with # or ; at the start of a line or after a space, outside quotes. */
static void cut_comment(char *line)
{
    char quote = '\0', before = ' ';
    for (; *line; before = *line++) {
        bool spaced = before == ' ' || before == '\t';
        if (quote) {
            if (*line == quote)
                quote = '\0';
        } else if ((*line == '"' || *line == '\'') && (spaced || before == '=' || before == ':')) {
            quote = *line;
        } else if ((spaced && (*line == '#' || *line == ';')) ||
                   (*line == ';' && !line[1 + strspn(line + 1, " \t")])) {
            *line = '\0';
            return;
        }
    }
}

static bool read_line(parser_t *parser, char *line)
{
    static const char export[] = "export ";
    cut_comment(line);
    line += strspn(line, " \t");
    char *separator = strpbrk(line, "=:");
    if (*line == '[' && strchr(line, ']') && !*ucs_trim(strchr(line, ']') + 1)) {
        parser->for_other_hosts = false;
        return true;
    }
    if (!separator || separator == line) {
        if (*line)
            ucs_error("%s:%u is not a valid NAME=value line: '%.60s'; a comment begins with #",
                      parser->path, parser->line, line);
        return !*line;
    }
    *separator = '\0';
    if (ucs_begins_with_word(line, export))
        line += strlen(export);
    char *name = ucs_trim(line), *value = ucs_trim(separator + 1);
    return read_condition(parser, name, value) || read_setting(parser, name, value);
}

ucs_status_t ucs_settings_parse(ucs_settings_t *settings, const ucs_settings_reader_t *reader,
                                const char *path, const void *bytes, size_t length)
{
    if (length > UCS_SETTINGS_FILE_MAX) {
        ucs_error("the settings file %s is longer than the limit of 1 MiB", path);
        return UCS_ERR_EXCEEDS_LIMIT;
    }
    char *text = malloc(2 * length + 1);
    if (!text) {
        ucs_error("out of memory for the settings file %s", path);
        return UCS_ERR_NO_MEMORY;
    }
    parser_t parser = {.settings = settings, .reader = reader, .path = path};
    bool is_text = decode(bytes, length, text);
    unsigned errors = !is_text;
    if (!is_text)
        ucs_error("the settings file %s is not text; save it as UTF-8", path);
    /* Carry on after an error, so that one run reports them all. */
    for (char *rest = text; is_text && rest && errors < ERRORS_MAX;) {
        parser.line++;
        errors += !read_line(&parser, strsep(&rest, "\n"));
    }
    free(text);
    return errors ? UCS_ERR_INVALID_PARAM : UCS_OK;
}
