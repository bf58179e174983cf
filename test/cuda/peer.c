#include "peer.h"

#include "uct/cuda_ipc/key.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* It travels to the peer, which is a fork of this program, and comes back with the answer. */
typedef struct order {
    void (*action)(struct order *order);
    buffer_t buffer;
    unsigned seed;
    bool answer;
} order_t;

rig_t rig;
uct_link_t peer_link = {.peer.process = 2000};

static struct {
    pid_t pid;
    int channel;
} peers[PEERS_MAX], *peer = peers;

void peer_choose(unsigned index)
{
    peer_link.peer.process += index - (peer - peers);
    peer = &peers[index];
}

static bool receive(order_t *order)
{
    return recv(peer->channel, order, sizeof(*order), 0) == sizeof(*order);
}

static bool transmit(const order_t *order)
{
    return send(peer->channel, order, sizeof(*order), MSG_NOSIGNAL) == sizeof(*order);
}

static void serve(void)
{
    in_peer = true;
    context.process = peer_link.peer.process;
    uct_reason_t why;
    if (!direct_ops->attach(&context, 0, why))
        _exit(EXIT_FAILURE);
    order_t order;
    for (bool first = true; receive(&order); first = false) {
        if (first)
            use_gpu(0);
        order.action(&order);
        transmit(&order);
    }
    _exit(EXIT_SUCCESS);
}

void peer_start(void)
{
    int ends[2];
    cr_assert_eq(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), 0);
    cr_assert_geq(peer->pid = fork(), 0);
    peer->channel = ends[peer->pid == 0];
    close(ends[peer->pid != 0]);
    if (peer->pid == 0)
        serve();
}

void peer_stop(void)
{
    if (peer->pid <= 0)
        return;
    kill(peer->pid, SIGCONT);
    shutdown(peer->channel, SHUT_RDWR); /* later peers have inherited it */
    close(peer->channel);
    waitpid(peer->pid, NULL, 0);
    peer->pid = 0;
}

void peer_signal(int signal)
{
    cr_assert(peer->pid > 0 && kill(peer->pid, signal) == 0);
}

void set_up(void)
{
    load_module();
    peer_start();
    use_gpu(0);
    rig_open(&rig);
}

void tear_down(void)
{
    rig_close(&rig);
    for (peer = peers; peer < peers + PEERS_MAX; peer++)
        peer_stop();
}

static order_t ask(void (*action)(order_t *), const buffer_t *buffer, unsigned seed)
{
    order_t order = {action, *buffer, seed, false};
    cr_assert(transmit(&order) && receive(&order), "the peer has died");
    return order;
}

static void do_detach(order_t *order)
{
    direct_ops->detach(context.shared[0]);
}

void peer_detach(void)
{
    ask(do_detach, &(buffer_t){0}, 0);
}

static void do_allocate(order_t *order)
{
    order->buffer = allocate_with_key(order->buffer.size, order->seed);
}

buffer_t peer_allocate(size_t size, unsigned seed)
{
    return ask(do_allocate, &(buffer_t){.size = size}, seed).buffer;
}

static void do_allocate_pool(order_t *order)
{
    buffer_t *pool = &order->buffer;
    CU(cuMemAlloc(&pool->address, pool->size));
    order->answer = pack_key((void *)pool->address, pool->size, &pool->key) == UCS_OK;
}

buffer_t peer_allocate_pool(size_t size)
{
    order_t order = ask(do_allocate_pool, &(buffer_t){.size = size}, 0);
    cr_assert(order.answer, "the pool has no key");
    return order.buffer;
}

static void do_free(order_t *order)
{
    CU(cuMemFree(order->buffer.address));
}

void peer_free(const buffer_t *buffer)
{
    ask(do_free, buffer, 0);
}

static void do_fill(order_t *order)
{
    fill(order->buffer.address, order->buffer.size, order->seed);
}

void peer_fill(const buffer_t *buffer, unsigned seed)
{
    ask(do_fill, buffer, seed);
}

static void do_compare(order_t *order)
{
    order->answer = holds(order->buffer.address, order->buffer.size, order->seed);
}

bool peer_holds(const buffer_t *buffer, unsigned seed)
{
    return ask(do_compare, buffer, seed).answer;
}

void start_copy(rig_t *on, job_t *job, CUdeviceptr local, const buffer_t *far, size_t offset,
                size_t length, bool outbound)
{
    uct_copy_t *copy = job_prepare(job, local, far->address + offset, length, outbound);
    ucs_status_t status = direct_ops->copier.copy(on->direct, &peer_link, &far->key, copy);
    if (status != UCS_INPROGRESS || job->status != UCS_INPROGRESS)
        cr_assert_fail("a copy of %zu bytes gave %d", length, status);
}

void get_slices(CUdeviceptr local, const buffer_t *far, size_t count)
{
    job_t *jobs = calloc(count, sizeof(*jobs));
    size_t slice = far->size / count;
    for (size_t i = 0; i < count; i++)
        start_copy(&rig, &jobs[i], local + i * slice, far, i * slice, slice, false);
    rig_finish(&rig, jobs, count);
    free(jobs);
}

void get(CUdeviceptr local, const buffer_t *far)
{
    get_slices(local, far, 1);
}

void put(CUdeviceptr local, const buffer_t *far)
{
    job_t job;
    start_copy(&rig, &job, local, far, 0, far->size, true);
    rig_finish(&rig, &job, 1);
}

buffer_t pose_as_peers_pieces(size_t size, unsigned seed)
{
    buffer_t far = {.size = size};
    far.address = allocate_pieces(size, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    fill(far.address, size, seed);
    cr_assert_eq(pack_key((void *)far.address, size, &far.key), UCS_OK);
    ((uct_cuda_key_t *)far.key.bytes)->process = peer_link.peer.process;
    return far;
}

bool stages_as(CUdeviceptr device, unsigned seed)
{
    uint8_t host[64], *expected = pattern(sizeof(host), seed);
    uct_segment_t segment = {(void *)device, (uintptr_t)host, sizeof(host)};
    uct_copy_t copy = uct_copy_of(&segment, true, NULL);
    bool right = staging_ops->memory.stage(rig.staging, &copy) == UCS_OK &&
                 memcmp(host, expected, sizeof(host)) == 0;
    free(expected);
    return right;
}
