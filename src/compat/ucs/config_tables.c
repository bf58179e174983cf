/* Fills, changes, copies and prints a client's tables of settings.
 *
 * A field of an inner table has a name for each table around it: UCC_LOG_LEVEL sets the level of
 * every component, and UCC_TL_UCP_LOG_LEVEL that of one. The outermost table's name wins. */
#include "compat/ucs/config.h"
#include "compat/ucs/other_ucx.h"
#include "compat/ucs/strings.h"
#include "ucs/config/settings_file.h"
#include "ucs/containers/list.h"
#include "ucs/log/log.h"
#include "ucs/text.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    FULL_NAME_MAX = 256
};

/* The prefix of a table, and those of the tables around it. */
typedef struct scope {
    const char *prefix;
    const struct scope *outer;
} scope_t;

typedef struct {
    const ucs_config_field_t *field;
    void *value;
    const scope_t *scope;
} setting_t;

typedef ucs_status_t visitor_t(const setting_t *setting, void *state);

int ucs_config_sscanf_table(const char *text, void *values, const void *fields);

static bool is_table(const ucs_config_field_t *field)
{
    return field->type.read == ucs_config_sscanf_table;
}

/* Visits each field that is not a table, until a visit fails. */
static ucs_status_t walk(const ucs_config_field_t *fields, const void *values, const char *prefix,
                         const scope_t *outer, visitor_t *visit, void *state)
{
    const scope_t scope = {prefix ?: "", outer};
    ucs_status_t status = UCS_OK;
    for (const ucs_config_field_t *field = fields; status == UCS_OK && field->name; field++) {
        setting_t setting = {field, (char *)values + field->offset, &scope};
        if (is_table(field))
            status = walk(field->type.argument, setting.value, field->name, &scope, visit, state);
        else
            status = visit(&setting, state);
    }
    return status;
}

static const char *full_name(const char *lead, const scope_t *scope, const setting_t *setting,
                             char name[static FULL_NAME_MAX])
{
    snprintf(name, FULL_NAME_MAX, "%s%s%s", lead, scope->prefix, setting->field->name);
    return name;
}

/* A bad text leaves the value as it was. */
static ucs_status_t assign(const setting_t *setting, const char *name, const char *text)
{
    const ucs_config_type_t *type = &setting->field->type;
    char *copy = strdup(text);
    if (!copy)
        return UCS_ERR_NO_MEMORY;
    const char *trimmed = ucs_trim(copy);

    /* A type does not tell its size, so a value cannot be moved: the text is read twice. */
    max_align_t trial[64] = {0};
    ucs_status_t status = UCS_ERR_INVALID_PARAM;
    if (type->read(trimmed, trial, type->argument)) {
        type->release(trial, type->argument);
        type->release(setting->value, type->argument);
        status = type->read(trimmed, setting->value, type->argument) ? UCS_OK : UCS_ERR_NO_MEMORY;
    } else {
        char syntax[UCS_CONFIG_TEXT_MAX];
        type->help(syntax, sizeof(syntax), type->argument);
        ucs_error("%s=%s is not valid; it takes %s", name, text, syntax);
    }
    free(copy);
    return status;
}

/* Releasing and copying */

static ucs_status_t release(const setting_t *setting, void *left)
{
    const ucs_config_field_t *field = setting->field;
    if (field->default_value && *(size_t *)left > 0) {
        field->type.release(setting->value, field->type.argument);
        --*(size_t *)left;
    }
    return UCS_OK;
}

static void release_first(size_t count, void *values, const ucs_config_field_t *fields)
{
    walk(fields, values, NULL, NULL, release, &count);
}

void ucs_config_parser_release_opts(void *values, const ucs_config_field_t *fields)
{
    release_first(SIZE_MAX, values, fields);
}

void ucs_config_release_table(void *values, const void *fields)
{
    ucs_config_parser_release_opts(values, fields);
}

/* A table that is being made: a copy of another, or its defaults if there is none. */
typedef struct {
    const char *original;
    char *values;
    size_t count;
} making_t;

