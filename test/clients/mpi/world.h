/* The start and end of an MPI program, whose ranks stand in a ring. */
#ifndef WEFT_TEST_CLIENTS_WORLD_H
#define WEFT_TEST_CLIENTS_WORLD_H

#include "check.h"

#include <mpi.h>
#include <stdlib.h>

extern int rank, ranks;
extern int next, previous; /* This rank's neighbours. */

void world_join(int thread_level);
int world_leave(void);

int bytes_received(const MPI_Status *status);

#endif
