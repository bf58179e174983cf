#include "util.h"

#include "fail.h"

#include "common/files.h"
#include "ucs/text.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

text_t text_format(const char *format, ...)
{
    text_t text = {0};
    va_list args;
    va_start(args, format);
    vsnprintf(text.text, sizeof(text.text), format, args);
    va_end(args);
    return text;
}

void text_append(text_t *text, const char *format, ...)
{
    size_t used = strlen(text->text);
    va_list args;
    va_start(args, format);
    vsnprintf(text->text + used, sizeof(text->text) - used, format, args);
    va_end(args);
}

text_t text_number(double value)
{
    int decimals = 0;
    for (double limit = 99.95; value != 0 && fabs(value) < limit && decimals < 9; decimals++)
        limit /= 10;
    return isnan(value) ? (text_t){0} : text_format("%.*f", decimals, value);
}

text_t text_size(uint64_t size)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    size_t power = 0;
    for (; size && size % KIB == 0 && power + 1 < countof(units); power++)
        size /= KIB;
    return text_format("%" PRIu64 " %s", size, units[power]);
}

text_t text_printable(const char *foreign)
{
    text_t text = text_format("%s", foreign);
    for (char *next = text.text; *next; next++)
        if (!isprint((unsigned char)*next))
            *next = '?';
    return text;
}

uint64_t proc_bytes(const char *path, const char *key)
{
    line_t line;
    size_t bytes;
    if (!ucs_parse_size(keyed_line(line, path, key, ""), &bytes))
        fail("cannot read '%s' from %s", key, path);
    return bytes;
}

void allow_many_descriptors(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
}

void *allocate(size_t count, size_t size)
{
    void *memory = calloc(count ? count : 1, size);
    if (!memory)
        fail("out of memory for %zu items of %zu bytes", count, size);
    return memory;
}

pthread_t start_thread(void *(*function)(void *), void *argument)
{
    pthread_t thread;
    int error = pthread_create(&thread, NULL, function, argument);
    if (error)
        fail("cannot start a thread: %s", strerror(error));
    return thread;
}

uint32_t *shuffled(uint32_t count, unsigned short seed)
{
    uint32_t *numbers = allocate(count, sizeof(*numbers));
    unsigned short state[3] = {0, 0, seed};
    for (uint32_t i = 0; i < count; i++) {
        uint32_t place = nrand48(state) % (i + 1);
        numbers[i] = numbers[place];
        numbers[place] = i;
    }
    return numbers;
}