static ucs_status_t make_value(const setting_t *setting, void *state)
{
    making_t *making = state;
    const ucs_config_field_t *field = setting->field;
    if (!field->default_value)
        return UCS_OK;
    ucs_status_t status = UCS_OK;
    if (making->original) {
        const char *from = making->original + ((char *)setting->value - making->values);
        status = field->type.clone(from, setting->value, field->type.argument);
    } else if (!field->type.read(field->default_value, setting->value, field->type.argument)) {
        ucs_error("cannot read %s's default, '%s'", field->name, field->default_value);
        status = UCS_ERR_INVALID_PARAM;
    }
    making->count += status == UCS_OK;
    return status;
}

ucs_status_t ucs_config_clone_table(const void *original, void *values, const void *fields)
{
    making_t making = {original, values, 0};
    ucs_status_t status = walk(fields, values, NULL, NULL, make_value, &making);
    if (status != UCS_OK)
        release_first(making.count, values, fields);
    return status;
}

/* Changing by name */

typedef struct {
    const char *pattern, *text;
    bool found;
} change_t;

static ucs_status_t change_if_named(const setting_t *setting, void *state)
{
    change_t *change = state;
    char name[FULL_NAME_MAX];
    for (const scope_t *scope = setting->scope; scope; scope = scope->outer) {
        if (fnmatch(change->pattern, full_name("", scope, setting, name), 0) == 0) {
            change->found = true;
            return assign(setting, name, change->text);
        }
    }
    return UCS_OK;
}

ucs_status_t ucs_config_parser_set_value(void *values, const ucs_config_field_t *fields,
                                         const char *prefix, const char *name, const char *text)
{
    change_t change = {name, text, false};
    ucs_status_t status = walk(fields, values, prefix, NULL, change_if_named, &change);
    return change.found ? status : UCS_ERR_NO_ELEM;
}

/* "A=1;B=2", which is how an outer table changes the defaults of an inner one. */
int ucs_config_sscanf_table(const char *text, void *values, const void *fields)
{
    char *copy = strdup(text), *rest = copy;
    bool good = copy;
    for (char *value; good && (value = strtok_r(rest, ";", &rest));) {
        const char *name = strsep(&value, "=");
        good = value && ucs_config_parser_set_value(values, fields, NULL, name, value) == UCS_OK;
    }
    free(copy);
    return good;
}

void ucs_config_help_table(char *text, size_t capacity, const void *fields)
{
    ucs_strncpy_safe(text, "NAME=value pairs, with semicolons", capacity);
}

/* Filling */

static bool change_inner_defaults(char *values, const ucs_config_field_t *fields)
{
    bool good = true;
    for (const ucs_config_field_t *field = fields; good && field->name; field++)
        if (is_table(field) && field->default_value)
            good = change_inner_defaults(values + field->offset, field->type.argument) &&
                   ucs_config_sscanf_table(field->default_value, values + field->offset,
                                           field->type.argument);
    return good;
}

typedef struct {
    const char *lead;
    bool ignore_errors;
} environment_t;

static ucs_status_t read_variables(const setting_t *setting, void *state)
{
    const environment_t *environment = state;
    for (const scope_t *scope = setting->scope; scope; scope = scope->outer) {
        char name[FULL_NAME_MAX];
        const char *text = getenv(full_name(environment->lead, scope, setting, name));
        ucs_status_t status = text ? assign(setting, name, text) : UCS_OK;
        if (status != UCS_OK && !environment->ignore_errors)
            return status;
    }
    return UCS_OK;
}

/* "UCC_" for "OMPI_UCC_". */
static const char *last_word(const char *lead)
{
    const char *word = lead;
    for (const char *next = lead; *next && next[1]; next++)
        if (*next == '_')
            word = next + 1;
    return word;
}

