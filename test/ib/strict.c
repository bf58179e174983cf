#include "strict.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <semaphore.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <time.h>
#include <unistd.h>

#define REAL(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

#define FLUSH_SECONDS 0.5

strict_card_t strict_cards[2];

static struct insides {
    struct ibv_cq *cq;
    struct ibv_srq *srq;
    struct ibv_qp *sharer;
    int entries, channel_end, own_events, real_events;
    double stopped_at;
} insides[2];

static struct ibv_context_ops real_ops;
static struct ibv_async_event raised;
static sem_t acknowledged;

static bool is_strict(void)
{
    const char *card = getenv("TEST_CARD");
    return card && strcmp(card, "strict") == 0;
}

static int index_of(const struct ibv_context *context)
{
    return strcmp(context->device->name, "rxe1") == 0;
}

static double seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static int poll_cq(struct ibv_cq *cq, int count, struct ibv_wc *completions)
{
    strict_health_t health = strict_cards[index_of(cq->context)].health;
    if (health == STRICT_SOUND)
        return real_ops.poll_cq(cq, count, completions);
    return health == STRICT_UNREADABLE ? -1 : 0;
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **refused)
{
    strict_card_t *card = &strict_cards[index_of(qp->context)];
    if (qp->srq)
        insides[index_of(qp->context)].sharer = qp;
    for (const struct ibv_send_wr *each = wr; each; each = each->next)
        card->requests++;
    return card->health == STRICT_DEAD ? 0 : real_ops.post_send(qp, wr, refused);
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
    struct ibv_context *context = REAL(ibv_open_device)(device);
    if (!context || !is_strict())
        return context;
    real_ops = context->ops;
    context->ops.poll_cq = poll_cq;
    context->ops.post_send = post_send;
    struct insides *card = &insides[index_of(context)];
    card->real_events = context->async_fd;
    card->own_events = context->async_fd = eventfd(0, EFD_CLOEXEC);
    return context;
}

/* The kernel wants to see its own descriptor for events whenever a queue is made. */
static void swap_events(struct ibv_context *context)
{
    const struct insides *card = &insides[index_of(context)];
    if (is_strict())
        context->async_fd =
            context->async_fd == card->own_events ? card->real_events : card->own_events;
}

void strict_raise(int device, enum ibv_event_type type)
{
    const struct insides *card = &insides[device];
    raised.event_type = type;
    if (type == IBV_EVENT_CQ_ERR)
        raised.element.cq = card->cq;
    else if (type == IBV_EVENT_SRQ_ERR)
        raised.element.srq = card->srq;
    else if (type == IBV_EVENT_QP_LAST_WQE_REACHED)
        raised.element.qp = card->sharer;
    else if (card->channel_end)
        close(card->channel_end);
    sem_init(&acknowledged, 0, 0);
    eventfd_write(card->own_events, 1);
    TEMP_FAILURE_RETRY(sem_wait(&acknowledged));
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
    if (!is_strict())
        return REAL(ibv_get_async_event)(context, event);
    eventfd_t count;
    if (eventfd_read(context->async_fd, &count))
        return -1;
    *event = raised;
    return 0;
}

void ibv_ack_async_event(struct ibv_async_event *event)
{
    if (is_strict())
        sem_post(&acknowledged);
    else
        REAL(ibv_ack_async_event)(event);
}

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
    struct ibv_comp_channel *channel = REAL(ibv_create_comp_channel)(context);
    int ends[2];
    if (channel && is_strict() && !pipe2(ends, O_CLOEXEC)) {
        close(channel->fd);
        channel->fd = ends[0];
        insides[index_of(context)].channel_end = ends[1];
    }
    return channel;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
                             struct ibv_comp_channel *channel, int comp_vector)
{
    struct insides *card = &insides[index_of(context)];
    card->entries = cqe;
    swap_events(context);
    struct ibv_cq *cq =
        REAL(ibv_create_cq)(context, cqe, cq_context, is_strict() ? NULL : channel, comp_vector);
    swap_events(context);
    return card->cq = cq;
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *srq_init_attr)
{
    int device = index_of(pd->context);
    strict_cards[device].room = insides[device].entries - (int)srq_init_attr->attr.max_wr;
    swap_events(pd->context);
    struct ibv_srq *srq = REAL(ibv_create_srq)(pd, srq_init_attr);
    swap_events(pd->context);
    return insides[device].srq = srq;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
    swap_events(pd->context);
    struct ibv_qp *qp = REAL(ibv_create_qp)(pd, qp_init_attr);
    swap_events(pd->context);
    if (qp && qp->srq)
        strict_cards[index_of(pd->context)].sharers++;
    return qp;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
    if (qp->srq && attr->qp_state == IBV_QPS_ERR)
        insides[index_of(qp->context)].stopped_at = seconds();
    return REAL(ibv_modify_qp)(qp, attr, attr_mask);
}

int ibv_destroy_qp(struct ibv_qp *qp)
{
    int device = index_of(qp->context);
    if (qp->srq) {
        strict_cards[device].hasty_ends += seconds() - insides[device].stopped_at < FLUSH_SECONDS;
        strict_cards[device].sharers--;
    }
    return REAL(ibv_destroy_qp)(qp);
}
