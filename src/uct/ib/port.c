#include "uct/ib/port.h"

#include "ucs/containers/map.h"
#include "ucs/log/log.h"
#include "ucs/sys/fd.h"
#include "ucs/text.h"
#include "uct/ib/gid.h"

#include <arpa/inet.h>
#include <endian.h>
#include <errno.h>
#include <glob.h>
#include <limits.h>
#include <net/if.h>
#include <stdlib.h>

enum {
    FULL_MEMBER = 0x8000,
    READS_MAX = 128,
    LOSSLESS_CLASS = 106, /* DSCP 26 with ECN, which sites give their lossless queue */

    /* Sixteen reads of 4 KiB, which is all that some NICs keep in flight, fill about this much. */
    GIGABITS_PER_QP = 200,
};

const char ib_port_down[] = "the port went down; check its cable, its switch and the kernel's log";

const char *ib_errno_text(int error)
{
    if (error == ENOMEM || error == EPERM)
        return "no more memory can be locked (raise `ulimit -l`)";
    return ucs_errno_text(error);
}

static int or_zero(int setting)
{
    return setting == UCS_NUMBER_AUTO ? 0 : setting;
}

/* The address that is in use stays for as long as the port has it. */
static bool best_gid(const ib_port_t *port, const ucs_settings_t *settings, size_t capacity,
                     struct ibv_gid_entry *best)
{
    struct ibv_gid_entry *table = capacity ? calloc(capacity, sizeof(*table)) : NULL;
    ssize_t count = table ? ibv_query_gid_table(port->verbs, table, capacity, 0) : 0;
    const ucs_name_list_t *devices = &settings->net_devices;
    unsigned best_merit = 0;
    for (const struct ibv_gid_entry *entry = table; count > 0 && entry < table + count; entry++) {
        /* An interface without a name here is in another network namespace. */
        char interface[IF_NAMESIZE];
        if (entry->port_num != port->number || entry->gid_index > UINT8_MAX ||
            !if_indextoname(entry->ndev_ifindex, interface))
            continue;
        bool in_use = port->in_use && entry->gid_index == port->near.gid_index &&
                      !memcmp(entry->gid.raw, port->near.address.gid, sizeof(entry->gid));
        unsigned merit =
            in_use ? UINT_MAX : ib_gid_merit(entry, uct_name_list_allows(devices, interface));
        if (merit > best_merit) {
            best_merit = merit;
            *best = *entry;
        }
    }
    free(table);
    return best_merit;
}

/* The table of addresses is read for all of a NIC's ports at once. */
static size_t gid_capacity(const ib_port_t *port)
{
    size_t capacity = 0;
    struct ibv_port_attr attributes;
    for (unsigned number = 1; number <= port->limits.ports; number++)
        capacity += ibv_query_port(port->verbs, number, &attributes) ? 0 : attributes.gid_tbl_len;
    return capacity;
}

static bool choose_partition(const ib_port_t *port, int wanted, int table_length,
                             ib_near_end_t *near)
{
    bool found = false;
    for (int index = 0; index < table_length; index++) {
        __be16 entry;
        if (ibv_query_pkey(port->verbs, port->number, index, &entry))
            continue;
        unsigned key = be16toh(entry), partition = key & ~FULL_MEMBER;
        if (!partition ||
            (wanted != UCS_NUMBER_AUTO && partition != (wanted & ~FULL_MEMBER & 0xffffU)))
            continue;
        if (!found || key & FULL_MEMBER)
            near->partition_index = index;
        found = true;
        if (key & FULL_MEMBER)
            break;
    }
    return found;
}

static unsigned gigabits(const struct ibv_port_attr *attributes)
{
    /* Each of the two is one bit, which stands for these. */
    static const unsigned lanes[] = {1, 4, 8, 12, 2, 1, 1, 1};
    static const unsigned data_rate[] = {2, 4, 8, 10, 14, 25, 50, 100};
    if (!attributes->active_width || !attributes->active_speed)
        return 0;
    return lanes[__builtin_ctz(attributes->active_width)] *
           data_rate[__builtin_ctz(attributes->active_speed)];
}

