/* The helper macros that come with ucp.h, for C and C++ under GCC and Clang. */
#ifndef WEFT_UCS_SYS_COMPILER_DEF_H
#define WEFT_UCS_SYS_COMPILER_DEF_H

#include <stddef.h>
#include <stdint.h>

/* clang-format off */
#ifdef __cplusplus
#define BEGIN_C_DECLS extern "C" {
#define END_C_DECLS   }
#else
#define BEGIN_C_DECLS
#define END_C_DECLS
#endif

#define UCS_EMPTY_STATEMENT {}
/* clang-format on */

/* Bits */

#define UCS_BIT(index)            (1UL << (index))
#define UCS_MASK(width)           ((width) < 64 ? UCS_BIT((width) % 64) - 1 : ~0UL)
#define UCS_BIT_GET(value, index) ((UCS_BIT(index) & (value)) != 0)

/* Attributes of functions (F), structures (S) and variables (V) */

#define UCS_F_ALWAYS_INLINE         __attribute__((always_inline)) inline
#define UCS_F_CTOR                  __attribute__((constructor))
#define UCS_F_DTOR                  __attribute__((destructor))
#define UCS_F_MAYBE_UNUSED          __attribute__((unused))
#define UCS_F_NOINLINE              __attribute__((noinline))
#define UCS_F_NON_NULL              __attribute__((nonnull))
#define UCS_F_NORETURN              __attribute__((noreturn))
#define UCS_F_NO_SANITIZE_ADDRESS   __attribute__((no_sanitize_address))
#define UCS_F_PRINTF(string, first) __attribute__((format(printf, string, first)))
#define UCS_F_PURE                  __attribute__((pure))
#define UCS_S_MAY_ALIAS             __attribute__((may_alias))
#define UCS_S_PACKED                __attribute__((packed))
#define UCS_V_ALIGNED(bytes)        __attribute__((aligned(bytes)))
#define UCS_V_UNUSED                __attribute__((unused))

/* Each is followed by a block, which runs when the program or library is loaded, or unloaded. */
#define UCS_STATIC_INIT    static UCS_F_CTOR void WEFT_NUMBERED(weft_on_load_, __COUNTER__)(void)
#define UCS_STATIC_CLEANUP static UCS_F_DTOR void WEFT_NUMBERED(weft_on_unload_, __COUNTER__)(void)

#define WEFT_NUMBERED(name, number) WEFT_JOINED(name, number)
#define WEFT_JOINED(head, tail)     head##tail

/* Types */

#define ucs_typeof(expression)         __typeof__(expression)
#define ucs_field_type(type, member)   __typeof__(((type *)0)->member)
#define ucs_field_sizeof(type, member) sizeof(ucs_field_type(type, member))
#define ucs_static_array_size(array)   (sizeof(array) / sizeof((array)[0]))
#define ucs_is_unsigned_type(type)     ((type)0 < (type)-1)
#define ucs_is_constant(expression)    __builtin_constant_p(expression)

/* UCS_STATIC_ASSERT is a statement. ucs_offsetof takes any class and any index, which C++'s
 * offsetof does not. */
/* clang-format off */
#ifdef __cplusplus
#define UCS_STATIC_ASSERT(condition) { static_assert((condition), #condition); }
#define ucs_same_type(one, other)    __is_same(one, other)
#define ucs_offsetof(type, member)   ((size_t)(uintptr_t)&((type *)0)->member)
#else
#define UCS_STATIC_ASSERT(condition) { __extension__ _Static_assert((condition), #condition); }
#define ucs_same_type(one, other)    __builtin_types_compatible_p(one, other)
#define ucs_offsetof(type, member)   offsetof(type, member)
#endif
/* clang-format on */

/* Pointers. The first three also take an address that is held in an integer. */

#define UCS_PTR_BYTE_OFFSET(pointer, bytes) ((void *)((uintptr_t)(pointer) + (uintptr_t)(bytes)))
#define UCS_PTR_TYPE_OFFSET(pointer, type)  UCS_PTR_BYTE_OFFSET(pointer, sizeof(type))
#define UCS_PTR_BYTE_DIFF(from, to)         ((ptrdiff_t)((uintptr_t)(to) - (uintptr_t)(from)))

#define ucs_const_cast(type, pointer) ((type)(uintptr_t)(pointer))

#define ucs_container_of(pointer, type, member)                                                    \
    ((type *)(void *)((char *)(pointer)-ucs_offsetof(type, member)))

/* From a base to the structure that holds it as its member `super`. */
#define ucs_derived_of(base, type) ucs_container_of(base, type, super)

#define ucs_carray_for_each(cursor, array, count)                                                  \
    for ((cursor) = (array); (cursor) - (array) < (ptrdiff_t)(count); ++(cursor))

/* Exchanges what two pointers point at. */
#define ucs_swap(one, other)                                                                       \
    {                                                                                              \
        __typeof__(&*(one)) weft_one = (one), weft_other = (other);                                \
        __typeof__(*weft_one) weft_kept = *weft_one;                                               \
        *weft_one = *weft_other;                                                                   \
        *weft_other = weft_kept;                                                                   \
    }

/* Hints. The `nt` prefetches are for data that is used once. */

#define ucs_likely(truth)              __builtin_expect((truth), 1)
#define ucs_unlikely(truth)            __builtin_expect((truth), 0)
#define ucs_read_prefetch(address)     __builtin_prefetch((address), 0)
#define ucs_write_prefetch(address)    __builtin_prefetch((address), 1)
#define ucs_nt_read_prefetch(address)  __builtin_prefetch((address), 0, 0)
#define ucs_nt_write_prefetch(address) __builtin_prefetch((address), 1, 0)
#define ucs_compiler_fence()           __atomic_signal_fence(__ATOMIC_SEQ_CST)

/* Quiets a false warning that a variable is used before it is set. */
#define UCS_V_INITIALIZED(variable) ((void)((variable) = (__typeof__(variable))0))

/* The most that is sensible to ask of alloca(). */
#define UCS_ALLOCA_MAX_SIZE 1200

#endif
