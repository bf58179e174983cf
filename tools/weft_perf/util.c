#include "util.h"

#include "fail.h"

#include <ctype.h>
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

text_t text_printable(const char *foreign)
{
    text_t text = text_format("%s", foreign);
    for (char *next = text.text; *next; next++)
        if (!isprint((unsigned char)*next))
            *next = '?';
    return text;
}

uint64_t proc_bytes(const char *path, const char *label)
{
    FILE *file = fopen(path, "re");
    text_t line;
    while (file && fgets(line.text, sizeof(line.text), file)) {
        if (strncmp(line.text, label, strlen(label)) == 0) {
            fclose(file);
            return strtoull(line.text + strlen(label), NULL, 10) * KIB;
        }
    }
    fail("cannot read '%s' from %s", label, path);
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
