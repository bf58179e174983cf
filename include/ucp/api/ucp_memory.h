/* Mapping memory, and the keys that let peers reach it. */
#ifndef WEFT_UCP_MEMORY_H
#define WEFT_UCP_MEMORY_H

#include <ucp/api/ucp_def.h>

#include <stdio.h>

BEGIN_C_DECLS

enum ucp_mem_map_params_field {
    UCP_MEM_MAP_PARAM_FIELD_ADDRESS = UCS_BIT(0),
    UCP_MEM_MAP_PARAM_FIELD_LENGTH = UCS_BIT(1),
    UCP_MEM_MAP_PARAM_FIELD_FLAGS = UCS_BIT(2),
    UCP_MEM_MAP_PARAM_FIELD_PROT = UCS_BIT(3),
    UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE = UCS_BIT(4),
    UCP_MEM_MAP_PARAM_FIELD_EXPORTED_MEMH_BUFFER = UCS_BIT(5)
};

enum {
    UCP_MEM_MAP_NONBLOCK = UCS_BIT(0), /* pages may be populated later */
    UCP_MEM_MAP_ALLOCATE = UCS_BIT(1), /* the library provides the memory... */
    UCP_MEM_MAP_FIXED = UCS_BIT(2),    /* ...at exactly `address` */
    UCP_MEM_MAP_SYMMETRIC_RKEY = UCS_BIT(3),
    UCP_MEM_MAP_LOCK = UCS_BIT(4)
};

enum {
    UCP_MEM_MAP_PROT_LOCAL_READ = UCS_BIT(0),
    UCP_MEM_MAP_PROT_LOCAL_WRITE = UCS_BIT(1),
    UCP_MEM_MAP_PROT_REMOTE_READ = UCS_BIT(8),
    UCP_MEM_MAP_PROT_REMOTE_WRITE = UCS_BIT(9)
};

typedef struct ucp_mem_map_params {
    uint64_t field_mask;
    void *address;
    size_t length;
    unsigned flags; /* UCP_MEM_MAP_* */
    unsigned prot;  /* UCP_MEM_MAP_PROT_*; all four unless given */
    ucs_memory_type_t memory_type;
    const void *exported_memh_buffer; /* see UCP_MEMH_PACK_FLAG_EXPORT */
} ucp_mem_map_params_t;

ucs_status_t ucp_mem_map(ucp_context_h context, const ucp_mem_map_params_t *params,
                         ucp_mem_h *memh_p);

/* Also frees memory that the mapping allocated. Its keys stop working. */
ucs_status_t ucp_mem_unmap(ucp_context_h context, ucp_mem_h memh);
ucs_status_t ucp_mem_query(ucp_mem_h memh, ucp_mem_attr_t *attr);

/* Describes how an allocation of "size" or "size,memory type" would be made. */
void ucp_mem_print_info(const char *mem_spec, ucp_context_h context, FILE *stream);

typedef enum ucp_mem_advice {
    UCP_MADV_NORMAL,
    UCP_MADV_WILLNEED
} ucp_mem_advice_t;

enum ucp_mem_advise_params_field {
    UCP_MEM_ADVISE_PARAM_FIELD_ADDRESS = UCS_BIT(0),
    UCP_MEM_ADVISE_PARAM_FIELD_LENGTH = UCS_BIT(1),
    UCP_MEM_ADVISE_PARAM_FIELD_ADVICE = UCS_BIT(2)
};

typedef struct ucp_mem_advise_params {
    uint64_t field_mask;
    void *address;
    size_t length;
    ucp_mem_advice_t advice;
} ucp_mem_advise_params_t;

ucs_status_t ucp_mem_advise(ucp_context_h context, ucp_mem_h memh, ucp_mem_advise_params_t *params);

enum ucp_memh_pack_params_field {
    UCP_MEMH_PACK_PARAM_FIELD_FLAGS = UCS_BIT(0)
};

/* An exported handle lends host memory to another process of this user and host, which gives it to
 * ucp_mem_map() in place of an address and a length. The exporter need not make progress.
 *
 * The imported handle has the exporter's addresses. With it as an operation's `memh`, the buffer is
 * the exporter's; a key packed from it leads there through an endpoint to the importer. Both fail
 * with UCS_ERR_INVALID_ADDR once the exporter has unmapped the memory or ended. */
enum ucp_memh_pack_flags {
    UCP_MEMH_PACK_FLAG_EXPORT = UCS_BIT(0)
};

typedef struct ucp_memh_pack_params {
    uint64_t field_mask;
    uint64_t flags;
} ucp_memh_pack_params_t;

typedef struct ucp_memh_buffer_release_params {
    uint64_t field_mask;
} ucp_memh_buffer_release_params_t;

/* The owner packs a key and sends it by any means. The peer unpacks it for one endpoint. */
ucs_status_t ucp_memh_pack(ucp_mem_h memh, const ucp_memh_pack_params_t *params, void **buffer_p,
                           size_t *size_p);
void ucp_memh_buffer_release(void *buffer, const ucp_memh_buffer_release_params_t *params);
ucs_status_t ucp_ep_rkey_unpack(ucp_ep_h ep, const void *buffer, ucp_rkey_h *rkey_p);
void ucp_rkey_destroy(ucp_rkey_h rkey);

/* A pointer for plain loads and stores, if the peer's memory is mapped into this process. */
ucs_status_t ucp_rkey_ptr(ucp_rkey_h rkey, uint64_t remote_addr, void **pointer_p);

typedef struct ucp_rkey_compare_params {
    uint64_t field_mask;
} ucp_rkey_compare_params_t;

/* Orders keys as strcmp() orders strings. Equal keys can stand in for each other. */
ucs_status_t ucp_rkey_compare(ucp_worker_h worker, ucp_rkey_h first, ucp_rkey_h second,
                              const ucp_rkey_compare_params_t *params, int *result);

END_C_DECLS

#endif
