/* Memory of rank 1, the target, that the other ranks reach by put, get and atomics. */
#pragma once

#include "check.h"

enum {
    TARGET = 1
};

typedef enum {
    REGION_MAPPED,    /* a buffer of the application's */
    REGION_ALLOCATED, /* host memory from ucp_mem_map */
} region_kind_t;

typedef struct {
    char *memory;   /* at the target */
    ucp_mem_h memh; /* at the target */
    uint64_t address;
    ucp_rkey_h rkey; /* at the others */
} region_t;

ucp_mem_h map_memory(void *address, size_t size, unsigned flags);
void *mapped_address(ucp_mem_h memh);

/* Every rank calls these together. A new region is blank. */
region_t region_open(region_kind_t kind, size_t size);
region_t region_share(ucp_mem_h memh_at_target);
void region_close(region_t *region);

/* Runs a test's steps on a new region of each kind. */
void for_each_region_kind(size_t size, void (*steps)(const region_t *region));
