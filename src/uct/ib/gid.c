#include "uct/ib/gid.h"

#include <netinet/in.h>
#include <string.h>

unsigned ib_gid_merit(const struct ibv_gid_entry *entry, bool named)
{
    struct in6_addr ip;
    memcpy(&ip, entry->gid.raw, sizeof(ip));
    bool v4 = IN6_IS_ADDR_V4MAPPED(&ip);
    bool link_local =
        v4 ? ip.s6_addr[12] == 169 && ip.s6_addr[13] == 254 : IN6_IS_ADDR_LINKLOCAL(&ip);
    bool version_2 = entry->gid_type == IBV_GID_TYPE_ROCE_V2;
    return 16 * named + 8 * version_2 + 4 * !link_local + 2 * v4 + 1;
}

unsigned ib_gid_likeness(const uint8_t one[static 16], const uint8_t other[static 16])
{
    for (unsigned i = 0; i < 16; i++)
        if (one[i] != other[i])
            return 8 * i + __builtin_clz(one[i] ^ other[i]) - 24;
    return 128;
}
