#include "spy.h"

#include "rig.h"

#include <dlfcn.h>
#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

/* The second step expands cuda.h's names to their versioned symbols. */
#define TEXT(name)     #name
#define SYMBOL(name)   TEXT(name)
#define REAL(function) ((typeof(&(function)))dlsym(RTLD_NEXT, SYMBOL(function)))

struct spy spy;

static CUresult count(atomic_uint *successes, CUresult result)
{
    *successes += result == CUDA_SUCCESS;
    return result;
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address)
{
    return count(&spy.exports, REAL(cuIpcGetMemHandle)(handle, address));
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags)
{
    return count(&spy.opens, REAL(cuIpcOpenMemHandle)(address, handle, flags));
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address)
{
    return count(&spy.closes, REAL(cuIpcCloseMemHandle)(address));
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *shareable,
                                        CUmemAllocationHandleType type)
{
    return count(&spy.pieces_imported,
                 REAL(cuMemImportFromShareableHandle)(handle, shareable, type));
}

CUresult cuMemHostRegister(void *host, size_t size, unsigned flags)
{
    return count(&spy.pins, REAL(cuMemHostRegister)(host, size, flags));
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_size,
                        CUstream stream, void **arguments, void **extra)
{
    if (spy.refuse_kernels)
        return CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;
    if (atomic_exchange(&spy.gate_next_kernel, false))
        gate_close(stream);
    return count(&spy.kernels,
                 REAL(cuLaunchKernel)(function, grid_x, grid_y, grid_z, block_x, block_y, block_z,
                                      shared_size, stream, arguments, extra));
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t length, CUstream stream)
{
    if (atomic_exchange(&spy.gate_next_copy, false))
        gate_close(stream);
    return spy.refuse_copies
               ? CUDA_ERROR_INVALID_VALUE
               : count(&spy.copies, REAL(cuMemcpyDtoDAsync)(to, from, length, stream));
}

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    return spy.refuse_modules ? CUDA_ERROR_INVALID_PTX
                              : count(&spy.loads, REAL(cuModuleLoadData)(module, image));
}

CUresult cuModuleUnload(CUmodule module)
{
    spy.unloads_begun++;
    CUresult result = count(&spy.unloads_ended, REAL(cuModuleUnload)(module));
    while (ucs_now() < spy.hold_unloads_until)
        usleep(1000);
    return result;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size)
{
    return count(&spy.unmaps, REAL(cuMemUnmap)(address, size));
}

int socket(int domain, int type, int protocol)
{
    if (domain == AF_UNIX && type == (SOCK_DGRAM | SOCK_CLOEXEC)) {
        uint64_t now = ucs_now(), before = atomic_exchange(&spy.asked_at, now);
        spy.between_questions = before ? now - before : 0;
        spy.questions++;
        if (spy.refuse_sockets) {
            errno = EMFILE;
            return -1;
        }
    }
    return REAL(socket)(domain, type, protocol);
}

CUresult cuStreamWriteValue32(CUstream stream, CUdeviceptr to, cuuint32_t value, unsigned flags)
{
    if (spy.fail_streams)
        return CUDA_SUCCESS;
    return spy.refuse_stream_writes ? CUDA_ERROR_NOT_SUPPORTED
                                    : REAL(cuStreamWriteValue32)(stream, to, value, flags);
}

CUresult cuStreamQuery(CUstream stream)
{
    return spy.fail_streams ? CUDA_ERROR_ILLEGAL_ADDRESS : REAL(cuStreamQuery)(stream);
}
