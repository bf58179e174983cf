#include "world.h"

int rank, ranks;
int next, previous;

void world_join(int thread_level)
{
    int provided;
    MPI_Init_thread(NULL, NULL, thread_level, &provided);
    CHECK(provided >= thread_level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    CHECK(ranks % 2 == 0);
    next = (rank + 1) % ranks;
    previous = (rank + ranks - 1) % ranks;
}

int world_leave(void)
{
    MPI_Finalize();
    report_passed(rank);
    return EXIT_SUCCESS;
}

int bytes_received(const MPI_Status *status)
{
    int count;
    MPI_Get_count(status, MPI_BYTE, &count);
    return count;
}
