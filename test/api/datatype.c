/* Contiguous, IOV and generic datatypes, under tagged messages. */
#include "harness/harness.h"

static const size_t sizes[] = {0, SMALL, 3 * KIB + 1, 70 * KIB + 1, 600 * KIB + 1};

static void *send_layout(const layout_t *layout, ucp_tag_t tag)
{
    return ucp_tag_send_nbx(me.ep, layout->buffer, layout->count, tag,
                            WITH_DATATYPE(layout->datatype));
}

static void *receive_layout(const layout_t *layout, ucp_tag_t tag)
{
    return ucp_tag_recv_nbx(me.worker, layout->buffer, layout->count, tag, EXACT_TAG,
                            WITH_DATATYPE(layout->datatype));
}

static void send_as(layout_kind_t kind, size_t size, ucp_tag_t tag)
{
    layout_t *layout = layout_filled(kind, size, tag);
    AWAIT(send_layout(layout, tag));
    layout_free(layout);
}

static void transfer_between(layout_kind_t from, layout_kind_t to)
{
    for (size_t i = 0; i < 2 * COUNT_OF(sizes); i++) {
        size_t size = sizes[i / 2];
        bool posted_first = i % 2;
        if (me.rank == 0) {
            BARRIER();
            send_as(from, size, i);
            continue;
        }
        layout_t *layout = layout_blank(to, size + 11);
        void *receive = posted_first ? receive_layout(layout, i) : NULL;
        BARRIER();
        if (!posted_first) {
            AWAIT_ARRIVAL(i);
            receive = receive_layout(layout, i);
        }
        AWAIT(receive);
        CHECK_LAYOUT(layout, size, i);
        layout_free(layout);
    }
}

TEST(datatype, iov_gathers_and_scatters, .on = ON_ANY_MEMORY)
{
    transfer_between(LAYOUT_IOV, LAYOUT_CONTIGUOUS);
    transfer_between(LAYOUT_CONTIGUOUS, LAYOUT_IOV);
    transfer_between(LAYOUT_IOV, LAYOUT_IOV);
}

TEST(datatype, generic_packs_and_unpacks, .on = ON_ANY_PROTOCOL)
{
    for (layout_kind_t other = 0; other < LAYOUT_GENERIC; other++) {
        transfer_between(LAYOUT_GENERIC, other);
        transfer_between(other, LAYOUT_GENERIC);
    }
    transfer_between(LAYOUT_GENERIC, LAYOUT_GENERIC);
}

TEST(datatype, a_count_is_of_elements_and_a_length_of_bytes, .on = ON_ANY_PATH)
{
    if (me.rank == 0) {
        AWAIT(ucp_tag_send_nbx(me.ep, buffer_filled(120, 1), 10, 1,
                               WITH_DATATYPE(ucp_dt_make_contig(12))));
        return;
    }
    char *buffer = buffer_blank(160);
    completion_t done;
    record_tag_recv(&done, UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FLAG_NO_IMM_CMPL);
    done.param.datatype = ucp_dt_make_contig(8);
    AWAIT(ucp_tag_recv_nbx(me.worker, buffer, 20, 1, EXACT_TAG, &done.param));
    CHECK_EQ(done.length, 120);
    CHECK_PATTERN(buffer, 120, 1);
    CHECK_BLANK(buffer + 120, 40);
}

TEST(datatype, an_iov_may_be_longer_than_a_system_call_takes, .on = ON_ANY_PROTOCOL)
{
    enum {
        PIECES = 3000,
        PIECE = 101,
        STRIDE = 128
    };
    ucp_dt_iov_t *pieces = calloc(PIECES, sizeof(*pieces));
    char *memory = buffer_blank((size_t)PIECES * STRIDE);
    for (size_t i = 0; i < PIECES; i++) {
        pieces[i] = (ucp_dt_iov_t){memory + i * STRIDE, PIECE};
        if (me.rank == 0) {
            buffer_fill(pieces[i].buffer, PIECE, i);
        }
    }
    layout_t layout = {.buffer = pieces, .count = PIECES, .datatype = ucp_dt_make_iov()};
    AWAIT(me.rank == 0 ? send_layout(&layout, 1) : receive_layout(&layout, 1));
    for (size_t i = 0; i < PIECES; i++) {
        CHECK_PATTERN(memory + i * STRIDE, PIECE, i);
        CHECK_BLANK(memory + i * STRIDE + PIECE, STRIDE - PIECE);
    }
    free(pieces);
}

