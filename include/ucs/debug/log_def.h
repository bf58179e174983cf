/* Writing to the library's log from a program. */
#ifndef WEFT_UCS_DEBUG_LOG_DEF_H
#define WEFT_UCS_DEBUG_LOG_DEF_H

#include <ucs/config/types.h>
#include <ucs/type/status.h>

#include <stdarg.h>

BEGIN_C_DECLS

/* `component` brings its own name and level; without one, the library's apply. */
void ucs_log_dispatch(const char *file, unsigned line, const char *function, ucs_log_level_t level,
                      ucs_log_component_config_t *component, const char *format, ...)
    UCS_F_PRINTF(6, 7);

END_C_DECLS

#endif
