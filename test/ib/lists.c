/* The copier's lists, on a model of two NICs that holds them to the sizes of their queues. */
#include "uct/ib/gpu.h"
#include "uct/ib/ib.h"
#include "uct/ib/key.h"
#include "uct/ib/mr.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <stdlib.h>

#define SIZE (16 * UCS_MIB)

enum {
    RAILS = 2,
    DEPTH = 256,
    BLOCKS = 4096
};

static char local[SIZE], far[SIZE], sink;
static uct_segment_t segments[BLOCKS];
static uct_worker_t worker;
static ib_iface_t iface;
static ib_link_t peer;
static uct_key_t key;

static struct nic {
    struct ibv_qp qp;
    struct ibv_send_wr requests[DEPTH];
    struct ibv_sge parts[DEPTH];
    unsigned posted, ended;
    bool unflushed; /* a write has not been followed by a read */
} nics[RAILS];

static struct {
    unsigned posts, signals, look_ups, mrs, ends;
    unsigned refuse_post, fail_request; /* countdowns */
    ucs_status_t status;
} seen;

const ib_mr_t *ib_mr_get(ib_domain_t *domain, const void *address, size_t length)
{
    static struct ibv_mr any;
    ib_mr_t *mr = malloc(sizeof(*mr));
    *mr = (ib_mr_t){{&any, &any}, (uintptr_t)address, length, .access = IB_ACCESS_OWN_WRITE};
    seen.look_ups++;
    seen.mrs++;
    return mr;
}

void ib_mr_put(ib_domain_t *domain, const ib_mr_t *mr)
{
    seen.mrs--;
    free((void *)mr);
}

void ib_rdma_qp_end(ib_rdma_qp_t *rdma)
{
    rdma->state = IB_QP_ENDED;
}

void ib_rdma_qp_failed(ib_link_t *link, const ib_rail_t *rail, const struct ibv_wc *completion)
{
    ib_rdma_qp_end(&link->rdma_qps[ib_rail_index(&iface, rail)]);
}

void ib_rdma_qps_mend(ib_link_t *link)
{
}

void ib_gpu_flush(const ib_domain_t *domain, const void *address)
{
}

void ib_backlog(uct_link_t *link)
{
}

void uct_pager_alert_first(uct_pager_t *pager)
{
}

void uct_worker_notify(uct_worker_t *woken)
{
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *request, struct ibv_send_wr **refused)
{
    struct nic *nic = container_of(qp, struct nic, qp);
    for (seen.posts++; request; request = request->next) {
        *refused = request;
        if (seen.refuse_post && !--seen.refuse_post)
            return EIO;
        if (nic->posted - nic->ended == peer.rdma_qps[nic - nics].depth)
            cr_assert_fail("the send queue overflows");
        nic->requests[nic->posted % DEPTH] = *request;
        nic->parts[nic->posted++ % DEPTH] = *request->sg_list;
    }
    return 0;
}

static void end_request(unsigned rail)
{
    struct nic *nic = &nics[rail];
    const struct ibv_send_wr *request = &nic->requests[nic->ended % DEPTH];
    const struct ibv_sge *part = &nic->parts[nic->ended++ % DEPTH];
    bool fails =
        peer.rdma_qps[rail].state != IB_QP_OPEN || (seen.fail_request && !--seen.fail_request);
    void *here = (void *)part->addr, *there = (void *)request->wr.rdma.remote_addr;
    nic->unflushed = request->opcode == IBV_WR_RDMA_WRITE;
    if (!fails)
        memcpy(nic->unflushed ? there : here, nic->unflushed ? here : there, part->length);
    if (!fails && !(request->send_flags & IBV_SEND_SIGNALED))
        return;
    seen.signals++;
    ib_piece_ended(
        &iface.rails[rail], &peer,
        &(struct ibv_wc){request->wr_id, .status = fails ? IBV_WC_WR_FLUSH_ERR : IBV_WC_SUCCESS});
}

static void connect_with(unsigned depth, int cq_room)
{
    static struct ibv_context verbs = {.ops.post_send = post_send};
    static struct ibv_mr sink_mr = {.addr = &sink};
    iface.iface.worker = &worker;
    peer = (ib_link_t){.iface = &iface, .rail = iface.rails, .peer_ready = true};
    ucs_list_init(&peer.waiting_copies);
    ucs_list_init(&peer.running_copies);
    for (unsigned i = 0; i < RAILS; i++) {
        nics[i] = (struct nic){.qp.context = &verbs};
        iface.rails[i] = (ib_rail_t){.cq_room = cq_room, .sink = &sink_mr};
        peer.rdma_qps[i] = (ib_rdma_qp_t){&nics[i].qp, IB_QP_OPEN, .depth = depth, .peer_rail = i};
    }
    key.length = sizeof(ib_key_t);
    *(ib_key_t *)key.bytes = (ib_key_t){.address = (uintptr_t)far,
                                        .length = SIZE,
                                        .access = UCT_ACCESS_READ | UCT_ACCESS_WRITE,
                                        .rails = UCS_BIT(RAILS) - 1};
    seen = (typeof(seen)){0};
}

