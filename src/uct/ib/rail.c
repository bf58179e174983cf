#include "uct/ib/rail.h"

#include "ucs/clock.h"
#include "ucs/log/log.h"
#include "ucs/sys/fd.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

/* After a queue could not grow, for want of locked memory or of a driver that can do it. */
#define GROWTH_PAUSE UCS_SECOND

typedef struct ib_outbox {
    struct ib_outbox *next;
    ib_slab_t slab;
    ib_buffer_t buffers[];
} ib_outbox_t;

/* A full segment holds 8 KiB of payload with its headers. These lock 10.3 MiB, 1 MiB and 28 KiB. */
static const ib_sizes_t all_sizes[] = {
    {.segment = 8448,
     .receives = 1024,
     .sends = 256,
     .window = 128,
     .depth = 256,
     .completions = 7167},
    {.segment = 8448, .receives = 96, .sends = 32, .window = 32, .depth = 64, .completions = 927},
    {.segment = 1024, .receives = 20, .sends = 8, .window = 8, .depth = 16, .completions = 43},
};
static const ib_sizes_t *const smallest = &all_sizes[countof(all_sizes) - 1];

/* The capability counts only in the first user namespace, which maps every id. */
static bool may_lock_any_amount(void)
{
    char map[64] = "";
    if (ucs_read_file("/proc/self/uid_map", map, sizeof(map) - 1) > 0 &&
        !strstr(map, " 4294967295"))
        return false;
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};
    return !syscall(SYS_capget, &header, sets) && sets->effective & CAP_TO_MASK(CAP_IPC_LOCK);
}

/* Most of a finite limit is left for the application's buffers. */
static const ib_sizes_t *affordable_sizes(void)
{
    const ib_sizes_t *sizes = all_sizes;
    struct rlimit limit;
    if (getrlimit(RLIMIT_MEMLOCK, &limit) || may_lock_any_amount())
        return sizes;
    while (sizes != smallest &&
           (rlim_t)sizes->segment * (sizes->receives + sizes->sends) > limit.rlim_cur / 4)
        sizes++;
    return sizes;
}

static void slab_close(ib_slab_t *slab)
{
    if (slab->mr)
        ibv_dereg_mr(slab->mr);
    if (slab->bytes)
        munmap(slab->bytes, slab->count * slab->segment);
    *slab = (ib_slab_t){0};
}

static int slab_open(ib_slab_t *slab, const ib_rail_t *rail, unsigned count, size_t segment)
{
    size_t size = count * segment;
    void *bytes = uct_ib_numa_alloc(size, uct_ib_numa_node(rail->port->bus_id));
    if (!bytes)
        return ENOMEM;
    madvise(bytes, size, MADV_DONTFORK);
    madvise(bytes, size, MADV_HUGEPAGE);
    *slab = (ib_slab_t){.bytes = bytes, .segment = segment, .count = count};
    slab->mr = ib_port_register(rail->port, bytes, size, 0);
    return slab->mr ? 0 : errno;
}

int ib_inbox_refill(ib_inbox_t *inbox)
{
    struct ibv_recv_wr requests[IB_CHAIN_MAX], *refused;
    struct ibv_sge parts[IB_CHAIN_MAX];
    const ib_slab_t *slab = &inbox->slab;
    unsigned count = inbox->spent_count;
    for (unsigned i = 0; i < count; i++) {
        size_t index = inbox->spent[i];
        parts[i] = (struct ibv_sge){(uintptr_t)(slab->bytes + index * slab->segment), slab->segment,
                                    slab->mr->lkey};
        requests[i] = (struct ibv_recv_wr){.wr_id = index * IB_WORK_KINDS + IB_WORK_RECEIVE,
                                           .next = i + 1 < count ? &requests[i + 1] : NULL,
                                           .sg_list = &parts[i],
                                           .num_sge = 1};
    }
    inbox->spent_count = 0;
    return inbox->srq ? ibv_post_srq_recv(inbox->srq, requests, &refused)
                      : ibv_post_recv(inbox->qp, requests, &refused);
}

