/* How a buffer and a count describe the bytes of a message. */
#ifndef WEFT_UCP_DATATYPE_H
#define WEFT_UCP_DATATYPE_H

#include <ucp/api/ucp_def.h>

BEGIN_C_DECLS

/* The class of a datatype is in its low bits. */
enum ucp_dt_type {
    UCP_DATATYPE_CONTIG = 0,  /* `count` elements in a row */
    UCP_DATATYPE_STRIDED = 1, /* reserved */
    UCP_DATATYPE_IOV = 2,     /* `count` ucp_dt_iov_t */
    UCP_DATATYPE_SGL = 4,     /* a scatter-gather list of `count` pieces */
    UCP_DATATYPE_GENERIC = 7, /* packed and unpacked by callbacks */

    UCP_DATATYPE_SHIFT = 3,
    UCP_DATATYPE_CLASS_MASK = UCS_MASK(UCP_DATATYPE_SHIFT)
};

#define ucp_dt_make_contig(element_size)                                                           \
    (UCP_DATATYPE_CONTIG + (ucp_datatype_t)(element_size)*UCS_BIT(UCP_DATATYPE_SHIFT))
#define ucp_dt_make_iov() ((ucp_datatype_t)UCP_DATATYPE_IOV)
#define ucp_dt_make_sgl() ((ucp_datatype_t)UCP_DATATYPE_SGL)

typedef struct ucp_dt_iov {
    void *buffer;
    size_t length;
} ucp_dt_iov_t;

/* The two sides of a scatter-gather access. Each array has an entry for each piece. */
enum ucp_dt_local_sgl_field {
    UCP_DT_LOCAL_SGL_FIELD_BUFFERS = UCS_BIT(0),
    UCP_DT_LOCAL_SGL_FIELD_LENGTHS = UCS_BIT(1),
    UCP_DT_LOCAL_SGL_FIELD_MEMHS = UCS_BIT(2),
    UCP_DT_LOCAL_SGL_FIELD_COUNTS = UCS_BIT(3),
    UCP_DT_LOCAL_SGL_FIELD_STRIDES = UCS_BIT(4)
};

typedef struct {
    uint64_t field_mask;
    void *const *buffers;
    const size_t *lengths;
    const ucp_mem_h *memhs;
    const size_t *counts;
    const size_t *strides;
} ucp_dt_local_sgl_t;

enum ucp_dt_remote_sgl_field {
    UCP_DT_REMOTE_SGL_FIELD_REMOTE_ADDRS = UCS_BIT(0),
    UCP_DT_REMOTE_SGL_FIELD_LENGTHS = UCS_BIT(1),
    UCP_DT_REMOTE_SGL_FIELD_RKEYS = UCS_BIT(2)
};

typedef struct {
    uint64_t field_mask;
    const uint64_t *remote_addrs;
    const size_t *lengths;
    const ucp_rkey_h *rkeys;
} ucp_dt_remote_sgl_t;

/* A start returns the state that the others are given, and is paired with one finish. Offsets
 * count packed bytes. `pack` returns how many it wrote. */
typedef struct ucp_generic_dt_ops {
    void *(*start_pack)(void *context, const void *buffer, size_t count);
    void *(*start_unpack)(void *context, void *buffer, size_t count);
    size_t (*packed_size)(void *state);
    size_t (*pack)(void *state, size_t offset, void *destination, size_t capacity);
    ucs_status_t (*unpack)(void *state, size_t offset, const void *source, size_t length);
    void (*finish)(void *state);
} ucp_generic_dt_ops_t;

ucs_status_t ucp_dt_create_generic(const ucp_generic_dt_ops_t *ops, void *context,
                                   ucp_datatype_t *datatype_p);

/* Does nothing for the other classes. */
void ucp_dt_destroy(ucp_datatype_t datatype);

enum ucp_datatype_attr_field {
    UCP_DATATYPE_ATTR_FIELD_PACKED_SIZE = UCS_BIT(0),
    UCP_DATATYPE_ATTR_FIELD_BUFFER = UCS_BIT(1),
    UCP_DATATYPE_ATTR_FIELD_COUNT = UCS_BIT(2)
};

typedef struct ucp_datatype_attr {
    uint64_t field_mask;
    size_t packed_size; /* the answer */
    const void *buffer; /* an input */
    size_t count;       /* an input; 1 unless given */
} ucp_datatype_attr_t;

ucs_status_t ucp_dt_query(ucp_datatype_t datatype, ucp_datatype_attr_t *attr);

END_C_DECLS

#endif
