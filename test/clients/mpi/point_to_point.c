/* Each rank sends to the next and receives from the previous, in every way that MPI offers. */
#include "world.h"

#define WORLD   MPI_COMM_WORLD
#define LARGEST (4 * MIB + 3)

enum {
    TAG = 7,
    OTHER_TAG
};

static const int sizes[] = {0, 1, 8, 255, 4 * KIB, 8 * KIB + 1, 64 * KIB - 1, 300 * KIB, LARGEST};

typedef int blocking_send_t(const void *, int, MPI_Datatype, int, int, MPI_Comm);
typedef int request_send_t(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);

/* One message on its way to the next rank, and room for the one from the previous rank. */
typedef struct {
    int size;
    int seed;
    uint8_t *out;
    uint8_t *in;
} exchange_t;

static exchange_t exchange_begin(int size)
{
    static int serial;
    int seed = ++serial * ranks;
    return (exchange_t){size, seed, patterned(size, seed + rank), zeroed(size + 1)};
}

static void exchange_end(exchange_t *exchange, const MPI_Status *status)
{
    CHECK(status->MPI_SOURCE == previous && status->MPI_TAG == TAG);
    CHECK(bytes_received(status) == exchange->size);
    CHECK(has_pattern(exchange->in, exchange->size, exchange->seed + previous));
    CHECK(exchange->in[exchange->size] == 0);
    free(exchange->out);
    free(exchange->in);
}

/* The receive is in place before the send, which ready mode demands. */
static MPI_Request expect(const exchange_t *exchange)
{
    MPI_Request receive;

    MPI_Irecv(exchange->in, exchange->size + 1, MPI_BYTE, MPI_ANY_SOURCE, TAG, WORLD, &receive);
    MPI_Barrier(WORLD);
    return receive;
}

static void send_blocking(blocking_send_t *send, int size)
{
    exchange_t exchange = exchange_begin(size);
    MPI_Request receive = expect(&exchange);
    MPI_Status status;

    send(exchange.out, size, MPI_BYTE, next, TAG, WORLD);
    fill_pattern(exchange.out, size, 0); /* The buffer is ours again. */
    MPI_Wait(&receive, &status);
    exchange_end(&exchange, &status);
}

static void send_nonblocking(request_send_t *send, int size)
{
    exchange_t exchange = exchange_begin(size);
    MPI_Request requests[2] = {expect(&exchange)};
    MPI_Status statuses[2];

    send(exchange.out, size, MPI_BYTE, next, TAG, WORLD, &requests[1]);
    MPI_Waitall(2, requests, statuses);
    exchange_end(&exchange, &statuses[0]);
}

static void send_in_every_mode(int size)
{
    static blocking_send_t *const blocking[] = {MPI_Send, MPI_Ssend, MPI_Rsend, MPI_Bsend};
    static request_send_t *const nonblocking[] = {MPI_Isend, MPI_Issend, MPI_Irsend, MPI_Ibsend};
    int room = 2 * (size + MPI_BSEND_OVERHEAD + KIB);
    void *attached = zeroed(room);

    MPI_Buffer_attach(attached, room);
    for (int mode = 0; mode < LENGTH(blocking); mode++) {
        send_blocking(blocking[mode], size);
        send_nonblocking(nonblocking[mode], size);
    }
    MPI_Buffer_detach(&attached, &room);
    free(attached);
}

static void restart_persistent_requests(int size)
{
    uint8_t *out = zeroed(size), *in = zeroed(size);
    MPI_Request requests[2];
    MPI_Status statuses[2];

    MPI_Recv_init(in, size, MPI_BYTE, previous, TAG, WORLD, &requests[0]);
    MPI_Send_init(out, size, MPI_BYTE, next, TAG, WORLD, &requests[1]);
    for (int round = 0; round < 3; round++) {
        fill_pattern(out, size, round * ranks + rank);
        MPI_Startall(2, requests);
        MPI_Waitall(2, requests, statuses);
        CHECK(has_pattern(in, size, round * ranks + previous));
    }
    MPI_Request_free(&requests[0]);
    MPI_Request_free(&requests[1]);
    free(out);
    free(in);
}

static void probe_then_receive(int size)
{
    exchange_t exchange = exchange_begin(size);
    MPI_Request send;
    MPI_Status status;
    int found;

    MPI_Isend(exchange.out, size, MPI_BYTE, next, TAG, WORLD, &send);
    MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
    CHECK(status.MPI_SOURCE == previous && bytes_received(&status) == size);
    MPI_Iprobe(previous, OTHER_TAG, WORLD, &found, &status);
    CHECK(!found);
    MPI_Recv(exchange.in, size, MPI_BYTE, previous, TAG, WORLD, &status);
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    exchange_end(&exchange, &status);
}