TEST(datatype, truncation_stays_inside_every_layout, .on = ON_ANY_PROTOCOL)
{
    for (layout_kind_t kind = 0; kind < LAYOUT_KINDS; kind++) {
        for (size_t i = 1; i < COUNT_OF(sizes); i++) {
            if (me.rank == 0) {
                send_as(kind, sizes[i], i);
                continue;
            }
            layout_t *layout = layout_blank(kind, sizes[i] - 1);
            CHECK_STATUS(finish(receive_layout(layout, i)), UCS_ERR_MESSAGE_TRUNCATED);
            layout_free(layout);
        }
    }
}

TEST(datatype, an_unpack_error_ends_the_receive, .on = ON_ANY_PROTOCOL, .weft_only = true)
{
    for (size_t i = 1; i < COUNT_OF(sizes); i++) {
        if (me.rank == 0) {
            /* The send may or may not hear of it. */
            finish(post_send(buffer_filled(sizes[i], i), sizes[i], i));
            continue;
        }
        layout_t *layout = layout_blank(LAYOUT_GENERIC, sizes[i]);
        layout->unpack_status = UCS_ERR_IO_ERROR;
        CHECK_STATUS(finish(receive_layout(layout, i)), UCS_ERR_IO_ERROR);
        layout_free(layout);
    }
    TRANSFER(SMALL, 99);
}

TEST(datatype, a_cancelled_generic_receive_is_finished, .on = ON_DEFAULTS, .ranks = 1,
     .weft_only = true)
{
    layout_t *layout = layout_blank(LAYOUT_GENERIC, SMALL);
    void *receive = receive_layout(layout, 1);
    ucp_request_cancel(me.worker, receive);
    CHECK_STATUS(finish(receive), UCS_ERR_CANCELED);
    layout_free(layout);
}

TEST(datatype, a_query_gives_the_packed_size, .on = ON_DEFAULTS, .logs = true, .ranks = 1)
{
    for (layout_kind_t kind = 0; kind < LAYOUT_KINDS; kind++) {
        layout_t *layout = layout_blank(kind, 1000);
        ucp_datatype_attr_t attr = {.field_mask = UCP_DATATYPE_ATTR_FIELD_PACKED_SIZE |
                                                  UCP_DATATYPE_ATTR_FIELD_BUFFER |
                                                  UCP_DATATYPE_ATTR_FIELD_COUNT,
                                    .buffer = layout->buffer,
                                    .count = layout->count};
        CHECK_OK(ucp_dt_query(layout->datatype, &attr));
        CHECK_EQ(attr.packed_size, 1000);
        layout_free(layout);
    }

    ucp_datatype_attr_t one_element = {.field_mask = UCP_DATATYPE_ATTR_FIELD_PACKED_SIZE};
    CHECK_OK(ucp_dt_query(ucp_dt_make_contig(12), &one_element));
    CHECK_EQ(one_element.packed_size, 12);
    CHECK_STATUS(ucp_dt_query(ucp_dt_make_iov(), &one_element), UCS_ERR_INVALID_PARAM);
}

/* Open MPI destroys handles that it never created, and MPICH destroys its own after cleanup. */
TEST(datatype, any_handle_may_be_destroyed_at_any_time, .on = ON_DEFAULTS, .ranks = 1)
{
    layout_t *layout = layout_blank(LAYOUT_GENERIC, SMALL);
    CHECK_EQ(layout->datatype & UCP_DATATYPE_CLASS_MASK, UCP_DATATYPE_GENERIC);
    ucp_dt_destroy(0);
    ucp_dt_destroy(ucp_dt_make_contig(8));
    ucp_dt_destroy(ucp_dt_make_iov());
    close_all();
    stop_worker();
    layout_free(layout);
}
