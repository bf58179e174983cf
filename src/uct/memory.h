/* The memory contract: allocating, staging and exporting one kind of device memory. Which kind an
 * address is of must be known before any module is loaded, so ucs/memory/memtype.h tells that. */
#pragma once

#include "uct/types.h"

enum {
    UCT_BUS_ID_SIZE = 20,
    UCT_CURRENT_DEVICE = -1, /* the one that the calling thread is using, if any */
};

/* The size of a staging buffer in host memory, and of the shared segment that holds them. */
#define UCT_STAGE_SIZE         (512 * UCS_KIB)
#define UCT_STAGE_SEGMENT_SIZE (32 * UCT_STAGE_SIZE)

/* A staging buffer, which a peer can reach too. One in host memory is at offset `far` of a segment,
 * whose ucs_shmem_handle_t is the key. A copier's is device memory, with a key for copy(). */
typedef struct {
    void *address;
    size_t length;
    uint64_t far;
    uct_key_t key;
} uct_buffer_t;

/* An allocation of device memory. */
typedef struct {
    char *base;
    size_t size;
    uint64_t id; /* never reused; zero if the pages behind its addresses may change */
    char bus_id[UCT_BUS_ID_SIZE]; /* the device's, on PCI */
} uct_allocation_t;

/* What a NIC needs in order to reach device memory. These may run on any thread. */
typedef struct {
    /* Where a device is, by its ordinal or UCT_CURRENT_DEVICE. It starts no driver. */
    bool (*locate)(int device, char bus_id[UCT_BUS_ID_SIZE]);
    bool (*inspect)(const void *address, size_t length, uct_allocation_t *allocation);

    /* Returns a dma-buf descriptor in which the range begins at `offset`, or -1. */
    int (*export_range)(const void *address, size_t length, uint64_t *offset);

    /* Makes what a NIC has written visible to the work that the device is running. */
    void (*flush)(const void *address);

    /* For trying a NIC out: memory on the device of `address`. They wait for no other work. */
    void *(*allocate_beside)(const void *address, size_t length);
    bool (*read)(const void *address, void *host, size_t length);
    void (*release)(void *address);
} uct_exposure_t;

typedef struct {
    /* It has the next three. So may a copier, to pass on memory for which it can pack no key. */
    bool has_buffers;

    /* Copies a list between device memory (local) and a staging buffer or any host memory (far).
     * Without copy->done it waits for the result. With it, the result is UCS_INPROGRESS or an
     * error, and the copies of one buffer complete in the order they were started. */
    ucs_status_t (*stage)(uct_iface_t *iface, uct_copy_t *copy);

    /* Gets a buffer to stage `device_memory` through, and lowers buffer->length to its size: in
     * host memory, to UCT_STAGE_SIZE. UCS_ERR_BUSY while all are in use. A closing worker keeps
     * those that a stalled peer may yet use, and they are not to be handed out again. */
    ucs_status_t (*get_buffer)(uct_iface_t *iface, const void *device_memory, uct_buffer_t *buffer);
    void (*put_buffer)(uct_iface_t *iface, void *address, size_t length);

    /* Has marker->done run once the work now on an application's stream is over, and returns
     * UCS_INPROGRESS; or UCS_OK if there is none. Any still set are removed before close(). */
    ucs_status_t (*mark)(uct_iface_t *iface, void *stream, uct_copy_t *marker);
    void (*unmark)(uct_iface_t *iface, uct_copy_t *marker);

    /* Does now what would later wait for the device's work: for the device that the calling thread
     * is using, and for that of `device_memory` unless it is null. A process that has shown no
     * device memory is left alone, unless `in_any_case`. It may run on any thread. */
    void (*prepare)(const void *device_memory, bool in_any_case);

    /* Device memory for ucp_mem_map(). They may run on any thread. */
    ucs_status_t (*allocate)(ucs_memory_type_t type, size_t length, void **address);
    void (*release)(void *address);

    const uct_exposure_t *exposure;
} uct_memory_ops_t;
