#include "size.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>

static const char *const suffixes[][3] = {
    {"B", "", ""}, {"KiB", "KB", "K"}, {"MiB", "MB", "M"}, {"GiB", "GB", "G"}, {"TiB", "TB", "T"},
};

bool size_parse(const char *text, uint64_t *size)
{
    char *suffix;
    errno = 0;
    uint64_t count = strtoull(text, &suffix, 10);
    if (!isdigit((unsigned char)text[0]) || errno)
        return false;
    for (size_t power = 0; power < COUNT_OF(suffixes); power++)
        for (size_t i = 0; i < COUNT_OF(suffixes[power]); i++)
            if (strcasecmp(suffix, suffixes[power][i]) == 0)
                return !__builtin_mul_overflow(count, (uint64_t)1 << (10 * power), size);
    return false;
}

text_t size_format(uint64_t size)
{
    size_t power = 0;
    for (; size && size % KIB == 0 && power + 1 < COUNT_OF(suffixes); power++)
        size /= KIB;
    return text_format("%" PRIu64 " %s", size, suffixes[power][0]);
}
