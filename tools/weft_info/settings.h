/* Where the settings in force came from, and what was set to no purpose. */
#pragma once

#include "ucs/config/settings_names.h"

/* A variable, or a line of a file, that names a setting. */
typedef struct {
    char name[UCS_SETTING_NAME_MAX];
    char source[512];   /* "environment", or "path:line" */
    char why_idle[256]; /* completes a sentence that begins with the name; empty if it counts */
} mention_t;

/* In the order of their precedence, lowest first. Call it once the settings have been read without
 * an error. They last until the next call. */
size_t find_mentions(const mention_t **mentions);

/* The one that decided a setting, or null for the default. */
const mention_t *deciding_mention(const mention_t *mentions, size_t count, const char *name);
