/* Devices, their ports and their events. */
#include "library.h"

#include <endian.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/mman.h>
#include <sys/stat.h>

#undef ibv_query_port

enum {
    FOUR_LANES = 2,
    LANE_25G = 32,
    LANE_50G = 64,
    LANE_100G = 128,
    GIDS = 8,
    LOOPBACK_INTERFACE = 1,
};

/* From what ibv_devinfo prints for such NICs, and the inline limits in their providers. */
static const model_t models[] = {
    {"connectx7", IBV_TRANSPORT_IB, IBV_LINK_LAYER_ETHERNET, LANE_100G, .max_qp = 131072,
     .max_qp_wr = 32768, .max_cqe = 4194303, .max_srq_wr = 32767, .max_reads = 16,
     .max_inline = 512},
    {"connectx7_ib", IBV_TRANSPORT_IB, IBV_LINK_LAYER_INFINIBAND, LANE_100G, .max_qp = 131072,
     .max_qp_wr = 32768, .max_cqe = 4194303, .max_srq_wr = 32767, .max_reads = 16,
     .max_inline = 512},
    {"broadcom", IBV_TRANSPORT_IB, IBV_LINK_LAYER_ETHERNET, LANE_50G, .max_qp = 131073,
     .max_qp_wr = 4351, .max_cqe = 8388607, .max_srq_wr = 4351, .max_reads = 126, .max_inline = 96},
    {"e810", IBV_TRANSPORT_IB, IBV_LINK_LAYER_ETHERNET, LANE_25G, .max_qp = 4092, .max_qp_wr = 8127,
     .max_cqe = 1048574, .max_reads = 8, .max_inline = 101},
    {"efa", IBV_TRANSPORT_UNSPECIFIED, IBV_LINK_LAYER_UNSPECIFIED, .speed = LANE_25G},
};

nic_process_t process;

nic_process_t *nic_process(void)
{
    return &process;
}

void nic_change(unsigned host, unsigned nic, nic_change_t change)
{
    fabric_ask((command_t){CHANGE, .place = {nic, host}, .change = change});
}

uint64_t nic_bytes_sent(unsigned host, unsigned nic)
{
    return fabric_ask((command_t){QUERY, .place = {nic, host}}).bytes_sent;
}

bool nics_have_work(void)
{
    return fabric_ask((command_t){.kind = QUERY}).has_work;
}

static unsigned setting(const char *name, unsigned otherwise)
{
    const char *text = getenv(name);
    return text ? strtoul(text, NULL, 10) : otherwise;
}

static const model_t *chosen_model(void)
{
    const char *name = getenv("IB_STAND_IN_MODEL") ?: models->name;
    for (size_t i = 0; i < countof(models); i++)
        if (!strcmp(name, models[i].name))
            return &models[i];
    fprintf(stderr, "IB_STAND_IN_MODEL: no model is called '%s'\n", name);
    abort();
}

/* Like a real one, a NIC's folder lies below one that is named by its bus id. */
static void find_folder(struct ibv_device *device, unsigned nic)
{
    const char *root = getenv(FABRIC_VARIABLE), *id = getenv("IB_STAND_IN_BUS_IDS");
    for (; id && nic; nic--)
        id = strchr(id, ',') ? strchr(id, ',') + 1 : NULL;
    if (id) {
        snprintf(device->ibdev_path, IBV_SYSFS_PATH_MAX, "%s/%.*s", root, (int)strcspn(id, ","),
                 id);
        mkdir(device->ibdev_path, 0755);
    } else {
        snprintf(device->ibdev_path, IBV_SYSFS_PATH_MAX, "%s/%s/%s", root,
                 setting("IB_STAND_IN_BOND", 0) ? "bonded" : "sys/class/infiniband", device->name);
    }
}

struct ibv_device **ibv_get_device_list(int *num_devices)
{
    struct {
        struct ibv_device *list[NICS_MAX + 1];
        device_t devices[NICS_MAX];
    } *all = calloc(1, sizeof(*all));
    unsigned count = ucs_min(setting("IB_STAND_IN_NICS", 2), NICS_MAX);
    for (unsigned nic = 0; all && nic < count; nic++) {
        device_t *device = &all->devices[nic];
        device->model = chosen_model();
        device->place = (place_t){.nic = nic, .host = setting("IB_STAND_IN_HOST", 0)};
        device->verbs.transport_type = device->model->transport;
        snprintf(device->verbs.name, IBV_SYSFS_NAME_MAX, "nic%u", nic);
        find_folder(&device->verbs, nic);
        all->list[nic] = &device->verbs;
    }
    if (num_devices)
        *num_devices = (int)count;
    return (struct ibv_device **)all;
}

