/* A plain window. Across hosts, Debian's Open MPI 4 can make it only with osc/ucx. */
#include "world.h"

int main(void)
{
    long word = -1, value;
    MPI_Win win;

    world_join(MPI_THREAD_SINGLE);
    value = next;
    MPI_Win_create(&word, sizeof(word), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_fence(0, win);
    MPI_Put(&value, 1, MPI_LONG, next, 0, 1, MPI_LONG, win);
    MPI_Win_fence(0, win);
    CHECK(word == rank);
    MPI_Win_free(&win);
    return world_leave();
}
