/* weft_perf's latency, rate and bandwidth through MPI, between two ranks, for SECONDS each. */
#include "common.h"

#include <sched.h>
#include <string.h>

#define MAX_WINDOW 256

typedef struct {
    const char *name;
    int size, window; /* a window of 1 is a ping-pong */
    double amount;    /* of the unit's numerator in one message; 0 for a time */
} workload_t;

static const workload_t workloads[] = {
    {"Latency, 8 B", 8, 1, 0},
    {"Latency, 64 KiB", 65536, 1, 0},
    {"Rate, 8 B", 8, MAX_WINDOW, 1e-6},
    {"Bandwidth, 64 KiB", 65536, 64, 65536e-9},
    {"Bandwidth, 1 MiB", 1048576, 16, 1048576e-9},
};

static void take_a_core(void)
{
    cpu_set_t allowed, own;
    CPU_ZERO(&own);
    require(sched_getaffinity(0, sizeof(allowed), &allowed) == 0, "cannot read the CPU affinity");
    for (int cpu = 0, seen = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &allowed) && seen++ == rank)
            CPU_SET(cpu, &own);
    require(sched_setaffinity(0, sizeof(own), &own) == 0, "each rank needs a core");
}

static void ping_pong(const workload_t *workload, char *out, char *in)
{
    if (rank == 0)
        MPI_Send(out, workload->size, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
    MPI_Recv(in, workload->size, MPI_BYTE, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank == 1)
        MPI_Send(out, workload->size, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
}

static void stream_window(const workload_t *workload, char *out, char *in)
{
    MPI_Request requests[MAX_WINDOW];
    for (int i = 0, size = workload->size; i < workload->window; i++) {
        if (rank == 0)
            MPI_Isend(out + i * size, size, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &requests[i]);
        else
            MPI_Irecv(in + i * size, size, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &requests[i]);
    }
    MPI_Waitall(workload->window, requests, MPI_STATUSES_IGNORE);
    if (rank == 0)
        MPI_Recv(NULL, 0, MPI_BYTE, 1, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    else
        MPI_Send(NULL, 0, MPI_BYTE, 0, 1, MPI_COMM_WORLD);
}

/* Returns rank 0's seconds to both. What arrived is checked after the clock has stopped. */
static double run(const workload_t *workload, char *out, char *in, long rounds)
{
    static unsigned seed;
    size_t length = (size_t)workload->size * workload->window;
    memset(out, (int)++seed, length);
    MPI_Barrier(MPI_COMM_WORLD);

    double start = MPI_Wtime();
    while (rounds--)
        (workload->window == 1 ? ping_pong : stream_window)(workload, out, in);
    double seconds = MPI_Wtime() - start;

    if (rank == 1 || workload->window == 1)
        require(memcmp(in, out, length) == 0, "wrong data");
    MPI_Bcast(&seconds, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    return seconds;
}

static void measure(const workload_t *workload, double budget)
{
    char *out = calloc(workload->window, workload->size);
    char *in = calloc(workload->window, workload->size);
    require(out && in, "out of memory");

    /* The first round connects and faults pages in. The next warm up, and size the timed run. */
    run(workload, out, in, 1);
    long rounds = 1;
    double seconds;
    while ((seconds = run(workload, out, in, rounds)) < budget / 8)
        rounds *= 2;
    rounds = (long)((double)rounds * budget / seconds) + 1;
    seconds = run(workload, out, in, rounds) / (double)rounds / workload->window;

    if (rank == 0)
        printf("%s: %g\n", workload->name,
               workload->amount ? workload->amount / seconds : seconds / 2 * 1e6);
    free(out);
    free(in);
}

int main(int argc, char **argv)
{
    double budget = start_job(argc, argv, "usage: mpiexec -n 2 speeds SECONDS");
    require(ranks == 2, "speeds takes two ranks");
    take_a_core();
    for (size_t i = 0; i < sizeof(workloads) / sizeof(workloads[0]); i++)
        measure(&workloads[i], budget);
    MPI_Finalize();
    return EXIT_SUCCESS;
}