int ib_inbox_open(ib_inbox_t *inbox, const ib_rail_t *rail, struct ibv_qp *qp, unsigned count,
                  size_t segment)
{
    /* A link's own inbox has no buffer to spare, so each goes back at once. */
    inbox->qp = qp;
    inbox->batch = qp ? 1 : ucs_max(ucs_min(count / 16, IB_CHAIN_MAX), 1);
    int error = slab_open(&inbox->slab, rail, count, segment);
    for (unsigned index = 0; index < count && !error; index++) {
        inbox->spent[inbox->spent_count++] = index;
        if (inbox->spent_count == IB_CHAIN_MAX || index + 1 == count)
            error = ib_inbox_refill(inbox);
    }
    return error;
}

void ib_inbox_close(ib_inbox_t *inbox)
{
    if (inbox->srq)
        ibv_destroy_srq(inbox->srq);
    slab_close(&inbox->slab);
    *inbox = (ib_inbox_t){0};
}

static int add_outbox(ib_rail_t *rail, unsigned count)
{
    ib_outbox_t *outbox = calloc(1, sizeof(*outbox) + count * sizeof(ib_buffer_t));
    if (!outbox)
        return ENOMEM;
    int error = slab_open(&outbox->slab, rail, count, rail->sizes->segment);
    if (error) {
        slab_close(&outbox->slab);
        free(outbox);
        return error;
    }
    for (unsigned i = 0; i < count; i++) {
        ib_buffer_t *buffer = &outbox->buffers[i];
        buffer->bytes = outbox->slab.bytes + i * outbox->slab.segment;
        buffer->key = outbox->slab.mr->lkey;
        ucs_list_append(&rail->free_buffers, &buffer->node);
    }
    outbox->next = rail->outboxes;
    rail->outboxes = outbox;
    rail->buffer_count += count;
    rail->free_count += count;
    return 0;
}

bool ib_rail_add_buffers(ib_rail_t *rail)
{
    if (ucs_now() < rail->outboxes_full_until)
        return false;
    int error = add_outbox(rail, rail->sizes->sends / 4);
    rail->outboxes_full_until = error ? ucs_after(GROWTH_PAUSE) : 0;
    return !error;
}

static void unstock(ib_rail_t *rail)
{
    ib_inbox_close(&rail->inbox);
    for (ib_outbox_t *outbox; (outbox = rail->outboxes); free(outbox)) {
        rail->outboxes = outbox->next;
        slab_close(&outbox->slab);
    }
    rail->buffer_count = rail->free_count = 0;
}

static int stock(ib_rail_t *rail)
{
    const ib_sizes_t *sizes = rail->sizes;
    ucs_list_init(&rail->free_buffers);
    int error = add_outbox(rail, sizes->sends);
    if (error)
        return error;
    bool shares = rail->port->limits.shared_receives >= sizes->receives;
    if (shares && (rail->inbox.srq = ib_port_create_srq(rail->port, sizes->receives)))
        return ib_inbox_open(&rail->inbox, rail, NULL, sizes->receives, sizes->segment);
    if (shares && errno != EOPNOTSUPP && errno != ENOSYS)
        return errno;
    rail->link_room += (int)sizes->receives;
    return 0;
}

int ib_rail_stock(ib_rail_t *rail)
{
    if (rail->outboxes)
        return 0;
    int error;
    while ((error = stock(rail))) {
        unstock(rail);
        if (error != ENOMEM || rail->sizes == smallest)
            return error;
        rail->sizes++;
    }
    if (rail->sizes != all_sizes)
        ucs_diag("rc_verbs: %s has fewer buffers than it could use, as locked memory is short "
                 "(raise `ulimit -l`)",
                 rail->port->device.name);
    return 0;
}

/* A polling application is spared the interrupts of ordinary messages. */
static void listen_for_pages(ib_rail_t *rail)
{
    if (rail->worker->pager.timer >= 0)
        ibv_req_notify_cq(rail->cq, true);
}

bool ib_rail_arm(ib_rail_t *rail)
{
    rail->armed = rail->armed || !ibv_req_notify_cq(rail->cq, false);
    return rail->armed;
}

static void channel_rang(ucs_watch_t *watch, uint32_t events)
{
    ib_rail_t *rail = container_of(watch, ib_rail_t, channel_watch);
    struct ibv_cq *cq;
    void *unused;
    if (!ibv_get_cq_event(rail->channel, &cq, &unused)) {
        ibv_ack_cq_events(cq, 1);
        rail->armed = false;
        listen_for_pages(rail);
    } else if (events & (EPOLLERR | EPOLLHUP)) { /* the NIC has gone, and it would ring for ever */
        uct_worker_watch(rail->worker, watch, 0);
    }
}

