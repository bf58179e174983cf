#include "cables.h"

static const char *const far_addresses[] = {"192.0.2.2", "198.51.100.2"};

void build_two_cables(void)
{
    build_two_hosts();
    lay_cable("eth1", 0, "198.51.100.1/24", 1, "198.51.100.2/24");
}

/* Sets $ports to this end's and the far end's port of each open connection to an address. */
#define LIST_PORTS                                                                                 \
    "ports=$(ss -Htn state established dst %s | awk '{ sub(/.*:/, \"\", $3); "                     \
    "sub(/.*:/, \"\", $4); printf \"%%s . %%s, \", $3, $4 }')'1 . 1';"

void break_cable(unsigned cable, fault_t fault)
{
    if (fault == FAULT_DOWN) {
        shell(NULL, "ip link set eth%u down", cable);
    } else if (fault == FAULT_SILENT) {
        shell(NULL, "ip neighbour replace %s dev eth%u lladdr 02:00:00:00:00:01 nud permanent",
              far_addresses[cable], cable);
    } else {
        /* As a middlebox would, it answers the next packet of each connection with a reset. */
        shell(NO_NFTABLES,
              LIST_PORTS "nft \"table ip cable%u { chain out { type filter hook output priority 0; "
                         "tcp flags & rst == 0 tcp sport . tcp dport { $ports } "
                         "reject with tcp reset; }; }\"",
              far_addresses[cable], cable);
    }
}

void mend_cable(unsigned cable, fault_t fault)
{
    if (fault == FAULT_DOWN) {
        shell(NULL, "ip link set eth%u up", cable);
    } else if (fault == FAULT_SILENT) {
        shell(NULL, "ip neighbour flush dev eth%u nud permanent", cable);
    } else {
        shell(NULL, "nft delete table ip cable%u", cable);
    }
}

void strand_connections(void)
{
    SHELL_OR_SKIP(NO_NFTABLES,
                  LIST_PORTS "nft \"table ip stranded { chain in { type filter hook input "
                             "priority 0; tcp dport . tcp sport { $ports } drop; }; }\"",
                  far_addresses[0]);
}

void abort_connections(void)
{
    SHELL_OR_SKIP("this kernel cannot abort connections",
                  "test -z \"$(ss -HtnK state established dst %s 2>&1 >/dev/null)\"",
                  far_addresses[0]);
}

void admit_only_port(uint16_t port)
{
    SHELL_OR_SKIP(NO_NFTABLES,
                  "nft 'table ip firewall { chain in { type filter hook input priority 0; "
                  "tcp flags & (syn | ack) == syn tcp dport != %d drop; }; }'",
                  port);
}

weft_lane_t lanes_on(const char *device)
{
    weft_lane_t lanes[8];
    size_t count = weft_worker_lanes(me.worker, lanes, COUNT_OF(lanes));
    CHECK(count <= COUNT_OF(lanes));
    for (size_t i = 0; i < count; i++) {
        if (!strcmp(lanes[i].device, device)) {
            return lanes[i];
        }
    }
    return (weft_lane_t){0};
}

enum {
    BURST = 8,
    TAG_SMALL = 1,
    TAG_BULK,
    TAG_GO_ON,
    STREAM_LENGTH = 20001,
    COUNTER_SIZE = 64, /* the region begins with a counter */
};

static ucs_status_t handle(void *arg, const void *header, size_t header_length, void *data,
                           size_t length, const ucp_am_recv_param_t *param)
{
    mix_t *mix = arg;
    uint64_t number;
    memcpy(&number, header, sizeof(number));
    CHECK_EQ(number, mix->handled++);
    return UCS_OK;
}

void start_mix(mix_t *mix, size_t bulk)
{
    start_worker();
    connect_all();
    mix_open(mix, bulk);
    mix_round(mix, true);
}

