/* Noticing that a link has gone silent. While a socket has bytes that the peer's kernel has yet to
 * acknowledge, the service thread looks at it now and then.
 *
 * Silence alone proves little: a lost packet is sent again only after 200 ms. The path works if the
 * peer is still heard on it, by any socket. Failing that it is asked, with SYNs to the peer's port,
 * and any answer will do, even a refusal. */
#include "uct/tcp/tcp.h"

#include "ucs/sys/fd.h"
#include "ucs/sys/socket.h"

#include <errno.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <poll.h>

#define BEAT       (25 * UCS_MILLISECOND)
#define PROBE_BEAT (12 * UCS_MILLISECOND)

/* The kernel delays an acknowledgement by up to 40 ms. Each of these grows by some round trips. */
#define PROBED_AFTER (60 * UCS_MILLISECOND)
#define STUCK_AFTER  UCS_SECOND

typedef struct {
    bool waits;      /* for an acknowledgement, or for the peer to read */
    bool is_owed;    /* an acknowledgement */
    bool is_ignored; /* and nothing has come since it last tried */
    uint64_t since_acknowledged, since_received, since_sent, round_trip;
} reading_t;

static reading_t take_reading(const tcp_link_t *link)
{
    struct tcp_info info = {0};
    socklen_t length = sizeof(info);
    getsockopt(link->socket.fd, IPPROTO_TCP, TCP_INFO, &info, &length);
    /* With no route, nothing is sent though the peer has room. */
    bool held_up = info.tcpi_notsent_bytes && info.tcpi_snd_wnd >= info.tcpi_snd_mss;
    return (reading_t){
        .waits = info.tcpi_unacked || info.tcpi_notsent_bytes,
        .is_owed = info.tcpi_unacked || info.tcpi_probes || held_up,
        .is_ignored = info.tcpi_probes > 2 ||
                      (info.tcpi_unacked && info.tcpi_last_data_sent < info.tcpi_last_ack_recv),
        .since_acknowledged = info.tcpi_last_ack_recv * UCS_MILLISECOND,
        .since_received = info.tcpi_last_data_recv * UCS_MILLISECOND,
        .since_sent = info.tcpi_last_data_sent * UCS_MILLISECOND,
        .round_trip = info.tcpi_rtt * UCS_MICROSECOND};
}

/* Probes. */

static void end_probes(tcp_pulse_t *pulse)
{
    while (pulse->probe_count) {
        int *probe = &pulse->probes[--pulse->probe_count];
        ucs_socket_reset_on_close(*probe);
        ucs_fd_close(probe);
    }
}

/* Returns false if we lack the means, which is no fault of the path's. */
static bool send_probe(tcp_link_t *link)
{
    tcp_pulse_t *pulse = &link->pulse;
    struct sockaddr_storage near, far;
    ucs_socket_ends(link->socket.fd, &near, &far);
    ((struct sockaddr_in *)&near)->sin_port = 0; /* in the same place for both families */
    ((struct sockaddr_in *)&far)->sin_port = htons(pulse->port);
    int *probe = &pulse->probes[pulse->probe_count++];
    if ((*probe = ucs_socket_open(far.ss_family)) < 0)
        return false;
    if (ucs_socket_bind_source(*probe, &near) &&
        ucs_socket_connect(*probe, &far, ucs_socket_ip_length(far.ss_family)))
        return true;
    int error = errno;
    ucs_fd_close(probe);
    return !ucs_errno_is_shortage(error) && error != UCS_EPORTS && error != ECONNREFUSED;
}

static bool is_answered(int *probe)
{
    if (poll(&(struct pollfd){*probe, POLLOUT, 0}, 1, 0) <= 0)
        return false;
    int error = ucs_socket_error(*probe);
    if (!error || error == ECONNREFUSED || error == ECONNRESET)
        return true;
    ucs_fd_close(probe);
    return false;
}

