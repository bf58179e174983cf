#include "ucp/tag/match.h"

#include <stdlib.h>

/* A message's place in an index other than the first, which is usually the only one. */
typedef struct ucp_index_entry {
    ucs_list_t node;
    ucp_message_t *message;
    ucp_message_index_t *index;
    struct ucp_index_entry *next;
} index_entry_t;

/* A table maps each key to the oldest node of a ring, which has no head of its own. */

static bool ring_add(ucs_map_t *rings, uint64_t key, ucs_list_t *node)
{
    ucs_list_t *oldest = ucs_map_add(rings, key, node);
    if (oldest && oldest != node)
        ucs_list_append(oldest, node);
    return oldest;
}

/* A queue that was deep once will be again, so the largest emptied table is kept for the next. */
static void retire_rings(ucp_matcher_t *matcher, ucs_map_t *rings)
{
    ucs_map_t spare = matcher->spare_rings;
    if (!rings->count && rings->capacity > spare.capacity) {
        matcher->spare_rings = *rings;
        *rings = spare;
    }
    ucs_map_destroy(rings);
}

static ucs_map_t new_rings(ucp_matcher_t *matcher)
{
    ucs_map_t rings = matcher->spare_rings;
    matcher->spare_rings = (ucs_map_t){0};
    return rings;
}

static void ring_remove(ucs_map_t *rings, uint64_t key, ucs_list_t *node)
{
    if (!ucs_list_linked(node)) {
        ucs_map_remove(rings, key);
        return;
    }
    ucs_map_slot_t *slot = ucs_map_slot(rings, key);
    if (slot->value == node)
        slot->value = node->next;
    ucs_list_remove(node);
}

void ucp_matcher_init(ucp_matcher_t *matcher, ucs_pools_t *pools)
{
    *matcher = (ucp_matcher_t){0};
    ucs_list_init(&matcher->fresh);
    ucs_list_init(&matcher->tables);
    ucs_list_init(&matcher->unexpected);
    ucs_list_init(&matcher->taken);
    ucs_pool_init(&matcher->entries, pools, sizeof(index_entry_t), NULL, NULL);
}

void ucp_matcher_destroy(ucp_matcher_t *matcher)
{
    ucs_map_destroy(&matcher->tables_by_mask);
    ucs_map_destroy(&matcher->spare_rings);
    ucs_pool_destroy(&matcher->entries);
}

/* Posted receives. */

static ucp_mask_table_t *table_for(ucp_matcher_t *matcher, ucp_tag_t mask)
{
    ucp_mask_table_t *table = ucs_map_get(&matcher->tables_by_mask, mask);
    if (table)
        return table;
    table = malloc(sizeof(*table));
    if (!table || !ucs_map_put(&matcher->tables_by_mask, mask, table)) {
        free(table);
        return NULL;
    }
    *table = (ucp_mask_table_t){.mask = mask, .rings = new_rings(matcher)};
    ucs_list_append(&matcher->tables, &table->node);
    return table;
}

static void drop_if_empty(ucp_matcher_t *matcher, ucp_mask_table_t *table)
{
    if (table->rings.count)
        return;
    ucs_map_remove(&matcher->tables_by_mask, table->mask);
    ucs_list_remove(&table->node);
    retire_rings(matcher, &table->rings);
    free(table);
}

void ucp_matcher_unpost_indexed(ucp_matcher_t *matcher, ucp_posted_t *posted)
{
    ring_remove(&posted->table->rings, posted->tag & posted->table->mask, &posted->node);
    drop_if_empty(matcher, posted->table);
}

/* Moves the oldest fresh receive into its table. Without the memory for that, it stays. */
static void index_oldest(ucp_matcher_t *matcher)
{
    ucp_posted_t *posted = ucs_list_first(&matcher->fresh, ucp_posted_t, node);
    ucp_mask_table_t *table = table_for(matcher, posted->mask);
    if (!table)
        return;
    ucs_list_pop(&matcher->fresh);
    if (!ring_add(&table->rings, posted->tag & posted->mask, &posted->node)) {
        ucs_list_append(matcher->fresh.next, &posted->node);
        drop_if_empty(matcher, table);
        return;
    }
    posted->table = table;
    posted->sequence = matcher->next_sequence++;
}

ucp_posted_t *ucp_matcher_search_posted(ucp_matcher_t *matcher, ucp_tag_t tag)
{
    ucp_posted_t *found = NULL;
    ucs_list_for_each (ucp_mask_table_t, table, &matcher->tables, node) {
        ucs_list_t *oldest = ucs_map_get(&table->rings, tag & table->mask);
        ucp_posted_t *candidate = oldest ? container_of(oldest, ucp_posted_t, node) : NULL;
        if (candidate && (!found || candidate->sequence < found->sequence))
            found = candidate;
    }
    if (found)
        return found;

    /* Beyond the first few, each receive that is passed over sends an older one to a table. */
    size_t passed = 0;
    ucs_list_for_each (ucp_posted_t, posted, &matcher->fresh, node) {
        if (ucp_tags_match(posted->tag, tag, posted->mask))
            return posted;
        if (++passed > UCP_MATCH_SHALLOW)
            index_oldest(matcher);
    }
    return NULL;
}

