/* RDMA cards, their ports and their addresses. It reads sysfs, so it can tell what is wrong where
 * libibverbs sees nothing. */
#include "doctor.h"

#include "common/files.h"

#include <arpa/inet.h>

#define CARDS "/sys/class/infiniband/"

typedef struct {
    const char *folder;
    char name[2 * UCS_NAME_MAX + 8]; /* such as mlx5_0:1 */
    bool named, allowed;             /* by UCX_NET_DEVICES */
    bool active;
} port_t;

static port_t port_at(const char *folder, const ucs_name_list_t *devices)
{
    port_t port = {.folder = folder};
    const char *card = folder + strlen(CARDS);
    snprintf(port.name, sizeof(port.name), "%.*s:%s", (int)strcspn(card, "/"), card,
             strrchr(folder, '/') + 1);
    port.allowed = uct_name_list_allows(devices, port.name);
    port.named = port.allowed && !devices->exclude;
    line_t line;
    port.active = strstr(first_line(line, "%s/state", folder), "ACTIVE");
    return port;
}

/* Addresses */

typedef enum {
    GID_EMPTY,
    GID_VERSION_1,
    GID_LINK_LOCAL,
    GID_ROUTABLE,
} gid_kind_t;

static gid_kind_t gid_kind(const port_t *port, int index)
{
    line_t line;
    struct in6_addr gid;
    if (inet_pton(AF_INET6, first_line(line, "%s/gids/%d", port->folder, index), &gid) != 1 ||
        !(gid.s6_addr32[2] | gid.s6_addr32[3]))
        return GID_EMPTY;
    if (!strstr(first_line(line, "%s/gid_attrs/types/%d", port->folder, index), "v2"))
        return GID_VERSION_1;
    return IN6_IS_ADDR_LINKLOCAL(&gid) ? GID_LINK_LOCAL : GID_ROUTABLE;
}

static void check_gids(const port_t *port, int chosen)
{
    static const char give_address[] = "Give the port's Ethernet interface an IP address.";
    static const char unset[] = "Unset UCX_IB_GID_INDEX, and Weft picks the best.";
    static const char *const kinds[] = {[GID_VERSION_1] = "RoCE v1, which no router passes",
                                        [GID_LINK_LOCAL] = "link-local, which no router passes"};
    line_t line;
    bool roce = !strcmp(first_line(line, "%s/link_layer", port->folder), "Ethernet");
    gid_kind_t best = GID_EMPTY;
    int best_index = 0;
    for (int index = 0; roce && index <= UINT8_MAX && best != GID_ROUTABLE; index++) {
        gid_kind_t kind = gid_kind(port, index);
        if (kind > best) {
            best = kind;
            best_index = index;
        }
    }
    bool automatic = chosen == UCS_NUMBER_AUTO;
    gid_kind_t used = automatic ? best : gid_kind(port, chosen);

    if (!automatic && used == GID_EMPTY)
        find(FAILURE, "gid", unset, "%s has no GID at UCX_IB_GID_INDEX=%d", port->name, chosen);
    else if (!roce)
        return;
    else if (used == GID_EMPTY)
        find(port->named ? FAILURE : WARNING, "gid", give_address,
             "%s has no GID in this network namespace", port->name);
    else if (used != GID_ROUTABLE)
        find(WARNING, "gid", used < best ? unset : give_address, "%s: GID %d is %s", port->name,
             automatic ? best_index : chosen, kinds[used]);
    else
        find(FINE, "gid", NULL, "%s: GID %d is RoCE v2 and routable", port->name,
             automatic ? best_index : chosen);
}

/* Ports */

/* A spare port is common, so one that is down fails the host only if a job needs it. */
static void check_port(const port_t *port, bool any_active, const ucs_settings_t *settings)
{
    line_t line;
    severity_t severity = port->named || !any_active ? FAILURE : WARNING;
    if (!port->allowed) {
        find(port->active && !any_active ? WARNING : NOTE, "rdma",
             port->active && !any_active ? "Name the port in UCX_NET_DEVICES, or unset it." : NULL,
             "UCX_NET_DEVICES leaves out %s, which is %s", port->name,
             port->active ? "active" : "not active");
    } else if (port->active) {
        find(FINE, "rdma", NULL, "%s is active, at %s", port->name,
             first_line(line, "%s/rate", port->folder));
        check_gids(port, settings->ib_gid_index);
    } else if (strstr(first_line(line, "%s/state", port->folder), "DOWN")) {
        find(severity, "rdma",
             "Check the cable and the switch, and on RoCE that the interface is up. "
             "UCX_NET_DEVICES can leave a spare port out.",
             "%s is down", port->name);
    } else {
        find(severity, "rdma", "Start a subnet manager, such as opensm, on the fabric.",
             "%s has a link, but no subnet manager has brought it up", port->name);
    }
}

static bool check_ports(const ucs_settings_t *settings)
{
    glob_t folders = matching_paths(CARDS "*/ports/*");
    bool any_active = false;
    for (size_t i = 0; i < folders.gl_pathc; i++) {
        port_t port = port_at(folders.gl_pathv[i], &settings->net_devices);
        any_active |= port.allowed && port.active;
    }
    for (size_t i = 0; i < folders.gl_pathc; i++) {
        port_t port = port_at(folders.gl_pathv[i], &settings->net_devices);
        check_port(&port, any_active, settings);
    }
    globfree(&folders);
    return any_active;
}

/* Cards */

static void check_for_missing_driver(void)
{
    static const char infiniband_class[] = "0x0207";
    glob_t devices = matching_paths("/sys/bus/pci/devices/*");
    const char *card = NULL;
    line_t line;
    for (size_t i = 0; i < devices.gl_pathc && !card; i++)
        if (!strncmp(first_line(line, "%s/class", devices.gl_pathv[i]), infiniband_class,
                     strlen(infiniband_class)))
            card = strrchr(devices.gl_pathv[i], '/') + 1;
    if (card)
        find(FAILURE, "rdma", "Load the card's driver, as with modprobe mlx5_ib, and see dmesg.",
             "there is an InfiniBand card at %s, but no RDMA device", card);
    else
        find(NOTE, "rdma", NULL, "this host has no RDMA device");
    globfree(&devices);
}

void check_rdma(const survey_t *survey)
{
    if (!exists(CARDS "*")) {
        check_for_missing_driver();
        return;
    }
    if (ruled_out_by_tls(survey, "rc_verbs")) {
        find(WARNING, "rdma", "Allow rc in UCX_TLS, or unset it.",
             "this host has RDMA devices, but UCX_TLS rules them out");
        return;
    }
    if (!check_ports(&survey->settings))
        return;

    const uct_description_t *verbs = surveyed(survey, "rc_verbs");
    if (!exists("/dev/infiniband/uverbs*"))
        find(FAILURE, "rdma", "Run modprobe ib_uverbs. Give a container --device /dev/infiniband.",
             "a port is active, but /dev/infiniband has no uverbs device");
    else if (verbs && !verbs->device_count)
        find(FAILURE, "rdma",
             "Install libibverbs with its providers, hwloc and libnuma, and let this user open "
             "/dev/infiniband/*. weft_info -v says whether rc_verbs was built.",
             "a port is active, but Weft cannot use it: %s", verbs->why_not);
}
