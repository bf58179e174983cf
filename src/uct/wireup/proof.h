/* How both ends of a socket prove that they know a worker's secret, without sending it.
 *
 *   initiator                                 acceptor
 *   HELLO      whom it wants, a nonce    -->
 *                                        <--  CHALLENGE  a nonce
 *   REQUEST    who it is, its parameters -->
 *                                        <--  WELCOME    who it is, its parameters
 *
 * Each message carries a hash, keyed with the acceptor's secret, of itself, its parameters and the
 * hash before it. From the challenge on, a hash thus covers both nonces and all that has been said,
 * and is good on no other socket and at no other step. Neither side says who it is, or passes
 * descriptors, until it has had such a hash from the other.
 *
 * A hello can be replayed, but all that it gets is a challenge.
 *
 * From the last hash of a session's first lane, both ends derive a token and a key. Each later lane
 * names the token in its hello, and uses the key in the secret's place. So either end can connect,
 * and a worker that has restarted or given the session up is never taken for the peer. */
#pragma once

#include "ucs/siphash.h"

#include <sys/socket.h>

struct uct_handshake_msg;

typedef struct {
    ucs_siphash_t secret;
    ucs_siphash_t latest; /* the hash of all that has been said */
} uct_transcript_t;

/* The first hash also covers the address connected to, so that whatever answers at one of a
 * worker's addresses cannot pass the messages on to another. A listener has no `address` here, as
 * its clients may know it by any, and all Unix sockets are one place, as mounts rename them. */
uint64_t uct_proof_place(const struct sockaddr_storage *address);
uct_transcript_t uct_transcript_begin(ucs_siphash_t secret, uint64_t place);

/* Adds a message and its parameters, and returns the proof that it should carry. */
ucs_siphash_t uct_transcript_add(uct_transcript_t *transcript, const struct uct_handshake_msg *msg,
                                 const void *params);

/* The token is never zero. */
void uct_transcript_derive(const uct_transcript_t *transcript, uint64_t *token, ucs_siphash_t *key);
