/* The input of the targets that attack a live link is a script. Its steps interleave what the peer
 * sends with what the application does. A carrier takes the peer's part on one kind of link. */
#pragma once

#include "victim.h"

typedef enum {
    STEP_ACT,    /* action, shape, argument */
    STEP_RECORD, /* id, whether its body comes with it, body length, header length, header */
    STEP_MORE,   /* length of the next piece of a body */
    STEP_RAW,    /* length, and bytes that mean what the carrier says */
    STEP_CLAIM,  /* which word, and its value */
    STEP_DRAIN,  /* the peer reads what it has been sent */
    STEP_PROGRESS,
    STEP_COUNT
} step_t;

/* The most that a step sends at once. Bodies are all zeros. */
enum {
    PIECE_MAX = 1 << 20
};

extern const char zeros[PIECE_MAX];

/* All but connect() are called only while the link is up, and are followed by progress. */
typedef struct {
    /* `setup` is the script's first byte. */
    uct_link_t *(*connect)(uint8_t setup);
    void (*record)(unsigned id, input_t header, uint64_t body_length, bool whole);
    void (*more)(size_t length);
    void (*raw)(input_t bytes);
    void (*drain)(void);
    void (*hang_up)(void);
} carrier_t;

/* In the first byte: the worker is destroyed under a live link, instead of outliving it. */
enum {
    SETUP_DESTROY = 0x80
};

void script_run(const carrier_t *chosen, input_t *input);
bool script_link_is_up(void);

/* Makes a link on one end of a socket pair, as wire-up does once the greetings have passed, and
 * gives the other end. `bell_fd` is the peer's doorbell for sm, and else -1. */
uct_link_t *script_adopt(const char *transport, int bell_fd, int *socket_fd);

/* exchanges.c: a seed for each exchange of the protocols. */
void seed_exchanges(uint8_t setup);
void seed_raw(const void *bytes, size_t length);
