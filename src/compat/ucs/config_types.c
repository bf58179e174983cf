/* The types that a client's settings can have. Like Weft's own, values may be in either case. */
#include "compat/ucs/config.h"
#include "compat/ucs/strings.h"
#include "ucs/text.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* What many types share */

ucs_status_t ucs_config_clone_uint(const void *value, void *copy, const void *argument)
{
    *(unsigned *)copy = *(const unsigned *)value;
    return UCS_OK;
}

ucs_status_t ucs_config_clone_int(const void *value, void *copy, const void *argument)
{
    return ucs_config_clone_uint(value, copy, argument);
}

ucs_status_t ucs_config_clone_ulong(const void *value, void *copy, const void *argument)
{
    *(unsigned long *)copy = *(const unsigned long *)value;
    return UCS_OK;
}

ucs_status_t ucs_config_clone_log_comp(const void *value, void *copy, const void *argument)
{
    *(ucs_log_component_config_t *)copy = *(const ucs_log_component_config_t *)value;
    return UCS_OK;
}

void ucs_config_release_nop(void *value, const void *argument)
{
}

void ucs_config_doc_nop(void *string_buffer, const void *argument)
{
}

void ucs_config_help_generic(char *text, size_t capacity, const void *help)
{
    ucs_strncpy_safe(text, help, capacity);
}

/* Strings */

int ucs_config_sscanf_string(const char *text, void *value, const void *argument)
{
    return (*(char **)value = strdup(text)) != NULL;
}

int ucs_config_sprintf_string(char *text, size_t capacity, const void *value, const void *argument)
{
    return snprintf(text, capacity, "%s", *(char *const *)value) >= 0;
}

ucs_status_t ucs_config_clone_string(const void *value, void *copy, const void *argument)
{
    return ucs_config_sscanf_string(*(char *const *)value, copy, NULL) ? UCS_OK : UCS_ERR_NO_MEMORY;
}

void ucs_config_release_string(void *value, const void *argument)
{
    free(*(char **)value);
}

/* Numbers. Of an unsigned type's values, the largest is "inf" and the next is "auto". */

static bool read_count(const char *text, uint64_t largest, uint64_t *count)
{
    if (ucs_is_infinity(text))
        *count = largest;
    else if (ucs_is_word(text, "auto"))
        *count = largest - 1;
    else
        return ucs_parse_number(text, largest, count);
    return true;
}

static bool write_count(char *text, size_t capacity, unsigned long largest, unsigned long count)
{
    if (count >= largest - 1)
        return snprintf(text, capacity, count == largest ? "inf" : "auto") >= 0;
    return snprintf(text, capacity, "%lu", count) >= 0;
}

int ucs_config_sscanf_uint(const char *text, void *value, const void *argument)
{
    uint64_t count;
    if (!read_count(text, UINT_MAX, &count))
        return false;
    *(unsigned *)value = count;
    return true;
}

int ucs_config_sprintf_uint(char *text, size_t capacity, const void *value, const void *argument)
{
    return write_count(text, capacity, UINT_MAX, *(const unsigned *)value);
}

int ucs_config_sscanf_ulunits(const char *text, void *value, const void *argument)
{
    return read_count(text, ULONG_MAX, value);
}

int ucs_config_sprintf_ulunits(char *text, size_t capacity, const void *value, const void *argument)
{
    return write_count(text, capacity, ULONG_MAX, *(const unsigned long *)value);
}

int ucs_config_sscanf_ulong(const char *text, void *value, const void *argument)
{
    return ucs_parse_number(text, ULONG_MAX, value);
}

int ucs_config_sprintf_ulong(char *text, size_t capacity, const void *value, const void *argument)
{
    return snprintf(text, capacity, "%lu", *(const unsigned long *)value) >= 0;
}

int ucs_config_sscanf_int(const char *text, void *value, const void *argument)
{
    bool negative = *text == '-';
    uint64_t magnitude;
    if (!ucs_parse_number(text + negative, (uint64_t)INT_MAX + negative, &magnitude))
        return false;
    *(int *)value = (int)(negative ? -(int64_t)magnitude : (int64_t)magnitude);
    return true;
}

int ucs_config_sprintf_int(char *text, size_t capacity, const void *value, const void *argument)
{
    return snprintf(text, capacity, "%d", *(const int *)value) >= 0;
}

int ucs_config_sscanf_memunits(const char *text, void *value, const void *argument)
{
    return ucs_parse_size(text, value);
}

