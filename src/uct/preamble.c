#include "uct/preamble.h"

#include "ucs/containers/map.h"

static uint32_t checksum(const uct_preamble_t *preamble)
{
    return (uint32_t)ucs_checksum(preamble + 1, preamble->length - sizeof(*preamble));
}

void uct_preamble_write(uct_preamble_t *preamble, const char magic[static 4], size_t length)
{
    *preamble =
        (uct_preamble_t){.version = UCT_WIRE_VERSION, .length = length, .length_check = ~length};
    memcpy(preamble->magic, magic, sizeof(preamble->magic));
    preamble->checksum = checksum(preamble);
}

const char *uct_preamble_fault(const uct_preamble_t *preamble, const char magic[static 4],
                               size_t length_min, size_t length_max)
{
    /* Byte by byte, as something foreign may be shorter than a preamble. */
    for (size_t i = 0; i < sizeof(preamble->magic); i++)
        if (((const char *)preamble)[i] != magic[i])
            return "Weft did not make it; if the peer runs UCX, both ends must run Weft";
    if (preamble->version != UCT_WIRE_VERSION)
        return "it comes from a Weft of another wire version";
    if ((preamble->length ^ preamble->length_check) != UINT16_MAX ||
        preamble->length < length_min || preamble->length > length_max ||
        preamble->checksum != checksum(preamble))
        return "it is truncated or garbled";
    return NULL;
}
