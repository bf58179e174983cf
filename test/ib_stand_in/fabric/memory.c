/* A NIC's access to memory. It acknowledges an RDMA write once that is on its bus, so here a part
 * of each stays behind. By PCIe's rules a read or a strictly ordered write to the same device
 * pushes that part home, and a write with relaxed ordering may pass it. */
#include "fabric.h"

#include "ucs/clock.h"

#include <errno.h>
#include <sys/uio.h>

#define LATENESS_MAX (2 * UCS_MILLISECOND)

enum {
    LATE_BYTES_MAX = 256
};

typedef struct {
    ucs_list_t node;
    uint64_t due;
    pid_t pid;
    bool on_gpu;
    struct iovec target;
    char bytes[LATE_BYTES_MAX];
} late_write_t;

const region_t *region_find(const client_t *client, uint32_t key, uint64_t address, size_t length,
                            unsigned access)
{
    const region_t *region = ucs_map_get(&client->regions, key);
    bool allows = region && (region->access & access) == access && length <= region->length &&
                  address - region->iova <= region->length - length;
    return allows ? region : NULL;
}

static char *host_address(const region_t *region, uint64_t address)
{
    return (char *)(uintptr_t)(region->address + (address - region->iova));
}

/* The GPU's memory is registered through a view of it at another address. */
static bool is_on_gpu(const region_t *region)
{
    return region->address != region->iova;
}

/* Pinned pages outlive their mapping and their process, so a failure here is none of the NIC's. */
static void place(pid_t pid, void *to, void *from, size_t length)
{
    if (length)
        process_vm_writev(pid, &(struct iovec){from, length}, 1, &(struct iovec){to, length}, 1, 0);
}

static void land(late_write_t *late)
{
    place(late->pid, late->target.iov_base, late->bytes, late->target.iov_len);
    ucs_list_remove(&late->node);
    free(late);
}

void memory_settle(port_t *port, bool gpus_too)
{
    ucs_list_for_each (late_write_t, late, &port->late_writes, node)
        if (gpus_too || !late->on_gpu)
            land(late);
}

uint64_t memory_settle_overdue(uint64_t now)
{
    uint64_t next = UINT64_MAX;
    for (unsigned i = 0; i < NIC_HOSTS_MAX * NICS_MAX; i++) {
        ucs_list_for_each (late_write_t, late, &ports[i / NICS_MAX][i % NICS_MAX].late_writes,
                           node) {
            if (late->due <= now)
                land(late);
            else
                next = ucs_min(next, late->due);
        }
    }
    return next;
}

bool memory_read(const client_t *client, const region_t *region, uint64_t address, void *to,
                 size_t length)
{
    struct iovec from = {host_address(region, address), length};
    return process_vm_readv(client->pid, &(struct iovec){to, length}, 1, &from, 1, 0) >= 0 ||
           errno != ESRCH;
}

void memory_write(const client_t *client, const region_t *region, uint64_t address, void *from,
                  size_t length, bool may_be_late)
{
    if (!(region->access & IBV_ACCESS_RELAXED_ORDERING))
        memory_settle(client->port, is_on_gpu(region));
    char *to = host_address(region, address);
    late_write_t *late = may_be_late && engine_random() % 2 ? malloc(sizeof(*late)) : NULL;
    if (!late) {
        place(client->pid, to, from, length);
        return;
    }
    size_t start = engine_random() % length, end = ucs_min(start + LATE_BYTES_MAX, length);
    *late = (late_write_t){.due = ucs_after(engine_random() % LATENESS_MAX),
                           .pid = client->pid,
                           .on_gpu = is_on_gpu(region),
                           .target = {to + start, end - start}};
    memcpy(late->bytes, (char *)from + start, end - start);
    ucs_list_append(&client->port->late_writes, &late->node);
    place(client->pid, to, from, start);
    place(client->pid, to + end, (char *)from + end, length - end);
}
