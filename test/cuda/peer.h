/* A second process that owns GPU buffers, and the rig that copies to and from them. */
#pragma once

#include "rig.h"

enum {
    PEERS_MAX = 7
};

extern rig_t rig;
extern uct_link_t peer_link;

/* Says which peer `peer_link` and all that follows are about. It is the first by default. */
void peer_choose(unsigned index);

/* Call it before starting CUDA, which does not survive a fork. */
void peer_start(void);
void peer_stop(void);
void peer_signal(int signal);

/* The peer lives on, but answers no more questions about its memory. */
void peer_detach(void);

/* Fixtures: the module, the peer and `rig`, with the first GPU current. */
void set_up(void);
void tear_down(void);

buffer_t peer_allocate(size_t size, unsigned seed);
buffer_t peer_allocate_pool(size_t size); /* unfilled */
void peer_free(const buffer_t *buffer);
void peer_fill(const buffer_t *buffer, unsigned seed);
bool peer_holds(const buffer_t *buffer, unsigned seed);

/* Starts a copy of part of a peer's buffer, and checks that it was accepted. */
void start_copy(rig_t *on, job_t *job, CUdeviceptr local, const buffer_t *far, size_t offset,
                size_t length, bool outbound);

/* Copy the whole of a peer's buffer, and wait. */
void get(CUdeviceptr local, const buffer_t *far);
void put(CUdeviceptr local, const buffer_t *far);

/* Gets a buffer in `count` equal slices, all started before the first progress call. */
void get_slices(CUdeviceptr local, const buffer_t *far, size_t count);

/* Our own pieces play the peer's, so that it is our service thread that exports them. */
buffer_t pose_as_peers_pieces(size_t size, unsigned seed);

/* As holds(), for 64 bytes that the module brings to the host. */
bool stages_as(CUdeviceptr device, unsigned seed);
