#include "uct/rdmacm/events.h"

#include "ucs/sys/fd.h"
#include "ucs/sys/service.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/epoll.h>

static struct rdma_event_channel *channel;
static ucs_watch_t channel_watch;
static unsigned parties;
static bool used;
static unsigned generation;

static void take_event(ucs_watch_t *watch, uint32_t events)
{
    struct rdma_cm_event *original;
    if (rdma_get_cm_event(channel, &original))
        return;
    struct rdma_cm_event event = *original;
    char private_data[UINT8_MAX] = {0};
    if (event.param.conn.private_data)
        memcpy(private_data, event.param.conn.private_data, event.param.conn.private_data_len);
    event.param.conn.private_data = private_data;
    rdma_ack_cm_event(original);

    bool request = event.event == RDMA_CM_EVENT_CONNECT_REQUEST;
    cm_party_t *party = (request ? event.listen_id : event.id)->context;
    party->hear(party, &event);
}

static void close_channel_if_idle(void)
{
    if (parties)
        return;
    int error = errno;
    ucs_service_unwatch(&channel_watch);
    ucs_fd_close(&channel->fd);
    rdma_destroy_event_channel(channel);
    channel = NULL;
    errno = error;
}

/* The descriptor is registered, as a child that kept it would hide this process's death. */
static bool open_channel(void)
{
    used = true;
    generation = ucs_fork_generation();
    if (!(channel = rdma_create_event_channel()))
        return false;
    channel->fd = ucs_fd_track(channel->fd);
    channel_watch = (ucs_watch_t){channel->fd, take_event};
    if (channel->fd >= 0 && !fcntl(channel->fd, F_SETFL, O_NONBLOCK) &&
        ucs_service_watch(&channel_watch, EPOLLIN))
        return true;
    close_channel_if_idle();
    return false;
}

bool cm_party_join(cm_party_t *party)
{
    if (!channel && !open_channel())
        return false;
    bool joined = !rdma_create_id(channel, &party->id, party, RDMA_PS_TCP);
    parties += joined;
    close_channel_if_idle();
    return joined;
}

void cm_party_adopt(cm_party_t *party, struct rdma_cm_id *id)
{
    party->id = id;
    id->context = party;
    parties++;
}

void cm_party_leave(cm_party_t *party)
{
    if (!party->id)
        return;
    rdma_destroy_id(party->id);
    party->id = NULL;
    parties--;
    close_channel_if_idle();
}

bool cm_is_inherited(void)
{
    return used && generation != ucs_fork_generation();
}
