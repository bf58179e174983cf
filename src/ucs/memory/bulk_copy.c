#include "ucs/memory/bulk_copy.h"

#include "ucs/compiler.h"

#include <stdbool.h>

/* glibc copies no more than this with vectors. */
#define VECTOR_COPY_MAX (2 * UCS_KIB)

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

__attribute__((target("avx2"))) static void stream_lines(char *to, const char *from, size_t length)
{
    for (size_t at = 0; at < length; at += UCS_CACHE_LINE) {
        if (at + PREFETCH_DISTANCE < length)
            _mm_prefetch(from + at + PREFETCH_DISTANCE, _MM_HINT_T1);
        const __m256i_u *source = (const __m256i_u *)(from + at);
        __m256i *target = (__m256i *)(to + at);
        _mm256_stream_si256(target, _mm256_loadu_si256(source));
        _mm256_stream_si256(target + 1, _mm256_loadu_si256(source + 1));
    }
    _mm_sfence(); /* a release does not order these stores */
}

void ucs_bulk_copy(void *to, const void *from, size_t length)
{
    size_t head = ucs_min(-(uintptr_t)to % UCS_CACHE_LINE, length), body = 0;
    memcpy(to, from, head);
    if (__builtin_cpu_supports("avx2")) {
        body = (length - head) / UCS_CACHE_LINE * UCS_CACHE_LINE;
        stream_lines((char *)to + head, (const char *)from + head, body);
    }
    memcpy((char *)to + head + body, (const char *)from + head + body, length - head - body);
}

#else

void ucs_bulk_copy(void *to, const void *from, size_t length)
{
    memcpy(to, from, length);
}

#endif
