#include "uct/cuda/kernel.h"

#include "ucs/log/log.h"
#include "uct/cuda/piece.h"

extern const char uct_cuda_kernel_ptx[] __attribute__((visibility("hidden")));
__asm__(".pushsection .rodata\n"
        "uct_cuda_kernel_ptx:\n"
        ".incbin \"" KERNEL_PTX "\"\n"
        ".byte 0\n"
        ".popsection");

CUfunction uct_cuda_kernel_load(void)
{
    CUmodule module;
    CUfunction kernel;
    CUresult result = cuModuleLoadData(&module, uct_cuda_kernel_ptx);
    if (!result)
        result = cuModuleGetFunction(&kernel, module, UCT_CUDA_KERNEL_NAME);
    if (!result)
        return kernel;
    ucs_diag("cannot load the GPU copy kernel (%s), so messages will be copied one by one",
             uct_cuda_error_name(result));
    return NULL;
}
