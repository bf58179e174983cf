#include "script.h"

#include "sandbox.h"
#include "ucs/sys/fd.h"
#include "ucs/sys/shmem.h"
#include "uct/sm/sm.h"
#include "uct/wireup/state.h"

#include <unistd.h>

enum {
    STEPS_MAX = 200
};

const char zeros[PIECE_MAX];

static const carrier_t *carrier;
static uct_link_t *attacked;

bool script_link_is_up(void)
{
    return victim.worker->uct.links.next == &attacked->node;
}

uct_link_t *script_adopt(const char *transport, int bell_fd, int *socket_fd)
{
    int pair[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair) == 0);
    *socket_fd = ucs_fd_track(pair[1]);
    uct_exchange_t talk;
    uct_exchange_init(&talk, ucs_fd_track(pair[0]));
    uct_mail_t mail = {.transport = transport_named(transport), .handshake = talk.handshake};
    mail.handshake.peer = victim_peer();
    mail.token = bell_fd < 0; /* as any link over a network, it has a session */
    if (bell_fd >= 0) {
        mail.handshake.received[0] = ucs_fd_track(dup(bell_fd));
        mail.handshake.received[1] = ucs_shmem_create("rings", sizeof(sm_segment_t));
    }

    uct_worker_t *worker = &victim.worker->uct;
    uct_iface_t *iface = worker->ifaces[mail.transport];
    CHECK(!iface->ops.lane.offer(iface, &mail.handshake));
    ucs_service_lock();
    iface->ops.lane.established(iface, &mail.handshake);
    ucs_service_unlock();
    uct_connection_adopt(worker, &mail);
    uct_handshake_close(&mail.handshake);
    CHECK(!ucs_list_empty(&worker->links));
    return ucs_list_first(&worker->links, uct_link_t, node);
}

static void set_claim(uint8_t which, uint64_t value)
{
    _Atomic uint64_t *words = which & 1 ? attacked->own_claims : attacked->peer_claims;
    if (words)
        words[which / 2] = value;
}

static void play_peer(step_t step, input_t *input)
{
    if (step == STEP_RECORD) {
        unsigned id = take(input, 1);
        bool whole = take(input, 1) & 1;
        uint64_t body_length = take(input, 8);
        input_t header = take_bytes(input, take(input, 1));
        carrier->record(id, header, body_length, whole && body_length <= PIECE_MAX);
    } else if (step == STEP_MORE) {
        carrier->more(take(input, 3) % PIECE_MAX);
    } else if (step == STEP_RAW) {
        carrier->raw(take_bytes(input, take(input, 1)));
    } else if (step == STEP_CLAIM) {
        uint8_t which = take(input, 1);
        set_claim(which, take(input, 8));
    } else if (step == STEP_DRAIN) {
        carrier->drain();
    }
}

/* A worker that is being destroyed waits until a live peer has taken what it sent. */
static void keep_reading(void)
{
    if (script_link_is_up())
        carrier->drain();
}

void script_run(const carrier_t *chosen, input_t *input)
{
    carrier = chosen;
    uint8_t setup = take(input, 1);
    victim_start();
    attacked = carrier->connect(setup);
    victim_meet();
    for (unsigned count = 0; input->length && count < STEPS_MAX; count++) {
        step_t step = take(input, 1) % STEP_COUNT;
        if (step == STEP_ACT) {
            uint32_t fields = take(input, 3);
            victim_act((uint8_t)fields % ACT_COUNT, fields >> 8, fields >> 16);
            continue;
        }
        if (script_link_is_up())
            play_peer(step, input);
        victim_progress();
    }

    if (!(setup & SETUP_DESTROY)) {
        if (script_link_is_up())
            carrier->hang_up();
        for (unsigned round = 0; script_link_is_up(); round++) {
            CHECK(round < STEPS_MAX);
            victim_progress();
        }
        victim_check_settled();
    }
    sandbox_while_asleep = keep_reading;
    victim_stop();
    sandbox_while_asleep = NULL;
}
