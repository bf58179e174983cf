/* The state of one run, all of which follows from its seed. */
#pragma once

#include "uct/types.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <ucp/api/ucp.h>

enum {
    NODES_MAX = 3,
    WINDOW_SIZE = 4 << 20, /* what each node lets the others access */
    PATTERN_SIZE = 4 << 20,
};

/* A process with one worker. The arrays are by peer. */
typedef struct {
    unsigned id;
    ucp_context_h context;
    ucp_worker_h worker; /* null once it has left */
    uct_identity_t identity;
    uct_iface_t *transport;
    ucp_ep_h eps[NODES_MAX]; /* null once closed */
    ucp_rkey_h rkeys[NODES_MAX];
    unsigned errors[NODES_MAX];
    char *window;
    size_t window_used;
    ucp_mem_h memh;
    bool sleeps, asleep, leaving;
} node_t;

typedef struct {
    uint64_t seed, dice;
    _Atomic uint64_t now; /* the library's service thread reads it too */
    uint64_t digest;      /* of all that has happened, to show that a replay is exact */
    bool verbose;

    node_t nodes[NODES_MAX];
    unsigned node_count;
    node_t *starting;
    unsigned size_bits;      /* of the longest payload */
    uint64_t calls_left_out; /* as bits: one kind of call can hide the faults of another */
    bool cuts_after_flushes; /* the worst moment, if a flush has ended too soon */
    bool in_background;
    bool winding_down; /* callbacks start nothing more */

    /* Between these two a wire was severed, an endpoint closed or a node left: requests may fail.
     */
    bool disturbed[NODES_MAX][NODES_MAX];
} world_t;

extern world_t world;

/* Every payload is a slice of this. */
extern char pattern[PATTERN_SIZE];

#define for_each_node(node)                                                                        \
    for (node_t * (node) = world.nodes; (node) < world.nodes + world.node_count; (node)++)

/* world.c */

uint64_t below(uint64_t limit);
bool one_in(unsigned odds);

/* Below 2 to that power, with each magnitude as likely as the next. */
size_t any_size(unsigned bits);

node_t *node_with(uint64_t identity);
void disturb(const node_t *one, const node_t *other);

/* Adds an event to the digest, and prints it if asked to. */
__attribute__((format(printf, 1, 2))) void note(const char *format, ...);
__attribute__((format(printf, 1, 2), noreturn)) void fail(const char *format, ...);

#define CHECK(condition, ...) ((condition) ? (void)0 : fail(__VA_ARGS__))

/* Each piece of the application's code that the library calls begins with this. */
#define CHECK_FOREGROUND() CHECK(!world.in_background, "%s runs in the background", __func__)

/* nodes.c */

void nodes_start(void);
void nodes_stop(void);

/* Calls progress, unless the node is asleep and nothing has woken it. Returns its events. */
unsigned node_run(node_t *node);

/* The same by the progress thread, which must run none of the application's code. */
unsigned node_run_in_background(node_t *node);
void node_leave(node_t *node);

/* With no stalls, lets some time pass and every node run. Returns whether anything happened. */
bool nodes_run_freely(void);
