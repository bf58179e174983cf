/* The first bytes on every socket, in both directions. */
#pragma once

#include "uct/wireup/manager.h"
#include "uct/wireup/proof.h"
#include "uct/worker.h"

typedef enum {
    UCT_GREETING_HELLO = 1, /* between workers; see proof.h */
    UCT_GREETING_CHALLENGE,
    UCT_GREETING_REQUEST,
    UCT_GREETING_WELCOME,
    UCT_GREETING_CALL,    /* to a listener */
    UCT_GREETING_RINGING, /* its reply at once; the application's answer follows */
    UCT_GREETING_REFUSED,
} uct_greeting_kind_t;

typedef struct UCS_WIRE {
    uint64_t worker; /* the one that is dialled */
    uint64_t nonce;
} uct_hello_t;

/* The magic number and the version keep their places in every version. */
typedef struct UCS_WIRE uct_greeting {
    char magic[8];
    uint8_t version;
    uint8_t kind;
    uct_transport_id_t transport; /* in a request */
    union UCS_WIRE {
        uct_hello_t hello;
        uint64_t nonce;    /* in a challenge */
        uint64_t dial;     /* in a request: its number. In a welcome: the sender's latest */
        uint64_t words[2]; /* in a call: the protocol layer's */
        uint16_t cause; /* in a refusal: an errno, or zero if the caller has the wrong acceptor */
    };
    uct_identity_t from;   /* in a request, a welcome and a call */
    ucs_siphash_t proof;   /* between workers */
    uint8_t params_length; /* of the transport's parameters, which follow */
} uct_greeting_t;

/* One side of a socket whose greetings are under way. */
typedef struct {
    uct_handshake_t handshake;
    uct_transcript_t transcript;
    uct_greeting_t heard;
    size_t heard_length;

    /* On the side that answers. */
    uct_hello_t hello;
    bool challenged;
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
int uct_greeting_say(const uct_worker_t *worker, uct_conversation_t *conversation,
                     uct_greeting_t greeting);

/* Sends a refusal, which shows nothing of the worker. */
void uct_greeting_refuse(int socket, int cause);

/* Reads on, never past the parameters. EAGAIN until they are whole; EPROTO as soon as the bytes are
 * not Weft's; EPROTONOSUPPORT for another wire version. A refusal is its cause, or else ESTALE. */
int uct_greeting_hear(uct_conversation_t *conversation);

/* Checks that the greeting just heard is of the expected kind and carries its proof, and gets ready
 * to hear another. Returns zero or EKEYREJECTED. */
int uct_greeting_verify(uct_conversation_t *conversation, uct_greeting_kind_t expected);

/* Reads on into the `length` bytes that follow the greeting. */
int uct_greeting_hear_extra(uct_conversation_t *conversation, void *extra, size_t length);

/* An error of wire-up in words, and as the status for the application. */
const char *uct_greeting_failure(int error);
ucs_status_t uct_greeting_status(int error);
