/* A pretended card behind a real cache. Where a real card would pin a region's pages, this one
 * notes their first word, so that a test can tell which pages a registration belongs to. */
#pragma once

#include "uct/ib/rcache.h"

#include <errno.h>
#include <stdatomic.h>

#define PAGE ((size_t)getpagesize())

typedef struct {
    uct_ib_rcache_t *cache;
    atomic_uint registrations; /* ever */
    atomic_uint regions;       /* now */
    int error;                 /* with which to refuse every registration */
    bool opaque;               /* it reads no memory */
} card_t;

/* As the kernel's limit on locked memory does, this covers all cards together. */
extern size_t locked_limit;

static inline bool make_room(size_t bytes)
{
    errno = ENOMEM;
    return ib_made_room(&bytes);
}

void card_open(card_t *card, size_t max_regions, size_t max_bytes);

/* Also checks that nothing is left registered. */
void card_close(card_t *card);

const uct_ib_region_t *card_get(card_t *card, const void *address, size_t length, uint64_t id);

/* Gets and puts a region, and returns whether it came from the cache. */
bool card_hits(card_t *card, const void *address, size_t length);
bool card_hits_gpu(card_t *card, uintptr_t address, size_t length, uint64_t id);

/* Gets and puts a region, and returns the word that it began with when it was registered. */
uint64_t card_sees(card_t *card, const void *address, size_t length);

/* Maps private anonymous memory, at `address` unless that is null. */
char *map_pages(void *address, size_t count);

/* Returns a descriptor that is ready for use, or skips the test. */
int open_userfaultfd(void);
void require_userfaultfd(void);
