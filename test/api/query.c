/* Queries, and the print calls in the formats that clients parse. */
#include "harness/harness.h"

#include <weft/weft.h>

#include <dlfcn.h>

#define ALONE .on = ON_DEFAULTS, .ranks = 1

TEST(query, the_version_is_the_headers, ALONE, .given = GIVEN_NOTHING)
{
    unsigned major;
    unsigned minor;
    unsigned release;
    char text[32];
    ucp_get_version(&major, &minor, &release);
    snprintf(text, sizeof(text), "%u.%u.%u", major, minor, release);
    CHECK_EQ(major, UCP_API_MAJOR);
    CHECK_EQ(minor, UCP_API_MINOR);
    CHECK(strcmp(ucp_get_version_string(), text) == 0);
}

TEST(query, a_program_built_for_an_older_version_starts, ALONE, .given = GIVEN_NOTHING)
{
    ucp_params_t params = context_params();
    CHECK_OK(ucp_init_version(1, 13, &params, NULL, &me.context));
}

TEST(query, a_program_built_for_a_later_minor_version_starts_in_silence, ALONE,
     .given = GIVEN_NOTHING, .weft_only = true)
{
    ucp_params_t params = context_params();
    CHECK_OK(ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR + 1, &params, NULL, &me.context));
}

TEST(query, statuses_have_the_words_that_clients_match, ALONE, .given = GIVEN_NOTHING)
{
    CHECK_CONTAINS(ucs_status_string(UCS_ERR_UNREACHABLE), "Destination is unreachable");
    CHECK_CONTAINS(ucs_status_string(UCS_ERR_ENDPOINT_TIMEOUT), "Endpoint timeout");
    CHECK_CONTAINS(ucs_status_string(UCS_ERR_MESSAGE_TRUNCATED), "Message truncated");
}

TEST(query, the_library_and_a_worker_support_threads, ALONE, .threaded = true)
{
    ucp_lib_attr_t library = {.field_mask = UCP_LIB_ATTR_FIELD_MAX_THREAD_LEVEL};
    ucp_worker_attr_t worker = {.field_mask = UCP_WORKER_ATTR_FIELD_THREAD_MODE};
    CHECK_OK(ucp_lib_query(&library));
    CHECK_OK(ucp_worker_query(me.worker, &worker));
    CHECK_EQ(library.max_thread_level, UCS_THREAD_MODE_MULTI);
    CHECK_EQ(worker.thread_mode, UCS_THREAD_MODE_MULTI);
}

TEST(query, a_context_describes_itself, ALONE, .given = GIVEN_NOTHING)
{
    ucp_params_t params = context_params();
    params.field_mask |= UCP_PARAM_FIELD_NAME | UCP_PARAM_FIELD_MT_WORKERS_SHARED;
    params.name = "loom";
    params.mt_workers_shared = 1;
    CHECK_OK(ucp_init(&params, NULL, &me.context));

    ucp_context_attr_t attr = {.field_mask = UCP_ATTR_FIELD_REQUEST_SIZE | UCP_ATTR_FIELD_NAME |
                                             UCP_ATTR_FIELD_THREAD_MODE |
                                             UCP_ATTR_FIELD_MEMORY_TYPES};
    CHECK_OK(ucp_context_query(me.context, &attr));
    CHECK(attr.request_size > 0 && attr.request_size % sizeof(void *) == 0);
    CHECK_EQ(attr.thread_mode, UCS_THREAD_MODE_MULTI);
    CHECK(attr.memory_types & UCS_BIT(UCS_MEMORY_TYPE_HOST));
    CHECK(strcmp(attr.name, "loom") == 0);
}

TEST(query, a_context_offers_gpu_memory_where_there_is_some, .on = ON_GPU, .ranks = 1)
{
    ucp_context_attr_t attr = {.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES};
    CHECK_OK(ucp_context_query(me.context, &attr));
    CHECK(attr.memory_types & UCS_BIT(UCS_MEMORY_TYPE_CUDA));
}

/* Open MPI leaves the other fields, and the other bits of `flags`, uninitialised. */
TEST(query, a_worker_describes_itself_and_ignores_stray_fields, ALONE, .given = GIVEN_WORKER)
{
    ucp_worker_params_t params;
    memset(&params, 0xa5, sizeof(params));
    params.field_mask = UCP_WORKER_PARAM_FIELD_NAME | UCP_WORKER_PARAM_FIELD_FLAGS;
    params.name = "a name longer than the thirty-one characters that are kept";
    replace_worker(&params);

    ucp_worker_attr_t attr = {.field_mask = UCP_WORKER_ATTR_FIELD_NAME |
                                            UCP_WORKER_ATTR_FIELD_THREAD_MODE |
                                            UCP_WORKER_ATTR_FIELD_MAX_INFO_STRING};
    CHECK_OK(ucp_worker_query(me.worker, &attr));
    CHECK_EQ(attr.thread_mode, UCS_THREAD_MODE_SINGLE);
    CHECK_EQ(strlen(attr.name), UCP_ENTITY_NAME_MAX - 1);
    CHECK(strncmp(attr.name, params.name, UCP_ENTITY_NAME_MAX - 1) == 0);
    CHECK(attr.max_debug_string > 0);
}

static uint64_t identity_of(void *address)
{
    ucp_worker_address_attr_t attr = {.field_mask = UCP_WORKER_ADDRESS_ATTR_FIELD_UID};
    CHECK_OK(ucp_worker_address_query(address, &attr));
    return attr.worker_uid;
}

