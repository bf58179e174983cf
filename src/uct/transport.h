/* The transport contract. A transport plays one or more of three roles, and fills in only the
 * operations of those:
 *
 *   link     carries ordered records between two workers
 *   direct   copies straight between the buffers of two workers that have a link
 *   staging  copies between a device's memory and the host's, within a process
 *
 * Operations on an iface or a link are serialised by their worker. Completions and upcalls come
 * only from progress, never from the call that started the work. */
#pragma once

#include "uct/types.h"

#include <stdio.h>
#include <sys/socket.h>

enum {
    UCT_DEVICES_MAX = 16,
    UCT_SECTION_MAX = 320, /* a transport's part of a worker address */
    UCT_ROUTES_MAX = 16,
    UCT_GREETING_FDS = 2,
    UCT_TERMS_MAX = 160,
    UCT_BUS_ID_SIZE = 20,
    UCT_CURRENT_DEVICE = -1, /* the one that the calling thread is using, if any */
};

/* The size of the buffers that a staging transport lends. */
#define UCT_STAGE_SIZE         (512 * UCS_KIB)
#define UCT_STAGE_SEGMENT_SIZE (32 * UCT_STAGE_SIZE)

/* A buffer that a peer can reach too. A direct transport's is device memory, with a key for copy().
 * A staging transport's is at offset `far` of a segment, whose ucs_shmem_handle_t is the key. */
typedef struct {
    void *address;
    size_t length;
    uint64_t far;
    uct_key_t key;
} uct_loan_t;

typedef struct {
    char name[32];
    char detail[96];
} uct_device_t;

/* A socket address at which a peer may answer. */
typedef struct {
    struct sockaddr_storage remote;
    socklen_t length;
    struct sockaddr_storage source;    /* AF_UNSPEC lets the kernel choose */
    bool exclusive;                    /* only the peer can be listening there */
    const struct uct_manager *manager; /* null for a plain socket; see wireup/manager.h */
} uct_route_t;

/* What a transport says of one connection in a greeting. */
typedef struct {
    uint8_t length;
    uint8_t bytes[UCT_TERMS_MAX];
} uct_terms_t;

/* What offer() has built for a connection that may yet come to nothing. */
typedef struct uct_draft {
    void (*discard)(struct uct_draft *draft);
} uct_draft_t;

/* A connected socket whose greeting has passed, with the descriptors that came with it. Whoever
 * keeps a descriptor sets it to -1 here, and whoever keeps the draft, to null. */
typedef struct {
    uct_identity_t peer;
    bool dialled; /* by this side */
    int socket;
    int sent[UCT_GREETING_FDS];     /* made by offer() for this connection */
    int received[UCT_GREETING_FDS]; /* from the peer's offer() */
    uct_terms_t own_terms, peer_terms;
    uct_draft_t *draft;
} uct_handshake_t;

/* An allocation of device memory. */
typedef struct {
    char *base;
    size_t size;
    uint64_t id; /* never reused; zero if the pages behind its addresses may change */
    char bus_id[UCT_BUS_ID_SIZE]; /* the device's, on PCI */
} uct_allocation_t;

/* What a network card needs in order to reach device memory. These may run on any thread. */
typedef struct {
    /* Where a device is, by its ordinal or UCT_CURRENT_DEVICE. It starts no driver. */
    bool (*locate)(int device, char bus_id[UCT_BUS_ID_SIZE]);
    bool (*inspect)(const void *address, size_t length, uct_allocation_t *allocation);

    /* Returns a dma-buf descriptor in which the range begins at `offset`, or -1. */
    int (*export_range)(const void *address, size_t length, uint64_t *offset);

    /* Makes what a card has written visible to the work that the device is running. */
    void (*flush)(const void *address);

    /* For trying a card out: memory on the device of `address`. They wait for no other work. */
    void *(*allocate_beside)(const void *address, size_t length);
    bool (*read)(const void *address, void *host, size_t length);
    void (*release)(void *address);
} uct_exposure_t;

/* A transport's state in one worker begins with this. uct_worker_iface() fills it in. */
struct uct_iface {
    const struct uct_ops *ops;
    uct_worker_t *worker;
    uct_transport_id_t id;
};

