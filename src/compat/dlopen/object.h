/* Reads what the dynamic section of a shared object's file says, without loading the object. */
#pragma once

#include <link.h>
#include <stdbool.h>

typedef struct {
    const char *bytes; /* the whole file, mapped */
    size_t size;
    const ElfW(Dyn) * entries;
    size_t entry_count;
    size_t strings; /* the offset of their string table */
} object_t;

/* False for a file that is missing, damaged, or not for this machine. */
bool object_open(object_t *object, const char *path);
void object_close(object_t *object);

/* The text of an entry such as DT_SONAME, or null. To read them all, start `*position` at 0. */
const char *object_name(const object_t *object, long tag);
const char *object_next_name(const object_t *object, long tag, size_t *position);

/* The linker's name for our own header, which says what objects are like on this machine. */
extern const ElfW(Ehdr) __ehdr_start __attribute__((visibility("hidden")));
