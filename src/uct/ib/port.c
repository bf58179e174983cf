#include "uct/ib/port.h"

#include "ucs/log/log.h"
#include "ucs/sys/fd.h"
#include "ucs/text.h"
#include "uct/ib/gid.h"
#include "uct/ib/rcache.h"

#include <arpa/inet.h>
#include <endian.h>
#include <errno.h>
#include <net/if.h>
#include <stdlib.h>

/* What to evict first for a queue, whose size only the driver knows. */
#define QUEUE_BYTES (64 * UCS_KIB)

enum {
    FULL_MEMBER = 0x8000,
    PACKET_NUMBER_MASK = 0xffffff,
    READS_MAX = 16,
    HOP_LIMIT = 255,
    ACK_TIMEOUT = 18, /* 4.096 us * 2^18, a second */
    RETRIES = 7,
    RETRY_FOR_EVER = 7,   /* a receiver that is short of buffers is only busy */
    NOT_READY_PAUSE = 12, /* 0.64 ms */
};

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

static bool best_gid(const ib_port_t *port, const ucs_settings_t *settings, size_t capacity,
                     struct ibv_gid_entry *best)
{
    struct ibv_gid_entry *table = capacity ? calloc(capacity, sizeof(*table)) : NULL;
    ssize_t count = table ? ibv_query_gid_table(port->verbs, table, capacity, 0) : 0;
    const ucs_name_list_t *devices = &settings->net_devices;
    unsigned best_merit = 0;
    for (ssize_t i = 0; i < count; i++) {
        /* An interface without a name here is in another network namespace. */
        char interface[IF_NAMESIZE];
        if (table[i].port_num != port->number || table[i].gid_index > UINT8_MAX ||
            !if_indextoname(table[i].ndev_ifindex, interface))
            continue;
        unsigned merit = ib_gid_merit(&table[i], uct_name_list_allows(devices, interface));
        if (merit > best_merit) {
            best_merit = merit;
            *best = table[i];
        }
    }
    free(table);
    return best_merit;
}

/* The table of addresses is read for all of a NIC's ports at once. */
static size_t gid_capacity(struct ibv_context *verbs, const struct ibv_device_attr *nic)
{
    size_t capacity = 0;
    struct ibv_port_attr attributes;
    for (unsigned number = 1; number <= nic->phys_port_cnt; number++)
        capacity += ibv_query_port(verbs, number, &attributes) ? 0 : attributes.gid_tbl_len;
    return capacity;
}

static bool choose_partition(ib_port_t *port, int wanted, int table_length)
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
            port->partition_index = index;
        found = true;
        if (key & FULL_MEMBER)
            break;
    }
    return found;
}

static unsigned gigabits(const struct ibv_port_attr *attributes)
{
    /* Each of the two is one bit, which stands for these. */
    static const unsigned rdma_qps[] = {1, 4, 8, 12, 2, 1, 1, 1};
    static const unsigned data_rate[] = {2, 4, 8, 10, 14, 25, 50, 100};
    if (!attributes->active_width || !attributes->active_speed)
        return 0;
    return rdma_qps[__builtin_ctz(attributes->active_width)] *
           data_rate[__builtin_ctz(attributes->active_speed)];
}

static void describe(ib_port_t *port, const struct ibv_gid_entry *gid)
{
    char *detail = port->device.detail, ip[INET6_ADDRSTRLEN];
    if (port->fabric == IB_FABRIC_ETHERNET)
        snprintf(detail, sizeof(port->device.detail), "RoCE v%d, %u Gb/s, GID %u is %s",
                 gid->gid_type == IBV_GID_TYPE_ROCE_V2 ? 2 : 1, port->gigabits, port->gid_index,
                 inet_ntop(AF_INET6, gid->gid.raw, ip, sizeof(ip)));
    else
        snprintf(detail, sizeof(port->device.detail), "InfiniBand, %u Gb/s, LID %u", port->gigabits,
                 port->address.lid);
}

