/* What the ranks do while calls fail. Rank 0 sends, and rank 1 receives. */
#include "rank.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define COUNT_OF(array) (sizeof(array) / sizeof(*(array)))

typedef struct {
    size_t length;
    layout_t layout;
} shape_t;

static const ucp_request_param_t plain;

static ucp_request_param_t *typed(const payload_t *payload, unsigned flags)
{
    static ucp_request_param_t param;
    param =
        (ucp_request_param_t){.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_FLAGS,
                              .datatype = payload->datatype,
                              .flags = flags};
    return &param;
}

/* A message's tag, and its position in the pattern. An earlier attempt's may still be about. */
static uint64_t tag_of(size_t message)
{
    return (uint64_t)attempt << 32 | (uint64_t)board->ranks[rank].meetings << 16 | message;
}

static payload_t *shaped(shape_t shape, bool on_gpu, uint64_t position)
{
    payload_t *payload = new_buffer(shape.length, shape.layout, on_gpu);
    if (rank == 0)
        payload_fill(payload, position);
    return payload;
}

static ucp_ep_params_t by_address(void)
{
    return (ucp_ep_params_t){.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                             .address = (ucp_address_t *)board->ranks[!rank].address};
}

static bool create_endpoint(ucp_ep_params_t params)
{
    params = with_handler(params);
    return expect_ok(ucp_ep_create(worker, &params, &ep));
}

static bool connect_by_address(void)
{
    return create_endpoint(by_address());
}

/* Tagged messages. */

static uint64_t last_tag;

static bool last_has_arrived(void)
{
    ucp_tag_recv_info_t info;
    return ucp_tag_probe_nb(worker, last_tag, ~0ULL, 0, &info);
}

/* The receives are posted last first, so that the matcher has to search. */
static bool exchange(const shape_t *shapes, size_t shape_count, size_t count, bool expected,
                     bool on_gpu)
{
    payload_t *payloads[64];
    uint64_t first = tag_of(0);
    for (size_t i = 0; i < count; i++)
        payloads[i] = shaped(shapes[i % shape_count], on_gpu, first + i);
    last_tag = first + count - 1;
    if (rank == 1 && !expected && (!MEET() || !WAIT_FOR(last_has_arrived)))
        return false;
    for (size_t i = count; rank == 1 && i--;)
        started(ucp_tag_recv_nbx(worker, payloads[i]->buffer, payloads[i]->count, first + i, ~0ULL,
                                 typed(payloads[i], 0)));
    if ((rank == 0 || expected) && !MEET())
        return false;
    for (size_t i = 0; rank == 0 && i < count; i++)
        started(ucp_tag_send_nbx(ep, payloads[i]->buffer, payloads[i]->count, first + i,
                                 typed(payloads[i], 0)));
    if (!FINISH())
        return false;
    for (size_t i = 0; i < count; i++)
        CHECK(payload_holds(payloads[i], payloads[i]->length, first + i));
    return true;
}

/* Together they fill the ring, and spend the first credit. */
static bool eager(void)
{
    static const shape_t shapes[] = {
        {8, CONTIGUOUS}, {20 * KIB, CONTIGUOUS}, {12 * KIB, SCATTERED}, {3000, GENERIC}};
    return connect_by_address() && exchange(shapes, COUNT_OF(shapes), 24, false, board->gpu) &&
           exchange(shapes, COUNT_OF(shapes), 24, true, board->gpu);
}

static const shape_t long_shapes[] = {
    {300 * KIB, CONTIGUOUS}, {600 * KIB, CONTIGUOUS}, {270 * KIB, SCATTERED}, {270 * KIB, GENERIC}};

static bool rendezvous(void)
{
    return connect_by_address() && exchange(long_shapes, 4, 4, true, board->gpu) &&
           exchange(long_shapes, 1, 1, false, board->gpu);
}

static bool host_and_gpu(void)
{
    return connect_by_address() && exchange(long_shapes, 2, 2, true, board->gpu && rank == 0) &&
           exchange(long_shapes, 2, 2, true, board->gpu && rank == 1);
}

