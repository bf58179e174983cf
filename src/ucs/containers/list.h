/* Intrusive circular lists. A removed node points to itself, so removing it again is harmless. */
#pragma once

#include "ucs/compiler.h"

#include <stdbool.h>

typedef struct ucs_list {
    struct ucs_list *next, *prev;
} ucs_list_t;

#define UCS_LIST_INIT(name)                                                                        \
    {                                                                                              \
        &(name), &(name)                                                                           \
    }

/* The body may remove or free `item`, but no other element. The outer loop only declares the
 * cursor, and runs once, so that a `break` ends both. */
#define ucs_list_for_each(type, item, head, member)                                                \
    for (ucs_list_t *item##_next = (head)->next; item##_next; item##_next = NULL)                  \
        for (type * item;                                                                          \
             item##_next != (head) && (item = container_of(item##_next, type, member),             \
                                      item##_next = item##_next->next, true);)

#define ucs_list_first(head, type, member) container_of((head)->next, type, member)

static inline void ucs_list_init(ucs_list_t *node)
{
    node->next = node->prev = node;
}

static inline bool ucs_list_empty(const ucs_list_t *head)
{
    return head->next == head;
}

/* Whether a node is on a list. */
static inline bool ucs_list_linked(const ucs_list_t *node)
{
    return node->next != node;
}

/* Puts `node` last if `head` is a list, or just before `head` if that is an element. */
static inline void ucs_list_append(ucs_list_t *head, ucs_list_t *node)
{
    ucs_list_t *last = head->prev;
    node->prev = last;
    node->next = head;
    last->next = node;
    head->prev = node;
}

/* Leaves the node's own pointers stale. */
static inline void ucs_list_unlink(ucs_list_t *node)
{
    ucs_list_t *prev = node->prev, *next = node->next;
    prev->next = next;
    next->prev = prev;
}

static inline void ucs_list_remove(ucs_list_t *node)
{
    ucs_list_unlink(node);
    ucs_list_init(node);
}

/* Removes and returns the first node of a list that is not empty. */
static inline ucs_list_t *ucs_list_pop(ucs_list_t *head)
{
    ucs_list_t *node = head->next;
    head->next = node->next;
    node->next->prev = head;
    ucs_list_init(node);
    return node;
}

/* Makes `to` the head of all the elements of `from`, which is left empty. */
static inline void ucs_list_move(ucs_list_t *to, ucs_list_t *from)
{
    ucs_list_append(from, to);
    ucs_list_remove(from);
}
