/* Sends what a kernel is still computing, without synchronizing first. To stay short, one worker
 * sends to itself; between two processes the calls are the same.
 *
 *     nvcc stream_order.cu -I$WEFT/include -L$WEFT/lib -lucp -lucs -o stream_order
 */
#include <weft/weft.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

static __global__ void fill_with_multiples(unsigned *values, unsigned factor)
{
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    values[i] = i * factor;
}

static void check(ucs_status_t status)
{
    if (status != UCS_OK) {
        fprintf(stderr, "Weft: %s\n", ucs_status_string(status));
        exit(EXIT_FAILURE);
    }
}

static void check(cudaError_t error)
{
    if (error != cudaSuccess) {
        fprintf(stderr, "CUDA: %s\n", cudaGetErrorString(error));
        exit(EXIT_FAILURE);
    }
}

static void finish(ucp_worker_h worker, ucs_status_ptr_t request)
{
    if (!UCS_PTR_IS_PTR(request))
        return check(UCS_PTR_STATUS(request));
    while (ucp_request_check_status(request) == UCS_INPROGRESS)
        ucp_worker_progress(worker);
    check(ucp_request_check_status(request));
    ucp_request_free(request);
}

static ucp_ep_h connect_to_self(ucp_worker_h worker)
{
    ucp_worker_attr_t attributes = {};
    attributes.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS;
    check(ucp_worker_query(worker, &attributes));

    ucp_ep_params_t params = {};
    params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
    params.address = attributes.address;
    ucp_ep_h ep;
    check(ucp_ep_create(worker, &params, &ep));
    ucp_worker_release_address(worker, attributes.address);
    return ep;
}

int main()
{
    const unsigned blocks = 65536, threads = 256, count = blocks * threads;
    const size_t size = count * sizeof(unsigned);
    const ucp_tag_t tag = 1;

    ucp_params_t params = {};
    params.field_mask = UCP_PARAM_FIELD_FEATURES;
    params.features = UCP_FEATURE_TAG;
    ucp_worker_params_t worker_params = {};
    ucp_context_h context;
    ucp_worker_h worker;
    check(ucp_init(&params, NULL, &context));
    check(ucp_worker_create(context, &worker_params, &worker));
    ucp_ep_h ep = connect_to_self(worker);

    cudaStream_t stream;
    unsigned *out, *in;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    check(cudaMalloc(&out, size));
    check(cudaMalloc(&in, size));

    /* The receive waits until its buffer has been cleared, and the send until its data exists. */
    const ucp_request_param_t plain = {};
    fill_with_multiples<<<blocks, threads, 0, stream>>>(in, 0);
    void *received = weft_tag_recv_after_nbx(worker, in, size, tag, UINT64_MAX, &plain, stream);
    fill_with_multiples<<<blocks, threads, 0, stream>>>(out, 3);
    void *sent = weft_tag_send_after_nbx(ep, out, size, tag, &plain, stream);
    finish(worker, sent);
    finish(worker, received);

    std::vector<unsigned> values(count);
    check(cudaMemcpy(values.data(), in, size, cudaMemcpyDeviceToHost));
    unsigned right = 0;
    for (unsigned i = 0; i < count; i++)
        right += values[i] == 3 * i;
    printf("%u of %u values arrived\n", right, count);

    finish(worker, ucp_ep_close_nbx(ep, &plain));
    ucp_worker_destroy(worker);
    ucp_cleanup(context);
    return right == count ? EXIT_SUCCESS : EXIT_FAILURE;
}
