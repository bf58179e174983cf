#include "uct/seal.h"

#include "ucs/containers/map.h"

static uint32_t checksum(const uct_seal_t *seal)
{
    return (uint32_t)ucs_checksum(seal + 1, seal->length - sizeof(*seal));
}

void uct_seal(uct_seal_t *seal, const char magic[static 4], size_t length)
{
    *seal = (uct_seal_t){.version = UCT_WIRE_VERSION, .length = length, .length_check = ~length};
    memcpy(seal->magic, magic, sizeof(seal->magic));
    seal->checksum = checksum(seal);
}

const char *uct_seal_fault(const uct_seal_t *seal, const char magic[static 4], size_t length_min,
                           size_t length_max)
{
    /* Byte by byte, as something foreign may be shorter than a seal. */
    for (size_t i = 0; i < sizeof(seal->magic); i++)
        if (((const char *)seal)[i] != magic[i])
            return "Weft did not make it; if the peer runs UCX, both ends must run Weft";
    if (seal->version != UCT_WIRE_VERSION)
        return "it comes from a Weft of another wire version";
    if ((seal->length ^ seal->length_check) != UINT16_MAX || seal->length < length_min ||
        seal->length > length_max || seal->checksum != checksum(seal))
        return "it is truncated or garbled";
    return NULL;
}
