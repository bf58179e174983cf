/* GPU memory is sent like any other: Weft sees where a pointer leads, and picks the path. This uses
 * CUDA's driver API to need no nvcc. Memory from cudaMalloc() works the same. */
#include "pair.h"

#include <cuda.h>

enum {
    COUNT = 1 << 20,
    TAG_VALUES = 1
};

static unsigned values[COUNT];

static void check_cuda(CUresult result, const char *what)
{
    if (result != CUDA_SUCCESS) {
        const char *why = "unknown error";
        cuGetErrorName(result, &why);
        fprintf(stderr, "cannot %s: %s\n", what, why);
        exit(EXIT_FAILURE);
    }
}

static void use_first_gpu(void)
{
    CUdevice device;
    CUcontext context;
    check_cuda(cuInit(0), "start CUDA");
    check_cuda(cuDeviceGet(&device, 0), "find a GPU");
    check_cuda(cuDevicePrimaryCtxRetain(&context, device), "get the GPU's context");
    check_cuda(cuCtxSetCurrent(context), "use the GPU's context");
}

static void send_values(const pair_t *pair, CUdeviceptr buffer)
{
    for (unsigned i = 0; i < COUNT; i++)
        values[i] = 3 * i;
    check_cuda(cuMemcpyHtoD(buffer, values, sizeof(values)), "fill the buffer");
    /* The data must be there before the send. stream_order.cu shows how not to wait. */
    check_cuda(cuCtxSynchronize(), "wait for the GPU");

    void *request = ucp_tag_send_nbx(pair->ep, (void *)buffer, sizeof(values), TAG_VALUES, &plain);
    check(wait_for(pair->worker, request), "send");
}

static void receive_values(const pair_t *pair, CUdeviceptr buffer)
{
    void *request = ucp_tag_recv_nbx(pair->worker, (void *)buffer, sizeof(values), TAG_VALUES,
                                     UINT64_MAX, &plain);
    check(wait_for(pair->worker, request), "receive");

    check_cuda(cuMemcpyDtoH(values, buffer, sizeof(values)), "read the buffer");
    unsigned right = 0;
    for (unsigned i = 0; i < COUNT; i++)
        right += values[i] == 3 * i;
    printf("%u of %d values arrived\n", right, COUNT);
}

int main(void)
{
    /* CUDA does not survive a fork, so that comes first. */
    pair_t pair = pair_start(UCP_FEATURE_TAG);
    use_first_gpu();
    CUdeviceptr buffer;
    check_cuda(cuMemAlloc(&buffer, sizeof(values)), "allocate GPU memory");

    if (pair.rank == 1)
        send_values(&pair, buffer);
    else
        receive_values(&pair, buffer);

    int status = pair_finish(&pair);
    check_cuda(cuMemFree(buffer), "free GPU memory");
    return status;
}
