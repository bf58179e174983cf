/* ROUNDS of small exchanges, in each of which every rank waits for the others. With more ranks
 * than cores, a rank that spins while it waits keeps the one that it waits for from running. */
#include "common.h"

int main(int argc, char **argv)
{
    long rounds = (long)start_job(argc, argv, "usage: short_job ROUNDS");
    int left = (rank + ranks - 1) % ranks, right = (rank + 1) % ranks;
    for (long round = rounds; round > 0; round--) {
        long own = round + rank, got, sum;
        MPI_Sendrecv(&own, 1, MPI_LONG, right, 0, &got, 1, MPI_LONG, left, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
        MPI_Allreduce(&own, &sum, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
        require(got == round + left && sum == round * ranks + ranks * (ranks - 1) / 2,
                "wrong data");
    }
    MPI_Finalize();
    return EXIT_SUCCESS;
}
