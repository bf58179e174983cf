/* One of the two processes of a trial. They go through a scenario together, and when either is
 * given an error, both clean up and try again. */
#pragma once

#include "../chaos/check.h"
#include "../chaos/payload.h"
#include "shim.h"

#include <netinet/in.h>

/* What the two ranks and the supervisor share. */
typedef struct {
    struct {
        plan_t plan;
        int bell;            /* wakes the rank when the other has changed something here */
        atomic_int meetings; /* that it has come to */
        atomic_int gave_up;  /* the last attempt at which it did */
        atomic_int line;     /* of the scenario, where it waits */
        char address[1024];
        struct sockaddr_in listener;
        uint64_t region;
        char key[512];
    } ranks[2];
    bool gpu;
} board_t;

/* Returns false if the attempt has failed. */
typedef struct {
    const char *name;
    bool (*run)(void);
    bool logs; /* even when no call fails */
} scenario_t;

extern const scenario_t scenarios[];

_Noreturn void rank_run(board_t *board, int rank, const scenario_t *scenario);

/* For scenarios. */

extern board_t *board;
extern int rank, attempt;
extern ucp_context_h context;
extern ucp_worker_h worker;
extern ucp_ep_h ep;

/* For a call that needs nothing of the peer: it may fail once for each fault, and no more. */
#define PERSIST(call)                                                                              \
    for (ucs_status_t outcome; (outcome = (call)) != UCS_OK;)                                      \
    check_fault_explains(__FILE__, __LINE__, outcome)
void check_fault_explains(const char *file, int line, ucs_status_t status);

/* Fails the attempt unless the status is UCS_OK. Returns whether the attempt is still good. */
bool expect_ok(ucs_status_t status);
/* Adds what a call returned to the requests that FINISH() waits for. */
void started(ucs_status_ptr_t request);
/* A buffer that lasts as long as the attempt. */
payload_t *new_buffer(size_t length, layout_t layout, bool on_gpu);
/* Adds an error handler that fails the attempt. */
ucp_ep_params_t with_handler(ucp_ep_params_t params);

/* These wait, and return whether the attempt is still good. */
#define FINISH()        finish_at(__LINE__)
#define MEET()          meet_at(__LINE__)
#define WAIT_FOR(truth) wait_at(__LINE__, truth)
bool finish_at(int line);
bool meet_at(int line);
bool wait_at(int line, bool (*truth)(void));
