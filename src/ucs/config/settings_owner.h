/* Whether another user could have written a settings file, or have chosen which file a path leads
 * to. docs/settings.md has the rules. */
#pragma once

#include <limits.h>

typedef enum {
    UCS_PLACE_FOUND,     /* nobody pointed to it, so it must be the user's own file, or root's */
    UCS_PLACE_CHOSEN,    /* by the system, the user or the program */
    UCS_PLACE_INSTALLED, /* beside the library, whose owners are trusted like root */
} ucs_settings_place_t;

#define UCS_INSTALLED_SETTINGS "../etc/ucx/ucx.conf" /* from the library's folder */

typedef char ucs_objection_t[PATH_MAX + 128];

/* Returns an errno if the path leads nowhere. Otherwise `objection` says what is wrong, or is
 * empty: then no other user can change the path or the file, and opening it runs no race. */
int ucs_settings_vet(const char *path, ucs_settings_place_t place, ucs_objection_t objection);
