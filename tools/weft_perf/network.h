/* Network namespaces for a pair, joined by veth links that can be shaped and broken. */
#pragma once

#include "util.h"

#include <stdbool.h>
#include <sys/types.h>

#define MAX_LINKS 8
#define UNSHAPED  UINT32_MAX

typedef struct {
    unsigned count;            /* 0: the pair stays in our own namespace */
    uint32_t rates[MAX_LINKS]; /* in Mb/s, each way */
} network_t;

typedef enum {
    FAULT_DOWN,
    FAULT_SILENT /* what the leader sends is lost */
} fault_t;

/* Why no network can be built here, or NULL. */
const char *network_unavailable(void);

/* Each member does this first. Then the process that started them lays the links. */
void network_isolate(void);
void network_build(const network_t *network, const pid_t members[2]);

/* These are for the leader. */
uint64_t network_packets_sent(unsigned link);
void network_break(unsigned link, fault_t fault);
void network_mend(unsigned link, fault_t fault);