static bool any_probe_is_answered(tcp_pulse_t *pulse)
{
    for (unsigned i = 0; i < pulse->probe_count; i++)
        if (is_answered(&pulse->probes[i]))
            return true;
    return false;
}

/* Bulk data on one lane can fill a queue, behind which another and its probes wait far longer than
 * that one is used to. The busy lane knows the true round trip, if we are the one who sends. */
static bool is_peer_heard(tcp_link_t *link, uint64_t *round_trip)
{
    bool heard = false;
    tcp_link_t *sibling = link;
    do {
        reading_t reading = take_reading(sibling);
        uint64_t quiet = ucs_min(reading.since_acknowledged, reading.since_received);
        if (quiet < link->pulse.silence / 2 && !strcmp(sibling->link.device, link->link.device)) {
            heard = true;
            *round_trip = ucs_max(*round_trip, reading.round_trip);
        }
        sibling = container_of(sibling->pulse.siblings.next, tcp_link_t, pulse.siblings);
    } while (sibling != link);
    return heard;
}

/* Verdicts. */

static void pronounce(tcp_link_t *link, uct_doubt_t doubt, uint64_t round_trip)
{
    end_probes(&link->pulse);
    if (doubt == link->pulse.doubt)
        return;
    link->pulse.doubt = doubt;
    link->link.iface->worker->connector->doubt(&link->link, doubt, round_trip);
    if (link->link.role == UCT_LANE_STRIPE) /* its chunks can go another way at once */
        tcp_give_up(link, ETIMEDOUT);
}

static bool seems_stuck(const tcp_pulse_t *pulse, const reading_t *reading)
{
    return reading->is_ignored && pulse->silence >= STUCK_AFTER + 8 * reading->round_trip;
}

/* The connection may yet be stuck, as when a switch sends only some flows over a dead trunk. */
static void trust_path(tcp_link_t *link, const reading_t *reading)
{
    tcp_pulse_t *pulse = &link->pulse;
    end_probes(pulse);
    pulse->next_step = pulse->silence + pulse->silence / 2;
    if (seems_stuck(pulse, reading))
        pronounce(link, UCT_DOUBT_STUCK, reading->round_trip);
}

/* A probe goes at each beat, and the last gets a few round trips. Only its answer shows that a
 * connection is stuck: what the peer is heard to send may be a queue, with our reply at its end. */
static void ask_path(tcp_link_t *link, reading_t *reading)
{
    tcp_pulse_t *pulse = &link->pulse;
    bool is_heard = is_peer_heard(link, &reading->round_trip);
    if ((is_heard && !seems_stuck(pulse, reading)) || any_probe_is_answered(pulse)) {
        trust_path(link, reading);
    } else if (pulse->probe_count < TCP_PROBES) {
        pulse->next_step = pulse->silence + 3 * reading->round_trip;
        if (!send_probe(link))
            trust_path(link, reading);
    } else if (!is_heard && pulse->silence >= pulse->next_step) {
        pronounce(link, UCT_DOUBT_CUT_OFF, reading->round_trip);
    }
}

/* Beats fall on a grid, so that one wake-up serves many links. */
static void beat_in(tcp_pulse_t *pulse, uint64_t now, uint64_t interval)
{
    pulse->last_beat = now;
    pulse->interval = interval;
    ucs_service_schedule(&pulse->timer, (now + interval + interval / 2) / interval * interval);
}

/* Returns the time until the next beat. */
static uint64_t judge_silence(tcp_link_t *link, reading_t *reading)
{
    tcp_pulse_t *pulse = &link->pulse;
    if (pulse->doubt != UCT_DOUBT_NONE) {
        /* The kernel would retransmit for a quarter of an hour. */
        if (pulse->silence >= uct_keepalive_time(link->link.iface->worker))
            tcp_give_up(link, ETIMEDOUT);
        return 4 * BEAT;
    }
    uint64_t probed_after = ucs_max(PROBED_AFTER + 2 * reading->round_trip, pulse->next_step);
    if (pulse->probe_count || pulse->silence >= probed_after)
        ask_path(link, reading);
    return pulse->probe_count ? PROBE_BEAT : BEAT;
}

