#include "gpu.h"
#include "harness.h"

#include <dlfcn.h>

void *gpu_function(const char *name)
{
    static void *driver;
    if (!driver) {
        driver = dlopen("libcuda.so.1", RTLD_NOW);
    }
    if (!driver) {
        skip("there is no CUDA driver");
    }
    void *function = dlsym(driver, name);
    if (!function) {
        FAIL("the CUDA driver lacks %s", name);
    }
    return function;
}

bool gpu_is_stand_in(void)
{
    Dl_info driver;
    CHECK(dladdr(gpu_function("cuInit"), &driver));
    return strstr(driver.dli_fname, "/stand-in/");
}

void require_two_gpu_ranks_of_one_host(void)
{
    if (!setup_is("sm") || !setup.on_gpu[0] || !setup.on_gpu[1]) {
        skip("it needs GPU memory on both sides of shared memory");
    }
}

void gpu_start(void)
{
    static void *context;
    if (context || (context = gpu_current_context())) { /* a test may have chosen its own */
        return;
    }
    int device;
    if (DRIVER(cuInit, unsigned)(0) != 0 || DRIVER(cuDeviceGet, int *, int)(&device, 0) != 0) {
        skip("there is no CUDA device");
    }
    CHECK_EQ(DRIVER(cuDevicePrimaryCtxRetain, void **, int)(&context, device), 0);
    CHECK_EQ(DRIVER(cuCtxSetCurrent, void *)(context), 0);
}

void *gpu_alloc(size_t size)
{
    gpu_start();
    void *device;
    CHECK_EQ(DRIVER(cuMemAlloc_v2, void **, size_t)(&device, size), 0);
    return device;
}

void gpu_free(void *device)
{
    CHECK_EQ(DRIVER(cuMemFree_v2, void *)(device), 0);
}

void gpu_read(void *host, const void *device, size_t size)
{
    CHECK_EQ(DRIVER(cuMemcpyDtoH_v2, void *, const void *, size_t)(host, device, size), 0);
}

void gpu_write(void *device, const void *host, size_t size)
{
    CHECK_EQ(DRIVER(cuMemcpyHtoD_v2, void *, const void *, size_t)(device, host, size), 0);
    /* The call may return before the bytes land, and a peer's copy would not wait for them. */
    CHECK_EQ(DRIVER(cuStreamSynchronize, void *)(NULL), 0);
}

void *gpu_current_context(void)
{
    void *context;
    return DRIVER(cuCtxGetCurrent, void **)(&context) == 0 ? context : NULL;
}
