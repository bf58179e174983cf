#pragma once

#include <stddef.h>

/* Copies past the cache where the processor can, which spares it reading what it overwrites. For
 * data that this core will not read soon. */
void ucs_bulk_copy(void *to, const void *from, size_t length);

/* memmove that avoids a cliff. On AMD's Zen 3, `rep movsb` has a fifteenth of its speed if, within
 * their pages, the destination is 1 to 31 bytes ahead of the source. Blocks from malloc() often
 * are. */
void ucs_long_copy(void *to, const void *from, size_t length);