static void describe(ib_port_t *port, const struct ibv_gid_entry *gid)
{
    char *detail = port->device.detail, ip[INET6_ADDRSTRLEN];
    if (gid->gid_type == IBV_GID_TYPE_IB)
        snprintf(detail, sizeof(port->device.detail), "InfiniBand, %u Gb/s, LID %u", port->gigabits,
                 port->near.address.lid);
    else
        snprintf(detail, sizeof(port->device.detail), "RoCE v%d, %u Gb/s%s, GID %u is %s",
                 gid->gid_type == IBV_GID_TYPE_ROCE_V2 ? 2 : 1, port->gigabits,
                 port->bonded_ports ? ", bonded" : "", gid->gid_index,
                 inet_ntop(AF_INET6, gid->gid.raw, ip, sizeof(ip)));
}

/* A queue pair keeps to one port of a bond, and to one way through the switches. */
static unsigned queue_pairs_to_fill(const ib_port_t *port)
{
    return ucs_min(ucs_max(ucs_max(2 * port->bonded_ports, port->gigabits / GIGABITS_PER_QP), 1),
                   IB_PATH_QPS_MAX);
}

static void adopt_address(ib_port_t *port, ib_near_end_t near, const struct ibv_gid_entry *gid)
{
    const ib_near_end_t *old = &port->near;
    bool moved = near.gid_index != old->gid_index || near.address.lid != old->address.lid ||
                 near.partition_index != old->partition_index ||
                 memcmp(near.address.gid, old->address.gid, sizeof(near.address.gid)) != 0;
    near.moves = old->moves + moved;
    near.ref = (ib_port_ref_t){
        .index = port->index,
        .queue_pairs = queue_pairs_to_fill(port),
        .fabric = gid->gid_type == IBV_GID_TYPE_IB ? ucs_mix(gid->gid.global.subnet_prefix) | 1
                                                   : IB_FABRIC_ETHERNET,
        .subnet = ucs_checksum(gid->gid.raw, ib_gid_subnet_bytes(gid->gid.raw))};
    pthread_mutex_lock(&port->lock);
    port->near = near;
    pthread_mutex_unlock(&port->lock);
    port->network = ib_network_of(near.ref);
    describe(port, gid);
}

static const char not_active[] = "is not active";

/* Returns the reason against a port, or null. */
static const char *examine(ib_port_t *port, const ucs_settings_t *settings)
{
    struct ibv_port_attr attributes;
    if (port->dead || ibv_query_port(port->verbs, port->number, &attributes) ||
        attributes.state != IBV_PORT_ACTIVE)
        return not_active;

    bool ethernet = attributes.link_layer == IBV_LINK_LAYER_ETHERNET;
    struct ibv_gid_entry gid;
    if (ethernet && settings->ib_gid_index == UCS_NUMBER_AUTO) {
        if (!best_gid(port, settings, gid_capacity(port), &gid))
            return "has no address in this network namespace";
    } else if (ibv_query_gid_ex(port->verbs, port->number, or_zero(settings->ib_gid_index), &gid,
                                0)) {
        return "has no address at UCX_IB_GID_INDEX";
    }
    ib_near_end_t near = {.address = {.lid = attributes.lid,
                                      .mtu = attributes.active_mtu,
                                      .reads = port->limits.reads_served},
                          .gid_index = gid.gid_index,
                          .service_level = or_zero(settings->ib_service_level),
                          .traffic_class = or_zero(settings->ib_traffic_class)};
    if (!ethernet &&
        !choose_partition(port, settings->ib_partition, attributes.pkey_tbl_len, &near))
        return "is not in the partition of UCX_IB_PKEY";
    if (settings->ib_traffic_class == UCS_NUMBER_AUTO && gid.gid_type == IBV_GID_TYPE_ROCE_V2)
        near.traffic_class = LOSSLESS_CLASS;
    memcpy(near.address.gid, gid.gid.raw, sizeof(gid.gid.raw));
    /* A virtual function shares its LID, so that only its GID tells it from the others. */
    near.address.routed = ethernet || attributes.flags & IBV_QPF_GRH_REQUIRED || near.traffic_class;
    port->gigabits = gigabits(&attributes);
    adopt_address(port, near, &gid);
    return NULL;
}

