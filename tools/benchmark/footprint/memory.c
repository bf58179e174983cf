#include "memory.h"

#include <stdlib.h>
#include <string.h>

#define FULL_MASK UINT64_MAX
#define LAST_TAG  UINT64_MAX

typedef struct {
    size_t count;
    address_t *addresses; /* if null, every endpoint is to rank 1 */
} endpoints_t;

typedef struct {
    size_t count;
    bool searched;
} flood_t;

typedef struct {
    size_t size;
    unsigned rounds;
} exchange_t;

static void make_endpoints(member_t *self, const void *argument)
{
    const endpoints_t *plan = argument;
    team_join(self);
    for (size_t i = 0; self->rank == 1 && plan->addresses && i < plan->count; i++) {
        ucp_worker_h worker = must_create_worker(self->context);
        address_of(worker, &plan->addresses[i]);
        ucp_worker_destroy(worker);
    }
    team_barrier(self);
    if (self->rank == 1)
        return;

    /* A copy, so that reading the addresses maps no more pages. */
    address_t *addresses = NULL;
    if (plan->addresses)
        addresses = memcpy(allocate(plan->count, sizeof(address_t)), plan->addresses,
                           plan->count * sizeof(address_t));
    usage_t before = usage_now();
    for (size_t i = 0; i < plan->count; i++) {
        must_create_ep(self->worker, addresses ? (ucp_address_t *)&addresses[i] : team_address(1));
        ucp_worker_progress(self->worker);
    }
    team_charge_since(before);
    free(addresses);
}

usage_t endpoints_to_one_peer(size_t count)
{
    return team_run(2, make_endpoints, &(endpoints_t){.count = count});
}

usage_t endpoints_to_many_peers(size_t count)
{
    endpoints_t plan = {count, allocate_shared(count * sizeof(address_t))};
    return team_run(2, make_endpoints, &plan);
}

static void send_word(const member_t *self, ucp_ep_h ep, ucp_tag_t tag)
{
    uint64_t word = ~tag;
    team_finish(self, ucp_tag_send_nbx(ep, &word, sizeof(word), tag, &no_parameters), "a send");
}

static void receive_word(const member_t *self, ucp_tag_t tag)
{
    uint64_t word = tag;
    team_finish(self,
                ucp_tag_recv_nbx(self->worker, &word, sizeof(word), tag, FULL_MASK, &no_parameters),
                "a receive");
    if (word != ~tag)
        fail("wrong data in the message with tag %zu", (size_t)tag);
}

/* A first message keeps the cost of connecting out of the figure, and a last one ends the flood. */
static void flood(member_t *self, const void *argument)
{
    const flood_t *plan = argument;
    size_t count = plan->count;
    team_join(self);
    if (self->rank == 1) {
        ucp_ep_h ep = must_create_ep(self->worker, team_address(0));
        send_word(self, ep, LAST_TAG);
        team_barrier(self);
        team_barrier(self);
        for (size_t i = 0; i < count; i++)
            send_word(self, ep, i);
        send_word(self, ep, LAST_TAG);
        return;
    }

    receive_word(self, LAST_TAG);
    team_barrier(self);
    usage_t before = usage_now();
    team_barrier(self);
    receive_word(self, LAST_TAG);
    ucp_tag_recv_info_t info;
    if (plan->searched && ucp_tag_probe_nb(self->worker, LAST_TAG, FULL_MASK, 0, &info))
        fail("a message arrived twice");
    team_charge_since(before);
    for (size_t i = 0; i < count; i++)
        receive_word(self, i);
}

usage_t unexpected_messages(size_t count, bool searched)
{
    return team_run(2, flood, &(flood_t){count, searched});
}

/* All at once, as MPI_Alltoall does it. The member's own slot is what it sends. */
static void exchange_once(const member_t *self, ucp_ep_h *eps, char *slots, size_t size,
                          unsigned round)
{
    ucs_status_ptr_t requests[2 * MAX_RANKS];
    size_t count = 0;
    char *own = memset(slots + self->rank * size, (int)(self->rank + round), size);
    for (unsigned step = 1; step < self->size; step++) {
        unsigned from = (self->rank + self->size - step) % self->size;
        unsigned to = (self->rank + step) % self->size;
        requests[count++] = ucp_tag_recv_nbx(self->worker, slots + from * size, size, from,
                                             FULL_MASK, &no_parameters);
        requests[count++] = ucp_tag_send_nbx(eps[to], own, size, self->rank, &no_parameters);
    }
    for (size_t i = 0; i < count; i++)
        team_finish(self, requests[i], "an exchange");

    for (unsigned from = 0; from < self->size; from++) {
        const char *slot = slots + from * size;
        if (slot[0] != (char)(from + round) || memcmp(slot, slot + 1, size - 1) != 0)
            fail("wrong data from rank %u in round %u", from, round);
    }
}

static void exchange(member_t *self, const void *argument)
{
    const exchange_t *plan = argument;
    char *slots = memset(allocate(self->size, plan->size), 0xff, self->size * plan->size);
    team_barrier(self);
    usage_t before = usage_now();
    team_barrier(self);

    team_join(self);
    ucp_ep_h eps[MAX_RANKS];
    for (unsigned rank = 0; rank < self->size; rank++)
        eps[rank] = rank == self->rank ? NULL : must_create_ep(self->worker, team_address(rank));
    for (unsigned round = 0; round < plan->rounds; round++)
        exchange_once(self, eps, slots, plan->size, round);
    team_barrier(self);
    team_charge_since(before);
    team_barrier(self);
    free(slots);
}

usage_t all_to_all(unsigned ranks, size_t size, unsigned rounds)
{
    return team_run(ranks, exchange, &(exchange_t){size, rounds});
}