/* The receiver fetches a small message that had no credit, before it is asked for. */
static bool without_credit(void)
{
    static const shape_t shape = {30 * KIB, CONTIGUOUS};
    if (!connect_by_address())
        return false;
    uint64_t first = tag_of(0);
    payload_t *payload = shaped(shape, board->gpu, first);
    for (size_t i = 0; rank == 0 && i < 6; i++)
        started(ucp_tag_send_nbx(ep, payload->buffer, payload->count, first, &plain));
    if (!FINISH() || !MEET())
        return false;
    for (size_t i = 0; rank == 1 && i < 6; i++) {
        started(ucp_tag_recv_nbx(worker, payload->buffer, payload->count, first, ~0ULL, &plain));
        if (!FINISH())
            return false;
        CHECK(payload_holds(payload, payload->length, first));
    }
    return true;
}

/* Over TCP the first messages have stripe lanes opened, which the last then take. */
static bool stripes(void)
{
    static const shape_t shapes[] = {{3072 * KIB, CONTIGUOUS}, {600 * KIB, SCATTERED}};
    return connect_by_address() && exchange(shapes, 1, 3, true, false) &&
           exchange(shapes, 2, 2, true, board->gpu);
}

/* Connecting to no address resets both ends. */
static void reset_tcp_connections(void)
{
    for (int fd = STDERR_FILENO + 1; fd < 64; fd++) {
        struct sockaddr_storage far = {0};
        if (!getpeername(fd, (void *)&far, &(socklen_t){sizeof(far)}) && far.ss_family != AF_UNIX)
            CHECK(
                !connect(fd, &(struct sockaddr){.sa_family = AF_UNSPEC}, sizeof(struct sockaddr)));
    }
}

static bool healing(void)
{
    if (!connect_by_address() || !exchange(long_shapes, 1, 1, true, false) || !MEET())
        return false;
    if (rank == 0 && attempt == 1)
        reset_tcp_connections();
    return exchange(long_shapes, 2, 2, true, false);
}

/* Active messages. */

static const shape_t active_shapes[] = {
    {100, CONTIGUOUS}, {40 * KIB, CONTIGUOUS}, {3000, SCATTERED}, {300 * KIB, CONTIGUOUS}};
static payload_t *active_payloads[COUNT_OF(active_shapes)];
static size_t handled;
static int listening_attempt;

static ucs_status_t handle(void *unused, const void *header, size_t header_length, void *data,
                           size_t length, const ucp_am_recv_param_t *param)
{
    uint64_t tag;
    memcpy(&tag, header, sizeof(tag));
    if ((int)(tag >> 32) != listening_attempt)
        return UCS_OK;
    payload_t *payload = active_payloads[tag & 0xffff];
    ucs_status_ptr_t request =
        ucp_am_recv_data_nbx(worker, data, payload->buffer, payload->count, typed(payload, 0));
    started(request);
    handled++;
    return UCS_PTR_IS_ERR(request) ? UCS_OK : UCS_INPROGRESS;
}

static bool all_handled(void)
{
    return rank == 0 || handled == COUNT_OF(active_shapes);
}

static bool active_messages(void)
{
    ucp_am_handler_param_t param = {.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID |
                                                  UCP_AM_HANDLER_PARAM_FIELD_CB |
                                                  UCP_AM_HANDLER_PARAM_FIELD_FLAGS,
                                    .cb = handle,
                                    .flags = UCP_AM_FLAG_PERSISTENT_DATA};
    PERSIST(ucp_worker_set_am_recv_handler(worker, &param));
    static uint64_t headers[COUNT_OF(active_shapes)][32];
    for (size_t i = 0; i < COUNT_OF(active_shapes); i++)
        active_payloads[i] = shaped(active_shapes[i], board->gpu, headers[i][0] = tag_of(i));
    handled = 0;
    listening_attempt = attempt;
    bool good = connect_by_address() && MEET();
    for (size_t i = 0; good && rank == 0 && i < COUNT_OF(active_shapes); i++)
        started(ucp_am_send_nbx(ep, 0, headers[i], sizeof(headers[i]), active_payloads[i]->buffer,
                                active_payloads[i]->count,
                                typed(active_payloads[i], UCP_AM_SEND_FLAG_REPLY)));
    good = good && WAIT_FOR(all_handled) && FINISH();
    listening_attempt = 0;
    for (size_t i = 0; good && i < COUNT_OF(active_shapes); i++)
        CHECK(payload_holds(active_payloads[i], active_payloads[i]->length, headers[i][0]));
    return good;
}

