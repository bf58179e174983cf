/* A survey is what a process tells weft_info of its workers, their peers and their open requests.
 *
 * The process listens on an abstract Unix socket. A reader of the same user connects, and sends one
 * byte with a memfd that it has allocated and sealed against growing. The process writes records
 * there, then the header, and hangs up. */
#pragma once

#include "uct/types.h"

#include <ucp/api/ucp.h>

#define UCP_SURVEY_SOCKET "weft-survey-" /* and 16 hexadecimal digits */

enum {
    UCP_SURVEY_VERSION = 1,
    UCP_SURVEY_LIST_MAX = 10000,   /* entries that are read of each queue or table */
    UCP_SURVEY_READS_MAX = 100000, /* and of them all */
    UCP_SURVEY_SIZE_MAX = 8 << 20,
    UCP_TICKS_PER_SECOND = 10,
};

typedef enum {
    UCP_OP_NONE,
    UCP_OP_TAG_SEND,
    UCP_OP_TAG_RECEIVE,
    UCP_OP_AM_SEND,
    UCP_OP_AM_RECEIVE,
    UCP_OP_STREAM_SEND,
    UCP_OP_STREAM_RECEIVE,
    UCP_OP_PUT,
    UCP_OP_GET,
    UCP_OP_ATOMIC,
    UCP_OP_FLUSH,
    UCP_OP_CLOSE,
    UCP_OP_MESSAGE,     /* no request, but a tagged message that no receive has taken */
    UCP_OP_STREAM_DATA, /* likewise */
    UCP_OPS
} ucp_operation_t;

typedef enum {
    UCP_WAIT_MESSAGE,
    UCP_WAIT_RECEIVE, /* of this worker's */
    UCP_WAIT_MATCH,   /* the peer has yet to answer its RTS */
    UCP_WAIT_CONNECTION,
    UCP_WAIT_EARLIER, /* operations of its endpoint */
    UCP_WAIT_CREDIT,
    UCP_WAIT_ROOM, /* in the link */
    UCP_WAIT_TRANSFER,
    UCP_WAIT_ACK,
    UCP_WAIT_GPU_STREAM,
    UCP_WAIT_CALLBACK,
    UCP_WAITS
} ucp_wait_t;

/* Why a send went more slowly than its peer's path allows. */
typedef enum {
    UCP_SLOW_COPIED, /* through the link, though there is a copier */
    UCP_SLOW_STAGED,
    UCP_SLOW_NO_CREDIT,
    UCP_SLOW_CAUSES
} ucp_slow_t;

/* What a survey lacks. */
enum {
    UCP_SURVEY_FULL = 1,    /* the memfd was too small */
    UCP_SURVEY_CUT = 2,     /* at one of the limits */
    UCP_SURVEY_CHANGED = 4, /* a list did while it was read, and the rest of it was skipped */
};

typedef struct {
    uint32_t version, gaps;
    uint64_t length; /* with the records */
    uint64_t time;   /* in nanoseconds */
} ucp_survey_header_t;

/* The first byte of a record. All workers and peers come before the first item. */
enum {
    UCP_SURVEY_WORKER = 1,
    UCP_SURVEY_PEER,
    UCP_SURVEY_ITEM
};

typedef struct {
    uint8_t type;
    uint8_t in_call, in_callback, armed;
    uint32_t polls;
    uint64_t id;
    uint64_t tag_sender_mask;
    uint64_t stored, budget;
    char name[UCP_ENTITY_NAME_MAX];
} ucp_survey_worker_t;

/* Of the last worker. */
typedef struct {
    uint8_t type;
    uint8_t connected, healing, failed;
    uint32_t deferred; /* active messages that wait for their handlers */
    uint64_t id;
    uint64_t messages, bytes; /* sent */
    uint64_t healed, slow[UCP_SLOW_CAUSES];
    char path[64];
} ucp_survey_peer_t;

typedef struct {
    uint8_t type;
    uint8_t operation, wait, memory;
    uint32_t age;          /* in ticks */
    uint64_t worker, peer; /* the peer is zero if it is not known */
    uint64_t tag, mask, length;
} ucp_survey_item_t;
