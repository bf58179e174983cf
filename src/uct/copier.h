/* The copier contract: copying straight between the buffers of two workers. The owner of a buffer
 * packs a key and sends it, and the peer copies with it. `link` is the link to that peer, which may
 * be another transport's. */
#pragma once

#include "uct/types.h"

/* What a key is to let the peer do. It may allow more, unless it is exact. */
enum {
    UCT_ACCESS_READ = 1,
    UCT_ACCESS_WRITE = 2,
    UCT_ACCESS_EXACT = 0x100, /* only that, to these very bytes, and only until it is released */
};

/* Which side of a pair should run a copy. */
typedef enum {
    UCT_COPIER_NONE, /* the mechanism is not available between these two */
    UCT_COPIER_LOCAL,
    UCT_COPIER_PEER, /* a preference: the local side can copy too, but more slowly */
    UCT_COPIER_BOTH, /* each a share, at once */
} uct_copier_t;

typedef struct {
    /* Fills in the key's length and bytes for a buffer. It may run on any thread. An error means
     * that peers cannot reach this buffer directly. Default: an empty key; the address will do. */
    ucs_status_t (*pack_key)(const uct_context_t *context, const void *address, size_t length,
                             unsigned access, uct_key_t *key);
    bool has_exact_keys; /* its hardware checks keys, so UCT_ACCESS_EXACT may be asked for */

    /* Keys hold a resource. Then release_key() says that nobody will use one any more. */
    bool keys_need_release;
    void (*release_key)(const uct_context_t *context, const uct_key_t *key);

    /* Who should copy `length` bytes between a local buffer and the one that the key names. For a
     * list, it is asked about the first segment. */
    uct_copier_t (*who_copies)(uct_iface_t *iface, uct_link_t *link, const uct_key_t *key,
                               const void *local, size_t length);

    /* Copies a list whose far sides all lie under one key. If the key has bounds and a segment is
     * outside them, nothing is copied. A list of several segments starts within the call, unless
     * the hardware's queue is full; a single segment may wait for the next progress call.
     *
     * Returns UCS_OK if the copy is over, or UCS_INPROGRESS if copy->done will run, for which
     * a worker that is already armed must be woken. The key is read only during the call. Any error
     * makes the protocol fall back to copying through the link, so the transport says why, once for
     * each peer. One that has staging buffers (see memory.h) also takes a copy without `done`, and
     * waits for the result. */
    ucs_status_t (*copy)(uct_iface_t *iface, uct_link_t *link, const uct_key_t *key,
                         uct_copy_t *copy);

    /* The peer is gone: drops what is cached for it. Its copies still complete. Default: none. */
    void (*forget)(uct_iface_t *iface, const uct_identity_t *peer);
} uct_copier_ops_t;
