/* Noticing that a link has gone silent. While a socket has bytes that the peer's kernel has yet to
 * acknowledge, the service thread looks at it now and then.
 *
 * Silence alone proves little: a lost packet is sent again only after 200 ms. So the path is then
 * asked, with SYNs to the peer's port. Any answer, even a refusal, shows that it works. */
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
    uint64_t since_heard, since_sent, round_trip;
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
        .since_heard = info.tcpi_last_ack_recv * UCS_MILLISECOND,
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

static void ask_path(tcp_link_t *link, const reading_t *reading)
{
    tcp_pulse_t *pulse = &link->pulse;
    bool works = false;
    for (unsigned i = 0; i < pulse->probe_count; i++)
        works |= is_answered(&pulse->probes[i]);
    if (!works && pulse->probe_count < TCP_PROBES) {
        works = !send_probe(link);
        pulse->next_step =
            pulse->silence + (pulse->probe_count < TCP_PROBES ? 0 : 3 * reading->round_trip);
    } else if (!works && pulse->silence >= pulse->next_step) {
        pronounce(link, UCT_DOUBT_CUT_OFF, reading->round_trip);
    }
    if (!works)
        return;
    end_probes(pulse);
    pulse->next_step = pulse->silence + pulse->silence / 2;
    if (reading->is_ignored && pulse->silence >= STUCK_AFTER + 8 * reading->round_trip)
        pronounce(link, UCT_DOUBT_STUCK, reading->round_trip);
}

/* Beats fall on a grid, so that one wake-up serves many links. */
static void beat_in(tcp_pulse_t *pulse, uint64_t now, uint64_t interval)
{
    pulse->last_beat = now;
    pulse->interval = interval;
    ucs_service_schedule(&pulse->timer, (now + interval + interval / 2) / interval * interval);
}

static uint64_t judge_silence(tcp_link_t *link, const reading_t *reading)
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

static void beat(ucs_timer_t *timer)
{
    tcp_link_t *link = container_of(timer, tcp_link_t, pulse.timer);
    tcp_pulse_t *pulse = &link->pulse;
    uint64_t now = ucs_now(), elapsed = now - pulse->last_beat;
    reading_t reading = take_reading(link);
    if (atomic_load(&link->cause) || ucs_socket_has_ended(link->socket.fd)) {
        end_probes(pulse);
        uct_worker_notify(link->link.iface->worker); /* it reads no lane that only sends */
        return;
    }
    /* Time for which this process stood still does not count. */
    uint64_t silence = pulse->silence + ucs_min(elapsed, 2 * pulse->interval);
    if (reading.is_owed && reading.since_heard + BEAT / 2 >= silence) {
        pulse->silence = silence;
        beat_in(pulse, now, judge_silence(link, &reading));
        return;
    }
    pulse->silence = reading.is_owed ? reading.since_heard : 0;
    pulse->next_step = 0;
    pronounce(link, UCT_DOUBT_NONE, reading.round_trip);
    if (reading.waits || reading.since_sent < 2 * BEAT) {
        /* A peer that does not read may take hours. */
        beat_in(pulse, now, ucs_min(ucs_max(reading.since_sent / 8, BEAT), 16 * BEAT));
        return;
    }
    /* The socket's lock orders us against a writer: it sees the flag down, or we see its bytes. */
    atomic_store(&pulse->beats, false);
    if (take_reading(link).waits && !atomic_exchange(&pulse->beats, true))
        beat_in(pulse, now, BEAT);
}

void tcp_pulse_init(tcp_link_t *link, uint16_t port)
{
    link->pulse.port = port;
    ucs_timer_init(&link->pulse.timer, beat);
}

UCS_OUT_OF_LINE void tcp_pulse_start(tcp_link_t *link)
{
    ucs_service_lock();
    if (!atomic_exchange(&link->pulse.beats, true))
        beat_in(&link->pulse, ucs_now(), BEAT);
    ucs_service_unlock();
}

void tcp_pulse_end(tcp_link_t *link)
{
    ucs_service_lock();
    ucs_service_cancel(&link->pulse.timer);
    end_probes(&link->pulse);
    ucs_service_unlock();
}

uint64_t tcp_round_trip(const tcp_link_t *link)
{
    return take_reading(link).round_trip;
}
