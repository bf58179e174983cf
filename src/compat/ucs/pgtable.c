/* A set of address ranges that do not overlap. UCC keeps the GPU memory that it has mapped in one.
 * Only the size and the count's place are those of UCX's ucs/datastruct/pgtable.h. */
#include <ucs/type/status.h>

#include <search.h>
#include <stdint.h>

typedef struct {
    uintptr_t start, end; /* `end` is not part of it */
} region_t;

typedef struct {
    void *tree;
    char unused[20];
    unsigned count;
    void *unused_callbacks[2];
} table_t;

typedef void visitor_t(const table_t *table, region_t *region, void *argument);

/* Regions that overlap are equal. */
static int compare(const void *one, const void *other)
{
    const region_t *a = one, *b = other;
    return (a->start >= b->end) - (b->start >= a->end);
}

/* Any region that has a part from `first` to `last`, or null. */
static region_t *find(const table_t *table, uintptr_t first, uintptr_t last)
{
    region_t range = {first, last + (last < UINTPTR_MAX)};
    region_t **found = tfind(&range, &table->tree, compare);
    return found ? *found : NULL;
}

ucs_status_t ucs_pgtable_init(table_t *table, void *allocate_directory, void *release_directory)
{
    *table = (table_t){0};
    return UCS_OK;
}

ucs_status_t ucs_pgtable_insert(table_t *table, region_t *region)
{
    if (region->start >= region->end)
        return UCS_ERR_INVALID_PARAM;
    if (find(table, region->start, region->end - 1))
        return UCS_ERR_ALREADY_EXISTS;
    if (!tsearch(region, &table->tree, compare))
        return UCS_ERR_NO_MEMORY;
    table->count++;
    return UCS_OK;
}

region_t *ucs_pgtable_lookup(const table_t *table, uintptr_t address)
{
    return find(table, address, address);
}

ucs_status_t ucs_pgtable_remove(table_t *table, region_t *region)
{
    if (ucs_pgtable_lookup(table, region->start) != region)
        return UCS_ERR_NO_ELEM;
    tdelete(region, &table->tree, compare);
    table->count--;
    return UCS_OK;
}

void ucs_pgtable_search_range(const table_t *table, uintptr_t first, uintptr_t last,
                              visitor_t *visit, void *argument)
{
    region_t *region = find(table, first, last);
    if (!region)
        return;
    if (first < region->start)
        ucs_pgtable_search_range(table, first, region->start - 1, visit, argument);
    visit(table, region, argument);
    if (region->end <= last)
        ucs_pgtable_search_range(table, region->end, last, visit, argument);
}

void ucs_pgtable_purge(table_t *table, visitor_t *visit, void *argument)
{
    table_t old = *table;
    *table = (table_t){0};
    for (region_t *region; (region = find(&old, 0, UINTPTR_MAX));) {
        ucs_pgtable_remove(&old, region);
        visit(table, region, argument);
    }
}

static void keep(void *region)
{
}

void ucs_pgtable_cleanup(table_t *table)
{
    tdestroy(table->tree, keep);
}