/* Returns the reason against a port, or null. */
static const char *examine(ib_port_t *port, const ucs_settings_t *settings,
                           const struct ibv_device_attr *nic)
{
    struct ibv_port_attr attributes;
    if (ibv_query_port(port->verbs, port->number, &attributes) ||
        attributes.state != IBV_PORT_ACTIVE)
        return "is not active";

    bool ethernet = attributes.link_layer == IBV_LINK_LAYER_ETHERNET;
    struct ibv_gid_entry gid;
    if (ethernet && settings->ib_gid_index == UCS_NUMBER_AUTO) {
        if (!best_gid(port, settings, gid_capacity(port->verbs, nic), &gid))
            return "has no address in this network namespace";
    } else if (ibv_query_gid_ex(port->verbs, port->number, or_zero(settings->ib_gid_index), &gid,
                                0)) {
        return "has no address at UCX_IB_GID_INDEX";
    }
    if (!ethernet && !choose_partition(port, settings->ib_partition, attributes.pkey_tbl_len))
        return "is not in the partition of UCX_IB_PKEY";
    if (!(port->pd = ibv_alloc_pd(port->verbs)))
        return "has no protection domain to give";

    port->fabric = ethernet ? IB_FABRIC_ETHERNET : gid.gid.global.subnet_prefix;
    port->address = (ib_address_t){.lid = attributes.lid,
                                   .mtu = attributes.active_mtu,
                                   .reads = ucs_min(nic->max_qp_rd_atom, READS_MAX)};
    memcpy(port->address.gid, gid.gid.raw, sizeof(gid.gid.raw));
    port->gid_index = gid.gid_index;
    port->service_level = or_zero(settings->ib_service_level);
    port->traffic_class = or_zero(settings->ib_traffic_class);
    /* A virtual function shares its LID, so that only its GID tells it from the others. */
    port->address.routed =
        ethernet || attributes.flags & IBV_QPF_GRH_REQUIRED || port->traffic_class;
    port->gigabits = gigabits(&attributes);
    port->reads = ucs_min(nic->max_qp_init_rd_atom, READS_MAX);
    port->max_completions = nic->max_cqe;
    port->max_shared_receives = nic->max_srq ? nic->max_srq_wr : 0;
    describe(port, &gid);
    return NULL;
}

/* Each port has a context of its own, so that it can be kept or closed by itself. */
static bool open_port(struct ibv_device *device, const ucs_settings_t *settings, ib_port_t *port,
                      unsigned *port_count, uct_reason_t why)
{
    const char *name = port->device.name;
    struct ibv_device_attr nic;
    if (!(port->verbs = ibv_open_device(device)) || (errno = ibv_query_device(port->verbs, &nic))) {
        snprintf(why, UCT_REASON_MAX, "%s cannot be opened: %s", name, ucs_errno_text(errno));
        ib_port_close(port);
        return false;
    }
    uct_ib_bus_id(device->ibdev_path, port->bus_id);
    *port_count = nic.phys_port_cnt;
    if (!uct_name_list_allows(&settings->net_devices, name)) {
        ib_port_close(port); /* `why` is for the ports that are wanted */
        return false;
    }
    const char *objection = examine(port, settings, &nic);
    if (objection) {
        snprintf(why, UCT_REASON_MAX, "%s %s", name, objection);
        ucs_debug("rc_verbs: %s", why);
        ib_port_close(port);
    }
    return !objection;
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

unsigned ib_ports_open(const ucs_settings_t *settings, ib_port_t ports[static UCT_DEVICES_MAX],
                       uct_reason_t why)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    if (devices && *devices)
        snprintf(why, UCT_REASON_MAX, "UCX_NET_DEVICES allows none of the ports, such as %s:1",
                 ibv_get_device_name(*devices));
    else
        snprintf(why, UCT_REASON_MAX, "libibverbs finds no device; is its provider installed?");

    unsigned count = 0;
    for (struct ibv_device **device = devices; device && *device; device++) {
        const char *nic = ibv_get_device_name(*device);
        if (!may_be_wanted(&settings->net_devices, nic))
            continue;
        if ((*device)->transport_type != IBV_TRANSPORT_IB) {
            snprintf(why, UCT_REASON_MAX,
                     "%s is neither InfiniBand nor RoCE; Weft cannot use iWARP or EFA", nic);
            continue;
        }
        for (unsigned number = 1, last = 1; number <= last && count < UCT_DEVICES_MAX; number++) {
            ib_port_t *port = &ports[count];
            *port = (ib_port_t){.number = number};
            snprintf(port->device.name, sizeof(port->device.name), "%.27s:%u", nic, port->number);
            count += open_port(*device, settings, port, &last, why);
        }
    }
    if (devices)
        ibv_free_device_list(devices);
    return count;
}

void ib_port_close(ib_port_t *port)
{
    if (port->pd)
        ibv_dealloc_pd(port->pd);
    if (port->verbs)
        ibv_close_device(port->verbs);
}

