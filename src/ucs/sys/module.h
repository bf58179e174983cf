/* Code that needs more than libc lives in modules, which are loaded on first need and stay. */
#pragma once

#include <stddef.h>

/* Looks up `symbol` in weft/libweft_<module>.so beside this library. On failure, returns null and
 * writes the reason to `why`. If a shortage was the cause, errno tells it. */
const void *ucs_module_symbol(const char *module, const char *symbol, char *why, size_t why_size);
