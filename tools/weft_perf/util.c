#include "util.h"

#include "fail.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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

void *allocate(size_t count, size_t size)
{
    void *memory = calloc(count ? count : 1, size);
    if (!memory)
        fail("out of memory for %zu items of %zu bytes", count, size);
    return memory;
}
