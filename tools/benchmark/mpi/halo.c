/* A ring of ranks posts its halo exchange, computes and waits, ROUNDS times. The share of the
 * exchange's time that is hidden is 1 - (both - computation alone) / exchange alone. */
#include "common.h"

#include <stddef.h>
#include <stdint.h>

#define MAX_ROUNDS 1000
/* The computation is this many times as long as the exchange. */
#define COMPUTE_RATIO      2
#define CALIBRATION_STEPS  1000000
#define CALIBRATION_ROUNDS 3

typedef enum {
    EXCHANGE = 1,
    COMPUTATION = 2,
    BOTH = EXCHANGE | COMPUTATION
} parts_t;

typedef struct {
    int words; /* in each direction */
    uint64_t *out, *in;
    long steps; /* of the computation */
} halo_t;

/* A fixed amount of work, so that whatever takes the core from it makes it longer. */
static void compute(long steps)
{
    static volatile uint64_t result;
    uint64_t state = result;
    for (long i = 0; i < steps; i++)
        state = (state ^ state >> 29) * 0xbf58476d1ce4e5b9 + 1;
    result = state;
}

static int neighbour(int side)
{
    return (rank + (side ? 1 : ranks - 1)) % ranks;
}

static uint64_t word_of(int sender, int side, int index, uint64_t round)
{
    return (round << 40 | (uint64_t)(2 * sender + side) << 24) + index;
}

/* Returns the slowest rank's time. */
static double run_round(const halo_t *halo, parts_t parts)
{
    static uint64_t round;
    int words = halo->words, sides = parts & EXCHANGE ? 2 : 0;
    round++;
    for (int side = 0; side < sides; side++)
        for (int i = 0; i < words; i++)
            halo->out[side * words + i] = word_of(rank, side, i, round);

    MPI_Request receives[2], sends[2];
    MPI_Barrier(MPI_COMM_WORLD);
    double seconds = -MPI_Wtime();
    for (ptrdiff_t side = 0; side < sides; side++)
        MPI_Irecv(halo->in + side * words, words, MPI_UINT64_T, neighbour(side), !side,
                  MPI_COMM_WORLD, &receives[side]);
    for (ptrdiff_t side = 0; side < sides; side++)
        MPI_Isend(halo->out + side * words, words, MPI_UINT64_T, neighbour(side), side,
                  MPI_COMM_WORLD, &sends[side]);
    if (parts & COMPUTATION)
        compute(halo->steps);
    for (int side = 0; side < sides; side++) {
        MPI_Wait(&receives[side], MPI_STATUS_IGNORE);
        MPI_Wait(&sends[side], MPI_STATUS_IGNORE);
    }
    seconds += MPI_Wtime();
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);

    bool right = true;
    for (int side = 0; side < sides; side++)
        for (int i = 0, sender = neighbour(side); i < words; i++)
            right &= halo->in[side * words + i] == word_of(sender, !side, i, round);
    require(right, "wrong data");
    return seconds;
}

static int by_value(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

/* The three take turns, so that a drift in the machine's speed is not taken for overlap. */
static void median_times(const halo_t *halo, int rounds, double medians[BOTH + 1])
{
    static double times[BOTH + 1][MAX_ROUNDS];
    for (int i = 0; i < rounds; i++)
        for (parts_t parts = EXCHANGE; parts <= BOTH; parts++)
            times[parts][i] = run_round(halo, parts);
    for (parts_t parts = EXCHANGE; parts <= BOTH; parts++) {
        qsort(times[parts], rounds, sizeof(double), by_value);
        medians[parts] = times[parts][rounds / 2];
    }
}

static void measure(int mebibytes, int rounds)
{
    size_t size = (size_t)mebibytes << 20;
    halo_t halo = {(int)(size / sizeof(uint64_t)), calloc(2, size), calloc(2, size),
                   CALIBRATION_STEPS};
    require(halo.out && halo.in, "out of memory");

    double times[BOTH + 1];
    median_times(&halo, CALIBRATION_ROUNDS, times);
    halo.steps = (long)(COMPUTE_RATIO * CALIBRATION_STEPS * times[EXCHANGE] / times[COMPUTATION]);
    median_times(&halo, rounds, times);
    double hidden = 1 - (times[BOTH] - times[COMPUTATION]) / times[EXCHANGE];
    if (rank == 0) {
        printf("Exchange alone, %d MiB: %g\n", mebibytes, times[EXCHANGE] * 1e3);
        printf("Share hidden, %d MiB: %g\n", mebibytes,
               hidden < 0   ? 0
               : hidden > 1 ? 100
                            : 100 * hidden);
    }
    free(halo.out);
    free(halo.in);
}

int main(int argc, char **argv)
{
    double rounds = start_job(argc, argv, "usage: halo ROUNDS");
    require(rounds >= 1 && rounds <= MAX_ROUNDS, "ROUNDS is from 1 to 1000");
    measure(1, (int)rounds);
    measure(8, (int)rounds);
    MPI_Finalize();
    return EXIT_SUCCESS;
}
