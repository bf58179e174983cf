/* The time of each ROW, such as "Barrier" or "Alltoall, 16 KiB", measured for SECONDS. */
#include "common.h"

#include <string.h>

#define MAX_BYTES (16 << 20)
/* A broadcast takes two rounds to bring every rank something. */
#define LEAST_ROUNDS 2

typedef struct {
    int count; /* of doubles, to each rank */
    double *out, *in;
} buffers_t;

typedef struct {
    const char *name;
    void (*call)(const buffers_t *buffers, long round); /* rounds count down to 0 */
    double (*expected)(int index, int count, int seed); /* in this rank's `in` */
} collective_t;

static double element(int from, int index, int seed)
{
    return from + ranks * (index + seed);
}

static void barrier(const buffers_t *buffers, long round)
{
    MPI_Barrier(MPI_COMM_WORLD);
}

static double untouched(int index, int count, int seed)
{
    return 0;
}

static void allreduce(const buffers_t *buffers, long round)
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

/* The root changes with each round, or it would run ahead of the others without bound. */
static void bcast(const buffers_t *buffers, long round)
{
    int root = (int)(round % ranks);
    MPI_Bcast(rank == root ? buffers->out : buffers->in, buffers->count, MPI_DOUBLE, root,
              MPI_COMM_WORLD);
}

static double after_bcast(int index, int count, int seed)
{
    return index < count ? element(rank == 0 ? 1 : 0, index, seed) : 0;
}

static void alltoall(const buffers_t *buffers, long round)
{
    MPI_Alltoall(buffers->out, buffers->count, MPI_DOUBLE, buffers->in, buffers->count, MPI_DOUBLE,
                 MPI_COMM_WORLD);
}

static double after_alltoall(int index, int count, int seed)
{
    return element(index / count, rank * count + index % count, seed);
}

static int neighbour(int side)
{
    return (rank + (side ? 1 : ranks - 1)) % ranks;
}

/* With both neighbours in a ring. A message's tag is the side by which it leaves. */
static void halo(const buffers_t *buffers, long round)
{
    int count = buffers->count;
    MPI_Request requests[4];
    for (int side = 0; side < 2; side++)
        MPI_Irecv(buffers->in + side * count, count, MPI_DOUBLE, neighbour(side), !side,
                  MPI_COMM_WORLD, &requests[side]);
    for (int side = 0; side < 2; side++)
        MPI_Isend(buffers->out + side * count, count, MPI_DOUBLE, neighbour(side), side,
                  MPI_COMM_WORLD, &requests[2 + side]);
    MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
}

static double after_halo(int index, int count, int seed)
{
    int side = index / count;
    return side < 2 ? element(neighbour(side), !side * count + index % count, seed) : 0;
}

static const collective_t collectives[] = {
    {"Barrier", barrier, untouched}, {"Allreduce", allreduce, after_allreduce},
    {"Bcast", bcast, after_bcast},   {"Alltoall", alltoall, after_alltoall},
    {"Halo", halo, after_halo},
};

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
        collective->call(buffers, rounds);
    double seconds = MPI_Wtime() - start;

    for (int i = 0; i < buffers->count * ranks; i++)
        require(buffers->in[i] == collective->expected(i, buffers->count, seed), "wrong data");
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return seconds;
}

static const collective_t *collective_of(const char *row)
{
    size_t length = strcspn(row, ",");
    const collective_t *found = NULL;
    for (size_t i = 0; i < sizeof(collectives) / sizeof(collectives[0]); i++)
        if (strlen(collectives[i].name) == length && !strncmp(row, collectives[i].name, length))
            found = &collectives[i];
    require(found, "a row begins with Barrier, Allreduce, Bcast, Alltoall or Halo");
    return found;
}

static int bytes_of(const char *row)
{
    const char *comma = strchr(row, ',');
    if (!comma)
        return sizeof(double);
    char *unit;
    double bytes = strtod(comma + 1, &unit);
    bytes *= !strcmp(unit, " MiB")   ? 1 << 20
             : !strcmp(unit, " KiB") ? 1 << 10
                                     : !strcmp(unit, " B");
    require(bytes >= sizeof(double) && bytes <= MAX_BYTES, "a size is from 8 B to 16 MiB");
    return (int)bytes;
}

static void measure(const char *row, double budget)
{
    const collective_t *collective = collective_of(row);
    int bytes = bytes_of(row);
    buffers_t buffers = {bytes / (int)sizeof(double), calloc(ranks, bytes), calloc(ranks, bytes)};
    require(buffers.out && buffers.in, "out of memory");

    /* The first rounds connect and fault pages in. The next warm up, and size the timed run. */
    run(collective, &buffers, ranks);
    long rounds = LEAST_ROUNDS;
    double seconds;
    while ((seconds = run(collective, &buffers, rounds)) < budget / 8)
        rounds *= 2;
    rounds = (long)((double)rounds * budget / seconds) + LEAST_ROUNDS;
    seconds = run(collective, &buffers, rounds) / (double)rounds;

    if (rank == 0)
        printf("%s: %g\n", row, seconds * 1e6);
    free(buffers.out);
    free(buffers.in);
}

int main(int argc, char **argv)
{
    double budget = start_job(argc, argv, "usage: mpiexec -n RANKS collectives SECONDS ROW...");
    require(ranks >= 2, "collectives takes two ranks or more");
    for (int i = 2; i < argc; i++)
        measure(argv[i], budget);
    MPI_Finalize();
    return EXIT_SUCCESS;
}
