/* A transport: its life, how it describes itself, and which of three contracts it keeps.
 *
 *   lane.h     carries ordered records between two workers
 *   copier.h   copies straight between the buffers of two workers
 *   memory.h   allocates, stages and exports one kind of device memory
 *
 * It leaves out the contracts that it does not keep, and may leave out an operation that has a
 * default. Operations on an iface or a link are serialised by their worker. Completions and upcalls
 * come only from progress, never from the call that started the work. */
#pragma once

#include "uct/copier.h"
#include "uct/lane.h"
#include "uct/memory.h"

#include <stdio.h>

typedef struct {
    char name[32];
    char detail[96];
} uct_device_t;

/* The NICs that carry one device's memory, or the host's. */
typedef struct {
    char memory[16]; /* such as "host" or "cuda0" */
    char nics[128];
    char path[96];
} uct_placement_t;

enum {
    UCT_PLACEMENTS_MAX = 17
};

/* For `weft_info` and the calls that print. All but the first do nothing by default. */
typedef struct {
    /* Lists the devices that the settings allow. Returns how many, or none with the reason. */
    unsigned (*devices)(const uct_context_t *context, uct_device_t *devices, uct_reason_t why);

    /* Adds lines on one of those, for what is too slow to find out unasked. */
    void (*print_device)(const uct_context_t *context, unsigned device, FILE *stream);

    /* Optional, for a transport that chooses among NICs. Returns how many it filled in. */
    unsigned (*placements)(const uct_context_t *context, uct_placement_t *placements);

    /* Prints what copying has shown of the ways to a peer, as lines that begin with `prefix`. */
    void (*print_peer)(uct_iface_t *iface, const uct_identity_t *peer, const char *prefix,
                       FILE *stream);

    /* Makes a section of this worker's address into that of a like host on the same networks. */
    void (*imagine_neighbour)(void *section, size_t length);
} uct_describe_ops_t;

typedef enum {
    UCT_INPUT_UNKNOWN, /* it would take a system call to tell */
    UCT_INPUT_NONE,
    UCT_INPUT_WAITS,
} uct_input_t;

typedef struct {
    /* Returns the number of events. Runs only after uct_iface_poll(iface, true). */
    unsigned (*progress)(uct_iface_t *iface);

    /* Makes sure that the next event wakes the worker, through a descriptor given to
     * uct_worker_watch() or through uct_worker_notify(). Returns false if there is work for
     * progress() now. Never blocks. Runs only for polled ifaces. */
    bool (*arm)(uct_iface_t *iface);

    /* Whether input is waiting. Default: unknown. */
    uct_input_t (*input)(uct_iface_t *iface);

    /* The worker allocates the iface, zeroed beyond its uct_iface_t. A failed open() logs why. */
    size_t iface_size;
    ucs_status_t (*open)(uct_iface_t *iface);

    /* Links are closed, and copies have ended or are waited for here without being completed.
     * Default: nothing to do. */
    void (*close)(uct_iface_t *iface);

    /* Makes context->shared[id] for all the context's workers, or says why not. It may narrow
     * context->direct_types[id]. Without links, it runs before a region's first key. Default:
     * nothing is shared. */
    bool (*attach)(uct_context_t *context, uct_transport_id_t id, uct_reason_t why);
    void (*detach)(void *shared);

    uct_describe_ops_t describe;
    uct_lane_ops_t lane;
    uct_copier_ops_t copier;
    uct_memory_ops_t memory;
} uct_ops_t;

/* A transport's state in one worker begins with this. */
struct uct_iface {
    uct_worker_t *worker;
    uct_transport_id_t id;
    uct_ops_t ops; /* with the defaults filled in */
};

uct_ops_t uct_ops_with_defaults(const uct_ops_t *listed);

typedef enum {
    UCT_REACH_WORKER, /* only the worker itself */
    UCT_REACH_HOST,
    UCT_REACH_NETWORK,
} uct_reach_t;

/* What is known of a transport without loading or opening it. */
struct uct_transport {
    const char *name;
    const char *aliases;        /* other names in UCX_TLS for all of it, separated by spaces */
    const char *variants;       /* names that select it, though excluding one leaves it usable */
    const char *direct_variant; /* the variant whose exclusion turns off the direct role */

    uct_reach_t reach;
    bool links;
    uint32_t direct_types;  /* memory types, as bits, that it copies directly */
    uint32_t staging_types; /* memory types that it stages */
    bool implied;           /* usable unless UCX_TLS excludes it by name */
    bool serves_listeners;  /* its links can come through a listener's port */
    bool shares_mappings;   /* its peers may map each other's shared memory */

    /* A link transport with no sockets of its own does its handshake on another's. */
    const uct_transport_t *connects_through;

    /* Costs, which order the transports and set the protocols' thresholds. */
    unsigned latency_ns;
    unsigned bandwidth_mb;
    size_t eager_max; /* beyond this a rendezvous beats sending the payload at once */

    /* If it has stripe lanes: a shorter transfer would lose more by their acknowledgements than it
     * gains. */
    size_t striped_from;

    /* Optional. From this size on it does so already, if it copies host memory directly. */
    size_t (*direct_from)(void);

    /* A transport in a module has no `ops`: the module exports them as uct_<name>_ops. */
    const uct_ops_t *ops;
    const char *module;
    const char *device_folder; /* a host without it has no device, and is spared the module */
};

extern const uct_transport_t *const uct_transports[];
extern const unsigned uct_transport_count;