void ib_port_refresh(ib_port_t *port, const ucs_settings_t *settings)
{
    const char *objection = examine(port, settings);
    port->up = !objection;
    if (objection)
        ucs_debug("rc_verbs: %s %s", port->device.name, objection);
}

ib_near_end_t ib_port_near_end(ib_port_t *port)
{
    pthread_mutex_lock(&port->lock);
    ib_near_end_t near = port->near;
    pthread_mutex_unlock(&port->lock);
    return near;
}

bool ib_port_is_active(const ib_port_t *port)
{
    struct ibv_port_attr attributes;
    return !port->dead && !ibv_query_port(port->verbs, port->number, &attributes) &&
           attributes.state == IBV_PORT_ACTIVE;
}

/* Opening and closing. Each port has a context of its own, so that it can do either by itself. */

void ib_port_close(ib_port_t *port)
{
    if (port->pd)
        ibv_dealloc_pd(port->pd);
    if (port->verbs) {
        ucs_fd_disown(port->verbs->cmd_fd);
        ibv_close_device(port->verbs);
    }
    port->pd = NULL;
    port->verbs = NULL;
}

/* A forked child that kept the device open would keep a dead parent's queue pairs answering. */
static int open_device(ib_port_t *port, struct ibv_device *device)
{
    struct ibv_device_attr nic;
    if (!(port->verbs = ibv_open_device(device)))
        return errno ?: ENODEV;
    int error = ucs_fd_adopt(port->verbs->cmd_fd) ? ibv_query_device(port->verbs, &nic) : ENOMEM;
    if (error) {
        ib_port_close(port);
        return error;
    }
    port->limits = (ib_limits_t){.ports = nic.phys_port_cnt,
                                 .reads_started = ucs_min(nic.max_qp_init_rd_atom, READS_MAX),
                                 .reads_served = ucs_min(nic.max_qp_rd_atom, READS_MAX),
                                 .requests = nic.max_qp_wr,
                                 .completions = nic.max_cqe,
                                 .shared_receives = nic.max_srq ? nic.max_srq_wr : 0};
    return 0;
}

static int reopen_device(ib_port_t *port)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    if (!devices)
        return errno ?: ENODEV;
    int error = ENODEV;
    for (struct ibv_device **device = devices; *device; device++)
        if (!strcmp((*device)->name, port->nic))
            error = open_device(port, *device);
    ibv_free_device_list(devices);
    return error;
}

int ib_port_open(ib_port_t *port, const ucs_settings_t *settings)
{
    int error = port->verbs ? 0 : reopen_device(port);
    if (error)
        return error;
    ib_port_refresh(port, settings);
    return (port->pd = ibv_alloc_pd(port->verbs)) ? 0 : errno ?: ENOMEM;
}

/* Finding the ports. */

static unsigned count_bonded_ports(const struct ibv_device *device)
{
    char pattern[sizeof(device->ibdev_path) + 64], names[256] = "", *rest = names;
    snprintf(pattern, sizeof(pattern), "%s/device/net/*/master/bonding/slaves", device->ibdev_path);
    glob_t found;
    if (!glob(pattern, GLOB_NOSORT, NULL, &found)) {
        ucs_read_file(*found.gl_pathv, names, sizeof(names) - 1);
        globfree(&found);
    }
    unsigned count = 0;
    while (strtok_r(rest, " \n", &rest))
        count++;
    return count;
}

