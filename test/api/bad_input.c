/* Wrong arguments, damaged addresses and keys, and callers that are not Weft. Each gets a status,
 * and leaves the worker fit for use. */
#include "harness/harness.h"

/* Weft also says why. */
#define CHECK_REFUSED(status) (CHECK((status) != UCS_OK), on_weft() ? CHECK_LOGGED("") : (void)0)

TEST(bad_input, missing_parameters_are_refused, .on = ON_DEFAULTS, .logs = true)
{
    ucp_ep_h ep;
    ucp_mem_h memh;
    ucp_listener_h listener;
    CHECK_REFUSED(ucp_ep_create(me.worker, &(ucp_ep_params_t){0}, &ep));
    CHECK_REFUSED(ucp_mem_map(me.context, &(ucp_mem_map_params_t){0}, &memh));
    CHECK_REFUSED(ucp_listener_create(me.worker, &(ucp_listener_params_t){0}, &listener));
    CHECK_REFUSED(ucp_worker_set_am_recv_handler(me.worker, &(ucp_am_handler_param_t){0}));

    ucp_mem_map_params_t nowhere = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_LENGTH, .length = KIB};
    CHECK_REFUSED(ucp_mem_map(me.context, &nowhere, &memh));
    ROUND_TRIP(SMALL);
}

TEST(bad_input, impossible_operations_are_refused, .on = ON_DEFAULTS, .logs = true,
     .weft_only = true)
{
    char *buffer = buffer_blank(64 * KIB);
    ucp_request_param_t *strided = WITH_DATATYPE(UCP_DATATYPE_STRIDED);
    ucp_request_param_t *enormous = WITH_DATATYPE(ucp_dt_make_contig(GIB));

    CHECK_REFUSED(refusal(ucp_tag_send_nbx(me.ep, buffer, 1, 1, strided)));
    CHECK_REFUSED(refusal(ucp_tag_recv_nbx(me.worker, buffer, 1, 1, EXACT_TAG, strided)));
    CHECK_REFUSED(refusal(ucp_tag_send_nbx(me.ep, buffer, SIZE_MAX / 2, 1, enormous)));
    CHECK_REFUSED(refusal(post_send(NULL, SMALL, 1)));
    CHECK_REFUSED(refusal(post_recv(NULL, SMALL, 1)));
    CHECK_REFUSED(refusal(ucp_put_nbx(me.ep, buffer, SMALL, (uintptr_t)buffer, NULL, PLAIN)));
    CHECK_REFUSED(refusal(ucp_am_send_nbx(me.ep, 1, buffer, 64 * KIB, NULL, 0, PLAIN)));

    ucp_ep_h ep;
    ucp_ep_params_t no_address = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS};
    CHECK_REFUSED(ucp_ep_create(me.worker, &no_address, &ep));
    ROUND_TRIP(SMALL);
}

TEST(bad_input, malformed_atomics_are_refused, .on = ON_DEFAULTS, .logs = true, .weft_only = true)
{
    region_t region = region_open(REGION_MAPPED, 64);
    if (me.rank == 0) {
        static const struct {
            ucp_atomic_op_t op;
            size_t size, count, offset;
        } cases[] = {{UCP_ATOMIC_OP_LAST, 8, 1, 0},
                     {UCP_ATOMIC_OP_ADD, 2, 1, 0},
                     {UCP_ATOMIC_OP_ADD, 8, 2, 0},
                     {UCP_ATOMIC_OP_ADD, 8, 1, 4},
                     {UCP_ATOMIC_OP_CSWAP, 8, 1, 0} /* with no reply buffer */};
        uint64_t operands[2] = {1, 1};
        for (size_t i = 0; i < COUNT_OF(cases); i++) {
            CHECK_REFUSED(refusal(ucp_atomic_op_nbx(
                me.ep, cases[i].op, operands, cases[i].count, region.address + cases[i].offset,
                region.rkey, WITH_DATATYPE(ucp_dt_make_contig(cases[i].size)))));
        }
        CHECK_OK(flush());
    }
    BARRIER();
    if (me.rank == TARGET) {
        CHECK_BLANK(region.memory, 64);
    }
    region_close(&region);
}