typedef struct uct_ops {
    /* For a transport whose workers share state: makes context->shared[id], or says why not. It
     * may narrow context->direct_types[id]. Without links, it runs before a region's first key. */
    bool (*attach)(uct_context_t *context, uct_transport_id_t id, uct_reason_t why);
    void (*detach)(void *shared);

    /* Lists the devices that the settings allow. Returns how many, or none with the reason. */
    unsigned (*devices)(const uct_context_t *context, uct_device_t *devices, uct_reason_t why);

    /* Adds lines on one of those to `weft_info -d`, for what is too slow to find out unasked. */
    void (*print_device)(const uct_context_t *context, unsigned device, FILE *stream);

    /* Logs the cause of a failure. */
    ucs_status_t (*open)(uct_worker_t *worker, uct_iface_t **iface);

    /* Links are closed, and copies have ended or are waited for here without being completed. */
    void (*close)(uct_iface_t *iface);

    /* Returns the number of events. Runs only after uct_iface_poll(iface, true). */
    unsigned (*progress)(uct_iface_t *iface);

    /* Makes sure that the next event wakes the worker, through a descriptor given to
     * uct_worker_watch() or through uct_worker_notify(). Returns false if there is work for
     * progress() now. Never blocks. Runs only for polled ifaces. */
    bool (*arm)(uct_iface_t *iface);

    /* Whether input is waiting, for a transport that can tell without a system call. */
    bool (*has_input)(uct_iface_t *iface);

    /* Link role. */

    /* Writes this worker's section of the address, and returns its length. */
    size_t (*address)(uct_iface_t *iface, void *section);

    /* Makes that section into a like host's on the same networks, for `weft_info --explain`. */
    void (*next_door)(void *section, size_t length);

    /* Lists the ways to a peer, best first. Returns how many, or none with the reason. */
    unsigned (*routes)(uct_iface_t *iface, const uct_identity_t *peer, const void *section,
                       size_t length, uct_route_t *routes, uct_reason_t why);

    /* In place of routes(), for a transport that greets through another. */
    bool (*reaches)(uct_iface_t *iface, const void *section, size_t length, uct_reason_t why);

    /* These three run under the service lock, on any thread. A result is zero or an errno. */

    /* Prepares the descriptors and terms to pass with a greeting. The side that answers has the
     * peer's by then. */
    int (*offer)(uct_iface_t *iface, uct_handshake_t *handshake);

    /* On the side that dialled: the peer's terms have come. */
    int (*agree)(uct_iface_t *iface, uct_handshake_t *handshake);

    /* Optional. The greeting is over, and the connection now waits for its worker. */
    void (*greeted)(uct_iface_t *iface, uct_handshake_t *handshake);

    /* Makes a link, and calls uct_link_init() on it. On failure errno says why. */
    uct_link_t *(*connect)(uct_iface_t *iface, uct_handshake_t *handshake);
    void (*disconnect)(uct_link_t *link);

    /* Tells that the link's queue is no longer empty: progress() must write it. */
    void (*backlog)(uct_link_t *link);

    /* Whether a short header and this much body would be written whole right now. Only a link
     * whose speed rivals its own direct copies has this. */
    bool (*has_room)(uct_link_t *link, size_t body_length);

    /* How much of *link->written is with the peer: in its ring, its kernel or its NIC. The rest
     * must come to be so without the peer's application. It is also asked of a broken link. */
    uint64_t (*acknowledged)(uct_link_t *link);

    /* Whether output that was accepted could still be lost by disconnecting now. */
    bool (*lingering)(uct_link_t *link);

    /* Direct role. `link` is the peer's link, of whichever transport. */

    /* Fills in the key's length and bytes for a buffer. It may run on any thread. An
     * error means that peers cannot reach this buffer directly. */
    ucs_status_t (*pack_key)(const uct_context_t *context, const void *address, size_t length,
                             uct_key_t *key);

    /* For a transport whose keys above only let a peer read: one with which it fills the buffer. */
    ucs_status_t (*pack_receive_key)(const uct_context_t *context, const void *address,
                                     size_t length, uct_key_t *key);

    /* For a transport whose hardware checks keys: as above, but the key allows only `access`, as
     * UCT_ACCESS_ bits, to these very bytes, and nothing once it is released. */
    ucs_status_t (*pack_checked_key)(const uct_context_t *context, const void *address,
                                     size_t length, unsigned access, uct_key_t *key);

    /* For a transport whose keys hold a resource: nobody will use this one any more. */
    void (*release_key)(const uct_context_t *context, const uct_key_t *key);

    /* Who should copy `length` bytes between a local buffer and the one that the key names. */
    uct_copier_t (*copier)(uct_iface_t *iface, uct_link_t *link, const uct_key_t *key,
                           const void *local, size_t length);

    /* Returns UCS_OK if the copy is over, or UCS_INPROGRESS if copy->done will run. The key is
     * read only during the call. Any error makes the protocol fall back to copying through the
     * link, so the transport says why, once for each peer. One that has lend() also takes a copy
     * without `done`, and waits for the result. */
    ucs_status_t (*copy)(uct_iface_t *iface, uct_link_t *link, const uct_key_t *key,
                         uct_copy_t *copy);

    /* The peer is gone: drop what is cached for it. Copies in flight still complete. */
    void (*forget)(uct_iface_t *iface, const uct_identity_t *peer);

    /* Prints what copying has shown of the ways to a peer, as lines that begin with `prefix`. */
    void (*print_peer)(uct_iface_t *iface, const uct_identity_t *peer, const char *prefix,
                       FILE *stream);

    /* Staging role. */

    /* Copies between device memory (local) and any host memory (far). Without copy->done it waits
     * for the result. With it, far is a borrowed buffer, the result is UCS_INPROGRESS or an error,
     * and the copies of one buffer complete in the order they were started. */
    ucs_status_t (*stage)(uct_iface_t *iface, uct_copy_t *copy);

    /* Lends UCT_STAGE_SIZE bytes of host memory that copy quickly to and from `device_memory`. */
    void *(*borrow)(uct_iface_t *iface, const void *device_memory);
    void (*give_back)(uct_iface_t *iface, void *buffer);

    /* Lends a buffer of up to loan->length bytes, for stage() to copy `device_memory` through. A
     * direct transport may have stage() and these too. UCS_ERR_BUSY while all its buffers are out.
     * A closing worker keeps those that a stalled peer may yet use: they are not to be lent again.
     */
    ucs_status_t (*lend)(uct_iface_t *iface, const void *device_memory, uct_loan_t *loan);
    void (*take_back)(uct_iface_t *iface, const uct_loan_t *loan);

    /* Has marker->done run once the work now on an application's stream is over, and returns
     * UCS_INPROGRESS; or UCS_OK if there is none. Any still set are removed before close(). */
    ucs_status_t (*mark)(uct_iface_t *iface, void *stream, uct_copy_t *marker);
    void (*unmark)(uct_iface_t *iface, uct_copy_t *marker);

    /* Does now what would later wait for the device's work: for the device that the calling thread
     * is using, and for that of `device_memory` unless it is null. It may run on any thread. */
    void (*prepare)(const void *device_memory);

    /* Device memory for ucp_mem_map(). They may run on any thread. */
    ucs_status_t (*allocate)(ucs_memory_type_t type, size_t length, void **address);
    void (*release)(void *address);

    const uct_exposure_t *exposure;
} uct_ops_t;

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

    /* A link transport with no sockets of its own is dialled at another's. */
    const uct_transport_t *greets_through;

    /* Costs, which order the transports and set the protocols' thresholds. */
    unsigned latency_ns;
    unsigned bandwidth_mb;
    size_t eager_max; /* beyond this a rendezvous beats sending the payload at once */

    /* Optional. From this size on it does so already, if it copies host memory directly. */
    size_t (*direct_from)(void);

    /* A transport in a module has no `ops`: the module exports them as uct_<name>_ops. */
    const uct_ops_t *ops;
    const char *module;
    const char *device_folder; /* a host without it has no device, and is spared the module */
};

extern const uct_transport_t *const uct_transports[];
extern const unsigned uct_transport_count;
