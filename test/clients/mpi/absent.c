/* Communication ends while rank 0 makes no MPI call: it comes back only when files say that the
 * others are done. With the argument "atomics", locks and atomics must end too. */
#include "world.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum {
    ABSENT = 0,
    PARTNER = 1,
    BURST = 26,
    LARGE = 8 * MIB,
    PATIENCE_MS = 30000
};

typedef struct {
    char text[64];
} name_t;

static name_t file_name(const char *step, int author)
{
    name_t name;
    snprintf(name.text, sizeof(name.text), "%s.%d", step, author);
    return name;
}

static void announce(const char *step)
{
    int fd = creat(file_name(step, rank).text, 0600);
    CHECK(fd >= 0 && close(fd) == 0);
}

static void await(const char *step, int author)
{
    for (int waited = 0, found; access(file_name(step, author).text, F_OK) != 0; waited++) {
        check_that(waited < PATIENCE_MS, step, __FILE__, __LINE__);
        if (rank != ABSENT)
            MPI_Iprobe(rank, 0, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
        usleep(1000);
    }
}

/* The absent rank sends `count` messages to each of the first `peers` others, and leaves. */
static void small_sends(const char *step, int count, int peers)
{
    if (rank == ABSENT) {
        int values[count * peers];
        MPI_Request requests[count * peers];
        for (int i = 0; i < count * peers; i++) {
            values[i] = i;
            MPI_Isend(&values[i], 1, MPI_INT, 1 + i / count, 0, MPI_COMM_WORLD, &requests[i]);
        }
        for (int peer = 1; peer <= peers; peer++)
            await(step, peer);
        for (int i = 0; i < count * peers; i++)
            MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
    } else if (rank <= peers) {
        for (int i = 0, value; i < count; i++) {
            MPI_Recv(&value, 1, MPI_INT, ABSENT, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            CHECK(value == (rank - 1) * count + i);
        }
        announce(step);
    }
    MPI_Barrier(MPI_COMM_WORLD);
}

static void halo_exchange(void)
{
    if (rank <= PARTNER) {
        void *out = patterned(LARGE, rank), *in = zeroed(LARGE);
        MPI_Request receive, send;
        if (rank == PARTNER)
            await("halo", ABSENT);
        MPI_Irecv(in, LARGE, MPI_BYTE, !rank, 0, MPI_COMM_WORLD, &receive);
        MPI_Isend(out, LARGE, MPI_BYTE, !rank, 0, MPI_COMM_WORLD, &send);
        if (rank == ABSENT) {
            announce("halo");
            await("halo", PARTNER);
        }
        MPI_Wait(&receive, MPI_STATUS_IGNORE);
        MPI_Wait(&send, MPI_STATUS_IGNORE);
        if (rank == PARTNER)
            announce("halo");
        CHECK(has_pattern(in, LARGE, !rank));
        free(out);
        free(in);
    }
    MPI_Barrier(MPI_COMM_WORLD);
}

static void use_window(MPI_Win win, bool atomics)
{
    long put = 40, two = 2, got = 0;
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, ABSENT, atomics ? 0 : MPI_MODE_NOCHECK, win);
    MPI_Put(&put, 1, MPI_LONG, ABSENT, 0, 1, MPI_LONG, win);
    MPI_Win_flush(ABSENT, win);
    if (atomics) {
        MPI_Fetch_and_op(&two, &got, MPI_LONG, ABSENT, 0, MPI_SUM, win);
        MPI_Win_flush(ABSENT, win);
        CHECK(got == put);
    }
    MPI_Get(&got, 1, MPI_LONG, ABSENT, 0, 1, MPI_LONG, win);
    MPI_Win_unlock(ABSENT, win);
    CHECK(got == (atomics ? put + two : put));
}

static void one_sided(const char *step, MPI_Win win, bool atomics)
{
    if (rank == ABSENT) {
        announce(step);
        await(step, PARTNER);
    } else if (rank == PARTNER) {
        await(step, ABSENT);
        use_window(win, atomics);
        announce(step);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_free(&win);
}

int main(int argc, char **argv)
{
    static long own[8];
    bool atomics = argc > 1 && strcmp(argv[1], "atomics") == 0;
    long *allocated;
    MPI_Win win;

    world_join(MPI_THREAD_SINGLE);
    small_sends("first_sends", 1, ranks - 1);
    small_sends("burst", BURST, 1);
    small_sends("one_to_each", 1, ranks - 1);
    halo_exchange();
    MPI_Win_create(own, sizeof(own), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    one_sided("created_window", win, atomics);
    MPI_Win_allocate(sizeof(own), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &allocated, &win);
    one_sided("allocated_window", win, atomics);
    return world_leave();
}
