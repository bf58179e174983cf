#pragma once

typedef struct {
    unsigned allowed; /* to this thread by its CPU mask, and by its container's quota */
    unsigned idle;    /* on the whole host, at this moment */
} ucs_cores_t;

/* It reads a few files, so ask rarely. */
ucs_cores_t ucs_cores(void);