void ibv_free_device_list(struct ibv_device **list)
{
    free(list);
}

enum ibv_fork_status ibv_is_fork_initialized(void)
{
    return IBV_FORK_UNNEEDED;
}

reply_t ask(context_t *context, command_t command, const int *fds, size_t fd_count)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(2 * sizeof(int))] = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){&command, sizeof(command)},
                             .msg_iovlen = 1};
    if (fd_count) {
        message.msg_control = control;
        message.msg_controllen = CMSG_SPACE(fd_count * sizeof(int));
        struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
        *rights = (struct cmsghdr){CMSG_LEN(fd_count * sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
        memcpy(CMSG_DATA(rights), fds, fd_count * sizeof(int));
    }
    reply_t reply;
    int fd = context->verbs.cmd_fd;
    pthread_mutex_lock(&context->lock);
    if (TEMP_FAILURE_RETRY(sendmsg(fd, &message, MSG_NOSIGNAL)) < 0 ||
        TEMP_FAILURE_RETRY(recv(fd, &reply, sizeof(reply), 0)) != sizeof(reply))
        reply = (reply_t){.error = EIO};
    pthread_mutex_unlock(&context->lock);
    return reply;
}

static void *map(size_t size, int flags, int fd)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, flags | MAP_NORESERVE, fd, 0);
    if (memory == MAP_FAILED)
        return NULL;
    madvise(memory, size, MADV_DONTFORK);
    return memory;
}

static int attach(context_t *context)
{
    struct sockaddr_un address = fabric_address(getenv(FABRIC_VARIABLE));
    int events[2] = {-1, -1}, arena = memfd_create("nic", MFD_CLOEXEC), error;
    context->verbs.cmd_fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (arena < 0 || context->verbs.cmd_fd < 0 || pipe2(events, O_CLOEXEC) ||
        fcntl(events[1], F_SETFL, O_NONBLOCK) || ftruncate(arena, ARENA_SIZE) ||
        !(context->arena = map(ARENA_SIZE, MAP_SHARED, arena)) ||
        !(context->queues = map(QUEUE_IDS_MAX * sizeof(queue_t *), MAP_PRIVATE | MAP_ANON, -1)) ||
        connect(context->verbs.cmd_fd, (struct sockaddr *)&address, sizeof(address))) {
        error = errno;
    } else {
        command_t open = {OPEN, .place = context->device.place,
                          .routed = setting("IB_STAND_IN_ROUTED", 0)};
        error = ask(context, open, (int[]){arena, events[1]}, 2).error;
    }
    context->verbs.async_fd = events[0];
    close(events[1]);
    close(arena);
    return error;
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
    context_t *context = calloc(1, sizeof(*context));
    if (!context)
        return NULL;
    context->device = *container_of(device, device_t, verbs);
    context->verbs = (struct ibv_context){&context->device.verbs, .ops = work_ops};
    context->lock = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
    process.open_nics[context->device.place.nic]++;
    int error = attach(context);
    if (error)
        ibv_close_device(&context->verbs);
    return error ? fail_with(error) : &context->verbs;
}

int ibv_close_device(struct ibv_context *verbs)
{
    context_t *context = context_of(verbs);
    process.open_nics[context->device.place.nic]--;
    close(verbs->cmd_fd);
    close(verbs->async_fd);
    if (context->arena)
        munmap(context->arena, ARENA_SIZE);
    if (context->queues)
        munmap(context->queues, QUEUE_IDS_MAX * sizeof(queue_t *));
    free(context);
    return 0;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
    const model_t *model = context_of(context)->device.model;
    *device_attr = (struct ibv_device_attr){.max_qp = model->max_qp,
                                            .max_qp_wr = model->max_qp_wr,
                                            .max_sge = 1,
                                            .max_cqe = model->max_cqe,
                                            .max_qp_rd_atom = model->max_reads,
                                            .max_qp_init_rd_atom = model->max_reads,
                                            .max_srq = model->max_srq_wr ? model->max_qp : 0,
                                            .max_srq_wr = model->max_srq_wr,
                                            .phys_port_cnt = 1};
    return 0;
}

static reply_t query(context_t *context)
{
    return ask(context, (command_t){QUERY, .place = context->device.place}, NULL, 0);
}

static bool is_ethernet(const context_t *context)
{
    return context->device.model->link_layer == IBV_LINK_LAYER_ETHERNET;
}

