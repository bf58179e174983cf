#include "ucs/text.h"

#include "ucs/clock.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <locale.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_SPELLINGS = 4
};

/* The first spelling is the one printed. Tables run from the largest unit down to a scale of 1. */
typedef struct {
    uint64_t scale;
    const char *spellings[MAX_SPELLINGS];
} unit_t;

static const unit_t size_units[] = {
    {UINT64_C(1) << 40, {"T", "TB", "TiB"}},
    {UINT64_C(1) << 30, {"G", "GB", "GiB"}},
    {UINT64_C(1) << 20, {"M", "MB", "MiB"}},
    {UINT64_C(1) << 10, {"K", "KB", "KiB"}},
    {1, {"", "B", "bytes"}},
};

static const unit_t time_units[] = {
    {3600 * UCS_SECOND, {"h"}},
    {60 * UCS_SECOND, {"m", "min"}},
    {UCS_SECOND, {"s", "sec", "seconds", ""}},
    {UCS_MILLISECOND, {"ms", "msec"}},
    {UCS_MICROSECOND, {"us", "usec"}},
    {1, {"ns", "nsec"}},
};

static char lower(char letter)
{
    return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter;
}

static bool same_letter(char a, char b)
{
    return lower(a) == lower(b);
}

void ucs_lower_case(char *text)
{
    for (; *text; text++)
        *text = lower(*text);
}

void ucs_upper_case(char *text)
{
    for (; *text; text++)
        if (*text >= 'a' && *text <= 'z')
            *text += 'A' - 'a';
}

bool ucs_begins_with_word(const char *text, const char *word)
{
    for (; *word && same_letter(*text, *word); word++)
        text++;
    return !*word;
}

bool ucs_is_word(const char *text, const char *word)
{
    return ucs_begins_with_word(text, word) && !text[strlen(word)];
}

static const unit_t *find_unit(const unit_t *units, const char *spelling)
{
    for (const unit_t *unit = units;; unit++) {
        for (size_t i = 0; i < MAX_SPELLINGS && unit->spellings[i]; i++) {
            if (ucs_is_word(spelling, unit->spellings[i]))
                return unit;
        }
        if (unit->scale == 1)
            return NULL;
    }
}

bool ucs_parse_number(const char *text, uint64_t max, uint64_t *number)
{
    text += *text == '+';
    if (!isdigit((unsigned char)*text))
        return false;
    char *end;
    errno = 0;
    uint64_t value = strtoull(text, &end, ucs_begins_with_word(text, "0x") ? 16 : 10);
    if (errno || *end || value > max)
        return false;
    *number = value;
    return true;
}

bool ucs_is_infinity(const char *text)
{
    return ucs_is_word(text, "inf") || ucs_is_word(text, "infinity") || ucs_is_word(text, "-1");
}

/* A decimal number and a unit, rounded down. One that is too large to hold is infinite. */
static bool parse_quantity(const char *text, const unit_t *units, uint64_t *quantity)
{
    if (ucs_is_infinity(text)) {
        *quantity = UINT64_MAX;
        return true;
    }
    /* strtold() would also take a minus sign, "nan" and hexadecimal. */
    text += *text == '+';
    if (!isdigit((unsigned char)text[*text == '.']) || strpbrk(text, "xX"))
        return false;
    char *end;
    locale_t c_locale = newlocale(LC_ALL_MASK, "C", NULL); /* a constant in glibc: it cannot fail */
    long double number = strtold_l(text, &end, c_locale);
    const unit_t *unit = find_unit(units, end + strspn(end, " \t"));
    if (!unit)
        return false;
    /* 1.1 has no exact binary form, and without the margin 1.1ms could become 1099999ns. */
    number = number * unit->scale + 0.001L;
    *quantity = number < UCS_SIZE_AUTO ? (uint64_t)number : UINT64_MAX;
    return true;
}

bool ucs_parse_size(const char *text, size_t *size)
{
    uint64_t value = UCS_SIZE_AUTO;
    if (!ucs_is_word(text, "auto") && !parse_quantity(text, size_units, &value))
        return false;
    *size = value;
    return true;
}

