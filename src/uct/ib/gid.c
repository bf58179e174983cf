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

size_t ib_gid_subnet_bytes(const uint8_t gid[static 16])
{
    struct in6_addr ip;
    memcpy(&ip, gid, sizeof(ip));
    return IN6_IS_ADDR_V4MAPPED(&ip) ? 15 : 8;
}
