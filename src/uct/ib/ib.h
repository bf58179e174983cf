/* InfiniBand and RoCE, over reliable connections.
 *
 * A link is one queue pair, for records. RDMA takes paths (see path.h), which are opened when they
 * are first needed. They are apart because an access that the peer's NIC refuses ends the queue
 * pair that made it, and because a record should not wait behind a long read. */
#pragma once

#include "ucs/clock.h"
#include "ucs/containers/map.h"
#include "uct/ib/domain.h"
#include "uct/ib/rail.h"

/* How long a new connection has to show that it works. The second allows for two lost packets. */
#define IB_QUICK_TRIAL (250 * UCS_MILLISECOND)
#define IB_FULL_TRIAL  (2500 * UCS_MILLISECOND)

enum {
    IB_INLINE_MAX = 128,
    IB_TRIAL_REQUESTS = 2,
};

/* A message's immediate data: the credit that it returns, and these. An empty one does no more. */
enum {
    IB_CREDIT_MASK = 0xffff,
    IB_MARK_PATH = 1 << 16,     /* it is an ib_path_message_t, and no part of a record */
    IB_MARK_WORK = 1 << 17,     /* the sender will page our thread unless it hears from us */
    IB_MARK_FAREWELL = 1 << 18, /* the sender has closed the link */
};

/* A record is a frame, a header and a body, cut into as many messages as it takes. */
typedef struct UCS_WIRE {
    uint64_t id : 8;
    uint64_t header_length : 16;
    uint64_t body_length : 40;
} ib_frame_t;

typedef enum {
    IB_WORD_TRIAL,
    IB_WORD_PARTING, /* the link works, and only the socket is being closed */
    IB_WORD_LOST,    /* the link has failed, and its session looks for another */
} ib_word_t;

/* One end of a link: in the handshake, and later on its socket. */
typedef struct UCS_WIRE {
    uint8_t word; /* an ib_word_t; unless it is a trial, nothing else is valid */
    bool joined;  /* in an answer: the queue pair is connected */
    bool has_thread;
    uint8_t wanted; /* in a later trial: the port to answer on */
    uint32_t qp, first_packet;
    uint16_t max_message, credits;
    ib_address_t address;
    ib_landmark_t landmark;
    uint8_t port_count;
    ib_port_ref_t ports[IB_PORTS_MAX]; /* that of the queue pair, and then the others, best first */
} ib_params_t;

typedef enum {
    IB_LINK_ASKING, /* for the peer's end of another queue pair */
    IB_LINK_TRYING,
    IB_LINK_OPEN,
    IB_LINK_FAILED,  /* it is stopped, and breaks once its input has been delivered */
    IB_LINK_LEAVING, /* closed, but its farewell is on its way */
    IB_LINK_CLOSED,
} ib_link_state_t;

/* What other threads tell a link. */
typedef struct {
    bool failed;
    bool drained; /* its queue pair has stopped, and holds no shared buffer */
    bool spoke;   /* the peer has, on the socket */
    bool hung_up;
    int socket_error;
} ib_news_t;

typedef struct ib_link {
    uct_link_t link;
    struct ib_iface *iface;
    ib_rail_t *rail;
    struct ibv_qp *qp; /* may be null unless it has been open */

    /* Sending. */
    uint32_t posted, signalled, completed, delivered, last_message; /* numbers of sends */
    unsigned depth;                                                 /* zero unless it is open */
    unsigned max_inline, max_message;
    unsigned credits, owed, window;
    unsigned peer_window; /* the most credits that it has had */
    uint64_t messages;    /* sends that took a credit */
    ucs_list_t sending;   /* buffers, oldest first */
    unsigned sending_count;
    ucs_list_t backlog_node;

    /* Receiving. */
    ib_inbox_t *inbox;
    char *partial; /* the start of a record whose header is longer than a message */
    size_t partial_length;

    /* See urge.c. */
    struct {
        ucs_list_t node;
        bool peer_has_thread, paged, owes_answer;
        uint32_t posted_when_asked;
        uint64_t work_until, last_read, awaited_since, asked_since;
    } urge;

    /* RDMA. */
    ucs_list_t paths;
    unsigned path_changes;
    bool has_path_news; /* for the peer */
    ucs_list_t waiting_copies;

    ib_link_state_t state;
    uct_outage_t outage;
    const char *cause;
    ucs_status_t verdict;           /* these three once it has failed */
    uint64_t deadline;              /* of its trial or its closing */
    unsigned queue_depth, reserved; /* the second is of its rail's room for links */
    unsigned moves;                 /* of its port, when it was connected */
    uint32_t first_packet;
    bool is_lean, dialled, replaces, is_return;
    ib_params_t peer;

    /* The dialler's trials, as ports of ours and of the peer's. */
    struct {
        uint16_t failed[IB_PORTS_MAX];
        uint8_t count, best_own, best_far, far;
        bool is_last;
    } trials;

    /* See socket.c. */
    ucs_watch_t socket;
    bool has_lifeline;
    ib_params_t heard;
    unsigned heard_length;

    /* Under the service lock. */
    ib_news_t news;
    ucs_list_t news_node;
    ucs_timer_t timer;

    ib_news_t seen; /* the news, as it was before the queues were last emptied */
    ucs_list_t check_node;
    ucs_list_t node;
    uct_prepared_t prepared;
    ib_inbox_t own_inbox;
} ib_link_t;