static void beat_or_rest(tcp_link_t *link, const reading_t *reading, uint64_t now)
{
    tcp_pulse_t *pulse = &link->pulse;
    if (reading->waits || reading->since_sent < 2 * BEAT) {
        /* A peer that does not read may take hours. */
        beat_in(pulse, now, ucs_min(ucs_max(reading->since_sent / 8, BEAT), 16 * BEAT));
        return;
    }
    /* The socket's lock orders us against a writer: it sees the flag down, or we see its bytes. */
    atomic_store(&pulse->beats, false);
    if (take_reading(link).waits && !atomic_exchange(&pulse->beats, true))
        beat_in(pulse, now, BEAT);
}

static void beat(ucs_timer_t *timer)
{
    tcp_link_t *link = container_of(timer, tcp_link_t, pulse.timer);
    tcp_pulse_t *pulse = &link->pulse;
    if (atomic_load(&link->cause) || ucs_socket_has_ended(link->socket.fd)) {
        end_probes(pulse);
        uct_worker_notify(link->link.iface->worker); /* it reads no lane that only sends */
        return;
    }
    reading_t reading = take_reading(link);
    uint64_t now = ucs_now();
    /* Time for which this process stood still does not count. */
    pulse->silence += ucs_min(now - pulse->last_beat, 2 * pulse->interval);
    if (reading.is_owed && reading.since_acknowledged + BEAT / 2 >= pulse->silence) {
        beat_in(pulse, now, judge_silence(link, &reading));
        return;
    }
    pulse->silence = reading.is_owed ? reading.since_acknowledged : 0;
    pulse->next_step = 0;
    pronounce(link, UCT_DOUBT_NONE, reading.round_trip);
    beat_or_rest(link, &reading, now);
}

void tcp_pulse_init(tcp_link_t *link, uint16_t port)
{
    tcp_pulse_t *pulse = &link->pulse;
    pulse->port = port;
    ucs_timer_init(&pulse->timer, beat);
    ucs_list_init(&pulse->siblings);
    ucs_service_lock();
    tcp_pulse_t *eldest =
        ucs_map_add(&tcp_iface(link->link.iface)->pulses, link->link.peer.worker, pulse);
    if (eldest && eldest != pulse)
        ucs_list_append(&eldest->siblings, &pulse->siblings);
    ucs_service_unlock();
}

UCS_OUT_OF_LINE void tcp_pulse_start(tcp_link_t *link)
{
    ucs_service_lock();
    if (!atomic_exchange(&link->pulse.beats, true))
        beat_in(&link->pulse, ucs_now(), BEAT);
    ucs_service_unlock();
}

static void leave_siblings(tcp_link_t *link)
{
    ucs_map_t *pulses = &tcp_iface(link->link.iface)->pulses;
    uint64_t peer = link->link.peer.worker;
    ucs_list_t *ring = &link->pulse.siblings;
    if (ucs_list_linked(ring))
        ucs_map_put(pulses, peer, container_of(ring->next, tcp_pulse_t, siblings));
    else if (ucs_map_get(pulses, peer) == &link->pulse)
        ucs_map_remove(pulses, peer);
    ucs_list_remove(ring);
    if (!pulses->count)
        ucs_map_destroy(pulses);
}

void tcp_pulse_end(tcp_link_t *link)
{
    ucs_service_lock();
    leave_siblings(link);
    ucs_service_cancel(&link->pulse.timer);
    end_probes(&link->pulse);
    ucs_service_unlock();
}

uint64_t tcp_round_trip(const tcp_link_t *link)
{
    return take_reading(link).round_trip;
}
