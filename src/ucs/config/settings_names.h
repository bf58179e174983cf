/* What a name means, when it may be ours, one that only UCX acts on, or a typo. */
#pragma once

#include "ucs/config/settings_table.h"

enum {
    UCS_SETTING_NAME_MAX = 128
};

typedef enum {
    UCS_SETTING_ACTIVE,    /* in the table, or it says where a settings file is */
    UCS_SETTING_NO_EFFECT, /* UCX acts on it, and Weft only accepts it */
    UCS_SETTING_PREFIXED,  /* in the table, for programs that read with some prefix */
    UCS_SETTING_MISSPELT,
    UCS_SETTING_UNKNOWN,
} ucs_setting_kind_t;

typedef struct {
    char name[UCS_SETTING_NAME_MAX];
    ucs_setting_kind_t kind;
    char meant[UCS_SETTING_NAME_MAX]; /* the setting behind a prefixed or misspelt name */
} ucs_setting_verdict_t;

/* What follows the UCX_ or WEFT_ of a name; all of it if it has neither. */
const char *ucs_setting_stem(const char *name);

/* The table's entry for exactly this name, or NULL. */
const ucs_setting_t *ucs_setting_find(const char *name);

/* The entry that UCX_<prefix>_NAME or <prefix>_UCX_NAME stands for, in either case, or NULL. */
const ucs_setting_t *ucs_setting_find_prefixed(const char *name, const char *prefix);

/* " tls " becomes "UCX_TLS", and "stats" becomes "WEFT_STATS". */
void ucs_setting_complete_name(const char *typed, char name[static UCS_SETTING_NAME_MAX]);

void ucs_setting_judge(const char *name, ucs_setting_verdict_t *verdict);

/* Judges the next environment variable that looks like a setting; false after the last.
 * `*position` starts at 0. */
bool ucs_setting_judge_next_variable(size_t *position, ucs_setting_verdict_t *verdict);
