/* What a test can do to the stand-in NICs, and learn from them. See README.md.
 *
 * The functions are weak: they are null in a program that weft_fabric did not start. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    NIC_HOSTS_MAX = 4,
    NICS_MAX = 8,
};

typedef enum {
    NIC_UP,
    NIC_DOWN,
    NIC_SILENT,      /* looks up, and passes no packet */
    NIC_READDRESSED, /* up, under a new GID or LID */
    NIC_RESET,       /* up, after failing each of its queue pairs */

    /* These befall what is open at the moment. */
    NIC_FATAL,
    NIC_CQ_FAILS,
    NIC_SRQ_FAILS,
} nic_change_t;

/* Returns once the change has happened, for all processes of that host. */
__attribute__((weak)) void nic_change(unsigned host, unsigned nic, nic_change_t change);

/* The payload that a NIC has sent, for all processes of that host. */
__attribute__((weak)) uint64_t nic_bytes_sent(unsigned host, unsigned nic);

/* Whether a request of this process's has yet to end, and is not waiting to be tried again. */
__attribute__((weak)) bool nics_have_work(void);

/* This process's dealings with its NICs. */
typedef struct {
    /* Ever. A post is one call, and one doorbell. */
    atomic_ulong posts, requests, inlined, signalled, solicited, completions, registrations, events;

    /* Now. */
    atomic_uint open_nics[NICS_MAX], queue_pairs, regions;
    atomic_ulong locked_bytes, writable_bytes;

    /* Of the queue pairs that were connected: the last one's, and the last digits of all. */
    atomic_uint traffic_class, flow_labels;

    atomic_ulong busy_queue_pairs; /* those that have had RDMA, by the last digits of their ids */

    /* Queue pairs of a shared receive queue, destroyed before the NIC said that it was done. */
    atomic_uint hasty_ends;

    /* A test sets these. */
    atomic_bool ignores_lock_limit, refuses_resize;
    atomic_bool does_no_work; /* RDMA ends at once and moves nothing; a send waits for a poll */
} nic_process_t;

__attribute__((weak)) nic_process_t *nic_process(void);
