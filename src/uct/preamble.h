/* Addresses and keys travel through the application, so each begins with a preamble that shows
 * whether it is ours, of our version, and whole. */
#pragma once

#include "uct/types.h"

typedef struct UCS_WIRE {
    char magic[4];
    uint8_t version;
    uint16_t length;       /* of the whole, with this preamble */
    uint16_t length_check; /* its complement: a damaged length must not make us read far */
    uint32_t checksum;     /* of all that follows */
} uct_preamble_t;

void uct_preamble_write(uct_preamble_t *preamble, const char magic[static 4], size_t length);

/* Returns what is wrong with bytes that came from outside, or null. */
const char *uct_preamble_fault(const uct_preamble_t *preamble, const char magic[static 4],
                               size_t length_min, size_t length_max);
