/* The model: what every process has done, in memory that they all share.
 *
 * A life is one process, from its start until it is killed or leaves. It writes each deed down
 * before doing it, so whoever sees a failure can already find its excuse here. */
#pragma once

#include "payload.h"

#include <netinet/in.h>
#include <stdatomic.h>

enum {
    LIVES_MAX = 16,
    CONNECTIONS_MAX = 250,
    ENTRIES_MAX = 16384,
    NONE = -1,
};

typedef enum {
    TAG_SEND,
    AM_SEND,
    STREAM_SEND,
    PUT,
    GET,
    ATOMIC,
    FLUSH,
    WORKER_FLUSH,
    CLOSE,
    TAG_RECEIVE,
    AM_RECEIVE,
    STREAM_RECEIVE,
    KINDS
} kind_t;

/* One operation. */
typedef struct {
    kind_t kind;
    int connection;
    size_t length;
    ucp_tag_t tag, mask;
    atomic_bool cancel_asked;
    _Atomic ucs_status_t status;

    /* For a message. Its receiver writes these. */
    atomic_bool wanted;
    _Atomic ucs_status_t arrival; /* UCS_ERR_NO_MESSAGE if it was seen, but not taken */
    int receive;

    /* For a put, a get or an atomic. */
    int region;
    size_t offset;
    bool fenced, flushed;
} entry_t;

typedef enum {
    OPEN,
    CLOSED,
    FORCED
} closure_t;

/* One endpoint. */
typedef struct {
    int peer;
    int ordinal;        /* among those made from the peer's address; NONE through a listener */
    atomic_int partner; /* through a listener: the other end, once there is one */
    atomic_bool rejected;
    _Atomic closure_t closure;
    bool has_handler;
    atomic_bool met_peer; /* it was made while the peer lived */
    atomic_bool handled;
    atomic_size_t stream_started, stream_sent, stream_received;
} connection_t;

/* Each starts with a word for atomics, and then READABLE bytes of the pattern. Puts take the rest,
 * each a stretch of its own. */
enum {
    OWN_REGION, /* lies in the ledger, where the origin can look; its word has 32 bits */
    ALLOCATED_REGION,
    REGIONS
};
#define READABLE    (768 * KIB)
#define REGION_SIZE (16 * MIB)

typedef struct {
    uint64_t address;
    char key[512];
    atomic_size_t used;
    atomic_uint adds_started, adds_flushed;
    atomic_bool fetched[ENTRIES_MAX]; /* which values of the word an atomic has returned */
} region_t;

typedef enum {
    UNBORN,
    ALIVE,
    LEFT, /* destroyed its worker, with whatever was pending */
    KILLED
} fate_t;

typedef struct {
    _Atomic fate_t fate;
    atomic_bool resting;   /* starts nothing more but receives */
    atomic_bool impatient; /* leaving took so long that the library may have given up */
    atomic_int step;
    char address[1024];
    struct sockaddr_in listener;
    region_t regions[REGIONS];
    atomic_int connection_count, entry_count;
    connection_t connections[CONNECTIONS_MAX];
    entry_t entries[ENTRIES_MAX];
    _Alignas(4096) char own_region[REGION_SIZE];
} life_t;

typedef enum {
    PLAY,   /* random operations */
    SETTLE, /* only receives, until nothing is owed */
    FINISH  /* close and leave */
} phase_t;

typedef struct {
    _Atomic phase_t phase;
    atomic_int clock; /* the step that no life may pass for now */
    life_t lives[LIVES_MAX];
} ledger_t;

extern ledger_t *ledger;

/* A message's tag names its entry. Receives choose by any of the fields. */
#define TAG_ENTRY  0xffffULL
#define TAG_SENDER 0xff0000ULL
#define TAG_COLOUR 0x3000000ULL
#define TAG_SHY    0x4000000ULL /* in every mask: no receive matches it before it is `wanted` */
#define TAG_MARK   (0xc4a05ULL << 32)

static inline life_t *tag_sender(ucp_tag_t tag)
{
    return &ledger->lives[((tag & TAG_SENDER) >> 16) % LIVES_MAX];
}

static inline entry_t *tag_entry(ucp_tag_t tag)
{
    return &tag_sender(tag)->entries[(tag & TAG_ENTRY) % ENTRIES_MAX];
}

static inline int life_number(const life_t *life)
{
    return (int)(life - ledger->lives);
}

static inline life_t *receiver_of(const life_t *sender, const entry_t *message)
{
    return &ledger->lives[sender->connections[message->connection].peer];
}

/* The connection's other end, or null if that has not been made. */
connection_t *partner_of(const life_t *life, const connection_t *connection);
/* Whether the peer has done something that must fail the endpoint. */
bool is_cut_off(const life_t *life, const connection_t *connection);
/* Whether operations on it may fail. */
bool is_excused(const life_t *life, const connection_t *connection);
/* The text lasts until the next but one. */
const char *describe(const life_t *life, const entry_t *entry);

/* Counts what must still happen among the living, and with `print` lists it. */
int count_owed(bool print);
/* Once a round is over: counts and lists the messages that arrived when they must not have. */
int count_wrong_arrivals(void);