static bool open_channel(ib_rail_t *rail)
{
    if (!(rail->channel = ibv_create_comp_channel(rail->port->verbs)))
        return false;
    rail->channel_watch = (ucs_watch_t){rail->channel->fd, channel_rang};
    return !fcntl(rail->channel->fd, F_SETFL, O_NONBLOCK) &&
           uct_worker_watch(rail->worker, &rail->channel_watch, EPOLLIN);
}

static bool open_cq(ib_rail_t *rail)
{
    for (;; rail->sizes++) {
        const ib_sizes_t *sizes = rail->sizes;
        rail->cq_entries =
            (int)ucs_min(sizes->receives + sizes->completions, rail->port->limits.completions);
        rail->cq = ib_port_create_cq(rail->port, rail->cq_entries, rail->channel);
        int spare = rail->cq_entries - (int)sizes->receives;
        rail->link_room = spare / 8;
        rail->cq_room = spare - spare / 8;
        rail->cq_low = rail->cq_room / 2;
        if (rail->cq || errno != ENOMEM || sizes == smallest)
            return rail->cq;
    }
}

/* Returns how many entries it has added, which are at least `least`, or none. */
static int grow(ib_rail_t *rail, int least)
{
    int entries = (int)ucs_min(rail->cq_entries + ucs_max(least, rail->cq_entries / 2),
                               rail->port->limits.completions);
    int added = entries - rail->cq_entries;
    errno = ENOBUFS;
    if (added < least || !ib_cq_resize(rail->cq, entries))
        return 0;
    rail->cq_entries = entries;
    return added;
}

bool ib_rail_reserve(ib_rail_t *rail, int entries)
{
    if (rail->link_room < entries)
        rail->link_room += grow(rail, entries);
    if (rail->link_room < entries)
        return false;
    rail->link_room -= entries;
    return true;
}

bool ib_rail_grow_cq(ib_rail_t *rail)
{
    if (ucs_now() < rail->cq_full_until)
        return false;
    ucs_service_lock();
    int added = grow(rail, rail->cq_low);
    ucs_service_unlock();
    rail->cq_room += added;
    rail->cq_full_until = added ? 0 : ucs_after(GROWTH_PAUSE);
    return added;
}

void ib_rail_prepare_read(const ib_rail_t *rail, ib_landmark_t far, struct ibv_send_wr *request,
                          struct ibv_sge *part)
{
    *part = (struct ibv_sge){(uintptr_t)&rail->landmark_byte, 1, rail->landmark->lkey};
    *request = (struct ibv_send_wr){.sg_list = part,
                                    .num_sge = 1,
                                    .opcode = IBV_WR_RDMA_READ,
                                    .send_flags = IBV_SEND_SIGNALED,
                                    .wr.rdma = {far.address, far.key}};
}

const char *ib_rail_trouble(const ib_rail_t *rail, unsigned moves)
{
    if (ib_rail_is_lost(rail))
        return "the NIC or its queues have failed; the kernel's log may say more";
    if (!rail->port->up)
        return ib_port_down;
    return ib_port_near_end(rail->port).moves != moves ? "the port's address has changed" : NULL;
}

int ib_rail_open(ib_rail_t *rail, ib_port_t *port, uct_worker_t *worker)
{
    if (rail->cq)
        return 0;
    rail->worker = worker;
    rail->port = port;
    rail->sizes = affordable_sizes();
    rail->landmark = ib_port_register(port, &rail->landmark_byte, 1, IBV_ACCESS_REMOTE_READ);
    if (rail->landmark && (!uct_worker_has_sleepers(worker) || open_channel(rail)) &&
        open_cq(rail)) {
        listen_for_pages(rail);
        return 0;
    }
    int error = errno;
    ib_rail_close(rail);
    return error;
}

void ib_rail_close(ib_rail_t *rail)
{
    unstock(rail);
    if (rail->cq)
        ibv_destroy_cq(rail->cq);
    if (rail->landmark)
        ibv_dereg_mr(rail->landmark);
    if (rail->channel) {
        uct_worker_watch(rail->worker, &rail->channel_watch, 0);
        ibv_destroy_comp_channel(rail->channel);
    }
    free(rail->parked);
    rail->parked = NULL;
    ucs_map_destroy(&rail->links);
    ucs_map_destroy(&rail->rdma_qps);
    rail->cq = NULL;
    rail->landmark = NULL;
    rail->channel = NULL;
}
