/* The byte stream of a TCP link, cut anywhere. The victim's side is the real tcp transport, on one
 * end of a socket pair. */
#include "harness/script.h"

#include "ucs/sys/fd.h"
#include "uct/tcp/tcp.h"

/* The script's first byte holds where to cut each frame, if anywhere. */
enum {
    SETUP_CUT_MASK = 0x3f
};

static int socket_fd = -1;
static size_t cut;

static uct_link_t *connect_peer(uint8_t setup)
{
    cut = setup & SETUP_CUT_MASK;
    return script_adopt("tcp", -1, &socket_fd);
}

static void send_all(const void *bytes, size_t length)
{
    for (size_t sent = 0; sent < length && script_link_is_up();) {
        ssize_t taken = send(socket_fd, (const char *)bytes + sent, length - sent, MSG_NOSIGNAL);
        if (taken > 0)
            sent += taken;
        else
            victim_progress();
    }
}

static void send_more(size_t length)
{
    send_all(zeros, length);
}

static void send_record(unsigned id, input_t header, uint64_t body_length, bool whole)
{
    struct UCS_WIRE {
        tcp_frame_t frame;
        char header[UINT8_MAX];
    } start = {.frame = {id, header.length, body_length}};
    memcpy(start.header, header.bytes, header.length);
    size_t length = sizeof(start.frame) + header.length, first = ucs_min(cut, length);
    send_all(&start, first);
    if (first)
        victim_progress();
    send_all((char *)&start + first, length - first);
    send_more(whole ? body_length : 0);
}

static void send_raw(input_t bytes)
{
    send_all(bytes.bytes, bytes.length);
}

static void drain(void)
{
    static char sink[TCP_SCRATCH_SIZE];
    while (recv(socket_fd, sink, sizeof(sink), 0) > 0)
        continue;
}

static void hang_up(void)
{
    ucs_fd_close(&socket_fd);
}

void target_init(void)
{
    victim_init("tcp");
}

void target_seeds(void)
{
    seed_exchanges(0);
    seed_exchanges(5);
    seed_number(0, 1);
    seed_raw(&(tcp_frame_t){UCP_RECORD_AM, UCT_HEADER_MAX, 8}, sizeof(tcp_frame_t));
    seed_number(STEP_MORE, 1);
    seed_number(UCT_HEADER_MAX + 8, 3);
    seed_end();
}

void target_run(input_t *input)
{
    script_run(&(carrier_t){connect_peer, send_record, send_more, send_raw, drain, hang_up}, input);
    hang_up();
}
