/* The few macros that every layer uses. */
#pragma once

#include <ucs/sys/compiler_def.h>

#include <string.h>

#define likely(condition)   ucs_likely(!!(condition))
#define unlikely(condition) ucs_unlikely(!!(condition))

/* Inlined but not optimised, dead branches stay, and the compiler warns of what they would do. */
#ifdef __OPTIMIZE__
#define UCS_HOT_INLINE static UCS_F_ALWAYS_INLINE
#else
#define UCS_HOT_INLINE static inline
#endif

#define UCS_OUT_OF_LINE UCS_F_NOINLINE
#define UCS_WIRE        UCS_S_PACKED UCS_S_MAY_ALIAS

#define UCS_CACHE_LINE 64
#define UCS_KIB        ((size_t)1 << 10)
#define UCS_MIB        ((size_t)1 << 20)

#define container_of(pointer, type, member) ucs_container_of(pointer, type, member)
#define countof(array)                      ucs_static_array_size(array)

#define ucs_for_each_bit(bit, mask)                                                                \
    for (uint64_t bit##_rest = (mask), bit; bit##_rest && (bit = __builtin_ctzll(bit##_rest), 1);  \
         bit##_rest &= bit##_rest - 1)

static inline size_t ucs_min(size_t a, size_t b)
{
    return a < b ? a : b;
}

static inline size_t ucs_max(size_t a, size_t b)
{
    return a > b ? a : b;
}

static inline size_t ucs_round_up(size_t value, size_t power_of_two)
{
    return (value + power_of_two - 1) & ~(power_of_two - 1);
}

static inline void ucs_cpu_relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

/* Processors from before the instruction take it as no operation. */
static inline void ucs_prefetch_to_write(const void *address)
{
#if defined(__x86_64__)
    __asm__ volatile("prefetchw (%0)" : : "r"(address));
#else
    __builtin_prefetch(address, 1);
#endif
}

#define UCS_SHORT_COPY_MAX 64

/* Copies the first and the last `width` bytes, which may overlap. */
UCS_HOT_INLINE void ucs_copy_ends(char *restrict to, const char *restrict from, size_t length,
                                  size_t width)
{
    memcpy(to, from, width);
    memcpy(to + length - width, from + length - width, width);
}

/* memcpy with no call, so that its caller need save no register. */
UCS_HOT_INLINE void ucs_copy_short(void *restrict to, const void *restrict from, size_t length)
{
    if (likely(length - 8 <= 8))
        ucs_copy_ends(to, from, length, 8);
    else if (length > 32)
        ucs_copy_ends(to, from, length, 32);
    else if (length > 16)
        ucs_copy_ends(to, from, length, 16);
    else if (length >= 4)
        ucs_copy_ends(to, from, length, 4);
    else if (length >= 2)
        ucs_copy_ends(to, from, length, 2);
    else if (length)
        memcpy(to, from, 1);
}

/* memcpy that makes no call for a word or two, and takes null pointers with a zero length. */
UCS_HOT_INLINE void ucs_copy(void *restrict to, const void *restrict from, size_t length)
{
    if (length - 8 <= 8)
        ucs_copy_ends(to, from, length, 8);
    else if (length)
        memcpy(to, from, length);
}