TEST(query, an_address_identifies_its_worker, .on = ON_DEFAULTS)
{
    ucp_address_t *address;
    size_t length;
    CHECK_OK(ucp_worker_get_address(me.worker, &address, &length));
    CHECK_EQ(identity_of(address), identity_of(stage->ranks[me.rank].address));
    CHECK(identity_of(address) != identity_of(stage->ranks[1 - me.rank].address));
    ucp_worker_release_address(me.worker, address);
}

/* MPICH 5 copies a whole slot whatever the length. AddressSanitizer is the sharper judge here. */
TEST(query, an_address_can_be_read_as_4096_bytes, .on = ON_DEFAULTS, .given = GIVEN_WORKER,
     .weft_only = true)
{
    ucp_address_t *address;
    size_t length;
    CHECK_OK(ucp_worker_get_address(me.worker, &address, &length));
    CHECK(length <= ADDRESS_SLOT);
    memcpy(stage->ranks[me.rank].address, address, ADDRESS_SLOT);
    ucp_worker_release_address(me.worker, address);
    BARRIER();
    connect_all();
    ROUND_TRIP(SMALL);
}

TEST(query, an_endpoint_describes_itself, .on = ON_TCP, .given = GIVEN_WORKER, .logs = true)
{
    ucp_ep_params_t params = endpoint_params(stage->ranks[1 - me.rank].address);
    params.field_mask |= UCP_EP_PARAM_FIELD_NAME | UCP_EP_PARAM_FIELD_USER_DATA;
    params.name = "shuttle";
    params.user_data = &params;
    CHECK_OK(ucp_ep_create(me.worker, &params, &me.ep));
    TRANSFER(SMALL, 1);

    ucp_transport_entry_t entries[8];
    ucp_ep_attr_t attr = {.field_mask = UCP_EP_ATTR_FIELD_NAME | UCP_EP_ATTR_FIELD_USER_DATA |
                                        UCP_EP_ATTR_FIELD_TRANSPORTS,
                          .transports = {entries, COUNT_OF(entries), sizeof(entries[0])}};
    CHECK_OK(ucp_ep_query(me.ep, &attr));
    CHECK(!on_weft() || strcmp(attr.name, "shuttle") == 0); /* UCX keeps it in debug builds. */
    CHECK(attr.user_data == &params);
    CHECK(attr.transports.num_entries >= 1 && attr.transports.num_entries < COUNT_OF(entries));
    CHECK(strcmp(entries[0].transport_name, setup.transport) == 0);
    CHECK(strlen(entries[0].device_name) > 0);

    attr.field_mask = UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR;
    CHECK_STATUS(ucp_ep_query(me.ep, &attr), UCS_ERR_NOT_CONNECTED);
}

static double estimate(size_t size)
{
    ucp_ep_evaluate_perf_param_t param = {.field_mask = UCP_EP_PERF_PARAM_FIELD_MESSAGE_SIZE,
                                          .message_size = size};
    ucp_ep_evaluate_perf_attr_t attr = {.field_mask = UCP_EP_PERF_ATTR_FIELD_ESTIMATED_TIME};
    CHECK_OK(ucp_ep_evaluate_perf(me.ep, &param, &attr));
    return attr.estimated_time;
}

TEST(query, larger_messages_are_estimated_to_take_longer, .on = ON_PEERS)
{
    CHECK(estimate(SMALL) > 0);
    CHECK(estimate(LARGE) > estimate(SMALL));
}

/* Reads the context's description as Open MPI does, for a line on "transport/device". */
static bool lists_resource(const char *transport)
{
    FILE *stream = capture();
    ucp_context_print_info(me.context, stream);
    CHECK_EQ(fseek(stream, 0, SEEK_SET), 0);

    bool found = false;
    char line[128];
    char name[64];
    char device[64];
    while (!found && fgets(line, sizeof(line), stream)) {
        found = sscanf(line, "# resource %*d : md %*d dev %*d flags -- %63[^/ \n]/%63s", name,
                       device) == 2 &&
                strcmp(name, transport) == 0;
    }
    fclose(stream);
    return found;
}

TEST(query, a_context_prints_the_resources_that_it_may_use, ALONE, .env = "UCX_TLS=self,tcp")
{
    CHECK(lists_resource("self"));
    CHECK(lists_resource("tcp"));
    CHECK(!lists_resource("posix") && !lists_resource("sm"));
}

TEST(query, a_worker_an_endpoint_and_a_mapping_print_themselves, .on = ON_DEFAULTS,
     .env = "UCX_TLS=tcp")
{
    FILE *stream = capture();
    ucp_worker_print_info(me.worker, stream);
    CHECK_CONTAINS(captured(stream), "# UCP worker");

    ROUND_TRIP(SMALL);
    stream = capture();
    ucp_ep_print_info(me.ep, stream);
    const char *text = captured(stream);
    CHECK_CONTAINS(text, "# UCP endpoint");
    CHECK_CONTAINS(text, "tcp");

    stream = capture();
    ucp_mem_print_info("1m", me.context, stream);
    CHECK_CONTAINS(captured(stream), "# UCP memory allocation");
}

TEST(query, weft_gives_its_version_and_why_a_transport_is_unused, ALONE, .weft_only = true,
     .env = "UCX_TLS=self,sm")
{
    __typeof__(weft_version) *version = dlsym(RTLD_DEFAULT, "weft_version");
    __typeof__(weft_context_print_transports) *print =
        dlsym(RTLD_DEFAULT, "weft_context_print_transports");
    CHECK(version && print);
    CHECK_EQ(occurrences(version(), "."), 2);

    FILE *stream = capture();
    print(me.context, stream);
    const char *text = captured(stream);
    CHECK_CONTAINS(text, "tcp");
    CHECK_CONTAINS(text, "UCX_TLS");
}
