/* MPI_ANY_SOURCE receives of messages that have arrived already, and of others that race them. */
#include "world.h"

enum {
    ROUNDS = 50,
    MESSAGES = 8, /* From each rank to each other, in a round. */
    SIZE = 256,
};

static int seed(int source, int number)
{
    return source * MESSAGES + number;
}

static void exchange(int round, bool await_arrival)
{
    char out[MESSAGES][SIZE], in[SIZE];
    MPI_Request sends[ranks * MESSAGES];
    MPI_Status statuses[ranks * MESSAGES], status;
    int count = 0, *received = zeroed(ranks * sizeof(int));

    for (int i = 0; i < MESSAGES; i++) {
        fill_pattern(out[i], SIZE, seed(rank, i));
        for (int peer = next; peer != rank; peer = (peer + 1) % ranks)
            MPI_Isend(out[i], SIZE, MPI_BYTE, peer, round, MPI_COMM_WORLD, &sends[count++]);
    }
    for (int peer = next; await_arrival && peer != rank; peer = (peer + 1) % ranks)
        MPI_Probe(peer, round, MPI_COMM_WORLD, &status);
    for (int i = 0; i < count; i++) {
        MPI_Recv(in, SIZE, MPI_BYTE, MPI_ANY_SOURCE, round, MPI_COMM_WORLD, &status);
        CHECK(has_pattern(in, SIZE, seed(status.MPI_SOURCE, received[status.MPI_SOURCE]++)));
    }
    MPI_Waitall(count, sends, statuses);
    free(received);
}

int main(void)
{
    world_join(MPI_THREAD_SINGLE);
    for (int round = 0; round < ROUNDS; round++)
        exchange(round, round % 2 == 0);
    return world_leave();
}
