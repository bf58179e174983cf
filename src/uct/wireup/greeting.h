/* The first bytes on every socket, in both directions. */
#pragma once

#include "uct/wireup/manager.h"
#include "uct/worker.h"

typedef enum {
    UCT_GREETING_HELLO = 1,
    UCT_GREETING_WELCOME,
    UCT_GREETING_CALL,    /* to a listener */
    UCT_GREETING_RINGING, /* its reply at once; the application's answer follows */
    UCT_GREETING_REFUSED,
} uct_greeting_kind_t;

/* The magic number and the version keep their places in every version. */
typedef struct UCS_WIRE {
    char magic[8];
    uint8_t version;
    uint8_t kind;
    uct_transport_id_t transport;
    union UCS_WIRE {
        struct UCS_WIRE {
            uint64_t token; /* in a hello: the secret from the address being dialled */
            uint64_t dial;  /* in a hello: its number. In a welcome: the sender's latest */
        };
        uint64_t words[2]; /* in a call: the protocol layer's */
        uint16_t cause;    /* in a refusal: an errno, or zero if the caller has the wrong door */
    };
    uct_identity_t from;
    uint8_t terms_length; /* of the transport's terms, which follow */
} uct_greeting_t;

/* One side of a socket whose greetings are under way. */
typedef struct {
    uct_handshake_t handshake;
    uct_greeting_t heard;
    size_t heard_length;
    uct_ends_t ends; /* of a caller that a manager brought */
} uct_conversation_t;

void uct_conversation_init(uct_conversation_t *conversation, int socket);
void uct_handshake_close(uct_handshake_t *handshake);

/* The errors of wire-up are errnos. This is added to one that the peer met, and refused us for. */
enum {
    UCT_AT_PEER = 1 << 16
};

/* Sends a greeting of the given kind and particulars, with what is on offer, whose descriptors it
 * then closes. A peer that has hung up gives ECONNRESET, and may have said why first. */
int uct_greeting_say(const uct_worker_t *worker, uct_handshake_t *handshake,
                     uct_greeting_t greeting, const void *extra, size_t extra_length);

/* Sends a refusal, which shows nothing of the worker. */
void uct_greeting_refuse(int socket, int cause);

/* Reads on, never past the terms. EAGAIN until they are whole; EPROTO as soon as the bytes are not
 * Weft's; EPROTONOSUPPORT for another wire version. A refusal is its cause, or else ESTALE. */
int uct_greeting_hear(uct_conversation_t *conversation);

/* Reads on into the `length` bytes that follow the greeting. */
int uct_greeting_hear_extra(uct_conversation_t *conversation, void *extra, size_t length);

/* An error of wire-up in words, and as the status for the application. */
const char *uct_greeting_failure(int error);
ucs_status_t uct_greeting_status(int error);