int ibv_query_port(struct ibv_context *verbs, uint8_t port_num,
                   struct _compat_ibv_port_attr *port_attr)
{
    context_t *context = context_of(verbs);
    reply_t port = query(context);
    *(struct ibv_port_attr *)port_attr =
        (struct ibv_port_attr){.state = port.active ? IBV_PORT_ACTIVE : IBV_PORT_DOWN,
                               .active_mtu = IBV_MTU_4096,
                               .gid_tbl_len = GIDS,
                               .pkey_tbl_len = 1,
                               .lid = is_ethernet(context) ? 0 : place_number(port.place),
                               .active_width = FOUR_LANES,
                               .active_speed = context->device.model->speed,
                               .link_layer = context->device.model->link_layer};
    return port.error;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port_num, int index, __be16 *pkey)
{
    *pkey = 0xffff;
    return 0;
}

/* On RoCE, a pair of entries for a link-local address and a pair for 10.0.NIC.HOST, which takes
 * other slots when it changes. */
static bool gid_at(const context_t *context, place_t place, unsigned index,
                   struct ibv_gid_entry *entry)
{
    bool link_local = index < 2;
    if (is_ethernet(context) ? !link_local && index / 2 != 1U + place.moves % 3 : index)
        return false;
    enum ibv_gid_type roce = index % 2 ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_ROCE_V1;
    *entry = (struct ibv_gid_entry){.gid_index = index,
                                    .port_num = 1,
                                    .gid_type = is_ethernet(context) ? roce : IBV_GID_TYPE_IB,
                                    .ndev_ifindex = LOOPBACK_INTERFACE};
    entry->gid.global.subnet_prefix = link_local ? htobe64(0xfe80ULL << 48) : 0;
    entry->gid.global.interface_id =
        htobe64((link_local ? 0 : 0xffff0a000000) | place_number(place));
    return true;
}

bool gid_place(context_t *context, unsigned index, place_t *place)
{
    *place = query(context).place;
    return gid_at(context, *place, index, &(struct ibv_gid_entry){0});
}

int _ibv_query_gid_ex(struct ibv_context *verbs, uint32_t port_num, uint32_t gid_index,
                      struct ibv_gid_entry *entry, uint32_t flags, size_t entry_size)
{
    context_t *context = context_of(verbs);
    return gid_at(context, query(context).place, gid_index, entry) ? 0 : ENODATA;
}

ssize_t _ibv_query_gid_table(struct ibv_context *verbs, struct ibv_gid_entry *entries,
                             size_t max_entries, uint32_t flags, size_t entry_size)
{
    context_t *context = context_of(verbs);
    place_t place = query(context).place;
    ssize_t count = 0;
    for (unsigned index = 0; index < GIDS && (size_t)count < max_entries; index++)
        count += gid_at(context, place, index, &entries[count]);
    return count;
}

/* Events. Those of a queue that has been destroyed are never seen. */

static queue_t *subject_of(const struct ibv_async_event *event)
{
    switch (event->event_type) {
    case IBV_EVENT_CQ_ERR:
        return &((cq_t *)event->element.cq)->queue;
    case IBV_EVENT_SRQ_ERR:
        return &((srq_t *)event->element.srq)->queue;
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_QP_LAST_WQE_REACHED:
        return &((qp_t *)event->element.qp)->queue;
    default:
        return NULL;
    }
}

static void name_subject(struct ibv_async_event *event, queue_t *queue)
{
    queue->unacknowledged_events++;
    if (event->event_type == IBV_EVENT_CQ_ERR)
        event->element.cq = &container_of(queue, cq_t, queue)->verbs;
    else if (event->event_type == IBV_EVENT_SRQ_ERR)
        event->element.srq = &container_of(queue, srq_t, queue)->verbs;
    else
        event->element.qp = &container_of(queue, qp_t, queue)->verbs;
    if (event->event_type == IBV_EVENT_QP_LAST_WQE_REACHED)
        container_of(queue, qp_t, queue)->drained = true;
}

int ibv_get_async_event(struct ibv_context *verbs, struct ibv_async_event *event)
{
    context_t *context = context_of(verbs);
    for (event_t raised; read(verbs->async_fd, &raised, sizeof(raised)) == sizeof(raised);) {
        *event = (struct ibv_async_event){.element.port_num = 1, .event_type = raised.type};
        pthread_mutex_lock(&context->lock);
        queue_t *queue = context->queues[raised.object];
        if (queue)
            name_subject(event, queue);
        pthread_mutex_unlock(&context->lock);
        if (queue || !raised.object)
            return 0;
    }
    return -1;
}

void ibv_ack_async_event(struct ibv_async_event *event)
{
    queue_t *queue = subject_of(event);
    if (queue)
        queue->unacknowledged_events--;
}
