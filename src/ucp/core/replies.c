#include "ucp/core/replies.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define BLOCK_SIZE UCS_MIB

enum {
    ORPHANS_KEPT = 64,
    EPS_PER_BLOCK = BLOCK_SIZE / sizeof(ucp_ep_t),
};

typedef struct block {
    struct block *older;
    ucp_ep_t *eps;
    size_t issued;
} block_t;

typedef struct ucp_replies {
    block_t *newest;
    ucs_list_t closed; /* by the application, so their addresses may be used again */
    ucs_list_t orphans;
    uint32_t deaths;
} replies_t;

static replies_t *replies_of(ucp_worker_t *worker)
{
    replies_t *replies = worker->replies;
    if (!replies && (replies = worker->replies = calloc(1, sizeof(*replies)))) {
        ucs_list_init(&replies->closed);
        ucs_list_init(&replies->orphans);
    }
    return replies;
}

static bool add_block(replies_t *replies)
{
    block_t *block = malloc(sizeof(*block));
    void *eps = block ? mmap(NULL, BLOCK_SIZE, PROT_READ | PROT_WRITE,
                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)
                      : MAP_FAILED;
    if (eps == MAP_FAILED) {
        free(block);
        return false;
    }
    madvise(eps, BLOCK_SIZE, MADV_NOHUGEPAGE); /* huge pages would refill what wipe() gives back */
    *block = (block_t){.older = replies->newest, .eps = eps};
    replies->newest = block;
    return true;
}

/* An orphan expires only when a new endpoint is made, so none does when many peers die at once. */
static void expire_one(replies_t *replies)
{
    ucs_list_for_each (ucp_ep_t, ep, &replies->orphans, peer_node) {
        if (replies->deaths - ep->death <= ORPHANS_KEPT)
            return;
        if (!ep->adopted && !ep->stream && !ep->closer) {
            ep->expired = true;
            ucp_ep_destroy_now(ep);
            return;
        }
        ucs_list_remove(&ep->peer_node);
        ucs_list_append(&ep->worker->loose_eps, &ep->peer_node);
    }
}

ucp_ep_t *ucp_reply_allocate(ucp_worker_t *worker)
{
    replies_t *replies = replies_of(worker);
    if (!replies)
        return NULL;
    expire_one(replies);
    if (!ucs_list_empty(&replies->closed))
        return container_of(ucs_list_pop(&replies->closed), ucp_ep_t, peer_node);
    if ((!replies->newest || replies->newest->issued == EPS_PER_BLOCK) && !add_block(replies))
        return NULL;
    return &replies->newest->eps[replies->newest->issued++];
}

static void wipe(ucp_ep_t *ep)
{
    memset(ep, 0, sizeof(*ep));
    size_t size = sysconf(_SC_PAGESIZE);
    for (char *page = (char *)ep - (uintptr_t)ep % size; page < (char *)(ep + 1); page += size)
        if (!page[0] && !memcmp(page, page + 1, size - 1))
            madvise(page, size, MADV_DONTNEED);
}

void ucp_reply_free(ucp_ep_t *ep)
{
    if (ep->expired)
        wipe(ep);
    else
        ucs_list_append(&ep->worker->replies->closed, &ep->peer_node);
}

void ucp_reply_orphaned(ucp_ep_t *ep)
{
    replies_t *replies = ep->worker->replies;
    ep->death = replies->deaths++;
    ucs_list_remove(&ep->peer_node);
    ucs_list_append(&replies->orphans, &ep->peer_node);
}

void ucp_replies_destroy(ucp_worker_t *worker)
{
    replies_t *replies = worker->replies;
    if (!replies)
        return;
    ucs_list_for_each (ucp_ep_t, ep, &replies->orphans, peer_node)
        ucp_ep_destroy_now(ep);
    for (block_t *block; (block = replies->newest);) {
        replies->newest = block->older;
        munmap(block->eps, BLOCK_SIZE);
        free(block);
    }
    free(replies);
}