/* Sends to one link that will be posted with one doorbell. */
typedef struct {
    ib_link_t *link;
    unsigned count;
    size_t bytes;
    bool corked; /* more are coming */
    struct ibv_send_wr requests[IB_CHAIN_MAX];
    struct ibv_sge parts[IB_CHAIN_MAX];
    char inlined[IB_CHAIN_MAX][IB_INLINE_MAX];
} ib_chain_t;

typedef struct ib_iface {
    uct_iface_t iface;
    ib_domain_t *domain;
    ib_ports_t polled_rails;
    bool ending;  /* the worker is, and wants no more completions */
    bool stirred; /* something in the backlog may be able to go */
    bool has_parked;
    atomic_bool has_news, all_have_news, keepalive_due;
    unsigned polls;
    ucs_list_t links, backlog, urging, checking;
    atomic_uint link_count; /* with those that are still being connected */
    uint32_t last_path;

    /* Under the service lock. */
    ucs_list_t news;
    ucs_timer_t keepalive;
    ib_listener_t listener;

    ib_chain_t chain;
    ib_rail_t rails[IB_PORTS_MAX];
} ib_iface_t;

static inline ib_link_t *ib_link(uct_link_t *link)
{
    return container_of(link, ib_link_t, link);
}

static inline ib_iface_t *ib_iface(uct_iface_t *iface)
{
    return container_of(iface, ib_iface_t, iface);
}

static inline bool ib_has_output(const ib_link_t *link)
{
    return !ucs_list_empty(&link->link.queue) || link->has_path_news;
}

/* ib.c */

/* Handles all that was complete when it began. */
void ib_catch_up(ib_iface_t *iface);

/* news.c: what happens to a link outside progress is noted, and then checked in progress. */
void ib_news_open(ib_iface_t *iface);
void ib_news_close(ib_iface_t *iface);
unsigned ib_news_read(ib_iface_t *iface);
void ib_link_news_open(ib_link_t *link);
void ib_link_news_close(ib_link_t *link);
void ib_announce_to_all(ib_iface_t *iface); /* on any thread */
void ib_announce(ib_link_t *link);          /* under the service lock, which the next two take */
void ib_check_at(ib_link_t *link, uint64_t deadline); /* or sooner; zero for at once */
void ib_start_keepalive(ib_iface_t *iface);

/* connect.c. What returns an int returns zero or an errno. */
int ib_offer(uct_iface_t *iface, uct_handshake_t *handshake);
int ib_agree(uct_iface_t *iface, uct_handshake_t *handshake);
uct_link_t *ib_connect(uct_iface_t *iface, uct_handshake_t *handshake);
void ib_link_hear(ib_link_t *link, const ib_params_t *params);
void ib_trial_ended(ib_link_t *link, const struct ibv_wc *completion);
void ib_trial_failed(ib_link_t *link);
void ib_link_prove(ib_link_t *link);
void ib_link_drop_qp(ib_link_t *link);

/* socket.c */
void ib_socket_open(ib_link_t *link, int socket);
void ib_socket_say(ib_link_t *link, const ib_params_t *params);
void ib_socket_settle(ib_link_t *link);
void ib_socket_check(ib_link_t *link);
bool ib_socket_has_hung_up(const ib_link_t *link);
void ib_socket_close(ib_link_t *link);

/* close.c */
void ib_link_stop(ib_link_t *link);
void ib_drain(uct_link_t *link);
void ib_disconnect(uct_link_t *link);
void ib_link_check_closed(ib_link_t *link);
void ib_link_destroy(ib_link_t *link);
void ib_links_destroy(ib_iface_t *iface);

/* send.c */
bool ib_write(uct_link_t *link, unsigned id, const void *header, size_t header_length,
              const void *body, size_t body_length);
bool ib_send_whole(ib_link_t *link, unsigned mark, const void *bytes, size_t length);
bool ib_send_empty(ib_link_t *link, unsigned mark, unsigned send_flags);
void ib_probe(ib_link_t *link);
void ib_backlog(uct_link_t *link);
unsigned ib_flush_backlog(ib_iface_t *iface);
uint64_t ib_acknowledged(uct_link_t *link);
bool ib_lingering(uct_link_t *link);
void ib_sent(ib_link_t *link, uint32_t number);

/* receive.c. The link is null if it has gone. */
void ib_received(ib_rail_t *rail, ib_link_t *link, const struct ibv_wc *completion);

/* urge.c */
void ib_expect_reader(ib_link_t *link);
void ib_owe_answer(ib_link_t *link);
void ib_urge(ib_iface_t *iface, bool answer_now);

/* failure.c. A cause must last. Without one, the peer has ended the link, and is not looked for. */
void ib_link_fail(ib_link_t *link, ucs_status_t status, const char *cause);
void ib_work_failed(ib_link_t *link, const struct ibv_wc *completion);
void ib_link_check(ib_link_t *link);