int ucs_config_sprintf_memunits(char *text, size_t capacity, const void *value,
                                const void *argument)
{
    ucs_memunits_to_str(*(const size_t *)value, text, capacity);
    return true;
}

/* Choices. The value is an index into a list of words, which ends with null. */

int ucs_config_sscanf_enum(const char *text, void *value, const void *words)
{
    const char *const *word = words;
    for (unsigned i = 0; word[i]; i++) {
        if (ucs_is_word(text, word[i])) {
            *(unsigned *)value = i;
            return true;
        }
    }
    return false;
}

int ucs_config_sprintf_enum(char *text, size_t capacity, const void *value, const void *words)
{
    const char *const *word = words;
    return snprintf(text, capacity, "%s", word[*(const unsigned *)value]) >= 0;
}

void ucs_config_help_enum(char *text, size_t capacity, const void *words)
{
    snprintf(text, capacity, "[");
    for (const char *const *word = words; *word; word++)
        ucs_append(text, capacity, "%s%s", *word, word[1] ? "|" : "]");
}

int ucs_config_sscanf_bool(const char *text, void *value, const void *argument)
{
    static const char *const no_yes[] = {"n", "y", "no",    "yes",  "off", "on",
                                         "0", "1", "false", "true", NULL};
    unsigned index;
    if (!ucs_config_sscanf_enum(text, &index, no_yes))
        return false;
    *(int *)value = index % 2 == 1;
    return true;
}

int ucs_config_sprintf_bool(char *text, size_t capacity, const void *value, const void *argument)
{
    return snprintf(text, capacity, *(const int *)value ? "y" : "n") >= 0;
}

int ucs_config_sscanf_ternary(const char *text, void *value, const void *argument)
{
    if (!ucs_is_word(text, "try") && !ucs_is_word(text, "maybe"))
        return ucs_config_sscanf_bool(text, value, NULL);
    *(int *)value = UCS_TRY;
    return true;
}

int ucs_config_sprintf_ternary_auto(char *text, size_t capacity, const void *value,
                                    const void *argument)
{
    return ucs_config_sprintf_enum(text, capacity, value,
                                   (const char *[]){"n", "y", "try", "auto"});
}

static const char *const on_off_auto[] = {"off", "on", "auto", NULL};

int ucs_config_sscanf_on_off_auto(const char *text, void *value, const void *argument)
{
    if (!ucs_is_word(text, "auto") && !ucs_is_word(text, "try") && !ucs_is_word(text, "maybe"))
        return ucs_config_sscanf_bool(text, value, NULL);
    *(int *)value = UCS_CONFIG_AUTO;
    return true;
}

int ucs_config_sprintf_on_off_auto(char *text, size_t capacity, const void *value,
                                   const void *argument)
{
    return ucs_config_sprintf_enum(text, capacity, value, on_off_auto);
}

/* Lists with commas */

typedef struct {
    size_t item_size;
    ucs_config_type_t item;
} list_type_t;

typedef UCS_CONFIG_ARRAY_FIELD(char, items) list_t;

list_type_t ucs_config_array_string = {
    sizeof(char *),
    {ucs_config_sscanf_string, ucs_config_sprintf_string, ucs_config_clone_string,
     ucs_config_release_string, ucs_config_help_generic, ucs_config_doc_nop, "string"},
};

void ucs_config_release_array(void *value, const void *argument)
{
    const list_type_t *type = argument;
    list_t *list = value;
    for (unsigned i = 0; i < list->count; i++)
        type->item.release(list->items + i * type->item_size, type->item.argument);
    free(list->items);
    *list = (list_t){0};
}

int ucs_config_sscanf_array(const char *text, void *value, const void *argument)
{
    const list_type_t *type = argument;
    list_t list = {.items = calloc(strlen(text) / 2 + 1, type->item_size)};
    char *copy = strdup(text), *rest = copy;
    bool good = list.items && copy;
    for (char *word; good && (word = strtok_r(rest, ",", &rest)); list.count += good)
        good = type->item.read(ucs_trim(word), list.items + list.count * type->item_size,
                               type->item.argument);
    free(copy);
    if (good)
        *(list_t *)value = list;
    else
        ucs_config_release_array(&list, type);
    return good;
}

int ucs_config_sprintf_array(char *text, size_t capacity, const void *value, const void *argument)
{
    const list_type_t *type = argument;
    const list_t *list = value;
    ucs_strncpy_safe(text, "", capacity);
    for (unsigned i = 0; i < list->count; i++) {
        char word[UCS_CONFIG_TEXT_MAX];
        if (!type->item.write(word, sizeof(word), list->items + i * type->item_size,
                              type->item.argument))
            return false;
        ucs_append(text, capacity, "%s%s", i ? "," : "", word);
    }
    return true;
}

