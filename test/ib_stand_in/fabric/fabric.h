/* The process that plays every NIC and the switches between them. It has one thread. */
#pragma once

#include "../protocol.h"

#include "ucs/containers/list.h"
#include "ucs/containers/map.h"

typedef struct {
    place_t place;
    nic_change_t state; /* up, down or silent */
    uint64_t bytes_sent;
    ucs_list_t clients;
    ucs_list_t late_writes;
} port_t;

/* One open device of one process. */
typedef struct {
    int socket, events;
    pid_t pid;
    port_t *port;
    bool routed, dead;
    char *arena;
    ucs_map_t queues, regions;
    ucs_list_t node;
} client_t;

typedef struct {
    uint64_t address, iova, length;
    uint32_t access;
} region_t;

/* A completion queue, a shared receive queue or a queue pair. */
typedef struct queue {
    command_kind_t made_by;
    client_t *client;
    uint32_t id;
    ring_t *ring;
    bool failed;
    int channel;

    /* The rest is a queue pair's. */
    struct queue *cq, *srq;
    ring_t *receives;
    enum ibv_qp_state state;
    uint32_t number, access, far_qp, send_packet, receive_packet;
    uint16_t own_place, far_place;
    uint64_t executed; /* sends; those up to ring->consumed are acknowledged too */
    uint64_t execute_at, acknowledge_at, give_up_at, patience_ns, pause_ns;
    ucs_list_t node; /* among the busy */
} queue_t;

extern port_t ports[NIC_HOSTS_MAX][NICS_MAX];
extern ucs_map_t queue_pairs; /* by number */
extern bool misused;          /* some process broke a rule of verbs */

/* commands.c */
void ports_init(void);
bool client_serve(client_t *client); /* false once it has hung up */
void client_close(client_t *client);

/* engine.c */
void engine_seed(uint64_t seed);
uint64_t engine_random(void);
uint64_t engine_run(void); /* returns when it next has work */
bool engine_has_work_of(pid_t pid);
void event_raise(client_t *client, enum ibv_event_type type, uint32_t object);
void qp_wake(queue_t *qp);
void qp_fail(queue_t *qp);
void qp_stop(queue_t *qp);

/* memory.c. An address is an iova, in a region that holds the range. Reading fails only if the
 * process has died. */
const region_t *region_find(const client_t *client, uint32_t key, uint64_t address, size_t length,
                            unsigned access);
bool memory_read(const client_t *client, const region_t *region, uint64_t address, void *to,
                 size_t length);
void memory_write(const client_t *client, const region_t *region, uint64_t address, void *from,
                  size_t length, bool may_be_late);

/* Places the writes that are still on a NIC's bus: those for host memory, or all. */
void memory_settle(port_t *port, bool gpus_too);
uint64_t memory_settle_overdue(uint64_t now); /* returns when the next is due */