void mix_open(mix_t *mix, size_t bulk)
{
    *mix = (mix_t){.region = region_open(REGION_MAPPED, COUNTER_SIZE + bulk),
                   .bulk = bulk,
                   .out = buffer_blank(bulk),
                   .in = buffer_blank(bulk),
                   .got = buffer_blank(bulk)};
    if (me.rank == TARGET) {
        buffer_write(mix->region.memory, &(uint64_t){0}, sizeof(uint64_t));
    }
    set_am_handler(1, handle, mix, 0);
    BARRIER();
}

static void *add_one(const mix_t *mix, uint64_t *old)
{
    static const uint64_t one = 1;
    return ucp_atomic_op_nbx(
        me.ep, UCP_ATOMIC_OP_ADD, &one, 1, mix->region.address, mix->region.rkey,
        PARAM(.op_attr_mask =
                  UCP_OP_ATTR_FIELD_DATATYPE | (old ? UCP_OP_ATTR_FIELD_REPLY_BUFFER : 0),
              .datatype = ucp_dt_make_contig(sizeof(one)), .reply_buffer = old));
}

static void access_target(mix_t *mix)
{
    uint64_t address = mix->region.address + COUNTER_SIZE, old = 0;
    void *put = ucp_put_nbx(me.ep, mix->out, mix->bulk, address, mix->region.rkey, PLAIN);
    for (int i = 1; i < BURST; i++) {
        forget(add_one(mix, NULL));
    }
    AWAIT(put);
    CHECK_OK(flush());
    void *get = ucp_get_nbx(me.ep, mix->got, mix->bulk, address, mix->region.rkey, PLAIN);
    AWAIT(add_one(mix, &old));
    CHECK_EQ(old, mix->rounds * BURST + BURST - 1);
    AWAIT(get);
    CHECK_PATTERN(mix->got, mix->bulk, mix->rounds);
}

bool mix_round(mix_t *mix, bool go_on)
{
    uint64_t numbers[BURST], number;
    void *sends[2 * BURST + 2], **send = sends;
    buffer_fill(mix->out, mix->bulk, mix->rounds);
    void *receive = post_recv(mix->in, mix->bulk, TAG_BULK);
    *send++ = post_send(mix->out, mix->bulk, TAG_BULK);
    *send++ = ucp_stream_send_nbx(me.ep, mix->out, STREAM_LENGTH, PLAIN);
    for (int i = 0; i < BURST; i++) {
        numbers[i] = mix->rounds * BURST + i;
        *send++ = post_send(&numbers[i], sizeof(number), TAG_SMALL);
        *send++ = ucp_am_send_nbx(me.ep, 1, &numbers[i], sizeof(number), NULL, 0, PLAIN);
    }
    if (me.rank == 0) {
        access_target(mix);
    }

    for (int i = 0; i < BURST; i++) {
        AWAIT(post_recv(&number, sizeof(number), TAG_SMALL));
        CHECK_EQ(number, numbers[i]);
    }
    size_t length;
    AWAIT(ucp_stream_recv_nbx(me.ep, mix->got, STREAM_LENGTH, &length,
                              WITH_FLAGS(UCP_STREAM_RECV_FLAG_WAITALL)));
    CHECK_PATTERN(mix->got, STREAM_LENGTH, mix->rounds);
    AWAIT(receive);
    CHECK_PATTERN(mix->in, mix->bulk, mix->rounds);
    while (send > sends) {
        AWAIT(*--send);
    }
    mix->rounds++;
    AWAIT(me.rank == 0 ? post_send(&go_on, sizeof(go_on), TAG_GO_ON)
                       : post_recv(&go_on, sizeof(go_on), TAG_GO_ON));
    return go_on;
}

void mix_through_resets(mix_t *mix, uint64_t count)
{
    uint64_t enough = lanes_on("eth0").opened + count;
    do {
        if (me.rank == 0) {
            abort_connections();
        }
    } while (mix_round(mix, lanes_on("eth0").opened < enough));
}

void mix_close(mix_t *mix)
{
    PROGRESS_UNTIL(mix->handled == mix->rounds * BURST);
    BARRIER();
    CHECK_EQ(me.error.calls, 0);
    region_close(&mix->region);
}