/* Streams, between endpoints that a listener has paired. */

static void answer(ucp_conn_request_h request, void *unused)
{
    create_endpoint(
        (ucp_ep_params_t){.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST, .conn_request = request});
}

static bool has_endpoint(void)
{
    return ep;
}

static bool connect_by_listener(void)
{
    struct sockaddr_in *address = &board->ranks[1].listener;
    if (rank == 0)
        return MEET() && create_endpoint((ucp_ep_params_t){
                             .field_mask = UCP_EP_PARAM_FIELD_FLAGS | UCP_EP_PARAM_FIELD_SOCK_ADDR,
                             .flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER,
                             .sockaddr = {(void *)address, sizeof(*address)}});
    *address = (struct sockaddr_in){.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    ucp_listener_params_t params = {.field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR |
                                                  UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
                                    .sockaddr = {(void *)address, sizeof(*address)},
                                    .conn_handler = {answer, NULL}};
    ucp_listener_h listener;
    PERSIST(ucp_listener_create(worker, &params, &listener));
    ucp_listener_attr_t attr = {.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR};
    CHECK_OK(ucp_listener_query(listener, &attr));
    memcpy(address, &attr.sockaddr, sizeof(*address));
    bool good = MEET() && WAIT_FOR(has_endpoint);
    if (good)
        started(ucp_ep_flush_nbx(ep, &plain));
    good = good && FINISH();
    ucp_listener_destroy(listener);
    return good;
}

/* The first half has arrived before it is asked for. */
static bool streams(void)
{
    static const shape_t shapes[] = {
        {100, CONTIGUOUS}, {20 * KIB, SCATTERED}, {600 * KIB, CONTIGUOUS}, {100 * KIB, GENERIC}};
    if (!connect_by_listener())
        return false;
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        payload_t *payload = shaped(shapes[i], board->gpu, i);
        size_t length;
        if (rank == 0)
            started(ucp_stream_send_nbx(ep, payload->buffer, payload->count, typed(payload, 0)));
        if (i < COUNT_OF(shapes) / 2 && !(FINISH() && MEET()))
            return false;
        if (rank == 1)
            started(ucp_stream_recv_nbx(ep, payload->buffer, payload->count, &length,
                                        typed(payload, UCP_STREAM_RECV_FLAG_WAITALL)));
        if (!FINISH())
            return false;
        CHECK(payload_holds(payload, payload->length, i));
    }
    return true;
}

/* Endpoints from addresses pair up in order, and a creation that fails must not count. Once a link
 * has failed, the two sides may have counted differently, so later attempts only use tags. */
static bool pairing(void)
{
    if (attempt > 1)
        return rendezvous();
    /* The first to a peer lies dormant, and takes no number until the second is made. */
    ucp_ep_params_t params = by_address();
    ucp_ep_h dormant;
    PERSIST(ucp_ep_create(worker, &params, &dormant));
    params = with_handler(params);
    PERSIST(ucp_ep_create(worker, &params, &ep));
    payload_t *payload = shaped((shape_t){8, CONTIGUOUS}, false, 0);
    size_t length;
    started(rank == 0 ? ucp_stream_send_nbx(ep, payload->buffer, payload->count, &plain)
                      : ucp_stream_recv_nbx(ep, payload->buffer, payload->count, &length,
                                            typed(payload, UCP_STREAM_RECV_FLAG_WAITALL)));
    if (!FINISH())
        return false;
    CHECK(payload_holds(payload, payload->length, 0));
    return true;
}

/* Remote memory. */

