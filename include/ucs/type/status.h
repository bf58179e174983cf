/* How every call reports its outcome. */
#ifndef WEFT_UCS_TYPE_STATUS_H
#define WEFT_UCS_TYPE_STATUS_H

#include <ucs/sys/compiler_def.h>

#include <stdint.h>

BEGIN_C_DECLS

/* One signed byte. Errors are negative. */
typedef enum UCS_S_PACKED {
    UCS_OK = 0,
    UCS_INPROGRESS = 1,

    UCS_ERR_NO_MESSAGE = -1,
    UCS_ERR_NO_RESOURCE = -2,
    UCS_ERR_IO_ERROR = -3,
    UCS_ERR_NO_MEMORY = -4,
    UCS_ERR_INVALID_PARAM = -5,
    UCS_ERR_UNREACHABLE = -6,
    UCS_ERR_INVALID_ADDR = -7,
    UCS_ERR_NOT_IMPLEMENTED = -8,
    UCS_ERR_MESSAGE_TRUNCATED = -9,
    UCS_ERR_NO_PROGRESS = -10,
    UCS_ERR_BUFFER_TOO_SMALL = -11,
    UCS_ERR_NO_ELEM = -12,
    UCS_ERR_SOME_CONNECTS_FAILED = -13,
    UCS_ERR_NO_DEVICE = -14,
    UCS_ERR_BUSY = -15,
    UCS_ERR_CANCELED = -16,
    UCS_ERR_SHMEM_SEGMENT = -17,
    UCS_ERR_ALREADY_EXISTS = -18,
    UCS_ERR_OUT_OF_RANGE = -19,
    UCS_ERR_TIMED_OUT = -20,
    UCS_ERR_EXCEEDS_LIMIT = -21,
    UCS_ERR_UNSUPPORTED = -22,
    UCS_ERR_REJECTED = -23,
    UCS_ERR_NOT_CONNECTED = -24,
    UCS_ERR_CONNECTION_RESET = -25,

    UCS_ERR_FIRST_LINK_FAILURE = -40,
    UCS_ERR_LAST_LINK_FAILURE = -59,

    UCS_ERR_FIRST_ENDPOINT_FAILURE = -60,
    UCS_ERR_ENDPOINT_TIMEOUT = -80,
    UCS_ERR_LAST_ENDPOINT_FAILURE = -89,

    UCS_ERR_LAST = -100
} ucs_status_t;

#define UCS_STATUS_IS_ERR(status) ((status) < UCS_OK)
#define UCS_IS_LINK_ERROR(status)                                                                  \
    (UCS_ERR_LAST_LINK_FAILURE <= (status) && (status) <= UCS_ERR_FIRST_LINK_FAILURE)
#define UCS_IS_ENDPOINT_ERROR(status)                                                              \
    (UCS_ERR_LAST_ENDPOINT_FAILURE <= (status) && (status) <= UCS_ERR_FIRST_ENDPOINT_FAILURE)

/* What a non-blocking call returns: NULL if it is already done, an error cast to a pointer, or a
 * request. Errors occupy the top of the address space, where no request can lie. */
typedef void *ucs_status_ptr_t;

#define UCS_STATUS_PTR(status)  ((ucs_status_ptr_t)(intptr_t)(status))
#define UCS_PTR_RAW_STATUS(ptr) ((ucs_status_t)(intptr_t)(ptr))
#define UCS_PTR_IS_ERR(ptr)     (~(uintptr_t)(ptr) < (uintptr_t)(-UCS_ERR_LAST))
#define UCS_PTR_IS_PTR(ptr)     (0 - (uintptr_t)(ptr) > (uintptr_t)(-UCS_ERR_LAST))
#define UCS_PTR_STATUS(ptr)     (!UCS_PTR_IS_PTR(ptr) ? UCS_PTR_RAW_STATUS(ptr) : UCS_INPROGRESS)

/* Never NULL, and never to be freed. */
const char *ucs_status_string(ucs_status_t status);

END_C_DECLS

#endif
