/* Exported handles. Rank 0 owns the memory and stays outside the library; rank 1 imports it, and
 * talks to rank 2. The importer keeps a page trap at the exporter's addresses. */
#include "harness/harness.h"

#include <string.h>
#include <sys/mman.h>

#define THREE .ranks = 3, .weft_only = true
#define SIZE  (3 * MIB)

#define WITH_MEMH(handle, ...)                                                                     \
    PARAM(.memh = (handle), .op_attr_mask = UCP_OP_ATTR_FIELD_MEMH __VA_ARGS__)

enum {
    EXPORTER,
    IMPORTER, /* the harness's TARGET */
    PEER
};

enum {
    AM_ID = 5,
    ANY_ACCESS = UCP_MEM_MAP_PROT_LOCAL_READ | UCP_MEM_MAP_PROT_LOCAL_WRITE |
                 UCP_MEM_MAP_PROT_REMOTE_READ | UCP_MEM_MAP_PROT_REMOTE_WRITE
};

typedef struct {
    char bytes[256];
} handle_t;

typedef struct {
    char *address; /* the exporter's */
    ucp_mem_h memh;
    handle_t handle;
} loan_t;

static ucs_status_t try_export(ucp_mem_h memh, handle_t *handle)
{
    ucp_memh_pack_params_t params = {UCP_MEMH_PACK_PARAM_FIELD_FLAGS, UCP_MEMH_PACK_FLAG_EXPORT};
    void *packed;
    size_t size;
    if (setup.emulated)
        skip("the emulator has no robust mutexes");
    ucs_status_t status = ucp_memh_pack(memh, &params, &packed, &size);
    if (status == UCS_OK) {
        CHECK(size <= sizeof(*handle));
        memcpy(handle, packed, size);
        ucp_memh_buffer_release(packed, NULL);
    }
    return status;
}

static ucs_status_t try_import(const void *handle, ucp_mem_h *memh)
{
    ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_EXPORTED_MEMH_BUFFER,
                                   .exported_memh_buffer = handle};
    return ucp_mem_map(me.context, &params, memh);
}