/* A key or an address with one byte changed, and room to read on however far it claims to go. */
static const void *garbled(const void *original, size_t size, size_t position)
{
    static char copy[ADDRESS_SLOT];
    memset(copy, 0, sizeof(copy));
    memcpy(copy, original, size);
    copy[position] ^= 0x5a;
    return copy;
}

TEST(bad_input, a_garbled_address_is_refused, .on = ON_DEFAULTS, .logs = true, .weft_only = true,
     .ranks = 1)
{
    ucp_address_t *address;
    size_t size;
    ucp_ep_h ep;
    CHECK_OK(ucp_worker_get_address(me.worker, &address, &size));
    for (size_t position = 0; position < size; position++) {
        ucp_ep_params_t params = endpoint_params(garbled(address, size, position));
        CHECK_REFUSED(ucp_ep_create(me.worker, &params, &ep));
    }

    char *cut_short = buffer_blank(ADDRESS_SLOT);
    memcpy(cut_short, address, size / 2);
    ucp_worker_release_address(me.worker, address);
    const char *others[] = {cut_short, buffer_filled(ADDRESS_SLOT, 1)};
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        ucp_ep_params_t params = endpoint_params(others[i]);
        CHECK_REFUSED(ucp_ep_create(me.worker, &params, &ep));
    }
    SEND(SMALL, 1);
    RECEIVE(SMALL, 1);
}

TEST(bad_input, a_garbled_key_is_refused, .on = ON_DEFAULTS, .logs = true, .weft_only = true,
     .ranks = 1)
{
    ucp_mem_h memh = map_memory(buffer_blank(KIB), KIB, 0);
    void *key;
    size_t size;
    CHECK_OK(ucp_rkey_pack(me.context, memh, &key, &size));
    for (size_t position = 0; position < size; position++) {
        ucp_rkey_h rkey;
        CHECK_REFUSED(ucp_ep_rkey_unpack(me.ep, garbled(key, size, position), &rkey));
    }
    ucp_rkey_buffer_release(key);
    CHECK_OK(ucp_mem_unmap(me.context, memh));
}

/* Connects to a port on which this process's worker awaits its peers. */
static int call_own_worker(void)
{
    for (int fd = 0; fd < 1024; fd++) {
        int listening = 0;
        ip_address_t address = {.storage = {0}};
        getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listening, &(socklen_t){sizeof(listening)});
        getsockname(fd, &address.any, &(socklen_t){sizeof(address)});
        if (listening && address.any.sa_family != AF_UNIX) {
            int caller = socket(address.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
            CHECK_EQ(connect(caller, &address.any, address_length(&address)), 0);
            return caller;
        }
    }
    FAIL("the worker listens on no TCP port");
}

TEST(bad_input, a_stray_caller_is_dropped_at_the_greeting, .on = ON_TCP, .logs = true,
     .weft_only = true)
{
    ROUND_TRIP(SMALL);
    for (int call = 0; me.rank == 0 && call < 20; call++) {
        /* To a trusting reader, the first eight bytes are a size to allocate. */
        uint64_t noise[128] = {UINT64_C(1) << (20 + 2 * call)};
        buffer_fill(noise + 1, sizeof(noise) - sizeof(noise[0]), (uint64_t)call);
        int fd = call_own_worker();
        CHECK_EQ(send(fd, noise, sizeof(noise), MSG_NOSIGNAL), sizeof(noise));
        PROGRESS_UNTIL(was_hung_up_on(fd));
        close(fd);
    }
    ROUND_TRIP(LARGE);
}

TEST(bad_input, a_silent_caller_times_out_and_delays_no_one, .on = ON_DEFAULTS, .logs = true,
     .weft_only = true, .env = "UCX_TLS=tcp WEFT_CONNECT_TIMEOUT=2s")
{
    int fd = call_own_worker();
    BARRIER();
    ROUND_TRIP(LARGE);
    PROGRESS_UNTIL(was_hung_up_on(fd));
    close(fd);
    ROUND_TRIP(SMALL);
}
