/* Everything that the library imports, and how each call can fail. */
#pragma once

#include <stdbool.h>

typedef enum {
    RETURNS_MINUS_ONE, /* and sets errno */
    RETURNS_NULL,      /* likewise */
    RETURNS_ERROR,
    ENDS_IN_ERROR, /* takes effect, or waits for the stream, and then returns the error */
    LOSES_CONTEXT, /* fails only if the context is gone, with its work and all that it held */
    NEVER_FAILS,
} failure_t;

/* Where the size is that a short count cuts. */
typedef enum {
    WHOLE,
    THIRD_ARGUMENT,
    IN_MESSAGE,
    IN_VECTORS
} shortening_t;

/* What a call does to the things that must all be given back. */
typedef enum {
    KEEPS_NOTHING,
    RETURNS_A_THING,
    STORES_A_THING, /* through its first argument */
    ADOPTS_A_THING, /* its first argument */
    REPLACES_A_THING,
    RELEASES_A_THING,
} ownership_t;

typedef struct {
    const char *names; /* shell patterns, separated by spaces */
    failure_t failure;
    int error;
    ownership_t ownership;
    bool interruptible;
    shortening_t shortening;
} call_t;

/* Null for a name that the table lacks. */
const call_t *call_named(const char *name);
