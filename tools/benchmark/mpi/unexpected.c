/* Rank 1 sends COUNT messages of 8 bytes, each with a tag of its own. When all have arrived, rank 0
 * receives them last first, which is the worst order for a search from the front of a queue. */
#include "common.h"

#include <stdint.h>

#define MAX_COUNT 1000000

static uint64_t word_of(int tag)
{
    return ~(uint64_t)tag;
}

/* The last message follows the others, and shows that they have arrived. */
static void send_all(int count, uint64_t *words)
{
    MPI_Request *requests = calloc(count, sizeof(MPI_Request));
    require(requests, "out of memory");
    for (int tag = 0; tag < count; tag++) {
        words[tag] = word_of(tag);
        MPI_Isend(&words[tag], 1, MPI_UINT64_T, 0, tag, MPI_COMM_WORLD, &requests[tag]);
    }
    MPI_Send(NULL, 0, MPI_BYTE, 0, count, MPI_COMM_WORLD);
    MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
    free(requests);
}

static void receive_all(int count, uint64_t *words)
{
    double start = MPI_Wtime();
    MPI_Recv(NULL, 0, MPI_BYTE, 1, count, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    double arrived = MPI_Wtime();
    for (int tag = count - 1; tag >= 0; tag--)
        MPI_Recv(&words[tag], 1, MPI_UINT64_T, 1, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    double end = MPI_Wtime();

    for (int tag = 0; tag < count; tag++)
        require(words[tag] == word_of(tag), "wrong data");
    printf("received last first: %g\n", (end - arrived) * 1e3);
    printf("sent and received: %g\n", (end - start) * 1e3);
}

int main(int argc, char **argv)
{
    double count = start_job(argc, argv, "usage: mpiexec -n 2 unexpected COUNT");
    require(count >= 1 && count <= MAX_COUNT, "COUNT is from 1 to 1000000");
    require(ranks == 2, "unexpected takes two ranks");
    uint64_t *words = calloc((size_t)count, sizeof(*words));
    require(words, "out of memory");

    MPI_Barrier(MPI_COMM_WORLD); /* which also connects the ranks */
    (rank == 0 ? receive_all : send_all)((int)count, words);
    free(words);
    MPI_Finalize();
    return EXIT_SUCCESS;
}