ucp_posted_t *ucp_matcher_any_posted(ucp_matcher_t *matcher)
{
    /* Taking a table apart through its slots would be quadratic, so it is poured back instead. */
    ucs_list_for_each (ucp_mask_table_t, table, &matcher->tables, node) {
        ucs_map_for_each (ucs_list_t, oldest, &table->rings) {
            for (ucs_list_t *node = NULL; node != oldest;) {
                node = oldest->next;
                ucs_list_remove(node);
                ucs_list_append(&matcher->fresh, node);
                container_of(node, ucp_posted_t, node)->table = NULL;
                container_of(node, ucp_posted_t, node)->mask = table->mask;
            }
        }
        ucs_map_destroy(&table->rings);
        drop_if_empty(matcher, table);
    }
    return ucs_list_empty(&matcher->fresh) ? NULL
                                           : ucs_list_first(&matcher->fresh, ucp_posted_t, node);
}

/* Unexpected messages. */

static ucp_message_index_t *index_for(ucp_matcher_t *matcher, ucp_tag_t mask, bool make)
{
    for (unsigned i = 0; i < matcher->index_count; i++)
        if (matcher->indexes[i].mask == mask)
            return &matcher->indexes[i];
    if (!make || matcher->index_count == UCP_MATCH_INDEXES)
        return NULL;
    ucp_message_index_t *index = &matcher->indexes[matcher->index_count++];
    *index = (ucp_message_index_t){
        .mask = mask, .rings = new_rings(matcher), .last = &matcher->unexpected};
    return index;
}

/* Adds the oldest message that the index lacks. Without the memory for that, it stays out. */
static void extend(ucp_matcher_t *matcher, ucp_message_index_t *index)
{
    ucp_message_t *message = container_of(index->last->next, ucp_message_t, node);
    if (index == matcher->indexes) {
        ucs_list_init(&message->ring);
        if (ring_add(&index->rings, message->tag & index->mask, &message->ring))
            index->last = &message->node;
        else
            message->ring.next = NULL;
        return;
    }

    index_entry_t *entry = ucs_pool_get(&matcher->entries);
    if (!entry)
        return;
    *entry = (index_entry_t){.message = message, .index = index, .next = message->entries};
    ucs_list_init(&entry->node);
    if (ring_add(&index->rings, message->tag & index->mask, &entry->node)) {
        message->entries = entry;
        index->last = &message->node;
    } else {
        ucs_pool_put(&matcher->entries, entry);
    }
}

ucp_message_t *ucp_matcher_search_messages(ucp_matcher_t *matcher, ucp_tag_t tag, ucp_tag_t mask)
{
    ucp_message_index_t *index = index_for(matcher, mask, false);
    ucs_list_t *oldest = index ? ucs_map_get(&index->rings, tag & mask) : NULL;
    if (oldest)
        return index == matcher->indexes ? container_of(oldest, ucp_message_t, ring)
                                         : container_of(oldest, index_entry_t, node)->message;

    size_t passed = 0;
    ucs_list_t *head = &matcher->unexpected;
    for (ucs_list_t *node = (index ? index->last : head)->next; node != head; node = node->next) {
        ucp_message_t *message = container_of(node, ucp_message_t, node);
        if (ucp_tags_match(message->tag, tag, mask))
            return message;
        if (++passed == UCP_MATCH_SHALLOW && !index)
            index = index_for(matcher, mask, true);
        if (passed > UCP_MATCH_SHALLOW && index) {
            ucs_map_prefetch(&index->rings, message->tag & mask); /* its turn comes soon */
            extend(matcher, index);
        }
    }
    return NULL;
}

/* A deep queue's table fits no cache. Receives that do not take it from the front mostly go through
 * it backwards. */
static void fetch_next_key(const ucp_matcher_t *matcher, const ucp_message_t *message)
{
    const ucs_list_t *node = message->node.prev->prev;
    if (node != &matcher->unexpected)
        ucs_map_prefetch(&matcher->indexes->rings,
                         container_of(node, ucp_message_t, node)->tag & matcher->indexes->mask);
}

static void leave(ucp_message_index_t *index, ucp_message_t *message, ucs_list_t *place)
{
    if (index->last == &message->node)
        index->last = message->node.prev;
    ring_remove(&index->rings, message->tag & index->mask, place);
}

void ucp_matcher_take(ucp_matcher_t *matcher, ucp_message_t *message)
{
    if (message->ring.next) {
        fetch_next_key(matcher, message);
        leave(matcher->indexes, message, &message->ring);
    }
    message->ring.next = NULL;
    while (message->entries) {
        index_entry_t *entry = message->entries;
        message->entries = entry->next;
        leave(entry->index, message, &entry->node);
        ucs_pool_put(&matcher->entries, entry);
    }
    ucs_list_remove(&message->node);
    ucs_list_append(&matcher->taken, &message->node);

    while (matcher->index_count && ucs_list_empty(&matcher->unexpected))
        retire_rings(matcher, &matcher->indexes[--matcher->index_count].rings);
}
