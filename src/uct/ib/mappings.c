#include "uct/ib/mappings.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/ioctl.h>

typedef struct {
    uct_ib_range_t range;
    bool writable;
    bool has_file; /* shared anonymous memory has one too */
} mapping_t;

/* Linux 6.11's PROCMAP_QUERY, spelled out so that a build on older headers can use it. */
typedef struct {
    uint64_t size, query_flags, address;
    uint64_t start, end, flags, page_size, offset, inode;
    uint32_t device_major, device_minor, name_size, build_id_size;
    uint64_t name, build_id;
} query_t;

#define QUERY_MAPPING  _IOWR('f', 17, query_t)
#define QUERY_WRITABLE 0x2

/* Reads on to the mapping at `address`, which takes time in proportion to those below it. */
static bool scan_for_mapping(FILE *maps, uintptr_t address, mapping_t *mapping)
{
    uct_ib_range_t range;
    char permissions[5];
    uint64_t inode;
    while (fscanf(maps, "%" SCNxPTR "-%" SCNxPTR " %4s %*s %*s %" SCNu64 "%*[^\n]", &range.start,
                  &range.end, permissions, &inode) == 4) {
        if (range.end > address) {
            /* The first System V segment has inode zero, but is marked as shared. */
            *mapping = (mapping_t){range, permissions[1] == 'w', inode || permissions[3] == 's'};
            return range.start <= address;
        }
    }
    return false;
}

static bool find_mapping(FILE *maps, uintptr_t address, mapping_t *mapping)
{
    query_t query = {.size = sizeof(query), .address = address};
    if (ioctl(fileno(maps), QUERY_MAPPING, &query) != 0)
        return errno != ENOENT && scan_for_mapping(maps, address, mapping);
    *mapping = (mapping_t){{query.start, query.end},
                           query.flags & QUERY_WRITABLE,
                           query.inode || query.device_major || query.device_minor};
    return true;
}

bool uct_ib_widen_to_anonymous_mappings(uct_ib_range_t *range)
{
    /* Unlike /proc/self, this outlives the main thread. */
    FILE *maps = fopen("/proc/thread-self/maps", "re");
    if (!maps)
        return false;

    uintptr_t reached = range->start;
    mapping_t mapping;
    while (reached < range->end && find_mapping(maps, reached, &mapping) && mapping.writable &&
           !mapping.has_file) {
        if (mapping.range.start < range->start)
            range->start = mapping.range.start;
        reached = mapping.range.end;
    }
    fclose(maps);

    if (reached < range->end)
        return false;
    range->end = reached;
    return true;
}
