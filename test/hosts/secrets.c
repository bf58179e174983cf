/* Sandboxes that keep the kernel's random bytes from a process. */
#include "site.h"

#include "../api/harness/allocators.h"
#include "../api/harness/gpu.h"
#include "../api/harness/sockets.h"

#include <errno.h>
#include <sys/syscall.h>

#define CHECK_REFUSED(call) (CHECK_STATUS(call, UCS_ERR_IO_ERROR), CHECK_LOGGED("getrandom"))

static void close_sandbox(const char *in_place_of_urandom)
{
    SHELL_OR_SKIP("no file can be mounted over another", "mount --no-mtab --bind %s /dev/urandom",
                  in_place_of_urandom);
    deny_call(SYS_getrandom, ANY_ARGUMENT, ENOSYS);
}

TEST(secrets, urandom_serves_where_only_the_system_call_is_denied, STAGED)
{
    deny_call(SYS_getrandom, ANY_ARGUMENT, EPERM);
    start_worker();
    connect_all();
    for_each_region_kind(LARGE, put_and_get);
}

TEST(secrets, no_worker_is_made_without_random_bytes, STAGED, .logs = true)
{
    leave_mounts();
    close_sandbox(me.rank == 0 ? "/dev/null" : "/dev/zero");
    ucp_params_t params = context_params();
    ucp_context_h context;
    ucp_worker_h worker;
    CHECK_OK(ucp_init(&params, NULL, &context));
    CHECK_REFUSED(ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker));
    ucp_cleanup(context);
}

TEST(secrets, a_sandbox_that_closes_late_refuses_new_ones_and_the_old_still_serve, STAGED,
     .logs = true)
{
    leave_mounts();
    start_worker();
    close_sandbox("/dev/null");

    ucp_worker_h worker;
    CHECK_REFUSED(ucp_worker_create(me.context, &(ucp_worker_params_t){0}, &worker));

    ucp_mem_map_params_t memory = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                                 UCP_MEM_MAP_PARAM_FIELD_FLAGS,
                                   .length = SMALL,
                                   .flags = UCP_MEM_MAP_ALLOCATE};
    ucp_mem_h region;
    CHECK_REFUSED(ucp_mem_map(me.context, &memory, &region));

    server_t server = {0};
    CHECK_REFUSED(listen_on(&server, 0));

    ip_address_t address = host_address(1);
    ucp_ep_params_t client = {.field_mask = UCP_EP_PARAM_FIELD_FLAGS | UCP_EP_PARAM_FIELD_SOCK_ADDR,
                              .flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER,
                              .sockaddr = {&address.any, address_length(&address)}};
    ucp_ep_h ep;
    CHECK_REFUSED(ucp_ep_create(me.worker, &client, &ep));

    connect_all();
    exchange(LARGE);
}

TEST(secrets, gpu_memory_that_would_need_one_is_staged_with_one_error, .on = ON_GPU,
     .given = GIVEN_NOTHING, .logs = true)
{
    leave_mounts();
    require_two_gpu_ranks_of_one_host();
    memory_t memory = memory_new(FROM_PIECES, 2 * PIECE_SIZE);
    start_worker();
    connect_all();
    close_sandbox("/dev/null");
    for (uint64_t seed = 1; seed <= 2; seed++) {
        if (me.rank == 0) {
            memory_fill(&memory, seed);
            AWAIT(post_send(memory.bytes, memory.size, seed));
            CHECK_EQ(occurrences(log_text(), "getrandom"), 1);
        } else {
            AWAIT(post_recv(memory.bytes, memory.size, seed));
            CHECK_MEMORY(&memory, 0, memory.size, seed);
        }
    }
    SHELL("! grep -q weft-cuda /proc/net/unix");
    BARRIER();
    memory_free(&memory);
}
