/* The copies that a session keeps of records that the peer may not have, oldest first. They are
 * packed into pages, which a worker's sessions share. */
#pragma once

#include "uct/link.h"

#define UCP_PAGE_ROOM (4 * UCS_KIB - 32)

typedef struct ucp_page {
    struct ucp_page *next;
    _Alignas(16) char bytes[UCP_PAGE_ROOM];
} ucp_page_t;

/* A record's header and body follow, over as many pages as they need. Each entry begins at a
 * multiple of its size, so none is split, and the last page always has room for another. */
typedef struct {
    uint64_t position;
    uint32_t body_length; /* the longest is an active message of 1 GiB */
    uint16_t header_length;
    uint8_t id;
} ucp_kept_entry_t;

static inline size_t ucp_kept_size(const ucp_kept_entry_t *entry)
{
    return ucs_round_up(sizeof(*entry) + entry->header_length + entry->body_length, sizeof(*entry));
}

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

/* The same with no call, if the record is short and needs no further page. */
UCS_HOT_INLINE bool ucp_kept_add_short(ucp_kept_t *kept, const uct_record_t *record,
                                       uint64_t position)
{
    ucp_kept_entry_t entry = {position, record->body_length, record->header_length, record->id};
    size_t end = kept->end.offset + ucp_kept_size(&entry);
    if (unlikely((record->header_length | record->body_length) >= 64 || end >= UCP_PAGE_ROOM ||
                 !kept->end.page))
        return false;
    ucp_kept_entry_t *stored = (ucp_kept_entry_t *)(kept->end.page->bytes + kept->end.offset);
    kept->end.offset = end;
    kept->end.number++;
    *stored = entry;
    ucs_copy_short(stored + 1, record->header, entry.header_length);
    ucs_copy_short((char *)(stored + 1) + entry.header_length, record->body, entry.body_length);
    return true;
}

/* The number of the first record that ends beyond a position, which must not fall. */
uint64_t ucp_kept_delivered(ucp_kept_t *kept, uint64_t position);

void ucp_kept_forget_before(ucp_kept_t *kept, uint64_t number);

/* Forgets all, and gives the next record this number. */
void ucp_kept_clear(ucp_kept_t *kept, uint64_t number);

/* Takes the oldest, as a record that frees itself once it is sent. Null if memory ran out. */
uct_record_t *ucp_kept_take(ucp_kept_t *kept);