bool ucs_parse_time(const char *text, uint64_t *ns)
{
    return parse_quantity(text, time_units, ns);
}

static const char *quantity_string(uint64_t value, const unit_t *unit, char *buffer)
{
    if (value == UINT64_MAX)
        return memcpy(buffer, "inf", sizeof("inf"));
    while (unit->scale > 1 && (value == 0 || value % unit->scale != 0))
        unit++;
    snprintf(buffer, UCS_QUANTITY_TEXT_MAX, "%" PRIu64 "%s", value / unit->scale,
             unit->spellings[0]);
    return buffer;
}

const char *ucs_size_string(size_t size, char buffer[static UCS_QUANTITY_TEXT_MAX])
{
    if (size == UCS_SIZE_AUTO)
        return memcpy(buffer, "auto", sizeof("auto"));
    return quantity_string(size, size_units, buffer);
}

const char *ucs_time_string(uint64_t ns, char buffer[static UCS_QUANTITY_TEXT_MAX])
{
    return quantity_string(ns, time_units, buffer);
}

void ucs_append(char *buffer, size_t capacity, const char *format, ...)
{
    size_t used = strlen(buffer);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(buffer + used, capacity - used, format, arguments);
    va_end(arguments);
}

char *ucs_trim(char *text)
{
    static const char spaces[] = " \t\r\n";
    char *end = text + strlen(text);
    for (;; text++, end--) {
        while (text < end && strchr(spaces, *text))
            text++;
        while (text < end && strchr(spaces, end[-1]))
            end--;
        if (end - text < 2 || *text != end[-1] || !strchr("\"'", *text))
            break;
    }
    *end = '\0';
    return text;
}

static size_t escape_byte(unsigned char byte, char escaped[static sizeof("\\xff")])
{
    if (byte >= ' ' && byte <= '~')
        return (size_t)sprintf(escaped, "%c", byte);
    if (byte == '\n' || byte == '\t')
        return (size_t)sprintf(escaped, "\\%c", byte == '\n' ? 'n' : 't');
    return (size_t)sprintf(escaped, "\\x%02x", byte);
}

size_t ucs_escape(const char *text, char *buffer, size_t capacity)
{
    static const char ellipsis[] = "...";
    size_t length = 0;
    size_t cut = 0; /* the last place where the ellipsis would fit */
    for (; *text; text++) {
        char escaped[sizeof("\\xff")];
        size_t width = escape_byte((unsigned char)*text, escaped);
        if (length + width >= capacity) {
            memcpy(buffer + cut, ellipsis, sizeof(ellipsis));
            return cut + strlen(ellipsis);
        }
        memcpy(buffer + length, escaped, width);
        length += width;
        if (length + sizeof(ellipsis) <= capacity)
            cut = length;
    }
    buffer[length] = '\0';
    return length;
}

/* Whether that many insertions, deletions, changes or swaps of neighbours turn `a` into `b`.
 * The recursion is no deeper than `edits`. */
static bool within_edits(const char *a, const char *b,
                         unsigned edits) /* NOLINT(misc-no-recursion) */
{
    for (; *a && same_letter(*a, *b); a++)
        b++;
    if (!*a || !*b)
        return strlen(a) + strlen(b) <= edits;
    if (edits-- == 0)
        return false;
    bool swapped = same_letter(a[0], b[1]) && same_letter(a[1], b[0]);
    return within_edits(a + 1, b, edits) || within_edits(a, b + 1, edits) ||
           within_edits(a + 1, b + 1, edits) || (swapped && within_edits(a + 2, b + 2, edits));
}

const char *ucs_nearest_name(const char *typed, const char *const *names, size_t count)
{
    /* Two edits turn one short word into almost any other. */
    size_t length = strlen(typed);
    unsigned max_edits = length < 2 ? 0 : length < 8 ? 1 : 2;
    for (unsigned edits = 0; edits <= max_edits; edits++) {
        for (size_t i = 0; i < count; i++) {
            if (within_edits(typed, names[i], edits))
                return names[i];
        }
    }
    return NULL;
}
