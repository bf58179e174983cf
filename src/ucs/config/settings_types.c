/* How each type of value is read and written. */
#include "ucs/config/settings_table.h"
#include "ucs/log/log.h"

#include <inttypes.h>
#include <netinet/in.h>
#include <string.h>

/* Words */

/* A list ends with an entry that has no word. A value is printed as its first word. */
typedef struct {
    const char *word;
    int value;
} choice_t;

static const choice_t bool_choices[] = {
    {"y", true},   {"yes", true},  {"on", true},     {"true", true}, {"1", true}, {"n", false},
    {"no", false}, {"off", false}, {"false", false}, {"0", false},   {0},
};

static const choice_t scheme_choices[] = {
    {"auto", UCS_RNDV_AUTO},
    {"get_zcopy", UCS_RNDV_GET},
    {"get", UCS_RNDV_GET},
    {"rkey_ptr", UCS_RNDV_GET},
    {"put_zcopy", UCS_RNDV_PUT},
    {"put", UCS_RNDV_PUT},
    {"copy", UCS_RNDV_COPY},
    {"am", UCS_RNDV_COPY},
    {"get_ppln", UCS_RNDV_COPY},
    {"put_ppln", UCS_RNDV_COPY},
    {0},
};

static const choice_t *find_choice(const choice_t *choice, const char *text)
{
    while (choice->word && !ucs_is_word(text, choice->word))
        choice++;
    return choice->word ? choice : NULL;
}

static void print_text(const void *value, char *text)
{
    snprintf(text, UCS_SETTING_TEXT_MAX, "%s", (const char *)value);
}

static void print_choice(const choice_t *choice, int value, char *text)
{
    while (choice->value != value)
        choice++;
    print_text(choice->word, text);
}

static bool parse_bool(char *text, void *value)
{
    const choice_t *choice = find_choice(bool_choices, text);
    *(bool *)value = choice && choice->value;
    return choice;
}

static void print_bool(const void *value, char *text)
{
    print_choice(bool_choices, *(const bool *)value, text);
}

const ucs_setting_type_t ucs_setting_bool = {"y or n", parse_bool, print_bool};

static bool parse_bool_or_try(char *text, void *value)
{
    *(bool *)value = true;
    return ucs_is_word(text, "try") || ucs_is_word(text, "auto") || parse_bool(text, value);
}

const ucs_setting_type_t ucs_setting_bool_or_try = {"y or n (try and auto mean y)",
                                                    parse_bool_or_try, print_bool};

static bool parse_ternary(char *text, void *value)
{
    const choice_t *choice = find_choice(bool_choices, text);
    *(ucs_ternary_auto_value_t *)value = !choice ? UCS_TRY : choice->value ? UCS_YES : UCS_NO;
    return choice || ucs_is_word(text, "try") || ucs_is_word(text, "auto");
}

static void print_ternary(const void *value, char *text)
{
    ucs_ternary_auto_value_t ternary = *(const ucs_ternary_auto_value_t *)value;
    print_text(ternary == UCS_TRY ? "try" : ternary == UCS_YES ? "y" : "n", text);
}

const ucs_setting_type_t ucs_setting_ternary = {"y, n or try (auto means try)", parse_ternary,
                                                print_ternary};

/* To UCX any other word is a pattern that filters what it prints. Weft prints everything. */
static bool parse_proto_info(char *text, void *value)
{
    if (!parse_bool(text, value))
        *(bool *)value = *text && !ucs_is_word(text, "auto");
    return true;
}

const ucs_setting_type_t ucs_setting_proto_info = {
    "y or n (auto means n; used or a pattern means y)", parse_proto_info, print_bool};

static bool parse_rndv_scheme(char *text, void *value)
{
    const choice_t *choice = find_choice(scheme_choices, text);
    if (choice)
        *(ucs_rndv_scheme_t *)value = (ucs_rndv_scheme_t)choice->value;
    return choice;
}

static void print_rndv_scheme(const void *value, char *text)
{
    print_choice(scheme_choices, (int)*(const ucs_rndv_scheme_t *)value, text);
}

