#include "payload.h"

#include "../api/harness/gpu.h"
#include "check.h"

#include <stdlib.h>
#include <string.h>

enum {
    PERIOD = 1000003, /* a prime, so that no misplaced chunk looks right */
    GUARD = 16,
    RETIRED_MAX = 8,
    SPOILED = 0xdd,
};

static char *pattern, *spoiled;
static payload_t *retired[RETIRED_MAX];

void pattern_init(void)
{
    pattern = malloc(PERIOD + PAYLOAD_MAX);
    spoiled = malloc(PAYLOAD_MAX + 2 * GUARD);
    CHECK(pattern && spoiled);
    uint64_t state = 1;
    for (size_t i = 0; i < PERIOD; i++) {
        state = state * 6364136223846793005U + 1;
        pattern[i] = (char)(state >> 56);
    }
    for (size_t done = 0; done < PAYLOAD_MAX; done += PERIOD)
        memcpy(pattern + PERIOD + done, pattern,
               PAYLOAD_MAX - done < PERIOD ? PAYLOAD_MAX - done : PERIOD);
    memset(spoiled, SPOILED, PAYLOAD_MAX + 2 * GUARD);
}

const char *pattern_at(uint64_t position)
{
    return pattern + position % PERIOD;
}

static void store(const payload_t *payload, char *to, const char *from, size_t length)
{
    if (!payload->on_gpu)
        memcpy(to, from, length);
    else if (length)
        gpu_write(to, from, length);
}

static bool equals(const payload_t *payload, const char *own, const char *expected, size_t length)
{
    if (!payload->on_gpu || !length)
        return !memcmp(own, expected, length);
    char *copy = malloc(length);
    gpu_read(copy, own, length);
    bool equal = !memcmp(copy, expected, length);
    free(copy);
    return equal;
}

static void *start_unpack(void *context, void *buffer, size_t count)
{
    ((payload_t *)buffer)->unfinished++;
    return buffer;
}

static void *start_pack(void *context, const void *buffer, size_t count)
{
    return start_unpack(context, (void *)buffer, count);
}

static size_t packed_size(void *state)
{
    return ((payload_t *)state)->length;
}

static size_t pack(void *state, size_t offset, void *to, size_t room)
{
    const payload_t *payload = state;
    CHECK(payload->unfinished && offset <= payload->length);
    size_t length = payload->length - offset < room ? payload->length - offset : room;
    length -= length > 12 ? length % 12 : 0;
    memcpy(to, payload->bytes + offset, length);
    return length;
}

static ucs_status_t unpack(void *state, size_t offset, const void *from, size_t length)
{
    const payload_t *payload = state;
    CHECK(payload->unfinished && offset + length <= payload->length);
    memcpy(payload->bytes + offset, from, length);
    return UCS_OK;
}

static void finish(void *state)
{
    CHECK_EQ(--((payload_t *)state)->unfinished, 0);
}

static ucp_datatype_t generic;

static char *head_of(const payload_t *payload)
{
    return payload->bytes + payload->length - payload->head_length;
}

payload_t *payload_new(size_t length, layout_t layout, bool on_gpu)
{
    static const ucp_generic_dt_ops_t ops = {start_pack, start_unpack, packed_size,
                                             pack,       unpack,       finish};
    on_gpu &= layout != GENERIC;
    payload_t *payload = malloc(sizeof(*payload));
    char *block = on_gpu ? gpu_alloc(length + 2 * GUARD) : malloc(length + 2 * GUARD);
    CHECK(payload && block && length <= PAYLOAD_MAX);
    *payload = (payload_t){.buffer = block + GUARD,
                           .count = length,
                           .datatype = ucp_dt_make_contig(1),
                           .bytes = block + GUARD,
                           .length = length,
                           .on_gpu = on_gpu};
    store(payload, block, spoiled, length + 2 * GUARD);
    if (layout == SCATTERED) {
        payload->head_length = length / 3;
        payload->pieces[0] = (ucp_dt_iov_t){head_of(payload), payload->head_length};
        payload->pieces[2] = (ucp_dt_iov_t){payload->bytes, length - payload->head_length};
        payload->buffer = payload->pieces;
        payload->count = 3;
        payload->datatype = ucp_dt_make_iov();
    } else if (layout == GENERIC) {
        /* Fault injection fails this call too, and then the next attempt must work. */
        for (int attempt = 0; !generic; attempt++)
            CHECK(ucp_dt_create_generic(&ops, NULL, &generic) == UCS_OK || attempt < 8);
        payload->buffer = payload;
        payload->datatype = generic;
    }
    return payload;
}

void payload_fill(payload_t *payload, uint64_t position)
{
    size_t head = payload->head_length;
    store(payload, head_of(payload), pattern_at(position), head);
    store(payload, payload->bytes, pattern_at(position + head), payload->length - head);
}

bool payload_holds(const payload_t *payload, size_t length, uint64_t position)
{
    size_t head = length < payload->head_length ? length : payload->head_length;
    return length <= payload->length &&
           equals(payload, head_of(payload), pattern_at(position), head) &&
           equals(payload, payload->bytes, pattern_at(position + head), length - head);
}

void payload_spoil(payload_t *payload)
{
    store(payload, payload->bytes, spoiled, payload->length);
}

static void payload_free(payload_t *payload)
{
    if (!payload)
        return;
    char *block = payload->bytes - GUARD;
    if (!equals(payload, block, spoiled, payload->length + 2 * GUARD))
        FAIL("a buffer of %zu bytes was written past its ends, or after its request had ended",
             payload->length);
    if (payload->on_gpu)
        gpu_free(block);
    else
        free(block);
    free(payload);
}

void payload_retire(payload_t *payload)
{
    static unsigned next;
    CHECK_EQ(payload->unfinished, 0);
    payload_spoil(payload);
    payload_free(retired[next % RETIRED_MAX]);
    retired[next++ % RETIRED_MAX] = payload;
}

void payload_free_retired(void)
{
    for (size_t i = 0; i < RETIRED_MAX; i++) {
        payload_free(retired[i]);
        retired[i] = NULL;
    }
    if (generic)
        ucp_dt_destroy(generic);
    generic = 0;
}
