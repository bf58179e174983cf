/* What tags mean, and why a receive does not take a message that is waiting. */
#include "live.h"

#include "ucs/text.h"

#include <inttypes.h>
#include <stdlib.h>

/* Open MPI is known by the sender mask that it gives to ucp_init(). */
#define OPEN_MPI_SENDER_MASK UINT64_C(0x800000ffffffffff)

typedef struct {
    const char *name;
    unsigned shift, bits;
} field_t;

static const field_t open_mpi_fields[] = {{"tag", 40, 24}, {"source", 20, 20}, {"comm", 0, 20}};

enum {
    TEXT_MAX = 256
};

static uint64_t hex_of(const json_t *item, const char *key)
{
    return strtoull(text_of(item, key), NULL, 16);
}

static uint64_t bits_of(const field_t *field, uint64_t word)
{
    return word >> field->shift & (UCS_BIT(field->bits) - 1);
}

/* The topmost field has a sign: collectives use tags below zero. */
static int64_t value_of(const field_t *field, uint64_t tag)
{
    return field->shift + field->bits == 64 ? (int64_t)tag >> field->shift
                                            : (int64_t)bits_of(field, tag);
}

static void decode(json_t *item)
{
    if (!json_object_get(item, "tag"))
        return;
    json_t *mpi = json_object();
    for (const field_t *field = open_mpi_fields; field < open_mpi_fields + countof(open_mpi_fields);
         field++)
        json_object_set_new(mpi, field->name,
                            bits_of(field, ~hex_of(item, "mask"))
                                ? json_string("any")
                                : json_integer(value_of(field, hex_of(item, "tag"))));
    json_object_set_new(item, "mpi", mpi);
}

/* A message of the same communicator is nearer than any other, and then one from the same rank. */
static unsigned distance(uint64_t difference, bool is_open_mpi)
{
    if (!is_open_mpi)
        return __builtin_popcountll(difference);
    unsigned sum = 0;
    for (size_t i = 0; i < countof(open_mpi_fields); i++)
        sum += bits_of(&open_mpi_fields[i], difference) ? 1U << i : 0;
    return sum;
}

static json_t *hint(uint64_t wanted, uint64_t mask, uint64_t nearest, bool is_open_mpi)
{
    uint64_t difference = (wanted ^ nearest) & mask;
    if (!is_open_mpi)
        return json_sprintf("the nearest unexpected message has tag 0x%" PRIx64
                            ", which differs in bits 0x%" PRIx64,
                            nearest, difference);
    char text[TEXT_MAX] = "";
    for (const field_t *field = open_mpi_fields; field < open_mpi_fields + countof(open_mpi_fields);
         field++)
        if (bits_of(field, difference))
            ucs_append(text, sizeof(text), "%s%s %" PRId64 ", not %" PRId64, *text ? "; and " : "",
                       field->name, value_of(field, nearest), value_of(field, wanted));
    return json_sprintf("the nearest unexpected message has %s", text);
}

static void add_hint(json_t *receive, const uint64_t *tags, size_t count, bool is_open_mpi)
{
    uint64_t wanted = hex_of(receive, "tag"), mask = hex_of(receive, "mask");
    const uint64_t *nearest = tags;
    for (const uint64_t *tag = tags; tag < tags + count; tag++)
        if (distance((*tag ^ wanted) & mask, is_open_mpi) <
            distance((*nearest ^ wanted) & mask, is_open_mpi))
            nearest = tag;
    if (count && (*nearest ^ wanted) & mask) /* one that matches came while the lists were read */
        json_object_set_new(receive, "hint", hint(wanted, mask, *nearest, is_open_mpi));
}

void explain_tags(json_t *requests, json_t *unexpected, uint64_t tag_sender_mask)
{
    bool is_open_mpi = tag_sender_mask == OPEN_MPI_SENDER_MASK;
    uint64_t *tags = calloc(json_array_size(unexpected) + 1, sizeof(*tags));
    size_t count = 0;
    array_for_each (message, unexpected) {
        if (is_open_mpi)
            decode(message);
        if (tags && json_object_get(message, "tag"))
            tags[count++] = hex_of(message, "tag");
    }
    array_for_each (request, requests) {
        if (is_open_mpi)
            decode(request);
        bool is_posted =
            json_object_get(request, "tag") && !strcmp(text_of(request, "waits_for"), "a message");
        if (is_posted && request_index < SHOWN_MAX)
            add_hint(request, tags, count, is_open_mpi);
    }
    free(tags);
}