/* Any touch of the trap kills the rank. The exporter has the same addresses set aside. */
static char *lay_trap(void)
{
    for (int attempt = 0; attempt < 100; attempt++) {
        char *trap = mmap(NULL, SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), *own = trap;
        CHECK(trap != MAP_FAILED);
        BROADCAST(IMPORTER, trap);
        bool laid =
            trap == own || mmap(trap, SIZE, PROT_NONE,
                                MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == trap;
        BROADCAST(EXPORTER, laid);
        if (laid)
            return trap;
    }
    FAIL("the exporter and the importer have no free addresses in common");
}

/* The memory holds the pattern of seed 0. */
static loan_t offer(region_kind_t kind, unsigned protection)
{
    loan_t loan = {.address = lay_trap()};
    if (me.rank == EXPORTER) {
        ucp_mem_map_params_t params = {
            .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                          UCP_MEM_MAP_PARAM_FIELD_FLAGS | UCP_MEM_MAP_PARAM_FIELD_PROT,
            .address = loan.address,
            .length = SIZE,
            .flags = kind == REGION_ALLOCATED ? UCP_MEM_MAP_ALLOCATE | UCP_MEM_MAP_FIXED : 0,
            .prot = protection};
        CHECK(!mprotect(loan.address, SIZE, PROT_READ | PROT_WRITE));
        CHECK_OK(ucp_mem_map(me.context, &params, &loan.memh));
        buffer_fill(loan.address, SIZE, 0);
        CHECK_OK(try_export(loan.memh, &loan.handle));
    }
    BROADCAST(EXPORTER, loan.handle);
    return loan;
}

static loan_t lend(region_kind_t kind, unsigned protection)
{
    loan_t loan = offer(kind, protection);
    if (me.rank == IMPORTER)
        CHECK_OK(try_import(&loan.handle, &loan.memh));
    BARRIER();
    return loan;
}

/* Where cross-memory attach is denied, only allocated memory can be imported. */
static void for_each_kind(void (*steps)(loan_t *loan))
{
    for (region_kind_t kind = setup.denies_cma; kind <= REGION_ALLOCATED; kind++) {
        loan_t loan = lend(kind, ANY_ACCESS);
        steps(&loan);
        BARRIER();
        if (loan.memh)
            CHECK_OK(ucp_mem_unmap(me.context, loan.memh));
    }
}

static void end_step(void)
{
    me.rank == EXPORTER ? IDLE_BARRIER() : BARRIER();
}

/* Operations with the imported handle as their `memh` */

typedef enum {
    TAG,
    STREAM,
    ACTIVE_MESSAGE,
    WAYS
} way_t;

static void *offered_data;

static ucs_status_t keep_offer(void *arg, const void *header, size_t header_length, void *data,
                               size_t length, const ucp_am_recv_param_t *param)
{
    offered_data = data;
    return UCS_INPROGRESS;
}

static void *send_by(way_t way, int to, const void *buffer, size_t count,
                     ucp_request_param_t *param)
{
    if (way == TAG)
        return ucp_tag_send_nbx(endpoint_to(to), buffer, count, 1, param);
    if (way == STREAM)
        return ucp_stream_send_nbx(endpoint_to(to), buffer, count, param);
    return ucp_am_send_nbx(endpoint_to(to), AM_ID, NULL, 0, buffer, count, param);
}

static void *receive_by(way_t way, int from, void *buffer, size_t count, ucp_request_param_t *param)
{
    static size_t length;
    if (way == TAG)
        return ucp_tag_recv_nbx(me.worker, buffer, count, 1, EXACT_TAG, param);
    if (way == STREAM) {
        param->op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
        param->flags = UCP_STREAM_RECV_FLAG_WAITALL;
        return ucp_stream_recv_nbx(endpoint_to(from), buffer, count, &length, param);
    }
    PROGRESS_UNTIL(offered_data);
    void *data = offered_data;
    offered_data = NULL;
    return ucp_am_recv_data_nbx(me.worker, data, buffer, count, param);
}

static void send_and_receive(loan_t *loan)
{
    static const size_t sizes[] = {8, 20 * KIB, SIZE - 1};
    set_am_handler(AM_ID, keep_offer, NULL, UCP_AM_FLAG_PERSISTENT_DATA);
    BARRIER();
    for (size_t i = 0; i < WAYS * COUNT_OF(sizes); i++) {
        way_t way = i % WAYS;
        size_t size = sizes[i / WAYS];
        char *far = loan->address + 1;
        if (me.rank == EXPORTER)
            buffer_fill(far, size, i);
        BARRIER();
        if (me.rank == IMPORTER) {
            AWAIT(send_by(way, PEER, far, size, WITH_MEMH(loan->memh)));
            AWAIT(receive_by(way, PEER, far, size, WITH_MEMH(loan->memh)));
        } else if (me.rank == PEER) {
            char *buffer = buffer_blank(size);
            AWAIT(receive_by(way, IMPORTER, buffer, size, PLAIN));
            CHECK_PATTERN(buffer, size, i);
            buffer_fill(buffer, size, i + 100);
            AWAIT(send_by(way, IMPORTER, buffer, size, PLAIN));
            buffer_free(buffer);
        }
        end_step();
        if (me.rank == EXPORTER)
            CHECK_PATTERN(far, size, i + 100);
    }
}

TEST(exported, messages_go_from_and_to_the_exporters_memory, .on = ON_PEERS, THREE)
{
    for_each_kind(send_and_receive);
}

static void gather_and_scatter(loan_t *loan)
{
    ucp_dt_iov_t halves[] = {{loan->address + MIB, MIB}, {NULL, 0}, {loan->address, MIB}};
    ucp_request_param_t *as_iov =
        WITH_MEMH(loan->memh, | UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_MEMORY_TYPE,
                  .datatype = ucp_dt_make_iov(), .memory_type = UCS_MEMORY_TYPE_HOST);
    if (me.rank == IMPORTER) {
        AWAIT(send_by(TAG, PEER, halves, COUNT_OF(halves), as_iov));
        AWAIT(receive_by(TAG, PEER, halves, COUNT_OF(halves), as_iov));
    } else if (me.rank == PEER) {
        char *buffer = buffer_blank(2 * MIB);
        AWAIT(receive_by(TAG, IMPORTER, buffer, 2 * MIB, PLAIN));
        CHECK_PATTERN(buffer, MIB, MIB);
        CHECK_PATTERN(buffer + MIB, MIB, 0);
        AWAIT(send_by(TAG, IMPORTER, buffer_filled(2 * MIB, 7), 2 * MIB, PLAIN));
    }
    end_step();
    if (me.rank == EXPORTER) {
        CHECK_PATTERN(loan->address + MIB, MIB, 7);
        CHECK_PATTERN(loan->address, MIB, 7 + MIB);
    }
}

TEST(exported, so_do_the_entries_of_an_iov, .on = ON_PEERS, THREE)
{
    for_each_kind(gather_and_scatter);
}

static ucp_rkey_h key_to(int owner, ucp_mem_h memh_at_owner)
{
    char key[1024] = {0};
    if (me.rank == owner) {
        void *packed;
        size_t size;
        CHECK_OK(ucp_rkey_pack(me.context, memh_at_owner, &packed, &size));
        memcpy(key, packed, size);
        ucp_rkey_buffer_release(packed);
    }
    BROADCAST(owner, key);
    ucp_rkey_h rkey = NULL;
    if (me.rank != owner && me.rank != EXPORTER)
        CHECK_OK(ucp_ep_rkey_unpack(endpoint_to(owner), key, &rkey));
    return rkey;
}

static void *put_as_list(const loan_t *loan, size_t size, uint64_t address, ucp_rkey_h rkey)
{
    static void *buffer;
    static size_t length;
    static uint64_t far;
    static ucp_rkey_h key;
    buffer = loan->address, length = size, far = address, key = rkey;
    ucp_dt_local_sgl_t local = {UCP_DT_LOCAL_SGL_FIELD_BUFFERS | UCP_DT_LOCAL_SGL_FIELD_LENGTHS |
                                    UCP_DT_LOCAL_SGL_FIELD_MEMHS,
                                .buffers = &buffer, .lengths = &length, .memhs = &loan->memh};
    ucp_dt_remote_sgl_t remote = {UCP_DT_REMOTE_SGL_FIELD_REMOTE_ADDRS |
                                      UCP_DT_REMOTE_SGL_FIELD_RKEYS,
                                  .remote_addrs = &far, .rkeys = &key};
    return ucp_put_nbx(endpoint_to(PEER), &local, 1, UCP_REMOTE_ADDR_INVALID, UCP_RKEY_INVALID,
                       PARAM(.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REMOTE |
                                             UCP_OP_ATTR_FIELD_REMOTE_DATATYPE,
                             .datatype = ucp_dt_make_sgl(), .remote_datatype = ucp_dt_make_sgl(),
                             .remote = &remote));
}

/* The first half goes to the peer's window in three puts, and comes back as the second. */
static void put_and_get(loan_t *loan)
{
    const size_t half = SIZE / 2;
    for (unsigned allocated = 0; allocated < 2; allocated++) {
        ucp_mem_h window = NULL;
        char *address = NULL, *far = loan->address;
        if (me.rank == PEER) {
            window = map_memory(allocated ? NULL : buffer_blank(half), half,
                                allocated ? UCP_MEM_MAP_ALLOCATE : 0);
            address = mapped_address(window);
        } else if (me.rank == EXPORTER) {
            buffer_clear(far + half, half);
        }
        BROADCAST(PEER, address);
        ucp_rkey_h rkey = key_to(PEER, window);
        if (me.rank == IMPORTER) {
            ucp_ep_h ep = endpoint_to(PEER);
            uint64_t at = (uintptr_t)address;
            ucp_request_param_t *param = WITH_MEMH(loan->memh);
            AWAIT(put_as_list(loan, KIB, at, rkey));
            AWAIT(ucp_put_nbx(ep, far + KIB, 8, at + KIB, rkey, param));
            AWAIT(ucp_put_nbx(ep, far + KIB + 8, half - KIB - 8, at + KIB + 8, rkey, param));
            AWAIT(ucp_ep_flush_nbx(ep, PLAIN));
            AWAIT(ucp_get_nbx(ep, far + half, 8, at, rkey, param));
            AWAIT(ucp_get_nbx(ep, far + half + 8, half - 8, at + 8, rkey, param));
            ucp_rkey_destroy(rkey);
        }
        end_step();
        if (me.rank == EXPORTER)
            CHECK_PATTERN(far + half, half, 0);
        if (window)
            CHECK_OK(ucp_mem_unmap(me.context, window));
    }
}

TEST(exported, so_do_puts_and_gets, .on = ON_PEERS, THREE)
{
    for_each_kind(put_and_get);
}

/* Keys that the importer packs, as UCC's offloaded collectives do */

static void access_through_importer(loan_t *loan)
{
    ucp_rkey_h rkey = key_to(IMPORTER, loan->memh);
    uint64_t address = (uintptr_t)loan->address;
    if (me.rank == PEER) {
        ucp_ep_h ep = endpoint_to(IMPORTER);
        char *buffer = buffer_blank(SIZE);
        void *pointer;
        CHECK_STATUS(ucp_rkey_ptr(rkey, address, &pointer), UCS_ERR_UNREACHABLE);
        AWAIT(ucp_get_nbx(ep, buffer, 8, address, rkey, PLAIN));
        AWAIT(ucp_get_nbx(ep, buffer + 8, SIZE - 8, address + 8, rkey, PLAIN));
        CHECK_PATTERN(buffer, SIZE, 0);
        buffer_fill(buffer, SIZE, 9);
        AWAIT(ucp_put_nbx(ep, buffer, 8, address, rkey, PLAIN));
        AWAIT(ucp_put_nbx(ep, buffer + 8, SIZE - 8, address + 8, rkey, PLAIN));
        AWAIT(ucp_ep_flush_nbx(ep, PLAIN));
        ucp_rkey_destroy(rkey);
    }
    end_step();
    if (me.rank == EXPORTER)
        CHECK_PATTERN(loan->address, SIZE, 9);
}

TEST(exported, the_importers_key_leads_to_the_exporters_memory, .on = ON_PEERS, THREE)
{
    for_each_kind(access_through_importer);
}

static void *fetch_and_add(const loan_t *loan, ucp_rkey_h rkey, uint64_t *old)
{
    static const uint64_t addend = 5;
    return ucp_atomic_op_nbx(
        endpoint_to(IMPORTER), UCP_ATOMIC_OP_ADD, &addend, 1, (uintptr_t)loan->address, rkey,
        PARAM(.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER,
              .datatype = ucp_dt_make_contig(8), .reply_buffer = old));
}

TEST(exported, an_atomic_needs_memory_that_the_importer_can_map, .on = ON_SM, THREE, .logs = true)
{
    for (region_kind_t kind = setup.denies_cma; kind <= REGION_ALLOCATED; kind++) {
        loan_t loan = lend(kind, ANY_ACCESS);
        bool works = kind == REGION_ALLOCATED;
        uint64_t old = 0;
        if (me.rank == EXPORTER)
            *(uint64_t *)loan.address = 10;
        ucp_rkey_h rkey = key_to(IMPORTER, loan.memh);
        if (me.rank == PEER) {
            CHECK_STATUS(finish(fetch_and_add(&loan, rkey, &old)),
                         works ? UCS_OK : UCS_ERR_UNSUPPORTED);
            CHECK_EQ(old, works ? 10 : 0);
            ucp_rkey_destroy(rkey);
        }
        end_step();
        if (me.rank == EXPORTER)
            CHECK_EQ(*(uint64_t *)loan.address, works ? 15 : 10);
        if (me.rank == IMPORTER && !works)
            CHECK_LOGGED("an atomic needs");
    }
}

/* The ends of a loan */

static void check_that_nothing_succeeds(loan_t *loan, ucp_rkey_h rkey, void *posted,
                                        const char *cause)
{
    if (me.rank == IMPORTER) {
        CHECK_STATUS(finish(posted), UCS_ERR_INVALID_ADDR);
        CHECK_STATUS(finish(send_by(TAG, PEER, loan->address, 8, WITH_MEMH(loan->memh))),
                     UCS_ERR_INVALID_ADDR);
        CHECK_LOGGED(cause);
        CHECK_STATUS(try_import(&loan->handle, &(ucp_mem_h){0}), UCS_ERR_UNREACHABLE);
        CHECK_LOGGED("must still be mapped");
    } else if (me.rank == PEER) {
        ucp_ep_h ep = endpoint_to(IMPORTER);
        char *buffer = buffer_blank(SIZE);
        uint64_t address = (uintptr_t)loan->address;
        AWAIT(send_by(TAG, IMPORTER, buffer, 8, PLAIN));
        CHECK_STATUS(finish(ucp_get_nbx(ep, buffer, 8, address, rkey, PLAIN)),
                     UCS_ERR_INVALID_ADDR);
        CHECK(finish(ucp_get_nbx(ep, buffer, SIZE, address, rkey, PLAIN)) != UCS_OK);
        CHECK_BLANK(buffer, SIZE);
        finish(ucp_ep_flush_nbx(ep, PLAIN));
        forget(ucp_put_nbx(ep, buffer, 8, address, rkey, PLAIN));
        CHECK_STATUS(finish(ucp_ep_flush_nbx(ep, PLAIN)), UCS_ERR_INVALID_ADDR);
        CHECK(!has_arrived(1));
        ucp_rkey_destroy(rkey);
    }
}

static void *post_at_importer(const loan_t *loan)
{
    return me.rank == IMPORTER ? receive_by(TAG, PEER, loan->address, 8, WITH_MEMH(loan->memh))
                               : NULL;
}

static void unmap_first(loan_t *loan)
{
    ucp_rkey_h rkey = key_to(IMPORTER, loan->memh);
    void *posted = post_at_importer(loan);
    BARRIER();
    if (me.rank == EXPORTER) {
        CHECK_OK(ucp_mem_unmap(me.context, loan->memh));
        loan->memh = NULL;
    }
    BARRIER();
    check_that_nothing_succeeds(loan, rkey, posted, "its owner has unmapped it");
}

TEST(exported, all_fails_once_the_exporter_has_unmapped, .on = ON_PEERS, THREE, .logs = true)
{
    for_each_kind(unmap_first);
}

static void unmap_under_a_send(loan_t *loan)
{
    void *send = NULL;
    if (me.rank == IMPORTER)
        send = send_by(TAG, PEER, loan->address, SIZE, WITH_MEMH(loan->memh));
    else if (me.rank == PEER)
        AWAIT_ARRIVAL(1);
    BARRIER();
    if (me.rank == EXPORTER) {
        CHECK_OK(ucp_mem_unmap(me.context, loan->memh));
        loan->memh = NULL;
    }
    BARRIER();
    if (me.rank == IMPORTER)
        CHECK_STATUS(finish(send), UCS_ERR_INVALID_ADDR);
    else if (me.rank == PEER)
        CHECK(finish(receive_by(TAG, IMPORTER, buffer_blank(SIZE), SIZE, PLAIN)) != UCS_OK);
}

TEST(exported, a_message_on_its_way_then_fails_at_both_ends, .on = ON_PEERS, THREE, .logs = true)
{
    for_each_kind(unmap_under_a_send);
}

static void die_first(region_kind_t kind)
{
    loan_t loan = lend(kind, ANY_ACCESS);
    ucp_rkey_h rkey = key_to(IMPORTER, loan.memh);
    void *posted = post_at_importer(&loan);
    BARRIER();
    if (me.rank == EXPORTER)
        die();
    PROGRESS_UNTIL(is_gone(EXPORTER));
    check_that_nothing_succeeds(&loan, rkey, posted, "its owner has ended");
    BARRIER();
}

TEST(exported, all_fails_once_the_exporter_has_died, .on = ON_PEERS, THREE, .logs = true,
     .handles_errors = true)
{
    die_first(setup_is("sm") ? REGION_ALLOCATED : REGION_MAPPED);
}

TEST(exported, nothing_is_written_after_the_unmapping_has_returned, .on = ON_DEFAULTS,
     .weft_only = true, .logs = true)
{
    ucp_ep_h self = new_endpoint(me.rank);
    char *source = buffer_filled(SIZE, 1);
    ucp_mem_h own = map_memory(source, SIZE, 0);
    void *key;
    ucp_rkey_h rkey;
    CHECK_OK(ucp_rkey_pack(me.context, own, &key, &(size_t){0}));
    CHECK_OK(ucp_ep_rkey_unpack(self, key, &rkey));
    for (int round = 0; round < 20; round++) {
        loan_t loan = lend(REGION_MAPPED, ANY_ACCESS);
        if (me.rank == IMPORTER) {
            ucs_status_t status;
            do
                status = finish(ucp_get_nbx(self, loan.address, SIZE, (uintptr_t)source, rkey,
                                            WITH_MEMH(loan.memh)));
            while (status == UCS_OK);
            CHECK_STATUS(status, UCS_ERR_INVALID_ADDR);
            CHECK_OK(ucp_mem_unmap(me.context, loan.memh));
        } else {
            PROGRESS_UNTIL(!memcmp(loan.address, source, 64));
            CHECK_OK(ucp_mem_unmap(me.context, loan.memh));
            for (size_t end = SIZE; end; end -= 4 * KIB) /* against the direction of the copy */
                buffer_clear(loan.address + end - 4 * KIB, 4 * KIB);
        }
        BARRIER();
        if (me.rank == EXPORTER)
            CHECK_BLANK(loan.address, SIZE);
        munmap(loan.address, SIZE);
    }
    ucp_rkey_destroy(rkey);
    ucp_rkey_buffer_release(key);
}

static void unmap_under_a_receive(loan_t *loan)
{
    void *posted = post_at_importer(loan);
    if (me.rank == IMPORTER) {
        CHECK_OK(ucp_mem_unmap(me.context, loan->memh));
        loan->memh = NULL;
    }
    BARRIER();
    AWAIT(me.rank == PEER ? send_by(TAG, IMPORTER, buffer_filled(8, 3), 8, PLAIN) : posted);
    end_step();
    if (me.rank == EXPORTER)
        CHECK_PATTERN(loan->address, 8, 3);
}

TEST(exported, a_receive_outlives_the_importers_handle, .on = ON_PEERS, THREE)
{
    for_each_kind(unmap_under_a_receive);
}

/* Handles */

TEST(exported, a_process_can_import_its_own_and_pass_it_on, .on = ON_DEFAULTS, .ranks = 1,
     .weft_only = true)
{
    char *buffer = buffer_filled(LARGE, 1);
    handle_t first, second;
    ucp_mem_h imported, again;
    int descriptors = 0;
    for (int round = 0; round < 2; round++) {
        descriptors = open_descriptors();
        ucp_mem_h own = map_memory(buffer, LARGE, 0);
        CHECK_OK(try_export(own, &first));
        CHECK_OK(try_import(&first, &imported));
        CHECK_OK(try_export(imported, &second));
        CHECK_OK(ucp_mem_unmap(me.context, imported));
        CHECK_OK(try_import(&second, &again));

        ucp_mem_attr_t attr = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS |
                                             UCP_MEM_ATTR_FIELD_LENGTH |
                                             UCP_MEM_ATTR_FIELD_MEM_TYPE};
        CHECK_OK(ucp_mem_query(again, &attr));
        CHECK(attr.address == buffer && attr.length == LARGE);
        CHECK_EQ(attr.mem_type, UCS_MEMORY_TYPE_HOST);
        void *send = ucp_tag_send_nbx(me.ep, buffer, LARGE, 1, WITH_MEMH(again));
        RECEIVE(LARGE, 1);
        AWAIT(send);
        CHECK_OK(ucp_mem_unmap(me.context, own));
        CHECK_OK(ucp_mem_unmap(me.context, again));
    }
    CHECK_EQ(open_descriptors(), descriptors);
}

