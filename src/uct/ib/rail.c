/* A worker's queues and buffers on one port. They are made for the first peer that needs them, as
 * large as the limit on locked memory leaves room for. */
#include "uct/ib/ib.h"

#include "ucs/log/log.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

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

static bool may_lock_any_amount(void)
{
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

static int slab_open(ib_slab_t *slab, const ib_rail_t *rail, unsigned count)
{
    size_t size = (size_t)count * rail->sizes->segment;
    void *bytes = uct_ib_numa_alloc(size, uct_ib_numa_node(rail->port->bus_id));
    if (!bytes)
        return ENOMEM;
    madvise(bytes, size, MADV_DONTFORK);
    madvise(bytes, size, MADV_HUGEPAGE);
    *slab = (ib_slab_t){.bytes = bytes, .segment = rail->sizes->segment, .count = count};
    slab->mr = ib_port_register(rail->port, bytes, size);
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

int ib_inbox_open(ib_inbox_t *inbox, const ib_rail_t *rail, struct ibv_qp *qp, unsigned count)
{
    /* A link's own inbox has no buffer to spare, so each goes back at once. */
    inbox->qp = qp;
    inbox->batch = qp ? 1 : ucs_max(ucs_min(count / 16, IB_CHAIN_MAX), 1);
    int error = slab_open(&inbox->slab, rail, count);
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

static void unstock(ib_rail_t *rail)
{
    ib_inbox_close(&rail->inbox);
    slab_close(&rail->outbox);
    free(rail->buffers);
    rail->buffers = NULL;
}

static int stock(ib_rail_t *rail)
{
    const ib_sizes_t *sizes = rail->sizes;
    if (!(rail->buffers = calloc(sizes->sends, sizeof(*rail->buffers))))
        return ENOMEM;
    int error = slab_open(&rail->outbox, rail, sizes->sends);
    if (error)
        return error;
    ucs_list_init(&rail->free_buffers);
    for (rail->free_count = 0; rail->free_count < sizes->sends; rail->free_count++) {
        ib_buffer_t *buffer = &rail->buffers[rail->free_count];
        buffer->bytes = rail->outbox.bytes + rail->free_count * rail->outbox.segment;
        ucs_list_append(&rail->free_buffers, &buffer->node);
    }

    if (rail->port->max_shared_receives < sizes->receives)
        return 0;
    if (!(rail->inbox.srq = ib_port_create_srq(rail->port, sizes->receives)))
        return errno == EOPNOTSUPP || errno == ENOSYS ? 0 : errno;
    return ib_inbox_open(&rail->inbox, rail, NULL, sizes->receives);
}

int ib_rail_stock(ib_rail_t *rail)
{
    if (rail->buffers)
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

static void channel_rang(ucs_watch_t *watch, uint32_t events)
{
    ib_rail_t *rail = container_of(watch, ib_rail_t, channel_watch);
    struct ibv_cq *cq;
    void *unused;
    if (!ibv_get_cq_event(rail->channel, &cq, &unused)) {
        ibv_ack_cq_events(cq, 1);
        rail->armed = false;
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
        size_t entries = ucs_min(sizes->receives + sizes->completions, rail->port->max_completions);
        rail->cq = ib_port_create_cq(rail->port, (int)entries, rail->channel);
        rail->cq_room = (int)entries - (int)sizes->receives;
        rail->cq_low = rail->cq_room / 2;
        if (rail->cq || errno != ENOMEM || sizes == smallest)
            return rail->cq;
    }
}

int ib_rail_open(ib_rail_t *rail, ib_port_t *port, uct_worker_t *worker)
{
    if (rail->cq)
        return 0;
    *rail = (ib_rail_t){.worker = worker, .port = port, .sizes = affordable_sizes()};
    rail->sink = ib_port_register(port, &rail->sunk, sizeof(rail->sunk));
    if (rail->sink && (!uct_worker_has_sleepers(worker) || open_channel(rail)) && open_cq(rail))
        return 0;
    int error = errno;
    ib_rail_close(rail);
    return error;
}

void ib_rail_close(ib_rail_t *rail)
{
    unstock(rail);
    if (rail->sink)
        ibv_dereg_mr(rail->sink);
    if (rail->cq)
        ibv_destroy_cq(rail->cq);
    if (rail->channel) {
        uct_worker_watch(rail->worker, &rail->channel_watch, 0);
        ibv_destroy_comp_channel(rail->channel);
    }
    *rail = (ib_rail_t){0};
}
