#include "ucs/memory/bulk_copy.h"

#include "ucs/compiler.h"

#include <stdbool.h>

/* glibc copies no more than this with vectors. */
#define VECTOR_COPY_MAX (2 * UCS_KIB)

/* One stream of reads leaves a core waiting for memory at each new page. */
enum {
    COLD_STRANDS = 4
};

void ucs_long_copy(void *to, const void *from, size_t length)
{
    uintptr_t distance = (uintptr_t)to - (uintptr_t)from;
    bool in_pieces = distance % 4096 - 1 < 31 && distance >= length;
    for (; in_pieces && length > VECTOR_COPY_MAX; length -= VECTOR_COPY_MAX) {
        memmove(to, from, VECTOR_COPY_MAX);
        to = (char *)to + VECTOR_COPY_MAX;
        from = (const char *)from + VECTOR_COPY_MAX;
    }
    memmove(to, from, length);
}

#ifdef __x86_64__

#include <immintrin.h>

#define PREFETCH_DISTANCE (2 * UCS_KIB)

/* Takes a line from each of so many equal strands in turn. */
__attribute__((target("avx2"))) static void stream_lines(char *to, const char *from, size_t length,
                                                         size_t strands)
{
    size_t strand = length / strands, ahead = PREFETCH_DISTANCE / strands;
    for (size_t row = 0; row < strand; row += UCS_CACHE_LINE) {
        for (size_t at = row; at < length; at += strand) {
            if (at + ahead < length)
                _mm_prefetch(from + at + ahead, _MM_HINT_T1);
            const __m256i_u *source = (const __m256i_u *)(from + at);
            __m256i *target = (__m256i *)(to + at);
            _mm256_stream_si256(target, _mm256_loadu_si256(source));
            _mm256_stream_si256(target + 1, _mm256_loadu_si256(source + 1));
        }
    }
    _mm_sfence(); /* a release does not order these stores */
}

UCS_HOT_INLINE void copy_past_cache(void *to, const void *from, size_t length, size_t strands)
{
    size_t head = ucs_min(-(uintptr_t)to % UCS_CACHE_LINE, length), body = 0;
    memcpy(to, from, head);
    if (__builtin_cpu_supports("avx2")) {
        body = length - head - (length - head) % (strands * UCS_CACHE_LINE);
        stream_lines((char *)to + head, (const char *)from + head, body, strands);
    }
    memcpy((char *)to + head + body, (const char *)from + head + body, length - head - body);
}

#else

static void copy_past_cache(void *to, const void *from, size_t length, size_t strands)
{
    memcpy(to, from, length);
}

#endif

void ucs_bulk_copy(void *to, const void *from, size_t length)
{
    copy_past_cache(to, from, length, 1);
}

void ucs_cold_copy(void *to, const void *from, size_t length)
{
    copy_past_cache(to, from, length, COLD_STRANDS);
}