ucs_status_t ucs_config_clone_array(const void *value, void *copy, const void *argument)
{
    const list_type_t *type = argument;
    const list_t *from = value;
    list_t list = {.items = calloc(from->count + 1, type->item_size)};
    ucs_status_t status = list.items ? UCS_OK : UCS_ERR_NO_MEMORY;
    for (; status == UCS_OK && list.count < from->count; list.count += status == UCS_OK) {
        size_t offset = list.count * type->item_size;
        status = type->item.clone(from->items + offset, list.items + offset, type->item.argument);
    }
    if (status == UCS_OK)
        *(list_t *)copy = list;
    else
        ucs_config_release_array(&list, type);
    return status;
}

void ucs_config_help_array(char *text, size_t capacity, const void *argument)
{
    const list_type_t *type = argument;
    char item[UCS_CONFIG_TEXT_MAX];
    type->item.help(item, sizeof(item), type->item.argument);
    snprintf(text, capacity, "a list, with commas, of %s", item);
}

/* "all", "a,b" or "^a,b" */

int ucs_config_sscanf_allow_list(const char *text, void *value, const void *argument)
{
    ucs_config_allow_list_t *list = value;
    if (ucs_is_word(text, "all")) {
        *list = (ucs_config_allow_list_t){.mode = UCS_CONFIG_ALLOW_LIST_ALLOW_ALL};
        return true;
    }
    list->mode = *text == '^' ? UCS_CONFIG_ALLOW_LIST_NEGATE : UCS_CONFIG_ALLOW_LIST_ALLOW;
    return ucs_config_sscanf_array(text + (*text == '^'), &list->array, argument);
}

int ucs_config_sprintf_allow_list(char *text, size_t capacity, const void *value,
                                  const void *argument)
{
    static const char *const leads[] = {[UCS_CONFIG_ALLOW_LIST_ALLOW_ALL] = "all",
                                        [UCS_CONFIG_ALLOW_LIST_ALLOW] = "",
                                        [UCS_CONFIG_ALLOW_LIST_NEGATE] = "^"};
    const ucs_config_allow_list_t *list = value;
    char names[UCS_CONFIG_TEXT_MAX];
    return ucs_config_sprintf_array(names, sizeof(names), &list->array, argument) &&
           snprintf(text, capacity, "%s%s", leads[list->mode], names) >= 0;
}

ucs_status_t ucs_config_clone_allow_list(const void *value, void *copy, const void *argument)
{
    const ucs_config_allow_list_t *from = value;
    ucs_config_allow_list_t *to = copy;
    to->mode = from->mode;
    return ucs_config_clone_array(&from->array, &to->array, argument);
}

void ucs_config_release_allow_list(void *value, const void *argument)
{
    ucs_config_release_array(&((ucs_config_allow_list_t *)value)->array, argument);
}

void ucs_config_help_allow_list(char *text, size_t capacity, const void *argument)
{
    ucs_config_help_array(text, capacity, argument);
    ucs_append(text, capacity, "; ^ and a list for all others; or all");
}

/* A list of choices, as one bit for each */

static list_type_t list_of(const void *words)
{
    return (list_type_t){sizeof(unsigned),
                         {.read = ucs_config_sscanf_enum,
                          .release = ucs_config_release_nop,
                          .help = ucs_config_help_enum,
                          .argument = words}};
}

int ucs_config_sscanf_bitmap(const char *text, void *value, const void *words)
{
    list_type_t type = list_of(words);
    list_t list;
    if (!ucs_config_sscanf_array(text, &list, &type))
        return false;
    unsigned *bits = value, *chosen = (unsigned *)list.items;
    *bits = 0;
    for (unsigned i = 0; i < list.count; i++)
        *bits |= 1u << chosen[i];
    ucs_config_release_array(&list, &type);
    return true;
}

int ucs_config_sprintf_bitmap(char *text, size_t capacity, const void *value, const void *words)
{
    const char *const *word = words;
    ucs_strncpy_safe(text, "", capacity);
    for (unsigned bits = *(const unsigned *)value; bits; bits &= bits - 1)
        ucs_append(text, capacity, "%s%s", word[__builtin_ctz(bits)], bits & (bits - 1) ? "," : "");
    return true;
}

void ucs_config_help_bitmap(char *text, size_t capacity, const void *words)
{
    list_type_t type = list_of(words);
    ucs_config_help_array(text, capacity, &type);
}