const ucs_setting_type_t ucs_setting_rndv_scheme = {"auto, get_zcopy, put_zcopy or copy",
                                                    parse_rndv_scheme, print_rndv_scheme};

static bool parse_log_level(char *text, void *value)
{
    const char *name = ucs_is_word(text, "warning") ? "warn" : text;
    for (ucs_log_level_t level = 0; level < UCS_LOG_LEVEL_LAST; level++) {
        if (ucs_is_word(name, ucs_log_level_names[level])) {
            *(ucs_log_level_t *)value = level;
            return true;
        }
    }
    return false;
}

static void print_log_level(const void *value, char *text)
{
    print_text(ucs_log_level_names[*(const ucs_log_level_t *)value], text);
    ucs_lower_case(text);
}

const ucs_setting_type_t ucs_setting_log_level = {
    "fatal, error, warn, diag, info, debug, trace or req", parse_log_level, print_log_level};

/* Quantities */

static bool parse_count(char *text, void *value)
{
    uint64_t count = UCS_SIZE_INF;
    bool valid = ucs_is_infinity(text) || ucs_parse_number(text, UCS_SIZE_INF, &count);
    *(size_t *)value = count;
    return valid;
}

static void print_count(const void *value, char *text)
{
    size_t count = *(const size_t *)value;
    if (count == UCS_SIZE_INF)
        print_text("inf", text);
    else
        snprintf(text, UCS_SETTING_TEXT_MAX, "%zu", count);
}

const ucs_setting_type_t ucs_setting_count = {"a whole number, or inf", parse_count, print_count};

/* UCX also takes "inf" here. It names no number, so it means auto. */
static bool parse_number_or_auto(const char *text, uint64_t max, int *value)
{
    uint64_t number;
    bool given = ucs_parse_number(text, max, &number);
    *value = given ? (int)number : UCS_NUMBER_AUTO;
    return given || ucs_is_word(text, "auto") || ucs_is_infinity(text);
}

static void print_number_or_auto(const void *value, char *text)
{
    if (*(const int *)value == UCS_NUMBER_AUTO)
        print_text("auto", text);
    else
        snprintf(text, UCS_SETTING_TEXT_MAX, "%d", *(const int *)value);
}

static bool parse_service_level(char *text, void *value)
{
    return parse_number_or_auto(text, 15, value);
}

static bool parse_octet(char *text, void *value)
{
    return parse_number_or_auto(text, UINT8_MAX, value);
}

static bool parse_partition(char *text, void *value)
{
    char key[UCS_SETTING_TEXT_MAX];
    bool bare = !text[strspn(text, "0123456789abcdefABCDEF")];
    return snprintf(key, sizeof(key), "%s%s", bare ? "0x" : "", text) < (int)sizeof(key) &&
           parse_number_or_auto(key, UINT16_MAX, value);
}

static void print_partition(const void *value, char *text)
{
    if (*(const int *)value == UCS_NUMBER_AUTO)
        print_text("auto", text);
    else
        snprintf(text, UCS_SETTING_TEXT_MAX, "0x%x", *(const int *)value);
}

const ucs_setting_type_t ucs_setting_service_level = {"a number from 0 to 15, or auto",
                                                      parse_service_level, print_number_or_auto};
const ucs_setting_type_t ucs_setting_octet = {"a number from 0 to 255, or auto", parse_octet,
                                              print_number_or_auto};
const ucs_setting_type_t ucs_setting_partition = {"a hexadecimal key such as 0x7fff, or auto",
                                                  parse_partition, print_partition};

static bool parse_size_or_auto(char *text, void *value)
{
    return ucs_parse_size(text, value);
}

static bool parse_size(char *text, void *value)
{
    return ucs_parse_size(text, value) && *(size_t *)value != UCS_SIZE_AUTO;
}

static void print_size(const void *value, char *text)
{
    ucs_size_string(*(const size_t *)value, text);
}