ucs_status_t ucs_config_parser_fill_opts(void *values, const ucs_config_table_t *table,
                                         const char *lead, int ignore_errors)
{
    ucs_refuse_other_ucx();
    /* Older headers have no `doc`, so something else lies there. */
    const ucs_config_field_t *fields = table->fields;
    if (fields->name && fields->type.doc != ucs_config_doc_nop) {
        ucs_error("this program's tables of settings are laid out for an older UCX than Weft's "
                  "1.22; use a build of it for a recent UCX");
        return UCS_ERR_UNSUPPORTED;
    }

    ucs_status_t status = ucs_config_clone_table(NULL, values, fields);
    if (status != UCS_OK)
        return status;
    if (!change_inner_defaults(values, fields))
        status = UCS_ERR_INVALID_PARAM;

    environment_t general = {last_word(lead), ignore_errors}, specific = {lead, ignore_errors};
    if (status == UCS_OK && general.lead != lead)
        status = walk(fields, values, table->prefix, NULL, read_variables, &general);
    if (status == UCS_OK)
        status = walk(fields, values, table->prefix, NULL, read_variables, &specific);
    if (status != UCS_OK)
        ucs_config_parser_release_opts(values, fields);
    return status;
}

/* Printing */

typedef struct {
    FILE *stream;
    const char *lead;
    bool with_docs;
} listing_t;

static void print_doc(const setting_t *setting, const listing_t *listing)
{
    const ucs_config_field_t *field = setting->field;
    for (const char *line = field->doc ?: ""; *line;) {
        int length = (int)strcspn(line, "\n");
        fprintf(listing->stream, "# %.*s\n", length, line);
        line += length + (line[length] == '\n');
    }
    char text[UCS_CONFIG_TEXT_MAX];
    field->type.help(text, sizeof(text), field->type.argument);
    fprintf(listing->stream, "# syntax: %s\n", text);
    for (const scope_t *scope = setting->scope; scope->outer; scope = scope->outer)
        if (strcmp(scope->prefix, scope->outer->prefix) != 0)
            fprintf(listing->stream, "# inherits: %s\n",
                    full_name(listing->lead, scope, setting, text));
}

static ucs_status_t print_setting(const setting_t *setting, void *state)
{
    const listing_t *listing = state;
    const ucs_config_field_t *field = setting->field;
    char name[FULL_NAME_MAX], text[UCS_CONFIG_TEXT_MAX];
    if (!field->default_value ||
        !field->type.write(text, sizeof(text), setting->value, field->type.argument))
        return UCS_OK;

    const scope_t *outermost = setting->scope;
    while (outermost->outer)
        outermost = outermost->outer;
    if (listing->with_docs)
        print_doc(setting, listing);
    fprintf(listing->stream, "%s=%s\n%s", full_name(listing->lead, outermost, setting, name), text,
            listing->with_docs ? "\n" : "");
    return UCS_OK;
}

/* Newer callers of these two add a filter, where older ones leave garbage. So it is not read. */

void ucs_config_parser_print_opts(FILE *stream, const char *title, const void *values,
                                  const ucs_config_field_t *fields, const char *prefix,
                                  const char *lead, ucs_config_print_flags_t flags)
{
    listing_t listing = {stream, lead, flags & UCS_CONFIG_PRINT_DOC};
    if (flags & UCS_CONFIG_PRINT_HEADER)
        fprintf(stream, "\n#\n# %s\n#\n\n", title);
    if (flags & UCS_CONFIG_PRINT_CONFIG)
        walk(fields, values, prefix, NULL, print_setting, &listing);
}

/* ucx_info asks for the tables on this list, and gets Weft's own settings. */
ucs_list_t ucs_config_global_list = UCS_LIST_INIT(ucs_config_global_list);

void ucs_config_parser_print_all_opts(FILE *stream, const char *lead,
                                      ucs_config_print_flags_t flags, ucs_list_t *tables)
{
    ucs_settings_t settings;
    ucs_settings_init(&settings);
    if (ucs_settings_read_files(&settings, &(ucs_settings_reader_t){0}, NULL) == UCS_OK &&
        ucs_settings_read_environment(&settings, NULL) == UCS_OK)
        ucs_settings_print(&settings, stream, "Weft's settings", flags);
}
