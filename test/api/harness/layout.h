/* The pattern laid out in memory as each class of datatype describes it. */
#pragma once

#include "check.h"

typedef enum {
    LAYOUT_CONTIGUOUS,
    LAYOUT_IOV,     /* uneven pieces, two of them empty, each a buffer of its own */
    LAYOUT_GENERIC, /* the bytes in reverse order; host memory only */
    LAYOUT_KINDS,
} layout_kind_t;

enum {
    LAYOUT_PIECES = 7
};

typedef struct {
    /* The arguments of an operation. */
    void *buffer;
    size_t count;
    ucp_datatype_t datatype;

    layout_kind_t kind;
    ucp_dt_iov_t pieces[LAYOUT_PIECES];
    int starts; /* calls of a generic datatype's start_pack and start_unpack */
    int finishes;
    ucs_status_t unpack_status;
} layout_t;

layout_t *layout_blank(layout_kind_t kind, size_t size);
layout_t *layout_filled(layout_kind_t kind, size_t size, uint64_t seed);

/* Checks that the first `size` bytes are the pattern, and that the others are blank. */
#define CHECK_LAYOUT(layout, size, seed) (HERE(), check_layout(layout, size, seed))
void check_layout(const layout_t *layout, size_t size, uint64_t seed);

/* Checks that a generic datatype was finished once for each start. */
void layout_free(layout_t *layout);
