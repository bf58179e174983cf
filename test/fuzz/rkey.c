/* Remote keys: unpacking one, and every access that it then allows. The input garbles a real key,
 * as the handles in it cannot be guessed. */
#include "harness/script.h"

#include "ucp/rma/rkey.h"
#include "ucs/sys/fd.h"
#include "ucs/sys/shmem.h"
#include "uct/sm/sm.h"

#include <stdlib.h>

/* In the first byte. The next two add to the length. */
enum {
    UNSEALED = 1,
    ALLOCATED = 2, /* the region is one that a peer can map */
};

enum {
    KEY_ROOM = sizeof(ucp_packed_key_t) + sizeof(uct_key_t) + 8
};

static struct {
    void *bytes;
    size_t length;
} keys[2];

static int bell_fd;

static void pack(ucp_mem_h region, unsigned index)
{
    CHECK(ucp_memh_pack(region, &(ucp_memh_pack_params_t){0}, &keys[index].bytes,
                        &keys[index].length) == UCS_OK);
    ((ucp_packed_key_t *)keys[index].bytes)->process++; /* the peer's */
}

void target_init(void)
{
    ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                                 UCP_MEM_MAP_PARAM_FIELD_FLAGS,
                                   .length = 64 * UCS_KIB,
                                   .flags = UCP_MEM_MAP_ALLOCATE};
    ucp_mem_h allocated;
    victim_init("sm");
    CHECK(ucp_mem_map(victim.context, &params, &allocated) == UCS_OK);
    CHECK((bell_fd = ucs_shmem_create("bell", sizeof(sm_bell_t))) >= 0);
    pack(victim.writable, 0);
    pack(allocated, 1);
}

void target_seeds(void)
{
    for (unsigned variant = 0; variant < 8; variant++) {
        seed_number(variant, 1);
        seed_number(variant & 4 ? offsetof(uct_key_t, bytes) : 0, 2);
        seed_bytes(zeros, keys[0].length + 8);
        seed_end();
    }
}

static void use(ucp_rkey_h rkey)
{
    const ucp_packed_key_t *packed = &rkey->packed;
    int order;
    CHECK(ucp_rkey_compare(victim.worker, rkey, victim.rkey, &(ucp_rkey_compare_params_t){0},
                           &order) == UCS_OK);
    ucp_rkey_destroy(victim.rkey);
    victim.rkey = rkey;
    /* A sealed key from this very process is a pointer, and is as good as its holder's word. */
    if (packed->process == victim.worker->uct.identity.process)
        return;

    void *last;
    if (ucp_rkey_ptr(rkey, packed->address + packed->length - 1, &last) == UCS_OK)
        touch(last, 1);
    for (action_t action = ACT_PUT; action <= ACT_ATOMIC; action++) {
        victim_act(action, SIZE_WORD, 0);
        victim_act(action, SIZE_LONG, 0);
    }
    victim_act(ACT_FLUSH, 0, 0);
}

void target_run(input_t *input)
{
    uint8_t variant = take(input, 1), bytes[KEY_ROOM] = {0};
    const uct_preamble_t *real = keys[(variant & ALLOCATED) != 0].bytes;
    size_t length = (uint16_t)(real->length + take(input, 2)) % KEY_ROOM;
    memcpy(bytes, real, real->length);
    garble(bytes, sizeof(bytes), input);
    if (variant & UNSEALED || length < sizeof(*real))
        length = sizeof(bytes);
    else
        uct_preamble_write((uct_preamble_t *)bytes, real->magic, length);

    victim_start();
    int peer;
    script_adopt("sm", bell_fd, &peer);
    victim_meet();
    void *key = exact_copy(bytes, length);
    ucp_rkey_h rkey;
    ucs_status_t status = ucp_ep_rkey_unpack(victim.ep, key, &rkey);
    free(key);
    if (status == UCS_OK)
        use(rkey);
    ucs_fd_close(&peer);
    victim_check_settled();
    victim_stop();
}
