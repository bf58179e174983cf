/* Two hosts with two cables, the ways in which one can fail, and traffic that must not notice. */
#pragma once

#include "site.h"

#include <weft/weft.h>

#define HEALING STAGED, .logs = true, .weft_only = true

#define NO_NFTABLES "nft is not installed, or this kernel lacks a part of nftables"

/* Ranks 0 and 1, on eth0 at 192.0.2.x and on eth1 at 198.51.100.x. */
void build_two_cables(void);

typedef enum {
    FAULT_DOWN,
    FAULT_SILENT, /* in one direction */
    FAULT_RESET,
    FAULT_KINDS
} fault_t;

/* Both are for rank 0, on any thread. */
void break_cable(unsigned cable, fault_t fault);
void mend_cable(unsigned cable, fault_t fault);

/* For rank 0 too. Its open connections on eth0 receive nothing more, though new ones work, as when
 * a switch sends some flows over a dead trunk. */
void strand_connections(void);

/* Resets them at once, and both ends hear of it. */
void abort_connections(void);

/* For any rank: connections to its other ports go unanswered. */
void admit_only_port(uint16_t port);

/* The worker's counters for an interface, which are zero if it has had no connection. */
weft_lane_t lanes_on(const char *device);

/* Every kind of operation, both ways where that is possible, with all results checked. */
typedef struct {
    region_t region;
    uint64_t rounds;
    uint64_t handled; /* active messages */
    size_t bulk;      /* the length of the long operations */
    char *out, *in, *got;
} mix_t;

/* Lengths for it. The second is striped. */
#define SHORT (40 * KIB)
#define LONG  (3 * MIB + 5)

/* Both ranks call these together. The first also makes the workers and endpoints. */
void start_mix(mix_t *mix, size_t bulk);
void mix_open(mix_t *mix, size_t bulk);
void mix_close(mix_t *mix);

/* Returns rank 0's `go_on`. */
bool mix_round(mix_t *mix, bool go_on);

/* Runs rounds, with abort_connections() before each, until eth0 has had so many more. */
void mix_through_resets(mix_t *mix, uint64_t count);

/* Runs rounds until a condition holds at rank 0. */
#define MIX_UNTIL(mix, condition)                                                                  \
    do {                                                                                           \
        HERE();                                                                                    \
    } while (mix_round(mix, me.rank == 0 && !(condition)))