#define CHECK_REFUSED(status, cause)                                                               \
    (CHECK_STATUS(status, UCS_ERR_INVALID_PARAM), CHECK_LOGGED(cause))

TEST(exported, what_the_handle_does_not_cover_is_refused, .on = ON_DEFAULTS, .weft_only = true,
     .logs = true)
{
    loan_t loan = lend(REGION_MAPPED, UCP_MEM_MAP_PROT_LOCAL_READ | UCP_MEM_MAP_PROT_REMOTE_READ);
    region_t region = region_open(REGION_MAPPED, 8);
    if (me.rank == IMPORTER) {
        ucp_request_param_t *param = WITH_MEMH(loan.memh);
        CHECK_REFUSED(refusal(send_by(TAG, 0, loan.address + 1, SIZE, param)), "outside");
        CHECK_REFUSED(refusal(send_by(TAG, 0, buffer_blank(8), 8, param)), "outside");
        CHECK_REFUSED(refusal(receive_by(TAG, 0, loan.address, 8, param)), "not mapped for writ");

        param->op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE;
        CHECK_OK(ucp_dt_create_generic(&(ucp_generic_dt_ops_t){0}, NULL, &param->datatype));
        CHECK_REFUSED(refusal(send_by(TAG, 0, loan.address, 1, param)), "cannot reach imported");
        ucp_dt_destroy(param->datatype);

        void *key;
        ucp_rkey_h rkey;
        CHECK_OK(ucp_rkey_pack(me.context, region.memh, &key, &(size_t){0}));
        CHECK_OK(ucp_ep_rkey_unpack(me.ep, key, &rkey));
        param->datatype = ucp_dt_make_contig(8);
        CHECK_REFUSED(refusal(ucp_atomic_op_nbx(me.ep, UCP_ATOMIC_OP_ADD, loan.address, 1,
                                                region.address, rkey, param)),
                      "cannot be in imported memory");
        ucp_rkey_destroy(rkey);

        ucp_mem_h memh;
        CHECK_REFUSED(try_import(key, &memh), "it is a key");
        CHECK_REFUSED(ucp_ep_rkey_unpack(me.ep, &loan.handle, &rkey), "it is an exported handle");
        loan.handle.bytes[40] ^= 1;
        CHECK_REFUSED(try_import(&loan.handle, &memh), "garbled");
        CHECK_REFUSED(try_import("", &memh), "Weft did not make it");
        ucp_rkey_buffer_release(key);
    }
    region_close(&region);
}

TEST(exported, an_import_that_cannot_work_says_what_would, .on = ON_DEFAULTS, .weft_only = true,
     .logs = true)
{
    loan_t loan = offer(REGION_MAPPED, ANY_ACCESS);
    if (me.rank == IMPORTER) {
        deny_cross_memory_attach();
        CHECK_STATUS(try_import(&loan.handle, &loan.memh), UCS_ERR_UNREACHABLE);
        CHECK_LOGGED("UCP_MEM_MAP_ALLOCATE");
    }
    BARRIER();
}

TEST(exported, gpu_memory_is_refused_by_name, .on = ON_GPU, .ranks = 1, .weft_only = true,
     .logs = true)
{
    require_gpu_buffers();
    ucp_mem_h memh = map_memory(buffer_blank(KIB), KIB, 0);
    CHECK_STATUS(try_export(memh, &(handle_t){0}), UCS_ERR_UNSUPPORTED);
    CHECK_LOGGED("only host memory");
}
