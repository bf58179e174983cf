/* ROUNDS of small exchanges, in each of which every rank waits for the others. With more ranks
 * than cores, a rank that spins while it waits keeps the one that it waits for from running. */
#include "common.h"

int main(int argc, char **argv)
{
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    require(argc == 2, "usage: short_job ROUNDS");

    int left = (rank + size - 1) % size, right = (rank + 1) % size;
    for (long round = strtol(argv[1], NULL, 10); round > 0; round--) {
        long own = round + rank, got, sum;
        MPI_Sendrecv(&own, 1, MPI_LONG, right, 0, &got, 1, MPI_LONG, left, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
        MPI_Allreduce(&own, &sum, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
        require(got == round + left && sum == round * size + size * (size - 1) / 2, "wrong data");
    }
    if (rank == 0)
        tell_library();
    MPI_Finalize();
    return EXIT_SUCCESS;
}
