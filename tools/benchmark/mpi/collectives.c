/* The time of an allreduce and an alltoall at several sizes, each measured for SECONDS. */
#include "common.h"

typedef struct {
    int count; /* of doubles, to each rank */
    double *out, *in;
} buffers_t;

typedef struct {
    const char *name;
    void (*call)(const buffers_t *buffers);
    double (*expected)(int index, int count, int seed); /* in this rank's `in` */
} collective_t;

static double element(int from, int index, int seed)
{
    return from + ranks * (index + seed);
}

static void allreduce(const buffers_t *buffers)
{
    MPI_Allreduce(buffers->out, buffers->in, buffers->count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
}

static double after_allreduce(int index, int count, int seed)
{
    double sum = 0;
    for (int from = 0; index < count && from < ranks; from++)
        sum += element(from, index, seed);
    return sum;
}

static void alltoall(const buffers_t *buffers)
{
    MPI_Alltoall(buffers->out, buffers->count, MPI_DOUBLE, buffers->in, buffers->count, MPI_DOUBLE,
                 MPI_COMM_WORLD);
}

static double after_alltoall(int index, int count, int seed)
{
    return element(index / count, rank * count + index % count, seed);
}

/* Returns the slowest rank's seconds. The result is checked after the clock has stopped. */
static double run(const collective_t *collective, const buffers_t *buffers, long rounds)
{
    static int seed;
    seed++;
    for (int i = 0; i < buffers->count * ranks; i++)
        buffers->out[i] = element(rank, i, seed);
    MPI_Barrier(MPI_COMM_WORLD);

    double start = MPI_Wtime();
    while (rounds--)
        collective->call(buffers);
    double seconds = MPI_Wtime() - start;

    for (int i = 0; i < buffers->count * ranks; i++)
        require(buffers->in[i] == collective->expected(i, buffers->count, seed), "wrong data");
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return seconds;
}

static void measure(const collective_t *collective, const char *label, int bytes, double budget)
{
    buffers_t buffers = {bytes / (int)sizeof(double), calloc(ranks, bytes), calloc(ranks, bytes)};
    require(buffers.out && buffers.in, "out of memory");

    /* The first round connects and faults pages in. The next warm up, and size the timed run. */
    run(collective, &buffers, 1);
    long rounds = 1;
    double seconds;
    while ((seconds = run(collective, &buffers, rounds)) < budget / 8)
        rounds *= 2;
    rounds = (long)((double)rounds * budget / seconds) + 1;
    seconds = run(collective, &buffers, rounds) / (double)rounds;

    if (rank == 0)
        printf("%s, %s: %g\n", collective->name, label, seconds * 1e6);
    free(buffers.out);
    free(buffers.in);
}

int main(int argc, char **argv)
{
    static const collective_t collectives[] = {{"Allreduce", allreduce, after_allreduce},
                                               {"Alltoall", alltoall, after_alltoall}};
    double budget = start_job(argc, argv, "usage: mpiexec -n RANKS collectives SECONDS");
    for (size_t i = 0; i < sizeof(collectives) / sizeof(collectives[0]); i++) {
        measure(&collectives[i], "8 B", 8, budget);
        measure(&collectives[i], "64 KiB", 64 << 10, budget);
        measure(&collectives[i], "1 MiB", 1 << 20, budget);
    }
    MPI_Finalize();
    return EXIT_SUCCESS;
}
