/* The table that an endpoint prints is the one that its messages follow. */
#include "harness/harness.h"

typedef struct {
    size_t first, last;
    char protocol[16], transport[16];
} row_t;

static size_t size_in(const char *text)
{
    char *unit;
    size_t number = strtoull(text, &unit, 10);
    return *unit == 'i' ? SIZE_MAX : number << (*unit == 'K' ? 10 : *unit == 'M' ? 20 : 0);
}

/* The rows for messages from rank 0 to rank 1, which rank 1's table has too. */
static size_t read_rows(row_t *rows, size_t capacity)
{
    FILE *stream = capture();
    ucp_ep_print_info(me.ep, stream);
    size_t count = 0;
    for (const char *line = captured(stream); *line; line += strcspn(line, "\n") + 1) {
        char from[16], to[16], first[16], last[16];
        row_t row;
        if (sscanf(line, "# %15s %15s %15[0-9KM]..%15s %15s %15[a-z_]", from, to, first, last,
                   row.protocol, row.transport) != 6 ||
            strcmp(from, setup.on_gpu[0] ? "cuda" : "host") != 0 ||
            strcmp(to, setup.on_gpu[1] ? "cuda" : "host") != 0)
            continue;
        row.first = size_in(first);
        row.last = size_in(last);
        CHECK(count < capacity);
        CHECK_EQ(row.first, count ? rows[count - 1].last + 1 : 0);
        rows[count++] = row;
    }
    CHECK(count && rows[count - 1].last == SIZE_MAX);
    return count;
}

/* The table says that a direct copy may be refused. */
static bool host_refuses(void)
{
    bool no_gpudirect = strcmp(getenv("TEST_CARD") ?: "", "neither") == 0;
    return setup.denies_cma || setup.emulated || no_gpudirect;
}

static uint64_t traffic_of(const row_t *row)
{
    const char *transport = row->transport;
    if (host_refuses() && strcmp(row->protocol, "eager") != 0)
        return traffic(transport, "rndv_copy");
    if (strcmp(row->protocol, "rndv_direct") != 0)
        return traffic(transport, row->protocol);
    return traffic(transport, "rndv_get") + traffic(transport, "rndv_put") +
           traffic(transport, "rndv_both") + traffic(transport, "rndv_fed");
}

/* A small message that finds no receive may be fetched to the host. */
static void transfer_to_a_posted_receive(size_t size)
{
    enum {
        SPARE = 8
    };
    if (me.rank == 0) {
        BARRIER();
        SEND(size, 1);
        return;
    }
    char *buffer = buffer_blank(size + SPARE);
    void *receive = post_recv(buffer, size + SPARE, 1);
    BARRIER();
    AWAIT(receive);
    CHECK_PATTERN(buffer, size, 1);
    CHECK_BLANK(buffer + size, SPARE);
    buffer_free(buffer);
}

static void check_follows(const row_t *row, size_t size)
{
    /* The first long messages may find too little credit, and earn more. */
    for (int i = 0; i < 2; i++) {
        TRANSFER(size, 1);
        ROUND_TRIP(SMALL);
    }
    uint64_t before = traffic_of(row);
    transfer_to_a_posted_receive(size);
    if (me.rank == 0 && traffic_of(row) - before != size)
        FAIL("%zu bytes did not go by %s over %s", size, row->protocol, row->transport);
    BARRIER();
}

TEST(explain, both_ends_of_each_row_go_as_it_says, .on = ON_PEERS | ON_RNDV | ON_GPU,
     .weft_only = true)
{
    ROUND_TRIP(LARGE); /* finds out whether the host allows direct copies */
    row_t rows[4];
    size_t count = read_rows(rows, COUNT_OF(rows));
    for (const row_t *row = rows; row < rows + count; row++) {
        check_follows(row, row->first ?: 1);
        check_follows(row, row->last == SIZE_MAX ? row->first + LARGE : row->last);
    }
}
