/* A program that hangs, as rank 0 sends with one tag and rank 1 receives with another. */
#include <mpi.h>

int main(int argc, char **argv)
{
    static double numbers[100000];
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank == 0)
        MPI_Send(numbers, 100000, MPI_DOUBLE, 1, 7, MPI_COMM_WORLD);
    else
        MPI_Recv(numbers, 100000, MPI_DOUBLE, 0, 8, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return MPI_Finalize();
}