static void claim_then_receive(int size)
{
    exchange_t exchange = exchange_begin(size);
    MPI_Request send;
    MPI_Message message;
    MPI_Status status;
    int found;

    MPI_Isend(exchange.out, size, MPI_BYTE, next, TAG, WORLD, &send);
    MPI_Mprobe(previous, TAG, WORLD, &message, &status);
    CHECK(bytes_received(&status) == size);
    MPI_Iprobe(previous, TAG, WORLD, &found, &status);
    CHECK(!found);
    MPI_Mrecv(exchange.in, size, MPI_BYTE, &message, &status);
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    exchange_end(&exchange, &status);
}

static void send_to_self(int size)
{
    uint8_t *out = patterned(size, rank), *in = zeroed(size);

    MPI_Sendrecv(out, size, MPI_BYTE, rank, TAG, in, size, MPI_BYTE, rank, TAG, WORLD,
                 MPI_STATUS_IGNORE);
    CHECK(has_pattern(in, size, rank));
    free(out);
    free(in);
}

static void truncate_message(int size)
{
    int room = size / 2, error_class;
    uint8_t *out = patterned(size, rank), *in = zeroed(size);
    MPI_Request send;
    MPI_Status status;

    MPI_Isend(out, size, MPI_BYTE, next, TAG, WORLD, &send);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    int error = MPI_Recv(in, room, MPI_BYTE, previous, TAG, WORLD, &status);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    MPI_Wait(&send, MPI_STATUS_IGNORE);

    /* Open MPI 4 reports it only in the status. */
    MPI_Error_class(error != MPI_SUCCESS ? error : status.MPI_ERROR, &error_class);
    CHECK(error_class == MPI_ERR_TRUNCATE);
    CHECK(is_zero(in + room, size - room));
    free(out);
    free(in);
}

/* Sends every `out_stride`th integer into every `in_stride`th. */
static void send_strided(int count, int out_stride, int in_stride)
{
    int *out = zeroed(sizeof(int) * count * out_stride);
    int *in = zeroed(sizeof(int) * count * in_stride);
    MPI_Datatype out_type, in_type;

    MPI_Type_vector(count, 1, out_stride, MPI_INT, &out_type);
    MPI_Type_vector(count, 1, in_stride, MPI_INT, &in_type);
    MPI_Type_commit(&out_type);
    MPI_Type_commit(&in_type);
    for (int i = 0; i < count * out_stride; i++)
        out[i] = i % out_stride == 0 ? 1 + rank + i / out_stride : -1;

    MPI_Sendrecv(out, 1, out_type, next, TAG, in, 1, in_type, previous, TAG, WORLD,
                 MPI_STATUS_IGNORE);
    for (int i = 0; i < count * in_stride; i++)
        CHECK(in[i] == (i % in_stride == 0 ? 1 + previous + i / in_stride : 0));

    MPI_Type_free(&out_type);
    MPI_Type_free(&in_type);
    free(out);
    free(in);
}

/* A few long blocks, which MPICH 5 receives as an I/O vector. */
static void receive_into_blocks(int block)
{
    enum {
        BLOCKS = 3
    };
    size_t stride = 2 * (size_t)block;
    uint8_t *out = zeroed((size_t)BLOCKS * block), *in = zeroed(BLOCKS * stride);
    MPI_Datatype blocks;

    MPI_Type_vector(BLOCKS, block, (int)stride, MPI_BYTE, &blocks);
    MPI_Type_commit(&blocks);
    for (int i = 0; i < BLOCKS; i++)
        fill_pattern(out + (size_t)i * block, block, rank * BLOCKS + i);

    MPI_Sendrecv(out, BLOCKS * block, MPI_BYTE, next, TAG, in, 1, blocks, previous, TAG, WORLD,
                 MPI_STATUS_IGNORE);
    for (int i = 0; i < BLOCKS; i++) {
        CHECK(has_pattern(in + i * stride, block, previous * BLOCKS + i));
        CHECK(is_zero(in + i * stride + block, block));
    }

    MPI_Type_free(&blocks);
    free(out);
    free(in);
}

static void send_derived_datatypes(int size)
{
    int count = size / (int)sizeof(int) + 1;

    send_strided(count, 3, 1);
    send_strided(count, 1, 2);
    send_strided(count, 2, 3);
    receive_into_blocks(count);
}

