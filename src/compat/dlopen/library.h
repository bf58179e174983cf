/* Finds the file that the loader would take for a name, by the rules of ld.so(8). The system's own
 * folders are left out, as no wheel is installed there. */
#pragma once

#include "object.h"

typedef struct library {
    object_t object;
    char *path;
    const struct library *needed_by; /* or null */
} library_t;

/* `name` is a path or a bare name, as dlopen() takes it. `needed_by` must outlive the library. */
bool library_find(library_t *library, const char *name, const library_t *needed_by);
void library_close(library_t *library);

/* Whether a file with this path or bare name is loaded already. */
bool library_is_loaded(const char *name);
