/* This rank's context, worker and endpoints. */
#pragma once

#include "stage.h"

typedef struct {
    int rank;
    int ranks;
    ucp_context_h context;
    ucp_worker_h worker;
    ucp_ep_h eps[MAX_RANKS];
    ucp_ep_h ep; /* to the next rank: the peer, where there are two */
    struct {
        int calls;
        ucp_ep_h ep;
        ucs_status_t status;
    } error; /* what the endpoints' error handler has seen */
} world_t;

extern world_t me;

/* The area that the context reserves for the application in every request. */
typedef struct {
    uint64_t initialised; /* REQUEST_INITIALISED, from request_init to request_cleanup */
    void *note;           /* for the test */
} request_area_t;

#define REQUEST_INITIALISED UINT64_C(0x1717171717171717)

extern atomic_int request_inits;
extern atomic_int request_cleanups;

/* Pieces, for tests that make objects of their own. */
ucp_params_t context_params(void);
ucp_worker_h new_worker(void);
ucp_ep_params_t endpoint_params(const void *address); /* NULL: the caller names the peer */
ucp_ep_h new_endpoint(int rank);

/* Makes the context and the worker, and publishes the worker's address. */
void open_worker(void);

/* Every rank calls these together. When one returns, every rank has done the same. */
void start_worker(void);
void replace_worker(const ucp_worker_params_t *params);
void connect_all(void); /* to each other rank, or to itself for a lone rank */
void leave_together(void);

ucp_ep_h endpoint_to(int rank);

/* Makes this worker the one whose address stands for the rank. */
void publish_address(ucp_worker_h worker);

/* Removes an endpoint from `me`, for a test that disposes of it itself. */
ucp_ep_h take_endpoint(ucp_ep_h ep);
ucs_status_t close_endpoint(ucp_ep_h ep, unsigned flags);
void close_all(void);

/* Destroys the worker, with any endpoint still open, and the context. */
void stop_worker(void);

void progress(void);

/* Gives anything that should not happen a fair chance to. */
void progress_a_while(void);

#define PROGRESS_UNTIL(condition)                                                                  \
    do {                                                                                           \
        HERE();                                                                                    \
        while (!(condition)) {                                                                     \
            progress();                                                                            \
        }                                                                                          \
    } while (0)
