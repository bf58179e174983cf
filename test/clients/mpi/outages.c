/* Rounds of messages, a collective and one-sided calls, in the folder and by the rules of
 * harness/outages.py. Whatever is lost, repeated or reordered fails a check. */
#include "world.h"

#include <stdio.h>
#include <unistd.h>

enum {
    BULK = 3 * MIB,
    ADDS = 16
};

/* All have one tag, so only their order matches them. */
static void exchange(int round)
{
    static const int sizes[] = {8, BULK, 1, 70 * KIB, 600 * KIB, 1000};
    void *out[LENGTH(sizes)], *in[LENGTH(sizes)];
    MPI_Request requests[2 * LENGTH(sizes)];
    for (int i = 0; i < LENGTH(sizes); i++) {
        out[i] = patterned(sizes[i], round + i + rank);
        in[i] = zeroed(sizes[i]);
        MPI_Irecv(in[i], sizes[i], MPI_BYTE, previous, 0, MPI_COMM_WORLD, &requests[i]);
        MPI_Isend(out[i], sizes[i], MPI_BYTE, next, 0, MPI_COMM_WORLD,
                  &requests[LENGTH(sizes) + i]);
    }
    MPI_Waitall(LENGTH(requests), requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < LENGTH(sizes); i++) {
        CHECK(has_pattern(in[i], sizes[i], round + i + previous));
        free(out[i]);
        free(in[i]);
    }
}

/* The window begins with a counter. */
static void access_next(MPI_Win win, int round)
{
    void *out = patterned(BULK, round), *in = zeroed(BULK);
    MPI_Put(out, BULK, MPI_BYTE, next, sizeof(long), BULK, MPI_BYTE, win);
    for (int i = 0; i < ADDS; i++) {
        long one = 1, before;
        MPI_Fetch_and_op(&one, &before, MPI_LONG, next, 0, MPI_SUM, win);
        MPI_Win_flush(next, win);
        CHECK(before == (long)round * ADDS + i);
    }
    MPI_Get(in, BULK, MPI_BYTE, next, sizeof(long), BULK, MPI_BYTE, win);
    MPI_Win_flush(next, win);
    CHECK(has_pattern(in, BULK, round));
    free(out);
    free(in);
}

int main(int argc, char **argv)
{
    world_join(MPI_THREAD_SINGLE);
    CHECK(argc == 2 && chdir(argv[1]) == 0);
    FILE *tally = fopen("rounds", "a");
    CHECK(tally);
    void *memory = zeroed(sizeof(long) + BULK);
    MPI_Win win;
    MPI_Win_create(memory, sizeof(long) + BULK, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_lock_all(0, win);

    for (int round = 0, stops = false; !stops; round++) {
        exchange(round);
        access_next(win, round);
        stops = access("stop", F_OK) == 0;
        MPI_Allreduce(MPI_IN_PLACE, &stops, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
        if (rank == 0)
            CHECK(fputc('.', tally) != EOF && fflush(tally) == 0);
    }

    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
    free(memory);
    fclose(tally);
    return world_leave();
}
