/* A library that gives soft-RoCE the manners of a real card, if TEST_CARD is `strict`. Its events
 * are only those that a test raises, and its completion channels never ring. */
#pragma once

#include <infiniband/verbs.h>
#include <stdatomic.h>

typedef enum {
    STRICT_SOUND,
    STRICT_LATE,       /* keeps its completions back */
    STRICT_UNREADABLE, /* fails each poll */
    STRICT_DEAD,       /* takes requests, and never ends them */
} strict_health_t;

typedef struct {
    _Atomic strict_health_t health;
    atomic_uint requests; /* ever posted to its send queues */

    /* What the newest completion queue holds beyond the newest shared receive queue. */
    atomic_int room;

    /* Queue pairs on a shared receive queue: those alive, and those that were destroyed straight
     * after they were stopped, while a card might still have held a buffer for them. */
    atomic_uint sharers, hasty_ends;
} strict_card_t;

/* rxe0 and rxe1. */
extern strict_card_t strict_cards[2];

/* Raises an event about the card, its newest queue of the kind, or the queue pair that last
 * sent a message, and waits for it to be acknowledged. A fatal one also closes the card's
 * completion channels. */
void strict_raise(int device, enum ibv_event_type type);