/* Small messages must not overtake the large ones before them. */
static void keep_order_across_sizes(void)
{
    enum {
        MESSAGES = 64
    };
    exchange_t exchanges[MESSAGES];
    MPI_Request sends[MESSAGES];
    MPI_Status received[MESSAGES], sent[MESSAGES];

    for (int i = 0; i < MESSAGES; i++) {
        exchanges[i] = exchange_begin(sizes[i * 5 % (LENGTH(sizes) - 1)]);
        MPI_Isend(exchanges[i].out, exchanges[i].size, MPI_BYTE, next, TAG, WORLD, &sends[i]);
    }
    for (int i = 0; i < MESSAGES; i++) {
        MPI_Recv(exchanges[i].in, exchanges[i].size, MPI_BYTE, i % 2 ? previous : MPI_ANY_SOURCE,
                 i % 3 ? TAG : MPI_ANY_TAG, WORLD, &received[i]);
    }
    MPI_Waitall(MESSAGES, sends, sent);
    for (int i = 0; i < MESSAGES; i++)
        exchange_end(&exchanges[i], &received[i]);
}

static void match_a_deep_queue_backwards(void)
{
    enum {
        DEPTH = 2000
    };
    static int values[DEPTH];
    static MPI_Request sends[DEPTH];
    static MPI_Status statuses[DEPTH];

    for (int tag = 0; tag < DEPTH; tag++) {
        values[tag] = tag * ranks + rank;
        MPI_Isend(&values[tag], 1, MPI_INT, next, tag, WORLD, &sends[tag]);
    }
    for (int tag = DEPTH - 1; tag >= 0; tag--) {
        int value;
        MPI_Recv(&value, 1, MPI_INT, previous, tag, WORLD, MPI_STATUS_IGNORE);
        CHECK(value == tag * ranks + previous);
    }
    MPI_Waitall(DEPTH, sends, statuses);
}

static void synchronous_send_waits_for_its_receive(void)
{
    MPI_Request send;
    int done, value;

    MPI_Issend(&rank, 1, MPI_INT, next, TAG, WORLD, &send);
    MPI_Probe(previous, TAG, WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD);
    MPI_Test(&send, &done, MPI_STATUS_IGNORE);
    CHECK(!done);
    MPI_Barrier(WORLD);
    MPI_Recv(&value, 1, MPI_INT, previous, TAG, WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    CHECK(value == previous);
}

static void cancelled_receive_matches_nothing(void)
{
    MPI_Request receive;
    MPI_Status status;
    int cancelled, untouched = -1;

    MPI_Irecv(&untouched, 1, MPI_INT, previous, TAG, WORLD, &receive);
    MPI_Cancel(&receive);
    MPI_Wait(&receive, &status);
    MPI_Test_cancelled(&status, &cancelled);
    CHECK(cancelled);
    send_blocking(MPI_Send, sizeof(int));
    CHECK(untouched == -1);
}

/* An MPI may decline to cancel a send, but then the message must arrive. */
static void cancelled_send_is_not_received(void)
{
    enum {
        VERDICT_TAG = TAG + 1
    };
    MPI_Request send, verdict;
    MPI_Status status;
    int ended = 0, heard = 0, received = 0, cancelled, theirs_cancelled, value;

    MPI_Irecv(&theirs_cancelled, 1, MPI_INT, previous, VERDICT_TAG, WORLD, &verdict);
    MPI_Issend(&rank, 1, MPI_INT, next, TAG, WORLD, &send);
    MPI_Cancel(&send);
    MPI_Barrier(WORLD);
    while (!ended || !heard) {
        MPI_Message message;
        int found;
        MPI_Improbe(previous, TAG, WORLD, &found, &message, MPI_STATUS_IGNORE);
        if (found)
            MPI_Mrecv(&value, 1, MPI_INT, &message, MPI_STATUS_IGNORE);
        received += found;
        if (!ended && MPI_Test(&send, &ended, &status) == MPI_SUCCESS && ended) {
            MPI_Test_cancelled(&status, &cancelled);
            MPI_Send(&cancelled, 1, MPI_INT, next, VERDICT_TAG, WORLD);
        }
        MPI_Test(&verdict, &heard, MPI_STATUS_IGNORE);
    }
    CHECK(received == !theirs_cancelled);
}

int main(void)
{
    static void (*const at_each_size[])(int size) = {
        send_in_every_mode, restart_persistent_requests, probe_then_receive, claim_then_receive,
        send_to_self,       send_derived_datatypes,
    };
    static void (*const once[])(void) = {
        keep_order_across_sizes,
        match_a_deep_queue_backwards,
        synchronous_send_waits_for_its_receive,
        cancelled_receive_matches_nothing,
        cancelled_send_is_not_received,
    };

    /* The barriers keep one check's messages from the wildcards of the one before. */
    world_join(MPI_THREAD_SINGLE);
    for (int i = 0; i < LENGTH(sizes); i++) {
        for (int check = 0; check < LENGTH(at_each_size); check++) {
            at_each_size[check](sizes[i]);
            MPI_Barrier(WORLD);
        }
        if (sizes[i] > 1)
            truncate_message(sizes[i]);
    }
    for (int check = 0; check < LENGTH(once); check++) {
        MPI_Barrier(WORLD);
        once[check]();
    }
    return world_leave();
}
