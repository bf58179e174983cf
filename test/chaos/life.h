/* One process of the chaos test, and the moves that it chooses from. */
#pragma once

#include "check.h"
#include "ledger.h"

typedef struct {
    uint64_t seed;
    int last_step; /* where it leaves, unless the round ends first */
    bool gpu;
    int bell; /* readable when the phase has changed */
} role_t;

_Noreturn void live(life_t *life, const role_t *role);

/* life.c */

extern life_t *me;
extern ucp_context_h context;
extern ucp_worker_h worker;

uint64_t random_next(uint64_t *state);
unsigned random_below(unsigned bound);
bool one_in(unsigned times);
size_t random_length(void);
payload_t *random_payload(size_t length);
/* Applications call the library from its callbacks, so sometimes this does too. */
void maybe_move(void);

/* operation.c: every request ends once, and fails only with an excuse. */

typedef struct operation {
    entry_t *entry;
    payload_t *payload;
    ucp_request_param_t param;
    void (*ended)(struct operation *operation, ucs_status_t status);
    uint64_t position; /* in the pattern */
    uint64_t fetched;
    ucp_tag_recv_info_t info; /* any receive has its length here */
    void *request;
    bool over;
} operation_t;

/* Books an operation. The caller makes the call with its `param`, and hands in the result. */
operation_t *operation_new(entry_t entry, payload_t *payload,
                           void (*ended)(operation_t *, ucs_status_t));
void operation_started(operation_t *operation, ucs_status_ptr_t result);
int operation_number(const operation_t *operation);
int operations_pending(void);
/* Ends those that have no callback. Returns how many. */
unsigned operations_poll(void);
void operations_cancel_receives(void);
/* After the worker is destroyed. */
void operations_abandon(void);
void move_cancel(void);

/* connection.c */

typedef struct {
    ucp_ep_h ep; /* null once it is closing */
    ucp_rkey_h keys[REGIONS];
    bool receiving; /* from its stream */
} endpoint_t;

extern endpoint_t endpoints[CONNECTIONS_MAX];

void connections_listen(void);
/* One that is open, or NONE. */
int random_connection(void);
/* Makes the partners that peers' endpoints lack, as their streams may be waiting to be read. */
void connections_catch_up(void);
void connections_close_all(void);
void connections_forget(void);
void move_connect(void);
void move_close(void);

/* messages.c. Each `drain` receives what has arrived, and returns whether anything had. */

void messages_set_handlers(void);
bool messages_drain(void);
void move_tag_send(void);
void move_tag_receive(void);
void move_probe(void);
void move_active_send(void);
void move_take_kept(void);

/* stream.c */

bool streams_drain(void);
void move_stream_send(void);
void move_stream_receive(void);

/* access.c */

void regions_map(void);
void regions_check(void);
/* Checks that the accesses before a flush or a close have been applied. */
void accesses_flushed(operation_t *flush, ucs_status_t status);
void move_put(void);
void move_get(void);
void move_atomic(void);
void move_flush(void);
void move_fence(void);
