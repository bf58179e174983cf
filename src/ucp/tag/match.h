/* Matching in MPI's order, in constant time at any depth and with any mask.
 *
 * Both queues are plain lists while matches are found near their heads, which is nearly always.
 * Entries that a search has to pass over go into a hash table for the mask in question, once. */
#pragma once

#include "ucp/core/request.h"
#include "ucs/containers/list.h"
#include "ucs/containers/map.h"
#include "ucs/containers/pool.h"

enum {
    UCP_MATCH_SHALLOW = 8,  /* entries that are searched one by one */
    UCP_MATCH_INDEXES = 16, /* masks that unexpected messages are indexed for; others scan */
};

/* A message that waits for its receive. */
struct ucp_recv_desc {
    ucs_list_t node;
    ucp_tag_t tag;
    ucs_list_t ring;                 /* its place in the first index, unless `next` is null */
    struct ucp_index_entry *entries; /* its places in the others */
    uint64_t sender;                 /* these two are for surveys */
    uint32_t born;
    uint32_t eager_length; /* or UCP_MESSAGE_RNDV, and then the payload begins with the length */
    char payload[];
};

#define UCP_MESSAGE_RNDV UINT32_MAX

static inline bool ucp_message_is_rndv(const ucp_message_t *message)
{
    return message->eager_length == UCP_MESSAGE_RNDV;
}

static inline size_t ucp_message_length(const ucp_message_t *message)
{
    return ucp_message_is_rndv(message) ? ucp_read_word(message->payload) : message->eager_length;
}

/* The receives with one mask, by their tags. */
typedef struct ucp_mask_table {
    ucs_list_t node;
    ucp_tag_t mask;
    ucs_map_t rings;
} ucp_mask_table_t;

typedef struct {
    ucp_tag_t mask;
    ucs_map_t rings;
    ucs_list_t *last; /* the newest message that it holds, or the queue's head */
} ucp_message_index_t;

typedef struct {
    ucs_list_t fresh;  /* receives, all younger than those in tables */
    ucs_list_t tables; /* one for each mask that has receives */
    uint64_t next_sequence;
    ucs_map_t tables_by_mask, spare_rings;

    ucs_list_t unexpected;
    ucs_list_t taken; /* messages that are matched, but not yet received */
    unsigned index_count;
    ucp_message_index_t indexes[UCP_MATCH_INDEXES];
    ucs_pool_t entries;
} ucp_matcher_t;

void ucp_matcher_init(ucp_matcher_t *matcher, ucs_pools_t *pools);

/* Both queues must be empty. */
void ucp_matcher_destroy(ucp_matcher_t *matcher);

static inline bool ucp_tags_match(ucp_tag_t a, ucp_tag_t b, ucp_tag_t mask)
{
    return !((a ^ b) & mask);
}

UCS_HOT_INLINE void ucp_matcher_post(ucp_matcher_t *matcher, ucp_posted_t *posted, ucp_tag_t tag,
                                     ucp_tag_t mask)
{
    posted->tag = tag;
    posted->mask = mask;
    posted->table = NULL;
    ucs_list_append(&matcher->fresh, &posted->node);
}

void ucp_matcher_unpost_indexed(ucp_matcher_t *matcher, ucp_posted_t *posted);

UCS_HOT_INLINE void ucp_matcher_unpost(ucp_matcher_t *matcher, ucp_posted_t *posted)
{
    if (unlikely(posted->table))
        ucp_matcher_unpost_indexed(matcher, posted);
    else
        ucs_list_remove(&posted->node);
}

ucp_posted_t *ucp_matcher_search_posted(ucp_matcher_t *matcher, ucp_tag_t tag);

/* The oldest receive of all, if it is fresh and takes this tag. */
UCS_HOT_INLINE ucp_posted_t *ucp_matcher_try_oldest(ucp_matcher_t *matcher, ucp_tag_t tag)
{
    if (unlikely(!ucs_list_empty(&matcher->tables) || ucs_list_empty(&matcher->fresh)))
        return NULL;
    ucp_posted_t *oldest = ucs_list_first(&matcher->fresh, ucp_posted_t, node);
    return likely(ucp_tags_match(oldest->tag, tag, oldest->mask)) ? oldest : NULL;
}

/* The oldest receive that takes this tag, or null. It stays posted. */
UCS_HOT_INLINE ucp_posted_t *ucp_matcher_find_posted(ucp_matcher_t *matcher, ucp_tag_t tag)
{
    return ucp_matcher_try_oldest(matcher, tag) ?: ucp_matcher_search_posted(matcher, tag);
}

/* Any posted receive, or null. It is for emptying the queue, whose order it spoils. */
ucp_posted_t *ucp_matcher_any_posted(ucp_matcher_t *matcher);

static inline void ucp_matcher_store(ucp_matcher_t *matcher, ucp_message_t *message)
{
    message->ring.next = NULL;
    message->entries = NULL;
    ucs_list_append(&matcher->unexpected, &message->node);
}

ucp_message_t *ucp_matcher_search_messages(ucp_matcher_t *matcher, ucp_tag_t tag, ucp_tag_t mask);

/* The oldest unexpected message that a receive would take, or null. It stays stored. */
UCS_HOT_INLINE ucp_message_t *ucp_matcher_find_message(ucp_matcher_t *matcher, ucp_tag_t tag,
                                                       ucp_tag_t mask)
{
    return ucs_list_empty(&matcher->unexpected) ? NULL
                                                : ucp_matcher_search_messages(matcher, tag, mask);
}

/* Moves a message from the unexpected to the taken. */
void ucp_matcher_take(ucp_matcher_t *matcher, ucp_message_t *message);
