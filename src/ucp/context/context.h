#pragma once

#include "ucp/context/region.h"
#include "ucp/types.h"
#include "ucs/sys/fd.h"
#include "uct/context.h"

struct ucp_context {
    uint64_t features;
    size_t request_size;
    ucp_request_init_callback_t request_init;
    ucp_request_cleanup_callback_t request_cleanup;
    bool shared_by_threads;
    uint64_t tag_sender_mask; /* only shown to weft_info */
    unsigned fork_generation;
    char name[UCP_ENTITY_NAME_MAX];
    ucp_regions_t regions;
    uct_context_t uct;
};

/* Whether it is a forked child's copy of its parent's. */
static inline bool ucp_context_is_inherited(const ucp_context_t *context)
{
    return context->fork_generation != ucs_fork_generation();
}

/* Logs that a call was made on an object of the parent's, and gives the status for it. */
static inline ucs_status_t ucp_fork_refusal(const char *call)
{
    return ucp_invalid("%s: the handle was made before fork(); a child needs a context of its own",
                       call);
}

/* Writes the caller's name for an object as plain text, or failing that, its address. */
void ucp_name_object(char name[static UCP_ENTITY_NAME_MAX], const char *given, const void *object);
