/* Remote memory access: one process lends a buffer, and the other reads and writes it. */
#include "pair.h"

#include <string.h>

enum {
    TEXT_SIZE = 64,
    TAG_LOAN = 1
};

/* All that a peer needs to reach the buffer. */
typedef struct {
    uint64_t address;
    char key[1024];
} loan_t;

static void lend(const pair_t *pair)
{
    char text[TEXT_SIZE] = "written by the owner";
    ucp_mem_map_params_t params = {
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH,
        .address = text,
        .length = sizeof(text),
    };
    ucp_mem_h memory;
    check(ucp_mem_map(pair->context, &params, &memory), "map the buffer");

    loan_t loan = {.address = (uintptr_t)text};
    void *key;
    size_t key_size;
    check(ucp_memh_pack(memory, &(ucp_memh_pack_params_t){0}, &key, &key_size), "pack a key");
    check(key_size <= sizeof(loan.key) ? UCS_OK : UCS_ERR_BUFFER_TOO_SMALL, "hold the key");
    memcpy(loan.key, key, key_size);
    ucp_memh_buffer_release(key, &(ucp_memh_buffer_release_params_t){0});

    void *request = ucp_tag_send_nbx(pair->ep, &loan, sizeof(loan), TAG_LOAN, &plain);
    check(wait_for(pair->worker, request), "send the key");

    pair_meet(pair);
    printf("put: %s\n", text);
    check(ucp_mem_unmap(pair->context, memory), "unmap the buffer");
}

static void borrow(const pair_t *pair)
{
    loan_t loan;
    void *request =
        ucp_tag_recv_nbx(pair->worker, &loan, sizeof(loan), TAG_LOAN, UINT64_MAX, &plain);
    check(wait_for(pair->worker, request), "receive the key");
    ucp_rkey_h key;
    check(ucp_ep_rkey_unpack(pair->ep, loan.key, &key), "unpack the key");

    char text[TEXT_SIZE];
    request = ucp_get_nbx(pair->ep, text, sizeof(text), loan.address, key, &plain);
    check(wait_for(pair->worker, request), "get");
    printf("get: %s\n", text);
    fflush(stdout);

    /* A put is complete when its buffer is free again. Only a flush says that it has arrived. */
    static const char reply[] = "written by the peer";
    request = ucp_put_nbx(pair->ep, reply, sizeof(reply), loan.address, key, &plain);
    check(wait_for(pair->worker, request), "put");
    check(wait_for(pair->worker, ucp_ep_flush_nbx(pair->ep, &plain)), "flush");

    ucp_rkey_destroy(key);
    pair_meet(pair);
}

int main(void)
{
    pair_t pair = pair_start(UCP_FEATURE_RMA | UCP_FEATURE_TAG);
    if (pair.rank == 0)
        lend(&pair);
    else
        borrow(&pair);
    return pair_finish(&pair);
}
