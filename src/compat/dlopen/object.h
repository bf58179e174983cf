/* Reads what the dynamic section of a shared object's file says, without loading the object. */
#pragma once

#include <link.h>
#include <stdbool.h>

typedef struct {
    const char *bytes;
    size_t size;
    size_t dynamic, dynamic_count; /* where the entries are in the file, and how many */
    size_t strings;                /* where their string table is */
} object_t;

/* False for a file that is missing, damaged, or not for this machine. */
bool object_open(object_t *object, const char *path);
void object_close(object_t *object);

/* The text of the first entry with `tag`, from entry `*cursor` on, or null. It moves the cursor
 * past that entry. The text lasts until the object is closed. */
const char *object_next_text(const object_t *object, long tag, size_t *cursor);

static inline const char *object_text(const object_t *object, long tag)
{
    return object_next_text(object, tag, &(size_t){0});
}

/* The linker's name for our own header, which says what objects are like on this machine. */
extern const ElfW(Ehdr) __ehdr_start __attribute__((visibility("hidden")));
