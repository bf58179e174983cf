#include "ucp/session/kept.h"

#include "ucs/memory/bulk_copy.h"

#include <stdlib.h>

/* The allocator would give more back to the kernel, and fault it in again at the next burst. */
#define SPARE_MAX (4 * UCS_MIB)

static ucp_page_t *get_page(ucp_kept_t *kept)
{
    ucp_pages_t *pages = kept->pages;
    ucp_page_t *page = pages->spare;
    if (page) {
        pages->spare = page->next;
        pages->spare_bytes -= sizeof(*page);
    } else if (!(page = malloc(sizeof(*page)))) {
        return NULL;
    }
    pages->bytes_in_use += sizeof(*page);
    kept->bytes += sizeof(*page);
    page->next = NULL;
    return page;
}

/* Gives back the pages from the oldest up to this one. */
static void put_pages_before(ucp_kept_t *kept, const ucp_page_t *end)
{
    ucp_pages_t *pages = kept->pages;
    for (ucp_page_t *page; (page = kept->oldest.page) != end;) {
        kept->oldest.page = page->next;
        pages->bytes_in_use -= sizeof(*page);
        kept->bytes -= sizeof(*page);
        if (pages->spare_bytes >= SPARE_MAX) {
            free(page);
            continue;
        }
        page->next = pages->spare;
        pages->spare = page;
        pages->spare_bytes += sizeof(*page);
    }
}

void ucp_pages_destroy(ucp_pages_t *pages)
{
    for (ucp_page_t *page; (page = pages->spare); free(page))
        pages->spare = page->next;
}

static ucp_kept_entry_t *entry_at(const ucp_kept_place_t *place)
{
    return (ucp_kept_entry_t *)(place->page->bytes + place->offset);
}

static void advance(ucp_kept_place_t *place, size_t length)
{
    for (place->offset += length; place->offset >= UCP_PAGE_ROOM; place->offset -= UCP_PAGE_ROOM)
        place->page = place->page->next;
}

static void step(ucp_kept_place_t *place)
{
    advance(place, ucp_kept_size(entry_at(place)));
    place->number++;
}

static void copy(ucp_kept_place_t *place, char *bytes, size_t length, bool storing)
{
    for (size_t piece; length; bytes += piece, length -= piece) {
        char *stored = place->page->bytes + place->offset;
        piece = ucs_min(length, UCP_PAGE_ROOM - place->offset);
        ucs_long_copy(storing ? stored : bytes, storing ? bytes : stored, piece);
        advance(place, piece);
    }
}

bool ucp_kept_add(ucp_kept_t *kept, const uct_record_t *record, uint64_t position)
{
    ucp_kept_entry_t entry = {position, record->body_length, record->header_length, record->id};
    if (!kept->end.page) {
        kept->end.page = get_page(kept);
        kept->oldest = kept->undelivered = kept->end;
    }
    ucp_page_t *last = kept->end.page;
    for (size_t count = (kept->end.offset + ucp_kept_size(&entry)) / UCP_PAGE_ROOM; count && last;
         count--)
        last = last->next = get_page(kept);
    if (!last)
        return false;
    ucp_kept_place_t place = kept->end;
    copy(&place, (char *)&entry, sizeof(entry), true);
    copy(&place, (char *)record->header, record->header_length, true);
    copy(&place, (char *)record->body, record->body_length, true);
    step(&kept->end);
    return true;
}

uint64_t ucp_kept_delivered(ucp_kept_t *kept, uint64_t position)
{
    ucp_kept_place_t *place = &kept->undelivered;
    while (place->number < kept->end.number && entry_at(place)->position <= position)
        step(place);
    return place->number;
}

void ucp_kept_forget_before(ucp_kept_t *kept, uint64_t number)
{
    ucp_kept_place_t place = number < kept->end.number ? kept->oldest : kept->end;
    while (place.number < ucs_min(number, kept->end.number))
        step(&place);
    put_pages_before(kept, place.page);
    kept->oldest = place;
    if (kept->undelivered.number < place.number)
        kept->undelivered = place;
}

void ucp_kept_clear(ucp_kept_t *kept, uint64_t number)
{
    put_pages_before(kept, NULL);
    kept->oldest = kept->undelivered = kept->end = (ucp_kept_place_t){.number = number};
}

static void free_record(uct_record_t *record, ucs_status_t status)
{
    free(record);
}

uct_record_t *ucp_kept_take(ucp_kept_t *kept)
{
    ucp_kept_place_t place = kept->oldest;
    const ucp_kept_entry_t entry = *entry_at(&place);
    size_t length = entry.header_length + entry.body_length;
    uct_record_t *record = malloc(sizeof(*record) + length);
    if (!record)
        return NULL;
    char *bytes = (char *)(record + 1);
    *record = (uct_record_t){.id = entry.id,
                             .header_length = entry.header_length,
                             .header = bytes,
                             .body = bytes + entry.header_length,
                             .body_length = entry.body_length,
                             .sent = free_record};
    advance(&place, sizeof(entry));
    copy(&place, bytes, length, false);
    ucp_kept_forget_before(kept, place.number + 1);
    return record;
}
