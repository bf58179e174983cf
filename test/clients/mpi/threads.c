/* MPI_THREAD_MULTIPLE: several threads of each rank use one UCP worker at once. */
#include "world.h"

#include <pthread.h>

enum {
    THREADS = 4,
    ROUNDS = 24,
    SHARED_TAG = THREADS
};

static const int sizes[] = {1, 200, 9 * KIB, 256 * KIB};

typedef struct {
    pthread_t id;
    int index;
    MPI_Comm own_comm;
    long claimed; /* The sum of the values that this thread won from the shared tag. */
} thread_t;

static void exchange_on_own_tag(const thread_t *thread, int round)
{
    int size = sizes[(round + thread->index) % LENGTH(sizes)];
    int seed = (round * THREADS + thread->index) * ranks;
    void *out = patterned(size, seed + rank), *in = zeroed(size);

    MPI_Sendrecv(out, size, MPI_BYTE, next, thread->index, in, size, MPI_BYTE, previous,
                 thread->index, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    CHECK(has_pattern(in, size, seed + previous));
    free(out);
    free(in);
}

static void compete_for_shared_tag(thread_t *thread, int round)
{
    int out = round * THREADS + thread->index, in;
    MPI_Request send;
    MPI_Message message;

    MPI_Isend(&out, 1, MPI_INT, next, SHARED_TAG, MPI_COMM_WORLD, &send);
    MPI_Mprobe(previous, SHARED_TAG, MPI_COMM_WORLD, &message, MPI_STATUS_IGNORE);
    MPI_Mrecv(&in, 1, MPI_INT, &message, MPI_STATUS_IGNORE);
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    thread->claimed += in;
}

static void *work(void *argument)
{
    thread_t *thread = argument;

    for (int round = 0; round < ROUNDS; round++) {
        int sum;
        exchange_on_own_tag(thread, round);
        compete_for_shared_tag(thread, round);
        MPI_Allreduce(&round, &sum, 1, MPI_INT, MPI_SUM, thread->own_comm);
        CHECK(sum == round * ranks);
    }
    return NULL;
}

int main(void)
{
    const long messages = (long)THREADS * ROUNDS;
    thread_t threads[THREADS];
    long claimed = 0;

    world_join(MPI_THREAD_MULTIPLE);
    for (int i = 0; i < THREADS; i++) {
        threads[i] = (thread_t){.index = i};
        MPI_Comm_dup(MPI_COMM_WORLD, &threads[i].own_comm);
    }
    for (int i = 0; i < THREADS; i++)
        CHECK(pthread_create(&threads[i].id, NULL, work, &threads[i]) == 0);
    for (int i = 0; i < THREADS; i++) {
        CHECK(pthread_join(threads[i].id, NULL) == 0);
        claimed += threads[i].claimed;
    }
    CHECK(claimed == messages * (messages - 1) / 2);
    for (int i = 0; i < THREADS; i++)
        MPI_Comm_free(&threads[i].own_comm);
    return world_leave();
}
