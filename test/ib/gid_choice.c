/* Choosing a RoCE address, from tables that soft-RoCE cannot show. */
#include "uct/ib/gid.h"

#include <criterion/criterion.h>

#include <arpa/inet.h>

static struct ibv_gid_entry entry(const char *ip, enum ibv_gid_type type)
{
    struct ibv_gid_entry made = {.gid_type = type};
    cr_assert_eq(inet_pton(AF_INET6, ip, made.gid.raw), 1);
    return made;
}

Test(gid, version_2_and_a_routable_address_come_first)
{
    const struct ibv_gid_entry worst_first[] = {
        entry("fe80::1", IBV_GID_TYPE_ROCE_V1),
        entry("::ffff:192.0.2.1", IBV_GID_TYPE_ROCE_V1),
        entry("fe80::1", IBV_GID_TYPE_ROCE_V2),
        entry("::ffff:169.254.0.1", IBV_GID_TYPE_ROCE_V2),
        entry("2001:db8::1", IBV_GID_TYPE_ROCE_V2),
        entry("::ffff:192.0.2.1", IBV_GID_TYPE_ROCE_V2),
    };
    unsigned last = 0;
    for (size_t i = 0; i < sizeof(worst_first) / sizeof(*worst_first); i++) {
        cr_expect_gt(ib_gid_merit(&worst_first[i], false), last, "entry %zu", i);
        last = ib_gid_merit(&worst_first[i], false);
    }
}

Test(gid, a_named_vlan_beats_its_bond)
{
    struct ibv_gid_entry bond = entry("::ffff:192.0.2.1", IBV_GID_TYPE_ROCE_V2);
    struct ibv_gid_entry vlan = entry("2001:db8::1", IBV_GID_TYPE_ROCE_V2);
    cr_expect_gt(ib_gid_merit(&vlan, true), ib_gid_merit(&bond, false));
}

Test(gid, a_subnet_is_taken_for_a_24_or_a_64)
{
    cr_expect_eq(ib_gid_subnet_bytes(entry("::ffff:192.0.2.1", IBV_GID_TYPE_ROCE_V2).gid.raw), 15);
    cr_expect_eq(ib_gid_subnet_bytes(entry("2001:db8::1", IBV_GID_TYPE_ROCE_V2).gid.raw), 8);
}
