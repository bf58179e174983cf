/* The few macros that the other public headers are written in. */
#ifndef WEFT_UCS_SYS_COMPILER_DEF_H
#define WEFT_UCS_SYS_COMPILER_DEF_H

/* clang-format off */
#ifdef __cplusplus
#define BEGIN_C_DECLS extern "C" {
#define END_C_DECLS   }
#else
#define BEGIN_C_DECLS
#define END_C_DECLS
#endif
/* clang-format on */

#define UCS_BIT(index)  (1UL << (index))
#define UCS_MASK(width) ((width) < 64 ? UCS_BIT((width) % 64) - 1 : ~0UL)

#define UCS_S_PACKED                __attribute__((packed))
#define UCS_F_PRINTF(string, first) __attribute__((format(printf, string, first)))

#endif
