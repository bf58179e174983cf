/* Times MPI_Allgather on GPU buffers, for SECONDS at each size. It needs only the CUDA driver.
 *
 * The MPI need not know of CUDA, as long as its algorithm hands each slice straight to UCP. */
#include "common.h"

#include "../../weft_perf/cuda_abi.h"

#include <string.h>

#define CUDA(function, ...)                                                                        \
    require(((function *)find_in_driver(#function))(__VA_ARGS__) == 0, #function " failed")

typedef struct {
    const char *name;
    int slice; /* bytes from each rank */
} workload_t;

static const workload_t workloads[] = {
    {"Allgather, 8 B a rank", 8},
    {"Allgather, 8 KiB a rank", 8 << 10},
    {"Allgather, 1 MiB a rank", 1 << 20},
    {"Allgather, 16 MiB a rank", 16 << 20},
};

static void *find_in_driver(const char *name)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    void *function = driver ? dlsym(driver, name) : NULL;
    require(function, "error: no CUDA driver is installed");
    return function;
}

static void use_first_gpu(void)
{
    void *context = NULL;
    CUDA(cuInit, 0);
    CUDA(cuDevicePrimaryCtxRetain, &context, 0);
    CUDA(cuCtxSetCurrent, context);
}

/* Returns rank 0's seconds to all. What arrived is checked after the clock has stopped. */
static double run(char *slices, int slice, long rounds)
{
    static int seed;
    size_t length = (size_t)ranks * slice, own = (size_t)rank * slice;
    char *expected = malloc(length), *found = malloc(length);
    require(expected && found, "out of memory");
    for (int from = 0; from < ranks; from++)
        memset(expected + (size_t)from * slice, ++seed, slice);
    CUDA(cuMemcpyHtoD_v2, slices + own, expected + own, slice);
    CUDA(cuCtxSynchronize);
    MPI_Barrier(MPI_COMM_WORLD);

    double start = MPI_Wtime();
    while (rounds--) /* in place, or the MPI would copy a rank's own slice with the CPU */
        MPI_Allgather(MPI_IN_PLACE, 0, MPI_BYTE, slices, slice, MPI_BYTE, MPI_COMM_WORLD);
    MPI_Barrier(MPI_COMM_WORLD);
    double seconds = MPI_Wtime() - start;

    CUDA(cuMemcpyDtoH_v2, found, slices, length);
    require(memcmp(found, expected, length) == 0, "wrong data");
    free(expected);
    free(found);
    MPI_Bcast(&seconds, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    return seconds;
}

static void measure(const workload_t *workload, double budget)
{
    char *slices = NULL;
    CUDA(cuMemAlloc_v2, &slices, (size_t)ranks * workload->slice);

    /* The first round connects and maps. The next warm up, and size the timed run. */
    run(slices, workload->slice, 1);
    long rounds = (long)(budget * 4 / run(slices, workload->slice, 4)) + 1;
    double seconds = run(slices, workload->slice, rounds);
    if (rank == 0)
        printf("%s: %g\n", workload->name, seconds / (double)rounds * 1e6);
    CUDA(cuMemFree_v2, slices);
}

int main(int argc, char **argv)
{
    double budget = start_job(argc, argv, "usage: mpiexec -n 4 gpu_allgather SECONDS");
    use_first_gpu();
    for (size_t i = 0; i < sizeof(workloads) / sizeof(workloads[0]); i++)
        measure(&workloads[i], budget);
    MPI_Finalize();
    return EXIT_SUCCESS;
}