/* Spares a NIC that the settings do not name the cost of opening it. */
static bool may_be_wanted(const ucs_name_list_t *list, const char *nic)
{
    size_t length = strlen(nic);
    for (unsigned i = 0; i < list->count; i++)
        if (ucs_begins_with_word(list->names[i], nic) && list->names[i][length] == ':')
            return true;
    return list->exclude;
}

/* Returns whether the port is worth keeping. One that is down stays open, to hear of its return. */
static bool survey_port(struct ibv_device *device, const ucs_settings_t *settings, ib_port_t *port,
                        uct_reason_t why)
{
    const char *name = port->device.name;
    int error = open_device(port, device);
    if (error)
        snprintf(why, UCT_REASON_MAX, "%s cannot be opened: %s", name, ucs_errno_text(error));
    if (error || !uct_name_list_allows(&settings->net_devices, name)) {
        ib_port_close(port);
        return false;
    }
    uct_ib_bus_id(device->ibdev_path, port->bus_id);
    port->bonded_ports = count_bonded_ports(device);
    const char *objection = examine(port, settings);
    if (objection) {
        snprintf(why, UCT_REASON_MAX, "%s %s", name, objection);
        ucs_debug("rc_verbs: %s", why);
    }
    if (objection != not_active)
        ib_port_close(port);
    port->up = !objection;
    return port->up || port->verbs;
}

/* With too many ports, those that are down give way. Returns IB_PORTS_MAX if none does. */
static unsigned free_slot(ib_port_t *ports, unsigned count)
{
    for (unsigned i = 0; i < count && count == IB_PORTS_MAX; i++) {
        if (!ports[i].up) {
            ib_port_close(&ports[i]);
            return i;
        }
    }
    return count;
}

static unsigned survey_nic(struct ibv_device *device, const ucs_settings_t *settings,
                           ib_port_t *ports, unsigned count, uct_reason_t why)
{
    for (unsigned number = 1, last = 1; number <= last; number++) {
        ib_port_t port = {.number = number, .lock = PTHREAD_MUTEX_INITIALIZER};
        memcpy(port.nic, device->name, sizeof(port.nic));
        snprintf(port.device.name, sizeof(port.device.name), "%.27s:%u", port.nic, port.number);
        bool kept = survey_port(device, settings, &port, why);
        last = port.limits.ports;
        port.near.ref.index = port.index = kept ? free_slot(ports, count) : IB_PORTS_MAX;
        if (port.index < IB_PORTS_MAX)
            ports[port.index] = port;
        else
            ib_port_close(&port);
        count += port.index == count && count < IB_PORTS_MAX;
    }
    return count;
}

unsigned ib_ports_survey(const ucs_settings_t *settings, ib_port_t ports[static IB_PORTS_MAX],
                         uct_reason_t why)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    if (devices && *devices)
        snprintf(why, UCT_REASON_MAX, "UCX_NET_DEVICES allows none of the ports, such as %s:1",
                 (*devices)->name);
    else
        snprintf(why, UCT_REASON_MAX, "libibverbs finds no device; is its provider installed?");

    unsigned count = 0;
    for (struct ibv_device **device = devices; device && *device; device++) {
        if (!may_be_wanted(&settings->net_devices, (*device)->name))
            continue;
        if ((*device)->transport_type == IBV_TRANSPORT_IB)
            count = survey_nic(*device, settings, ports, count, why);
        else
            snprintf(why, UCT_REASON_MAX, "%s %s", (*device)->name,
                     (*device)->transport_type == IBV_TRANSPORT_IWARP
                         ? "is an iWARP device, and Weft needs InfiniBand or RoCE"
                         : "has no reliable connections, which Weft needs and EFA lacks");
    }
    if (devices)
        ibv_free_device_list(devices);
    return count;
}
