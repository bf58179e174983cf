#include "json.h"

#include <err.h>
#include <stdlib.h>
#include <string.h>

static const char replacement[] = "\xef\xbf\xbd"; /* U+FFFD */

static void *allocate_or_exit(size_t size)
{
    void *memory = malloc(size);
    if (!memory)
        errx(EXIT_FAILURE, "out of memory");
    return memory;
}

/* Jansson would otherwise leave out the values that it had no memory for. */
__attribute__((constructor)) static void choose_allocator(void)
{
    json_set_alloc_funcs(allocate_or_exit, free);
}

json_t *json_of(const json_member_t *members)
{
    json_t *object = json_object();
    for (; members->key; members++)
        json_object_set_new(object, members->key, members->value);
    return object;
}

/* The length of the character that begins here, or zero if Jansson takes it for none. */
static size_t character_length(const char *bytes)
{
    for (size_t length = 1; length <= strnlen(bytes, 4); length++) {
        json_auto_t *character = json_stringn(bytes, length);
        if (character)
            return length;
    }
    return 0;
}

json_t *json_text(const char *bytes)
{
    if (!bytes)
        return json_null();
    char *text = allocate_or_exit(strlen(bytes) * strlen(replacement) + 1), *end = text;
    for (size_t length; *bytes; bytes += length ?: 1) {
        length = character_length(bytes);
        end = length ? mempcpy(end, bytes, length) : stpcpy(end, replacement);
    }
    json_t *string = json_stringn(text, (size_t)(end - text));
    free(text);
    return string;
}

void json_print(json_t *value, size_t flags)
{
    json_dumpf(value, stdout, flags);
    putchar('\n');
    json_decref(value);
}