static bool access_region(ucp_rkey_h key, uint64_t region)
{
    static const shape_t shapes[] = {
        {100, CONTIGUOUS}, {100 * KIB, CONTIGUOUS}, {70 * KIB, SCATTERED}};
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        payload_t *put = shaped(shapes[i], board->gpu, tag_of(i));
        payload_t *got = new_buffer(put->length, shapes[i].layout, board->gpu);
        started(ucp_put_nbx(ep, put->buffer, put->count, region, key, typed(put, 0)));
        expect_ok(ucp_worker_fence(worker));
        started(ucp_get_nbx(ep, got->buffer, got->count, region, key, typed(got, 0)));
        started(ucp_worker_flush_nbx(worker, &plain));
        if (!FINISH())
            return false;
        CHECK(payload_holds(got, got->length, tag_of(i)));
    }
    static uint64_t one = 1, before[2];
    for (size_t i = 0; i < COUNT_OF(before); i++) {
        ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE |
                                                     UCP_OP_ATTR_FIELD_REPLY_BUFFER,
                                     .datatype = ucp_dt_make_contig(sizeof(one)),
                                     .reply_buffer = &before[i]};
        started(ucp_atomic_op_nbx(ep, UCP_ATOMIC_OP_ADD, &one, 1, region, key, &param));
        if (!FINISH())
            return false;
    }
    CHECK_EQ(before[1], before[0] + 1);
    return true;
}

/* The region is left to ucp_cleanup(), as accesses of a failed attempt may be on their way. */
static void offer_region(bool allocated)
{
    static char own[100 * KIB] __attribute__((aligned(8)));
    ucp_mem_map_params_t params = {
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                      UCP_MEM_MAP_PARAM_FIELD_FLAGS | UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
        .address = allocated ? NULL : own,
        .length = sizeof(own),
        .flags = allocated ? UCP_MEM_MAP_ALLOCATE : 0,
        .memory_type = allocated && board->gpu ? UCS_MEMORY_TYPE_CUDA : UCS_MEMORY_TYPE_HOST};
    ucp_mem_h memory;
    PERSIST(ucp_mem_map(context, &params, &memory));
    ucp_mem_attr_t attr = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};
    CHECK_OK(ucp_mem_query(memory, &attr));
    board->ranks[1].region = (uintptr_t)attr.address;
    void *key;
    size_t length;
    PERSIST(ucp_rkey_pack(context, memory, &key, &length));
    CHECK(length <= sizeof(board->ranks[1].key));
    memcpy(board->ranks[1].key, key, length);
    ucp_rkey_buffer_release(key);
}

static bool remote_memory(void)
{
    bool good = connect_by_address();
    for (int allocated = 0; good && allocated < 2; allocated++) {
        if (rank == 1)
            offer_region(allocated);
        if ((good = MEET()) && rank == 0) {
            ucp_rkey_h key;
            PERSIST(ucp_ep_rkey_unpack(ep, board->ranks[1].key, &key));
            good = access_region(key, board->ranks[1].region);
            ucp_rkey_destroy(key);
        }
        good = good && MEET();
    }
    return good;
}

/* A file that could not be read must not pass for an empty one. */
static bool settings_file(void)
{
    static const char line[] = "WEFT_CONNECT_TIMEOUT=17s\n";
    char path[32], printed[16 * KIB] = "";
    int file = memfd_create("settings", 0);
    CHECK(write(file, line, strlen(line)) == (ssize_t)strlen(line));
    snprintf(path, sizeof(path), "/proc/self/fd/%d", file);
    ucp_config_t *config;
    PERSIST(ucp_config_read(NULL, path, &config));
    FILE *stream = fmemopen(printed, sizeof(printed) - 1, "w");
    ucp_config_print(config, stream, NULL, UCS_CONFIG_PRINT_CONFIG);
    fclose(stream);
    CHECK(strstr(printed, line));
    ucp_config_release(config);
    close(file);
    return true;
}

/* A site is failed in the first scenario that has it, so those that need most to be right lead. */
const scenario_t scenarios[] = {
    {.name = "pairing", .run = pairing},
    {.name = "rendezvous", .run = rendezvous},
    {.name = "eager", .run = eager},
    {.name = "credit", .run = without_credit},
    {.name = "active", .run = active_messages},
    {.name = "streams", .run = streams},
    {.name = "memory", .run = remote_memory},
    {.name = "mixed", .run = host_and_gpu},
    {.name = "stripes", .run = stripes},
    {.name = "healing", .run = healing, .logs = true},
    {.name = "settings", .run = settings_file},
    {0},
};
