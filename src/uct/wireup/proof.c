#include "uct/wireup/proof.h"

#include "uct/wireup/handshake.h"

#include <netinet/in.h>

uint64_t uct_proof_place(const struct sockaddr_storage *address)
{
    if (!address || address->ss_family == AF_UNIX)
        return address != NULL;
    size_t length =
        address->ss_family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6);
    return ucs_siphash((ucs_siphash_t){0}, address, length).low;
}

uct_transcript_t uct_transcript_begin(ucs_siphash_t secret, uint64_t place)
{
    return (uct_transcript_t){secret, {.low = place}};
}

ucs_siphash_t uct_transcript_add(uct_transcript_t *transcript, const uct_handshake_msg_t *msg,
                                 const void *params)
{
    struct UCS_WIRE {
        uct_handshake_msg_t msg;
        uint8_t params[UCT_PARAMS_MAX];
    } said = {.msg = *msg};
    said.msg.proof = transcript->latest;
    ucs_copy(said.params, params, msg->params_length);
    transcript->latest = ucs_siphash(transcript->secret, &said, sizeof(*msg) + msg->params_length);
    return transcript->latest;
}

void uct_transcript_derive(const uct_transcript_t *transcript, uint64_t *token, ucs_siphash_t *key)
{
    *key = ucs_siphash(transcript->secret, &transcript->latest, sizeof(transcript->latest));
    *token = ucs_siphash(*key, "token", sizeof("token")).low | 1;
}