bool ib_port_is_up(const ib_port_t *port)
{
    struct ibv_port_attr attributes;
    return !atomic_load(&port->dead) && !ibv_query_port(port->verbs, port->number, &attributes) &&
           attributes.state == IBV_PORT_ACTIVE;
}

struct ibv_mr *ib_port_register(const ib_port_t *port, void *address, size_t length)
{
    struct ibv_mr *mr;
    size_t room = length;
    do
        mr = ibv_reg_mr(port->pd, address, length, IBV_ACCESS_LOCAL_WRITE);
    while (!mr && ib_made_room(&room));
    return mr;
}

struct ibv_cq *ib_port_create_cq(const ib_port_t *port, int entries,
                                 struct ibv_comp_channel *channel)
{
    struct ibv_cq *cq;
    size_t room = QUEUE_BYTES;
    do
        cq = ibv_create_cq(port->verbs, entries, NULL, channel, 0);
    while (!cq && ib_made_room(&room));
    return cq;
}

struct ibv_srq *ib_port_create_srq(const ib_port_t *port, unsigned receives)
{
    struct ibv_srq *srq;
    size_t room = QUEUE_BYTES;
    do
        srq = ibv_create_srq(
            port->pd, &(struct ibv_srq_init_attr){.attr = {.max_wr = receives, .max_sge = 1}});
    while (!srq && ib_made_room(&room));
    return srq;
}

static int initialise(const ib_port_t *port, struct ibv_qp *qp)
{
    struct ibv_qp_attr initial = {
        .qp_state = IBV_QPS_INIT,
        .pkey_index = port->partition_index,
        .port_num = port->number,
        .qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE,
    };
    return ibv_modify_qp(qp, &initial,
                         IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
}

static int move_to(struct ibv_qp *qp, enum ibv_qp_state state)
{
    return ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = state}, IBV_QP_STATE);
}

void ib_qp_stop(struct ibv_qp *qp)
{
    move_to(qp, IBV_QPS_ERR);
}

int ib_port_reset_qp(const ib_port_t *port, struct ibv_qp *qp)
{
    return move_to(qp, IBV_QPS_RESET) ?: initialise(port, qp);
}

struct ibv_qp *ib_port_create_qp(const ib_port_t *port, struct ibv_qp_init_attr *attributes)
{
    /* A NIC tells how much it can send inline only by refusing more. */
    attributes->qp_type = IBV_QPT_RC;
    struct ibv_qp_cap wanted = attributes->cap;
    struct ibv_qp *qp;
    for (size_t room = QUEUE_BYTES; !(qp = ibv_create_qp(port->pd, attributes));
         attributes->cap = wanted) {
        if (ib_made_room(&room))
            continue;
        if (!wanted.max_inline_data)
            return NULL;
        wanted.max_inline_data /= 2;
    }

    int error = initialise(port, qp);
    if (!error)
        return qp;
    ibv_destroy_qp(qp);
    errno = error;
    return NULL;
}

int ib_port_connect_qp(const ib_port_t *port, struct ibv_qp *qp, uint32_t first_packet,
                       const ib_far_end_t *far)
{
    struct ibv_qp_attr receiving = {
        .qp_state = IBV_QPS_RTR,
        .path_mtu = ucs_min(port->address.mtu, far->address.mtu),
        .dest_qp_num = far->qp,
        .rq_psn = far->first_packet & PACKET_NUMBER_MASK,
        .max_dest_rd_atomic = port->address.reads,
        .min_rnr_timer = NOT_READY_PAUSE,
        .ah_attr = {.grh = {.sgid_index = port->gid_index,
                            .hop_limit = HOP_LIMIT,
                            .traffic_class = port->traffic_class},
                    .dlid = far->address.lid,
                    .sl = port->service_level,
                    .is_global = port->address.routed || far->address.routed,
                    .port_num = port->number},
    };
    memcpy(receiving.ah_attr.grh.dgid.raw, far->address.gid, sizeof(far->address.gid));
    struct ibv_qp_attr sending = {
        .qp_state = IBV_QPS_RTS,
        .sq_psn = first_packet & PACKET_NUMBER_MASK,
        .timeout = ACK_TIMEOUT,
        .retry_cnt = RETRIES,
        .rnr_retry = RETRY_FOR_EVER,
        .max_rd_atomic = ucs_min(port->reads, far->address.reads),
    };
    return ibv_modify_qp(qp, &receiving,
                         IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                             IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)
               ?: ibv_modify_qp(qp, &sending,
                                IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                                    IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
}
