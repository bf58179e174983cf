/* The words for the public enumerations. Clients compare the statuses' texts and the names with
 * UCX's, so those cannot change. */
#include "ucs/log/log.h"

#include <ucs/memory/memory_type.h>
#include <ucs/type/status.h>
#include <ucs/type/thread_mode.h>

#include <stdio.h>

const char *ucs_status_string(ucs_status_t status)
{
    static const char *const errors[1 - UCS_ERR_LAST] = {
        [-UCS_ERR_NO_MESSAGE] = "No pending message",
        [-UCS_ERR_NO_RESOURCE] = "No resources are available to initiate the operation",
        [-UCS_ERR_IO_ERROR] = "Input/output error",
        [-UCS_ERR_NO_MEMORY] = "Out of memory",
        [-UCS_ERR_INVALID_PARAM] = "Invalid parameter",
        [-UCS_ERR_UNREACHABLE] = "Destination is unreachable",
        [-UCS_ERR_INVALID_ADDR] = "Address not valid",
        [-UCS_ERR_NOT_IMPLEMENTED] = "Function not implemented",
        [-UCS_ERR_MESSAGE_TRUNCATED] = "Message truncated",
        [-UCS_ERR_NO_PROGRESS] = "No progress",
        [-UCS_ERR_BUFFER_TOO_SMALL] = "Provided buffer is too small",
        [-UCS_ERR_NO_ELEM] = "No such element",
        [-UCS_ERR_SOME_CONNECTS_FAILED] = "Failed to connect some of the requested endpoints",
        [-UCS_ERR_NO_DEVICE] = "No such device",
        [-UCS_ERR_BUSY] = "Device is busy",
        [-UCS_ERR_CANCELED] = "Request canceled",
        [-UCS_ERR_SHMEM_SEGMENT] = "Shared memory error",
        [-UCS_ERR_ALREADY_EXISTS] = "Element already exists",
        [-UCS_ERR_OUT_OF_RANGE] = "Index out of range",
        [-UCS_ERR_TIMED_OUT] = "Operation timed out",
        [-UCS_ERR_EXCEEDS_LIMIT] = "User-defined limit was reached",
        [-UCS_ERR_UNSUPPORTED] = "Unsupported operation",
        [-UCS_ERR_REJECTED] = "Operation rejected by remote peer",
        [-UCS_ERR_NOT_CONNECTED] = "Endpoint is not connected",
        [-UCS_ERR_CONNECTION_RESET] = "Connection reset by remote peer",
        [-UCS_ERR_ENDPOINT_TIMEOUT] = "Endpoint timeout",
    };
    static _Thread_local char unknown[sizeof("Unknown error -128")];

    if (status == UCS_OK)
        return "Success";
    if (status == UCS_INPROGRESS)
        return "Operation in progress";
    if (status < UCS_OK && status >= UCS_ERR_LAST && errors[-status])
        return errors[-status];
    snprintf(unknown, sizeof(unknown), "Unknown error %d", status);
    return unknown;
}

/* A program may copy these arrays into itself at load, so their lengths are part of the ABI. */

const char *ucs_memory_type_names[UCS_MEMORY_TYPE_UNKNOWN + 2] = {
    "host",    "cuda",      "cuda-managed", "rocm",  "rocm-managed", "rdma",
    "ze-host", "ze-device", "ze-managed",   "gaudi", "unknown",      NULL,
};

const char *ucs_memory_type_descs[UCS_MEMORY_TYPE_UNKNOWN + 1] = {
    [UCS_MEMORY_TYPE_HOST] = "the host's ordinary RAM",
    [UCS_MEMORY_TYPE_CUDA] = "on a CUDA device",
    [UCS_MEMORY_TYPE_CUDA_MANAGED] = "moved by CUDA between the host and its devices",
    [UCS_MEMORY_TYPE_ROCM] = "on a ROCm device",
    [UCS_MEMORY_TYPE_ROCM_MANAGED] = "moved by ROCm between the host and its devices",
    [UCS_MEMORY_TYPE_RDMA] = "on a network adapter",
    [UCS_MEMORY_TYPE_ZE_HOST] = "on the host, allocated by Level Zero",
    [UCS_MEMORY_TYPE_ZE_DEVICE] = "on a Level Zero device",
    [UCS_MEMORY_TYPE_ZE_MANAGED] = "moved by Level Zero between the host and its devices",
    [UCS_MEMORY_TYPE_GAUDI] = "on a Gaudi accelerator",
    [UCS_MEMORY_TYPE_UNKNOWN] = "of a type that is yet to be found out",
};

const char *ucs_thread_mode_names[UCS_THREAD_MODE_LAST] = {"single", "serialized", "multi"};

const char *ucs_async_mode_names[UCS_ASYNC_MODE_LAST + 1] = {"signal", "thread_spinlock",
                                                             "thread_mutex", "poll", NULL};

const char *ucs_log_level_names[UCS_LOG_LEVEL_PRINT + 1] = {
    "FATAL", "ERROR", "WARN",  "DIAG", "INFO", "DEBUG", "TRACE",
    "REQ",   "DATA",  "ASYNC", "FUNC", "POLL", NULL,    "PRINT",
};