const ucs_setting_type_t ucs_setting_size = {"a size such as 512K or 64M, or inf", parse_size,
                                             print_size};
const ucs_setting_type_t ucs_setting_size_or_auto = {"a size such as 8K or 2M, inf or auto",
                                                     parse_size_or_auto, print_size};

enum {
    INTRA,
    INTER,
    EITHER
};

/* A size with no key stands for each key that is not given. */
static bool parse_size_by_distance(char *text, void *value)
{
    static const choice_t keys[] = {{"intra", INTRA}, {"inter", INTER}, {0}};
    size_t sizes[] = {[EITHER] = UCS_SIZE_AUTO};
    bool given[EITHER + 1] = {false};

    while (text) {
        char *size = strsep(&text, ",");
        int slot = EITHER;
        if (strchr(size, ':')) {
            const choice_t *key = find_choice(keys, ucs_trim(strsep(&size, ":")));
            if (!key)
                return false;
            slot = key->value;
        }
        if (given[slot] || !ucs_parse_size(ucs_trim(size), &sizes[slot]))
            return false;
        given[slot] = true;
    }
    for (int slot = INTRA; slot <= INTER; slot++)
        ((size_t *)value)[slot] = sizes[given[slot] ? slot : EITHER];
    return true;
}

static void print_size_by_distance(const void *value, char *text)
{
    const size_t *sizes = value;
    char intra[UCS_QUANTITY_TEXT_MAX];
    char inter[UCS_QUANTITY_TEXT_MAX];
    if (sizes[INTRA] == sizes[INTER])
        print_size(value, text);
    else
        snprintf(text, UCS_SETTING_TEXT_MAX, "intra:%s,inter:%s",
                 ucs_size_string(sizes[INTRA], intra), ucs_size_string(sizes[INTER], inter));
}

const ucs_setting_type_t ucs_setting_size_by_distance = {
    "a size such as 8K, inf, auto, or intra:SIZE,inter:SIZE", parse_size_by_distance,
    print_size_by_distance};

static bool parse_duration(char *text, void *value)
{
    return ucs_parse_time(text, value) && *(uint64_t *)value > 0;
}

static void print_duration(const void *value, char *text)
{
    ucs_time_string(*(const uint64_t *)value, text);
}

const ucs_setting_type_t ucs_setting_duration = {
    "a time above zero such as 500ms, 20s or 2m, or inf", parse_duration, print_duration};

/* "first-last", or one number that is both. */
static bool parse_range(char *text, uint64_t max, uint64_t *first, uint64_t *last)
{
    if (!ucs_parse_number(ucs_trim(strsep(&text, "-")), max, first))
        return false;
    *last = *first;
    return !text || (ucs_parse_number(ucs_trim(text), max, last) && *first <= *last);
}

static bool parse_port_range(char *text, void *value)
{
    uint64_t first;
    uint64_t last;
    if (!parse_range(text, UINT32_MAX, &first, &last) || first > UINT16_MAX)
        return false;
    if (last > UINT16_MAX)
        last = UINT16_MAX;
    if (!first && last) /* it only sets a ceiling, so the system's own ports are left alone */
        first = last < IPPORT_RESERVED ? 1 : IPPORT_RESERVED;
    uint16_t ports[] = {(uint16_t)first, (uint16_t)last};
    memcpy(value, ports, sizeof(ports));
    return true;
}

static void print_port_range(const void *value, char *text)
{
    const uint16_t *ports = value;
    if (ports[0] == ports[1])
        snprintf(text, UCS_SETTING_TEXT_MAX, "%u", ports[0]);
    else
        snprintf(text, UCS_SETTING_TEXT_MAX, "%u-%u", ports[0], ports[1]);
}

const ucs_setting_type_t ucs_setting_port_range = {"a port, a range such as 5000-5100, or 0",
                                                   parse_port_range, print_port_range};

/* Lists of names */

