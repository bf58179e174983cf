#include "harness.h"

typedef struct {
    layout_t *layout;
    char *bytes;
    size_t size;
} reversal_t;

static void *start_unpack(void *context, void *buffer, size_t count)
{
    HERE();
    reversal_t *reversal = malloc(sizeof(*reversal));
    *reversal = (reversal_t){context, buffer, count};
    reversal->layout->starts++;
    return reversal;
}

static void *start_pack(void *context, const void *buffer, size_t count)
{
    return start_unpack(context, (void *)buffer, count);
}

static size_t packed_size(void *state)
{
    HERE();
    return ((reversal_t *)state)->size;
}

static void copy_reversed(char *to, const char *from, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        to[i] = from[size - 1 - i];
    }
}

static size_t pack(void *state, size_t offset, void *destination, size_t max_length)
{
    reversal_t *reversal = state;
    CHECK(offset <= reversal->size);
    size_t left = reversal->size - offset;
    size_t length = left < max_length ? left : max_length;
    copy_reversed(destination, reversal->bytes + left - length, length);
    return length;
}

static ucs_status_t unpack(void *state, size_t offset, const void *source, size_t length)
{
    reversal_t *reversal = state;
    CHECK(offset + length <= reversal->size);
    copy_reversed(reversal->bytes + reversal->size - offset - length, source, length);
    return reversal->layout->unpack_status;
}

static void finish_reversal(void *state)
{
    HERE();
    ((reversal_t *)state)->layout->finishes++;
    free(state);
}

static void cut_into_pieces(layout_t *layout, size_t size)
{
    size_t lengths[LAYOUT_PIECES] = {0, size / 16, size / 3, 0, size > 2, size / 5, size};
    for (size_t i = 0; i < LAYOUT_PIECES; i++) {
        size_t length = lengths[i] < size ? lengths[i] : size;
        layout->pieces[i] = (ucp_dt_iov_t){buffer_blank(length), length};
        size -= length;
    }
    layout->buffer = layout->pieces;
    layout->count = LAYOUT_PIECES;
    layout->datatype = ucp_dt_make_iov();
}

layout_t *layout_blank(layout_kind_t kind, size_t size)
{
    static const ucp_generic_dt_ops_t reversed = {start_pack, start_unpack, packed_size,
                                                  pack,       unpack,       finish_reversal};
    layout_t *layout = malloc(sizeof(*layout));
    *layout = (layout_t){.kind = kind, .count = size, .datatype = BYTES};

    if (kind == LAYOUT_IOV) {
        cut_into_pieces(layout, size);
        return layout;
    }
    layout->buffer = buffer_blank(size);
    layout->pieces[0] = (ucp_dt_iov_t){layout->buffer, size};
    if (kind == LAYOUT_GENERIC) {
        CHECK_OK(ucp_dt_create_generic(&reversed, layout, &layout->datatype));
    }
    return layout;
}

layout_t *layout_filled(layout_kind_t kind, size_t size, uint64_t seed)
{
    layout_t *layout = layout_blank(kind, size);
    if (kind == LAYOUT_GENERIC) {
        char *forwards = buffer_filled(size, seed);
        copy_reversed(layout->buffer, forwards, size);
        buffer_free(forwards);
        return layout;
    }
    for (size_t i = 0; i < LAYOUT_PIECES && layout->pieces[i].buffer; i++) {
        buffer_fill(layout->pieces[i].buffer, layout->pieces[i].length, seed);
        seed += layout->pieces[i].length;
    }
    return layout;
}

/* Returns how much of the pattern the piece holds. */
static size_t check_piece(const char *piece, size_t length, size_t size, uint64_t seed)
{
    size_t filled = size < length ? size : length;
    CHECK_PATTERN(piece, filled, seed);
    CHECK_BLANK(piece + filled, length - filled);
    return filled;
}

void check_layout(const layout_t *layout, size_t size, uint64_t seed)
{
    size_t done = 0;
    if (layout->kind == LAYOUT_GENERIC) {
        char *forwards = buffer_blank(layout->count);
        copy_reversed(forwards, layout->buffer, layout->count);
        done = check_piece(forwards, layout->count, size, seed);
        buffer_free(forwards);
    } else {
        for (size_t i = 0; i < LAYOUT_PIECES && layout->pieces[i].buffer; i++) {
            const ucp_dt_iov_t *piece = &layout->pieces[i];
            done += check_piece(piece->buffer, piece->length, size - done, seed + done);
        }
    }
    CHECK_EQ(done, size);
}

void layout_free(layout_t *layout)
{
    CHECK_EQ(layout->finishes, layout->starts);
    for (size_t i = 0; i < LAYOUT_PIECES && layout->pieces[i].buffer; i++) {
        buffer_free(layout->pieces[i].buffer);
    }
    ucp_dt_destroy(layout->datatype);
    free(layout);
}
