/* Invariants, which test builds check. Nothing that a caller, a peer or a device can do may break
 * one: that gets an error. */
#pragma once

#include "ucs/log/log.h"

#ifdef WEFT_ASSERTIONS
#define ucs_assert(condition)                                                                      \
    ((condition) ? (void)0                                                                         \
                 : (ucs_log_line(UCS_LOG_LEVEL_FATAL, "%s:%d: not true: %s", __FILE__, __LINE__,   \
                                 #condition),                                                      \
                    __builtin_trap()))
#else
#define ucs_assert(condition) ((void)sizeof(!(condition)))
#endif
