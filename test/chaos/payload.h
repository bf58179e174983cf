/* Buffers in each class of datatype, which hold a stretch of one endless pattern. */
#pragma once

#include <ucp/api/ucp.h>

#include <stdbool.h>

#define KIB         ((size_t)1024)
#define MIB         (1024 * KIB)
#define PAYLOAD_MAX (5 * MIB)

typedef enum {
    CONTIGUOUS,
    SCATTERED, /* an IOV whose head lies behind its tail */
    GENERIC,   /* packs less than it is asked for; host memory only */
    LAYOUTS
} layout_t;

typedef struct {
    void *buffer; /* these three are the arguments of an operation */
    size_t count;
    ucp_datatype_t datatype;

    char *bytes;
    size_t length, head_length;
    bool on_gpu;
    int unfinished; /* states of a generic datatype */
    ucp_dt_iov_t pieces[3];
} payload_t;

void pattern_init(void);
/* PAYLOAD_MAX bytes of the pattern, from a position on. */
const char *pattern_at(uint64_t position);

payload_t *payload_new(size_t length, layout_t layout, bool on_gpu);
void payload_fill(payload_t *payload, uint64_t position);
/* Whether its first `length` bytes are the pattern's. */
bool payload_holds(const payload_t *payload, size_t length, uint64_t position);
/* Overwrites it, so that a late read shows as wrong data. */
void payload_spoil(payload_t *payload);
/* Checks its guards and spoils it. It is freed some time later, if nothing has written to it. */
void payload_retire(payload_t *payload);
void payload_free_retired(void);
