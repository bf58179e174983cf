/* Ranks exchange GPU buffers of 1 B to 64 MiB. Every buffer is freed and the next allocated in its
 * place, so a mapping that is cached by address alone delivers the wrong bytes.
 *
 * The MPI need not know of CUDA: these calls hand the caller's buffer straight to UCP. The harness
 * picks an allgather algorithm that does so too. */
#include "world.h"

#include <cuda_runtime_api.h>

#define LARGEST (64 * MIB)

typedef enum {
    HOST,
    DEVICE
} place_t;

static void *allocate(place_t place, size_t size)
{
    void *buffer;

    if (place == HOST)
        return zeroed(size);
    CHECK(cudaMalloc(&buffer, size) == cudaSuccess);
    CHECK(cudaMemset(buffer, 0, size) == cudaSuccess);
    CHECK(cudaDeviceSynchronize() == cudaSuccess);
    return buffer;
}

static void release(place_t place, void *buffer)
{
    if (place == HOST)
        free(buffer);
    else
        CHECK(cudaFree(buffer) == cudaSuccess);
}

static void write_pattern(void *buffer, int size, int seed)
{
    void *staged = patterned(size, seed);

    CHECK(cudaMemcpy(buffer, staged, size, cudaMemcpyDefault) == cudaSuccess);
    CHECK(cudaDeviceSynchronize() == cudaSuccess);
    free(staged);
}

static void check_pattern(const void *buffer, int size, int seed)
{
    void *staged = zeroed(size);

    CHECK(cudaMemcpy(staged, buffer, size, cudaMemcpyDefault) == cudaSuccess);
    CHECK(has_pattern(staged, size, seed));
    free(staged);
}

static int new_seed(void)
{
    static int serial;
    return ++serial * ranks;
}

static void pass_round_the_ring(int size, place_t from, place_t to)
{
    int seed = new_seed();
    void *out = allocate(from, size), *in = allocate(to, size);
    MPI_Status status;

    write_pattern(out, size, seed + rank);
    MPI_Sendrecv(out, size, MPI_BYTE, next, 0, in, size, MPI_BYTE, previous, 0, MPI_COMM_WORLD,
                 &status);
    CHECK(bytes_received(&status) == size);
    check_pattern(in, size, seed + previous);
    release(from, out);
    release(to, in);
}

/* Many slices of one allocation are in flight at once, to and from every peer. */
static void gather_with_sends(char *slices, int size)
{
    MPI_Request requests[2 * ranks];
    MPI_Status statuses[2 * ranks];
    int count = 0;

    for (int peer = next; peer != rank; peer = (peer + 1) % ranks) {
        MPI_Irecv(slices + (size_t)peer * size, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD,
                  &requests[count++]);
        MPI_Isend(slices + (size_t)rank * size, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD,
                  &requests[count++]);
    }
    MPI_Waitall(count, requests, statuses);
}

/* In place, because the MPI would copy a rank's own slice with the CPU. */
static void gather_with_collective(char *slices, int size)
{
    MPI_Allgather(MPI_IN_PLACE, 0, MPI_BYTE, slices, size, MPI_BYTE, MPI_COMM_WORLD);
}

static void gather_slices(void (*gather)(char *, int), int size)
{
    int seed = new_seed();
    char *slices = allocate(DEVICE, (size_t)ranks * size);

    write_pattern(slices + (size_t)rank * size, size, seed + rank);
    gather(slices, size);
    for (int from = 0; from < ranks; from++)
        check_pattern(slices + (size_t)from * size, size, seed + from);
    release(DEVICE, slices);
}

int main(void)
{
    int devices;

    /* CUDA starts only after the worker exists. */
    world_join(MPI_THREAD_SINGLE);
    CHECK(cudaGetDeviceCount(&devices) == cudaSuccess);
    CHECK(cudaSetDevice(rank % devices) == cudaSuccess);

    for (int size = 1; size <= LARGEST; size *= 2) {
        pass_round_the_ring(size, DEVICE, DEVICE);
        pass_round_the_ring(size, HOST, DEVICE);
        pass_round_the_ring(size, DEVICE, HOST);
        gather_slices(gather_with_sends, size);
        gather_slices(gather_with_collective, size);
    }
    return world_leave();
}