static void ended(uct_copy_t *copy, ucs_status_t status)
{
    seen.ends++;
    seen.status = status;
}

/* Runs the NICs until they are idle. The copy must have ended once, and hold nothing. */
static ucs_status_t run_list(size_t count, bool outbound, bool with_region)
{
    uct_copy_t copy = {segments, count, 0, outbound, local, with_region ? SIZE : 0, .done = ended};
    while (count--)
        copy.length += segments[count].length;
    ucs_status_t status = ib_copy(&iface.iface, &peer.link, &key, &copy);
    for (bool busy = true; busy;) {
        busy = false;
        for (unsigned i = 0; i < RAILS; i++) {
            if (iface.rails[i].cq_room < 0)
                cr_assert_fail("the completion queue could overflow");
            if (nics[i].ended != nics[i].posted)
                end_request(i);
        }
        ib_copies_advance(&peer);
        for (unsigned i = 0; i < RAILS; i++)
            busy |= nics[i].ended != nics[i].posted;
    }
    cr_assert(seen.ends == (status == UCS_INPROGRESS) && !seen.mrs);
    return status == UCS_INPROGRESS ? seen.status : status;
}

static void lay_out_blocks(void)
{
    const size_t size = SIZE / BLOCKS;
    for (size_t i = 0; i < BLOCKS; i++)
        segments[i] =
            (uct_segment_t){local + i * size, (uintptr_t)far + i * 77 % BLOCKS * size, size};
}

Test(lists, of_any_shape_match_memcpy)
{
    static char expected[SIZE];
    static const size_t longest[] = {30, 5000, 200000, 3 * UCS_MIB};
    for (unsigned round = 0, seed = 1; round < 16; round++) {
        bool outbound = round % 2, cramped = round / 8;
        char *source = outbound ? local : far, *target = outbound ? far : local;
        for (size_t i = 0; i < SIZE; i += 8)
            memcpy(source + i, &(uint64_t){ucs_mix(i + round)}, 8);
        memcpy(expected, target, SIZE);
        size_t count = 0;
        for (size_t to = 0, most = 1 + rand_r(&seed) % BLOCKS; count < most; count++) {
            size_t length = 1 + rand_r(&seed) % longest[round / 2 % 4];
            size_t from = rand_r(&seed) % (SIZE - length);
            if ((to += rand_r(&seed) % 3) + length > SIZE)
                break;
            segments[count] = (uct_segment_t){local + (outbound ? from : to),
                                              (uintptr_t)far + (outbound ? to : from), length};
            memcpy(expected + to, source + from, length);
            to += length;
        }
        int cq_room = cramped ? 9 : 7000;
        connect_with(cramped ? 16 : DEPTH, cq_room);
        cr_assert_eq(run_list(count, outbound, round % 3), UCS_OK, "round %u", round);
        cr_assert(!memcmp(target, expected, SIZE), "round %u", round);
        cr_assert(iface.rails[0].cq_room == cq_room && iface.rails[1].cq_room == cq_room);
        cr_assert_not(nics[1].unflushed, "the next record takes the other NIC");
    }
}

Test(lists, of_4096_blocks_take_one_mr_and_64_posts)
{
    lay_out_blocks();
    for (int outbound = 0; outbound <= 1; outbound++) {
        connect_with(DEPTH, 7000);
        cr_assert_eq(run_list(BLOCKS, outbound, true), UCS_OK);
        cr_assert(seen.posts == 64 && seen.signals == 64 && seen.look_ups == 1);
    }
}

Test(lists, with_a_segment_outside_the_key_post_nothing)
{
    lay_out_blocks();
    segments[BLOCKS - 1].far = (uintptr_t)far + SIZE - segments->length + 1;
    connect_with(DEPTH, 7000);
    cr_assert_eq(run_list(BLOCKS, true, true), UCS_ERR_INVALID_ADDR);
    cr_assert_eq(seen.posts, 0);
}

Test(lists, that_fail_in_mid_chain_end_once)
{
    lay_out_blocks();
    for (unsigned at = 1; at < 700; at += 21) {
        for (int refused = 0; refused <= 1; refused++) {
            connect_with(DEPTH, 7000);
            *(refused ? &seen.refuse_post : &seen.fail_request) = at;
            cr_assert_eq(run_list(BLOCKS, at % 2, true), UCS_ERR_IO_ERROR);
            ib_copies_abandon(&peer);
            cr_assert(iface.rails[0].cq_room == 7000 && iface.rails[1].cq_room == 7000);
        }
    }
}
