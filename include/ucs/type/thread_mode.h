/* Which threads may use an object. */
#ifndef WEFT_UCS_TYPE_THREAD_MODE_H
#define WEFT_UCS_TYPE_THREAD_MODE_H

#include <ucs/sys/compiler_def.h>

BEGIN_C_DECLS

typedef enum {
    UCS_THREAD_MODE_SINGLE,     /* only the one that created it */
    UCS_THREAD_MODE_SERIALIZED, /* any, one at a time */
    UCS_THREAD_MODE_MULTI,      /* any, at any time */
    UCS_THREAD_MODE_LAST
} ucs_thread_mode_t;

extern const char *ucs_thread_mode_names[];

END_C_DECLS

#endif
