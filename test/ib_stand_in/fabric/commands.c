/* What a driver would ask of its NIC's firmware, and what a test does to a port. */
#include "fabric.h"

#include <errno.h>
#include <sys/mman.h>

enum {
    FIRST_QP = 2 /* the two below it are for management */
};

port_t ports[NIC_HOSTS_MAX][NICS_MAX];
ucs_map_t queue_pairs;
bool misused;

static uint32_t lowest_free_qp = FIRST_QP, last_key;

void ports_init(void)
{
    for (unsigned i = 0; i < NIC_HOSTS_MAX * NICS_MAX; i++) {
        port_t *port = &ports[i / NICS_MAX][i % NICS_MAX];
        port->place = (place_t){.nic = i % NICS_MAX, .host = i / NICS_MAX};
        ucs_list_init(&port->clients);
        ucs_list_init(&port->late_writes);
    }
}

static void fail_queues(client_t *client, command_kind_t kind, enum ibv_event_type event)
{
    ucs_map_for_each (queue_t, queue, &client->queues) {
        if (queue->made_by != kind || queue->failed)
            continue;
        queue->failed = true;
        event_raise(client, event, queue->id);
        if (kind == CREATE_QP)
            qp_fail(queue);
    }
}

static void change_port(port_t *port, nic_change_t change)
{
    bool was_down = port->state == NIC_DOWN;
    if (change <= NIC_RESET)
        port->state = change <= NIC_SILENT ? change : NIC_UP;
    port->place.moves += change == NIC_READDRESSED;
    ucs_list_for_each (client_t, client, &port->clients, node) {
        if (was_down != (port->state == NIC_DOWN))
            event_raise(client, was_down ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR, 0);
        if (change == NIC_READDRESSED)
            event_raise(client, IBV_EVENT_GID_CHANGE, 0);
        else if (change == NIC_RESET)
            fail_queues(client, CREATE_QP, IBV_EVENT_QP_FATAL);
        else if (change == NIC_CQ_FAILS)
            fail_queues(client, CREATE_CQ, IBV_EVENT_CQ_ERR);
        else if (change == NIC_SRQ_FAILS)
            fail_queues(client, CREATE_SRQ, IBV_EVENT_SRQ_ERR);
        else if (change == NIC_FATAL)
            event_raise(client, IBV_EVENT_DEVICE_FATAL, 0);
        client->dead |= change == NIC_FATAL;
    }
}

static int open_device(client_t *client, const command_t *command, port_t *port, int fds[2])
{
    client->arena = mmap(NULL, ARENA_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fds[0], 0);
    if (client->arena == MAP_FAILED)
        return errno;
    client->events = fds[1];
    fds[1] = -1;
    client->port = port;
    client->routed = command->routed;
    ucs_list_append(&port->clients, &client->node);
    return 0;
}

static uint32_t add_region(client_t *client, const command_t *command)
{
    region_t *region = malloc(sizeof(*region));
    *region = (region_t){command->region.address, command->region.iova, command->region.length,
                         command->region.access};
    ucs_map_put(&client->regions, ++last_key, region);
    return last_key;
}

/* A queue pair's number is used again as soon as it is free. */
static uint32_t add_queue(client_t *client, const command_t *command, int *channel)
{
    queue_t *queue = malloc(sizeof(*queue));
    *queue = (queue_t){
        .made_by = command->kind,
        .client = client,
        .id = command->id,
        .ring = (ring_t *)(client->arena + command->ring),
        .channel = *channel,
        .cq = ucs_map_get(&client->queues, command->cq),
        .srq = ucs_map_get(&client->queues, command->srq),
        .receives =
            command->receive_ring ? (ring_t *)(client->arena + command->receive_ring) : NULL,
    };
    *channel = -1;
    ucs_list_init(&queue->node);
    ucs_map_put(&client->queues, queue->id, queue);
    if (command->kind == CREATE_QP) {
        while (ucs_map_get(&queue_pairs, lowest_free_qp))
            lowest_free_qp++;
        ucs_map_put(&queue_pairs, queue->number = lowest_free_qp, queue);
    }
    return queue->number;
}

