/* Worker addresses, from the preamble to the dial. Every connection is refused. */
#include "harness/sandbox.h"
#include "harness/victim.h"

#include <stdlib.h>

/* In the first byte. */
enum {
    UNSEALED = 1
};

static char magic[4];

void target_init(void)
{
    uint8_t own[UCT_ADDRESS_MAX];
    victim_init("sm,tcp");
    victim_start();
    uct_address_pack(&victim.worker->uct, false, (uct_address_t *)own);
    memcpy(magic, ((uct_preamble_t *)own)->magic, sizeof(magic));
    victim_stop();
}

void target_seeds(void)
{
    sandbox_reset();
    victim_start();
    for (unsigned variant = 0; variant < 20; variant++) {
        uint8_t bytes[UCT_ADDRESS_MAX];
        uct_address_t *address = (uct_address_t *)bytes;
        size_t length = uct_address_pack(&victim.worker->uct, variant & 2, address);
        address->identity.worker += (variant & 4) != 0;
        address->identity.host += (variant & 8) != 0;
        if (variant & 16) /* the worker's own, saying that it cannot reach itself */
            address->identity.transports &= ~UCS_BIT(transport_named("self"));
        seed_number(variant & UNSEALED, 1);
        seed_bytes(bytes, length);
        seed_end();
    }
    victim_stop();
}

static void use(ucp_address_t *address)
{
    ucp_worker_address_attr_t attr = {.field_mask = UCP_WORKER_ADDRESS_ATTR_FIELD_UID};
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = address};
    ucp_ep_h ep;
    ucs_status_t queried = ucp_worker_address_query(address, &attr);
    ucs_status_t created = ucp_ep_create(victim.worker, &params, &ep);
    free(address);
    CHECK(queried == UCS_OK || created == queried);
    if (created != UCS_OK)
        return;

    /* Only the worker itself can be reached, and any other dial must end. */
    ucs_status_ptr_t send = ucp_tag_send_nbx(ep, "", 1, 0, &(ucp_request_param_t){0});
    ucs_status_t status = UCS_PTR_STATUS(send);
    for (unsigned round = 0; status == UCS_INPROGRESS; round++) {
        CHECK(round < 1000);
        pump_timers();
        victim_progress();
        status = ucp_request_check_status(send);
    }
    CHECK((status == UCS_OK) == (attr.worker_uid == victim.worker->uct.identity.worker));
    if (UCS_PTR_IS_PTR(send))
        ucp_request_free(send);
    ucp_ep_print_info(ep, stdout);
}

void target_run(input_t *input)
{
    bool sealed = !(take(input, 1) & UNSEALED) && input->length >= sizeof(uct_preamble_t);
    /* The API passes no length, so a caller vouches for as many bytes as a sound preamble states.
     */
    size_t length = sealed ? input->length : ucs_max(input->length, UCT_ADDRESS_MAX);
    void *address = memcpy(calloc(1, length), input->bytes, input->length);
    if (sealed)
        uct_preamble_write(address, magic, length);
    victim_start();
    use(address);
    victim_stop();
}
