#include "json.h"

#include <inttypes.h>
#include <stdio.h>

static int depth;
static bool empty = true; /* the innermost object or array, so far */

/* The length of the well-formed sequence of several bytes that begins here, or zero. */
static int utf8_length(const unsigned char *text)
{
    static const uint32_t smallest[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    int length = *text >= 0xf8 ? 0 : *text >= 0xf0 ? 4 : *text >= 0xe0 ? 3 : *text >= 0xc0 ? 2 : 0;
    uint32_t point = *text & (0x7fU >> length);
    for (int i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        point = point << 6 | (text[i] & 0x3f);
    }
    bool surrogate = point >= 0xd800 && point <= 0xdfff;
    return point >= smallest[length] && point <= 0x10ffff && !surrogate ? length : 0;
}

static void put_quoted(const char *text)
{
    putchar('"');
    for (const unsigned char *next = (const unsigned char *)text; *next;) {
        int length = utf8_length(next);
        if (length)
            printf("%.*s", length, (const char *)next);
        else if (*next < ' ' || *next > '~')
            printf("\\u%04x", *next < 0x80 ? *next : 0xfffd);
        else
            printf("%s%c", *next == '"' || *next == '\\' ? "\\" : "", *next);
        next += length ?: 1;
    }
    putchar('"');
}

static void begin_value(const char *key)
{
    if (depth)
        printf("%s\n%*s", empty ? "" : ",", 2 * depth, "");
    empty = false;
    if (key) {
        put_quoted(key);
        fputs(": ", stdout);
    }
}

static void begin(const char *key, char bracket)
{
    begin_value(key);
    putchar(bracket);
    depth++;
    empty = true;
}

static void end(char bracket)
{
    depth--;
    if (!empty)
        printf("\n%*s", 2 * depth, "");
    printf("%c%s", bracket, depth ? "" : "\n");
    empty = false;
}

void json_begin_object(const char *key)
{
    begin(key, '{');
}

void json_end_object(void)
{
    end('}');
}

void json_begin_array(const char *key)
{
    begin(key, '[');
}

void json_end_array(void)
{
    end(']');
}

void json_string(const char *key, const char *text)
{
    begin_value(key);
    if (text)
        put_quoted(text);
    else
        fputs("null", stdout);
}

void json_number(const char *key, uint64_t number)
{
    begin_value(key);
    printf("%" PRIu64, number);
}

void json_bool(const char *key, bool value)
{
    begin_value(key);
    fputs(value ? "true" : "false", stdout);
}
