/* Byte counts as people write them. Every multiple is binary: 8k, 8KB and 8KiB are all 8192. */
#ifndef WEFT_PERF_SIZE_H
#define WEFT_PERF_SIZE_H

#include "util.h"

#include <stdbool.h>

bool size_parse(const char *text, uint64_t *size);
text_t size_format(uint64_t size);

#endif