static void free_queue(queue_t *queue)
{
    if (queue->number) {
        ucs_map_remove(&queue_pairs, queue->number);
        lowest_free_qp = ucs_min(lowest_free_qp, queue->number);
    }
    if (queue->channel >= 0)
        close(queue->channel);
    ucs_list_remove(&queue->node);
    free(queue);
}

static void move_completions(queue_t *cq, ring_t *to)
{
    ring_t *from = cq->ring;
    for (uint64_t i = from->consumed; i < from->produced; i++)
        memcpy(ring_entry(to, to->produced++), ring_entry(from, i), from->stride);
    to->flags = from->flags;
    cq->ring = to;
}

static int modify_qp(queue_t *qp, const command_t *command)
{
    enum ibv_qp_state next = command->qp.state;
    if (next == IBV_QPS_ERR) {
        qp_stop(qp);
        return 0;
    }
    if (next != qp->state + 1)
        return EINVAL;
    qp->state = next;
    if (next == IBV_QPS_INIT) {
        qp->access = command->qp.access;
    } else if (next == IBV_QPS_RTR) {
        qp->own_place = place_number(command->place);
        qp->far_place = command->qp.far_place;
        qp->far_qp = command->qp.far_qp;
        qp->receive_packet = command->qp.packet;
    } else {
        qp->send_packet = command->qp.packet;
        qp->patience_ns = command->qp.patience_ns;
    }
    return 0;
}

static reply_t obey(client_t *client, const command_t *command, int fds[2])
{
    port_t *port = &ports[command->place.host % NIC_HOSTS_MAX][command->place.nic % NICS_MAX];
    queue_t *queue = ucs_map_get(&client->queues, command->id);
    if (client->dead && command->kind != DESTROY && command->kind != DEREGISTER)
        return (reply_t){.error = EIO};
    switch (command->kind) {
    case OPEN:
        return (reply_t){.error = open_device(client, command, port, fds)};
    case QUERY:
        return (reply_t){.place = port->place,
                         .active = port->state != NIC_DOWN,
                         .has_work = engine_has_work_of(client->pid),
                         .bytes_sent = port->bytes_sent};
    case CHANGE:
        change_port(port, command->change);
        break;
    case REGISTER:
        return (reply_t){.number = add_region(client, command)};
    case DEREGISTER:
        memory_settle(client->port, true);
        free(ucs_map_get(&client->regions, command->id));
        ucs_map_remove(&client->regions, command->id);
        break;
    case CREATE_CQ:
    case CREATE_SRQ:
    case CREATE_QP:
        return (reply_t){.number = add_queue(client, command, &fds[0])};
    case RESIZE_CQ:
        move_completions(queue, (ring_t *)(client->arena + command->ring));
        break;
    case MODIFY_QP:
        return (reply_t){.error = modify_qp(queue, command)};
    case DESTROY:
        ucs_map_remove(&client->queues, command->id);
        free_queue(queue);
        break;
    case DOORBELL:
        if (queue)
            qp_wake(queue);
        break;
    }
    return (reply_t){0};
}

bool client_serve(client_t *client)
{
    command_t command;
    int fds[2] = {-1, -1};
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(fds))];
    struct msghdr message = {.msg_iov = &(struct iovec){&command, sizeof(command)},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof(control)};
    if (recvmsg(client->socket, &message, 0) != sizeof(command))
        return false;
    const struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
    if (rights)
        memcpy(fds, CMSG_DATA(rights), rights->cmsg_len - CMSG_LEN(0));
    reply_t reply = obey(client, &command, fds);
    for (size_t i = 0; i < countof(fds); i++)
        if (fds[i] >= 0)
            close(fds[i]);
    if (command.kind != DOORBELL)
        send(client->socket, &reply, sizeof(reply), MSG_NOSIGNAL);
    return true;
}

void client_close(client_t *client)
{
    ucs_map_for_each (queue_t, queue, &client->queues)
        free_queue(queue);
    ucs_map_for_each (region_t, region, &client->regions)
        free(region);
    ucs_map_destroy(&client->queues);
    ucs_map_destroy(&client->regions);
    if (client->port) {
        memory_settle(client->port, true);
        ucs_list_remove(&client->node);
        munmap(client->arena, ARENA_SIZE);
        close(client->events);
    }
    close(client->socket);
    free(client);
}