static bool add_name(ucs_name_list_t *list, const char *name)
{
    if (!*name || strpbrk(name, "^[]\\\"'") || list->count == UCS_NAME_LIST_MAX)
        return false;
    return snprintf(list->names[list->count++], UCS_NAME_MAX, "%s", name) < UCS_NAME_MAX;
}

/* "eth[0-2]" stands for eth0, eth1 and eth2. */
static bool add_names(ucs_name_list_t *list, char *text)
{
    const char *head = strsep(&text, "[");
    if (!text)
        return add_name(list, head);

    char *range = strsep(&text, "]");
    uint64_t first;
    uint64_t last;
    if (!text || !parse_range(range, UINT32_MAX, &first, &last))
        return false;
    for (uint64_t number = first; number <= last; number++) {
        char name[UCS_NAME_MAX + 1]; /* one more than fits, so that add_name() sees an overflow */
        snprintf(name, sizeof(name), "%s%" PRIu64 "%s", head, number, text);
        if (!add_name(list, name))
            return false;
    }
    return true;
}

/* Each name is cut at the first character of `suffix_marks`. A list that allows some names leaves
 * out the rest already, so a "^name" inside it matters only beside "all". */
static bool parse_names(char *text, ucs_name_list_t *list, const char *suffix_marks)
{
    bool negated = *text == '^', all = negated;
    ucs_name_list_t excluded = {.exclude = true};
    *list = (ucs_name_list_t){0};

    while (text) {
        char *name = ucs_trim(strsep(&text, ", \t"));
        bool excludes = negated || *name == '^';
        name += strspn(name, "^");
        name += *name == '\\'; /* UCX's way to say "this very name, not an alias" */
        name[strcspn(name, suffix_marks)] = '\0';
        if (ucs_is_word(name, "all"))
            all |= !excludes;
        else if (*name && !add_names(excludes ? &excluded : list, name))
            return false;
    }
    if (all)
        *list = excluded;
    return true;
}

/* To UCX "^all" excludes nothing. Here that would open ports to a user who has asked for none. */
static bool parse_devices(char *text, void *value)
{
    if (*text == '^' && ucs_is_word(text + 1 + strspn(text + 1, " \t"), "all"))
        *text = '\0';
    return parse_names(text, value, "");
}

static bool parse_connection_managers(char *text, void *value)
{
    ucs_lower_case(text);
    return parse_names(text, value, ":");
}

static bool parse_transports(char *text, void *value)
{
    const ucs_name_list_t *list = value;
    return parse_connection_managers(text, value) && (list->exclude || list->count > 0);
}

static void print_names(const void *value, char *text)
{
    const ucs_name_list_t *list = value;
    text = stpcpy(text, !list->exclude ? "" : list->count ? "^" : "all");
    for (unsigned i = 0; i < list->count; i++)
        text = stpcpy(stpcpy(text, i ? "," : ""), list->names[i]);
}

const ucs_setting_type_t ucs_setting_transports = {
    "all, a list such as sm,self,tcp, or a list to leave out such as ^tcp", parse_transports,
    print_names};
const ucs_setting_type_t ucs_setting_connection_managers = {
    "all, a list such as rdmacm,tcp, or a list to leave out such as ^tcp",
    parse_connection_managers, print_names};
const ucs_setting_type_t ucs_setting_devices = {
    "all, a list of up to 64 such as eth0,ib[0-3], or a list to leave out such as ^docker0",
    parse_devices, print_names};

/* Paths */

static bool parse_socket_dir(char *text, void *value)
{
    return snprintf(value, UCS_SOCKET_DIR_MAX, "%s", text) < UCS_SOCKET_DIR_MAX;
}

static bool parse_log_file(char *text, void *value)
{
    return snprintf(value, UCS_LOG_FILE_MAX, "%s", text) < UCS_LOG_FILE_MAX;
}

const ucs_setting_type_t ucs_setting_socket_dir = {"a path of under 80 bytes, or nothing",
                                                   parse_socket_dir, print_text};
const ucs_setting_type_t ucs_setting_log_file = {"stderr, stdout, or a path of under 512 bytes",
                                                 parse_log_file, print_text};
