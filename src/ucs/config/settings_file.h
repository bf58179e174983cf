/* Settings files: where they are looked for, and what they may hold. docs/settings.md has both. */
#pragma once

#include "ucs/config/settings.h"

enum {
    UCS_SETTINGS_FILE_MAX = 1 << 20
};

typedef enum {
    UCS_LINE_APPLIED,
    UCS_LINE_NO_EFFECT,
    UCS_LINE_OTHER_PROGRAM, /* it has a prefix that is not the reader's */
    UCS_LINE_OTHER_HOST,    /* a condition of its section does not hold */
} ucs_line_fate_t;

typedef struct {
    const char *prefix;  /* as given to ucp_config_read(), or null */
    bool quiet;          /* about names that are not settings */
    bool warns_of_files; /* that are passed over, once for each */
    /* If not null, hears of each line that names a setting. */
    void (*witness)(const char *path, unsigned line, const char *name, ucs_line_fate_t fate);
} ucs_settings_reader_t;

/* These log each error with its file and line. After one, `settings` may be partly changed. */

/* Applies the bytes of a file, which need no terminator. `path` only appears in messages. */
ucs_status_t ucs_settings_parse(ucs_settings_t *settings, const ucs_settings_reader_t *reader,
                                const char *path, const void *bytes, size_t length);

/* Applies the files in the usual places, and then the program's own if it names one. */
ucs_status_t ucs_settings_read_files(ucs_settings_t *settings, const ucs_settings_reader_t *reader,
                                     const char *programs_file);
