#include "ucp/context/page_locks.h"

#include "ucs/log/log.h"
#include "ucs/sys/fd.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    SPAN_PAGES = 128
};

typedef struct {
    unsigned pages_held;
    uint32_t holders[SPAN_PAGES];
} span_t;

/* By page number. */
typedef struct {
    uintptr_t first, end;
} pages_t;

static pages_t pages_of(const void *address, size_t length)
{
    uintptr_t size = getpagesize(), start = (uintptr_t)address;
    return (pages_t){start / size, (start + length - 1) / size + 1};
}

static void *start_of(pages_t pages)
{
    return (void *)(pages.first * getpagesize());
}

static size_t size_of(pages_t pages)
{
    return (pages.end - pages.first) * getpagesize();
}

/* msync() tells of locked pages, and changes nothing. */
static bool any_is_locked(pages_t pages)
{
    return msync(start_of(pages), size_of(pages), MS_ASYNC | MS_INVALIDATE) && errno == EBUSY;
}

static bool is_held(const ucp_page_locks_t *locks, uintptr_t page)
{
    const span_t *span = ucs_map_get(&locks->spans, page / SPAN_PAGES);
    return span && span->holders[page % SPAN_PAGES];
}

static bool any_is_held(const ucp_page_locks_t *locks, pages_t pages)
{
    while (pages.first < pages.end && !is_held(locks, pages.first))
        pages.first++;
    return pages.first < pages.end;
}

static bool hold(ucp_page_locks_t *locks, uintptr_t page)
{
    span_t *span = ucs_map_get(&locks->spans, page / SPAN_PAGES);
    if (!span) {
        span = calloc(1, sizeof(*span));
        if (!span || !ucs_map_put(&locks->spans, page / SPAN_PAGES, span)) {
            free(span);
            return false;
        }
    }
    span->pages_held += span->holders[page % SPAN_PAGES]++ == 0;
    return true;
}

static void let_go(ucp_page_locks_t *locks, pages_t pages)
{
    for (uintptr_t page = pages.first; page < pages.end; page++) {
        span_t *span = ucs_map_get(&locks->spans, page / SPAN_PAGES);
        span->pages_held -= --span->holders[page % SPAN_PAGES] == 0;
        if (!span->pages_held) {
            ucs_map_remove(&locks->spans, page / SPAN_PAGES);
            free(span);
        }
    }
    if (!locks->spans.count)
        ucs_map_destroy(&locks->spans);
}

static void unlock_unheld(const ucp_page_locks_t *locks, pages_t pages)
{
    for (pages_t run = {.first = pages.first}; run.first < pages.end; run.first = run.end + 1) {
        for (run.end = run.first; run.end < pages.end && !is_held(locks, run.end);)
            run.end++;
        if (run.end > run.first)
            munlock(start_of(run), size_of(run));
    }
}

ucs_status_t ucp_pages_lock(ucp_page_locks_t *locks, void *address, size_t length, bool *held)
{
    pages_t pages = pages_of(address, length);
    bool was_locked = any_is_locked(pages);
    if (mlock(address, length)) {
        ucs_error("ucp_mem_map: cannot lock %zu bytes: %s (see `ulimit -l`)", length,
                  ucs_errno_text(errno));
        return UCS_ERR_NO_MEMORY;
    }
    if (was_locked && !any_is_held(locks, pages))
        return UCS_OK;
    for (uintptr_t page = pages.first; page < pages.end; page++) {
        if (!hold(locks, page)) {
            let_go(locks, (pages_t){pages.first, page});
            unlock_unheld(locks, pages);
            return UCS_ERR_NO_MEMORY;
        }
    }
    *held = true;
    return UCS_OK;
}

void ucp_pages_unlock(ucp_page_locks_t *locks, void *address, size_t length)
{
    pages_t pages = pages_of(address, length);
    let_go(locks, pages);
    unlock_unheld(locks, pages);
}
