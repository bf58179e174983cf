/* Reads what the dynamic section of a shared object's file says, without loading the object. */
#pragma once

#include <link.h>
#include <stdbool.h>

/* Each is null if the object has none. */
typedef struct {
    char *soname, *rpath, *runpath;
    char *needed; /* an argz vector */
    size_t needed_size;
} object_t;

/* False for a file that is missing, damaged, or not for this machine. */
bool object_read(object_t *object, const char *path);
void object_free(object_t *object);

/* The linker's name for our own header, which says what objects are like on this machine. */
extern const ElfW(Ehdr) __ehdr_start __attribute__((visibility("hidden")));
