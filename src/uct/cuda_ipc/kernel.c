#include "uct/cuda_ipc/kernel.h"

#include "ucs/clock.h"
#include "ucs/log.h"
#include "uct/cuda_ipc/piece.h"

extern const char uct_cuda_kernel_ptx[] __attribute__((visibility("hidden")));
__asm__(".pushsection .rodata\n"
        "uct_cuda_kernel_ptx:\n"
        ".incbin \"" KERNEL_PTX "\"\n"
        ".byte 0\n"
        ".popsection");

bool uct_cuda_kernel_ready(uct_cuda_lane_t *lane)
{
    if (likely(lane->kernel))
        return true;
    if (!uct_cuda_lane_passed(lane, lane->issued) || ucs_now() < lane->next_load)
        return false;
    if (!uct_cuda_context_idle()) {
        lane->next_load = ucs_after(UCT_CUDA_BUSY_DELAY);
        return false;
    }

    CUresult result = cuModuleLoadData(&lane->module, uct_cuda_kernel_ptx)
                          ?: cuModuleGetFunction(&lane->kernel, lane->module, UCT_CUDA_KERNEL_NAME);
    if (result) {
        lane->next_load = UINT64_MAX;
        ucs_diag("cuda_ipc cannot load its copy kernel (%s), and will copy messages one by one",
                 uct_cuda_error_name(result));
    }
    return !result;
}
