/* The first bytes on every socket, in both directions. */
#pragma once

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
    };
    uct_identity_t from;
    uint8_t terms_length; /* of the transport's terms, which follow */
} uct_greeting_t;

/* One side of a socket whose greetings are under way. */
typedef struct {
    uct_handshake_t handshake;
    uct_greeting_t heard;
    size_t heard_length;
} uct_conversation_t;

void uct_conversation_init(uct_conversation_t *conversation, int socket);
void uct_handshake_close(uct_handshake_t *handshake);

/* Both return zero or an errno. */

/* Sends a greeting of the given kind and particulars, with what is on offer. */
int uct_greeting_say(const uct_worker_t *worker, const uct_handshake_t *handshake,
                     uct_greeting_t greeting, const void *extra, size_t extra_length);

/* Reads on, never past the terms. EAGAIN until they are whole; EPROTO as soon as the bytes are not
 * Weft's; EPROTONOSUPPORT for another wire version. */
int uct_greeting_hear(uct_conversation_t *conversation);

/* Puts those errors, and a hang-up, in words. */
const char *uct_greeting_failure(int error);

/* Reads on into the `length` bytes that follow the greeting. */
int uct_greeting_hear_extra(uct_conversation_t *conversation, void *extra, size_t length);
