/* How long communication takes while one rank is outside MPI for SECONDS. Two ranks run every
 * workload but the last, which more ranks run. They must share a host, and so a clock. */
#include "common.h"

#include <sched.h>
#include <time.h>
#include <unistd.h>

#define BURST 26
/* For every rank to hear when the next workload starts. */
#define NOTICE_SECONDS 0.03

typedef enum {
    PUT,
    GET,
    FETCH_AND_OP,
    OPERATIONS
} operation_t;

static const char *const operation_names[] = {"Put", "Get", "Fetch-and-op"};

static double absence;
static bool crowded; /* there are more ranks than cores */

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

/* In a crowd, spinning would measure the scheduler. */
static void compute_until(double end)
{
    while (now() < end)
        if (crowded)
            usleep(1000);
}

/* A barrier would not do: a rank might leave while its last message was still held back. */
static double start_together(void)
{
    MPI_Barrier(MPI_COMM_WORLD);
    double start = now() + NOTICE_SECONDS;
    MPI_Bcast(&start, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    for (int found; now() < start; sched_yield())
        MPI_Iprobe(rank, 0, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
    return start;
}

static void report(const char *name, const char *detail, double seconds)
{
    double longest;
    MPI_Reduce(&seconds, &longest, 1, MPI_DOUBLE, MPI_MAX, 0, MPI_COMM_WORLD);
    if (rank == 0)
        printf("%s%s: %g\n", name, detail, longest * 1e3);
}

/* Rank 0 sends `count` messages to each of the others, and computes. Returns the time from its
 * first call until this rank has all of its own. */
static double send_and_compute(int count, double seconds)
{
    double sent = now();
    if (rank == 0) {
        int total = count * (ranks - 1);
        MPI_Request requests[total];
        for (int i = 0; i < total; i++)
            MPI_Isend(&sent, 1, MPI_DOUBLE, 1 + i / count, 0, MPI_COMM_WORLD, &requests[i]);
        compute_until(sent + seconds);
        for (int i = 0; i < total; i++)
            MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
        return 0;
    }
    for (int i = 0; i < count; i++) {
        MPI_Request request;
        MPI_Irecv(&sent, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD, &request);
        for (int done = 0; MPI_Test(&request, &done, MPI_STATUS_IGNORE), !done;)
            if (crowded)
                sched_yield();
    }
    return now() - sent;
}

static void time_sends(const char *name, int count)
{
    send_and_compute(count, 0);
    start_together();
    report(name, "", send_and_compute(count, absence));
}

/* Returns the time of the operation and its flush. Each checks what the one before has left. */
static double operate(operation_t operation, MPI_Win win)
{
    static long expected;
    long one = 1, word = operation == PUT ? ++expected : -1;
    double start = now();
    if (operation == PUT)
        MPI_Put(&word, 1, MPI_LONG, 1, 0, 1, MPI_LONG, win);
    else if (operation == GET)
        MPI_Get(&word, 1, MPI_LONG, 1, 0, 1, MPI_LONG, win);
    else
        MPI_Fetch_and_op(&one, &word, MPI_LONG, 1, 0, MPI_SUM, win);
    MPI_Win_flush(1, win);
    double seconds = now() - start;
    require(word == expected, "wrong data");
    expected += operation == FETCH_AND_OP;
    return seconds;
}

static void time_operations(MPI_Win win, const char *flavour)
{
    MPI_Win_lock_all(MPI_MODE_NOCHECK, win);
    for (operation_t operation = PUT; operation < OPERATIONS; operation++) {
        if (rank == 0)
            operate(operation, win);
        double start = start_together();
        compute_until(start + (rank == 0 ? absence / 10 : absence));
        report(operation_names[operation], flavour, rank == 0 ? operate(operation, win) : 0);
    }
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
}

static void time_windows(void)
{
    static _Alignas(64) long own[8];
    long *allocated;
    MPI_Win win;
    MPI_Win_create(own, sizeof(own), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    time_operations(win, " and flush, created window");
    MPI_Win_allocate(sizeof(own), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &allocated, &win);
    time_operations(win, " and flush, allocated window");
}

int main(int argc, char **argv)
{
    absence = start_job(argc, argv, "usage: absent SECONDS");
    cpu_set_t allowed;
    require(sched_getaffinity(0, sizeof(allowed), &allowed) == 0, "cannot read the CPU affinity");
    crowded = ranks > CPU_COUNT(&allowed);
    require(ranks > 1, "it takes two ranks or more");

    if (ranks == 2) {
        if (rank == 0) /* until the other has surely left MPI_Init() too */
            compute_until(now() + absence);
        report("First small send", "", send_and_compute(1, absence));
        time_sends("26 small sends", BURST);
        time_windows();
    } else {
        time_sends("A small send to each peer", 1);
    }
    MPI_Finalize();
    return EXIT_SUCCESS;
}
