/* The handshake: the first messages on every socket, in both directions. */
#pragma once

#include "uct/wireup/manager.h"
#include "uct/wireup/proof.h"
#include "uct/worker.h"

typedef enum {
    UCT_HANDSHAKE_HELLO = 1, /* between workers; see proof.h */
    UCT_HANDSHAKE_CHALLENGE,
    UCT_HANDSHAKE_REQUEST,
    UCT_HANDSHAKE_WELCOME,
    UCT_HANDSHAKE_CONN_REQUEST, /* to a listener */
    UCT_HANDSHAKE_PENDING,      /* its reply at once; the application's answer follows */
    UCT_HANDSHAKE_REFUSED,
} uct_handshake_kind_t;

typedef struct UCS_WIRE {
    uint64_t worker; /* the one that is wanted */
    uint64_t nonce;
    uint64_t session; /* that the lane is to join, or zero */
} uct_hello_t;

/* The magic number and the version keep their places in every version. */
typedef struct UCS_WIRE uct_handshake_msg {
    char magic[8];
    uint8_t version;
    uint8_t kind;
    uct_transport_id_t transport; /* these two in a request */
    uint8_t role;                 /* uct_lane_role_t */
    union UCS_WIRE {
        uct_hello_t hello;
        uint64_t nonce;    /* in a challenge */
        uint64_t serial;   /* in a request: see wireup.h. In a welcome: the sender's latest */
        uint64_t words[2]; /* in a connection request: the protocol layer's */
        uint16_t cause;    /* in a refusal: an errno, or zero for the wrong acceptor */
    };
    uct_identity_t from;   /* in a request, a welcome and a connection request */
    ucs_siphash_t proof;   /* between workers */
    uint8_t params_length; /* of the transport's parameters, which follow */
} uct_handshake_msg_t;

/* One side of a socket whose handshake is under way. */
typedef struct {
    uct_handshake_t handshake;
    uct_transcript_t transcript;
    uct_handshake_msg_t received;
    size_t received_length;

    /* On the side that accepts. */
    uct_hello_t hello;
    bool challenged, through_listener;
    uct_ends_t ends; /* of a socket that a manager brought */
} uct_exchange_t;

void uct_exchange_init(uct_exchange_t *exchange, int socket);
void uct_handshake_close(uct_handshake_t *handshake);

/* The transport's offer(), which fails with ENETDOWN if that is not on `device`, if one is given.
 */
int uct_offer(uct_iface_t *iface, uct_handshake_t *handshake, const char *device);

/* The errors of wire-up are errnos. This is added to one that the peer met, and refused us for. */
enum {
    UCT_AT_PEER = 1 << 16
};

/* Sends a message of the given kind and particulars, with what is on offer, whose descriptors it
 * then closes. A peer that has hung up gives ECONNRESET, and may have said why first. */
int uct_handshake_send(const uct_worker_t *worker, uct_exchange_t *exchange,
                       uct_handshake_msg_t msg);

/* Sends a refusal, which shows nothing of the worker. */
void uct_handshake_refuse(int socket, int cause);

/* Reads on, never past the parameters. EAGAIN until they are whole; EPROTO as soon as the bytes are
 * not Weft's; EPROTONOSUPPORT for another wire version. A refusal is its cause, or else ESTALE. */
int uct_handshake_recv(uct_exchange_t *exchange);

/* Checks that the message just received is of the expected kind and carries its proof, and gets
 * ready for another. Returns zero or EKEYREJECTED. */
int uct_handshake_verify(uct_exchange_t *exchange, uct_handshake_kind_t expected);

/* Reads on into the `length` bytes that follow the message. */
int uct_handshake_recv_extra(uct_exchange_t *exchange, void *extra, size_t length);

/* An error of wire-up in words, and as the status for the application. */
const char *uct_handshake_failure(int error);
ucs_status_t uct_handshake_status(int error);
