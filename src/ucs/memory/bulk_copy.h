#pragma once

#include <stddef.h>

/* Copies past the cache where the processor can, which spares it reading what it overwrites. For
 * data that this core will not read soon. */
void ucs_bulk_copy(void *to, const void *from, size_t length);
