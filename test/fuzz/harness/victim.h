/* The application under attack: a worker with regions mapped, handlers set, and operations in
 * flight. Each buffer is freed the moment that its operation ends, so that a late touch is caught.
 */
#pragma once

#include "fuzz.h"
#include "ucp/core/peer.h"

typedef enum {
    ACT_RECEIVE,
    ACT_SEND,
    ACT_SEND_SYNC,
    ACT_PROBE,
    ACT_AM_SEND,
    ACT_AM_TAKE,
    ACT_STREAM_SEND,
    ACT_STREAM_RECEIVE,
    ACT_STREAM_TAKE,
    ACT_PUT,
    ACT_GET,
    ACT_ATOMIC,
    ACT_FLUSH,
    ACT_FENCE,
    ACT_CANCEL,
    ACT_CLOSE,
    ACT_OPEN,
    ACT_ARM,
    ACT_COUNT
} action_t;

/* An action's `shape` is a size and a layout. */
typedef enum {
    SIZE_NONE,
    SIZE_WORD,
    SIZE_SHORT,
    SIZE_MEDIUM,
    SIZE_LONG,
    SIZE_OFFERED,
    SIZE_RELAYED,
    SIZE_ODD,
    SIZE_COUNT,
    IN_PIECES = SIZE_COUNT,
    ON_DEVICE = 2 * SIZE_COUNT,
} shape_t;

/* The active messages that have handlers. */
enum {
    AM_READ,
    AM_KEPT,
    AM_RECEIVED,
    AM_COUNT
};

typedef struct {
    ucp_context_h context;
    ucp_worker_h worker;
    ucp_ep_h ep;
    ucp_rkey_h rkey;
    ucp_mem_h writable, readable;
    ucp_mem_h on_device; /* null if there is no device */
} victim_t;

extern victim_t victim;
extern const size_t victim_sizes[SIZE_COUNT];

void victim_init(const char *transports);
void victim_add_device(void);
void victim_start(void);

/* Who the peer is: a worker of another process on this host. */
uct_identity_t victim_peer(void);

/* Once the peer's link is up: makes an endpoint to it, and a key to its memory. */
void victim_meet(void);

void victim_act(action_t action, uint8_t shape, uint8_t argument);
void victim_progress(void);

/* With its peer gone, checks that every operation has ended and that nothing is held. */
void victim_check_settled(void);

/* Destroys the worker, whatever is pending, and checks that only what may be written was. */
void victim_stop(void);

uct_transport_id_t transport_named(const char *name);
