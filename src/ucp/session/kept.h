/* The copies that a session keeps of records that the peer may not have, oldest first. They are
 * packed into pages, which a worker's sessions share. */
#pragma once

#include "uct/link.h"

typedef struct ucp_page ucp_page_t;

/* Zeroed, it is empty. */
typedef struct {
    ucp_page_t *spare;
    size_t spare_bytes, bytes_in_use;
} ucp_pages_t;

void ucp_pages_destroy(ucp_pages_t *pages);

typedef struct {
    ucp_page_t *page;
    size_t offset;
    uint64_t number; /* of the record that begins there */
} ucp_kept_place_t;

/* Zeroed but for the first, it is empty. */
typedef struct {
    ucp_pages_t *pages;
    size_t bytes;
    ucp_kept_place_t oldest, undelivered, end;
} ucp_kept_t;

/* `position` is where the record ends in its lane's output. False if memory ran out, after which
 * the rest is good only for ucp_kept_clear(). */
bool ucp_kept_add(ucp_kept_t *kept, const uct_record_t *record, uint64_t position);

/* The number of the first record that ends beyond a position, which must not fall. */
uint64_t ucp_kept_delivered(ucp_kept_t *kept, uint64_t position);

void ucp_kept_forget_before(ucp_kept_t *kept, uint64_t number);

/* Forgets all, and gives the next record this number. */
void ucp_kept_clear(ucp_kept_t *kept, uint64_t number);

/* Takes the oldest, as a record that frees itself once it is sent. Null if memory ran out. */
uct_record_t *ucp_kept_take(ucp_kept_t *kept);
