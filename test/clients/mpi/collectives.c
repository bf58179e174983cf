/* Collectives at sizes that take eager and rendezvous paths, on all ranks and on a part of them. */
#include "world.h"

static const int counts[] = {1, 100, 3000, 70000, 300000};

typedef struct {
    MPI_Comm comm;
    int rank;
    int size;
    int count; /* Integers in a block. Each buffer has a block for every member. */
    int *out;
    int *in;
} group_t;

static int element(int from, int to, int index)
{
    return index * 64 + from * 8 + to + 1;
}

static int *block(const group_t *group, int *buffer, int member)
{
    return buffer + (size_t)member * group->count;
}

/* Checks that `in` begins with the sum of the blocks that members first to last hold for `to`. */
static void check_sum(const int *in, int count, int first, int last, int to)
{
    for (int i = 0; i < count; i++) {
        int sum = 0;
        for (int from = first; from <= last; from++)
            sum += element(from, to, i);
        CHECK(in[i] == sum);
    }
}

static void check_one_block(const int *in, int count, int from, int to)
{
    check_sum(in, count, from, from, to);
}

static void check_every_block(const group_t *group, int to)
{
    for (int from = 0; from < group->size; from++)
        check_one_block(block(group, group->in, from), group->count, from, to);
}

static void broadcast(const group_t *g)
{
    int root = g->size - 1;
    MPI_Bcast(g->out, g->count, MPI_INT, root, g->comm);
    check_one_block(g->out, g->count, root, 0);
}

static void scatter(const group_t *g)
{
    MPI_Scatter(g->out, g->count, MPI_INT, g->in, g->count, MPI_INT, 0, g->comm);
    check_one_block(g->in, g->count, 0, g->rank);
}

static void gather(const group_t *g)
{
    MPI_Gather(g->out, g->count, MPI_INT, g->in, g->count, MPI_INT, 0, g->comm);
    if (g->rank == 0)
        check_every_block(g, 0);
}

static void allgather(const group_t *g)
{
    MPI_Allgather(g->out, g->count, MPI_INT, g->in, g->count, MPI_INT, g->comm);
    check_every_block(g, 0);
}

static void allgather_unequal_blocks(const group_t *g)
{
    int lengths[g->size], offsets[g->size];

    for (int from = 0; from < g->size; from++) {
        lengths[from] = g->count >> from;
        offsets[from] = from * g->count;
    }
    MPI_Allgatherv(g->out, g->count >> g->rank, MPI_INT, g->in, lengths, offsets, MPI_INT, g->comm);
    for (int from = 0; from < g->size; from++)
        check_one_block(block(g, g->in, from), lengths[from], from, 0);
}

static void alltoall(const group_t *g)
{
    MPI_Alltoall(g->out, g->count, MPI_INT, g->in, g->count, MPI_INT, g->comm);
    check_every_block(g, g->rank);
}

static void reduce(const group_t *g)
{
    MPI_Reduce(g->out, g->in, g->count, MPI_INT, MPI_SUM, 0, g->comm);
    if (g->rank == 0)
        check_sum(g->in, g->count, 0, g->size - 1, 0);
}

static void allreduce_in_place(const group_t *g)
{
    MPI_Allreduce(MPI_IN_PLACE, g->out, g->count, MPI_INT, MPI_SUM, g->comm);
    check_sum(g->out, g->count, 0, g->size - 1, 0);
}

static void reduce_scatter(const group_t *g)
{
    MPI_Reduce_scatter_block(g->out, g->in, g->count, MPI_INT, MPI_SUM, g->comm);
    check_sum(g->in, g->count, 0, g->size - 1, g->rank);
}

static void scan(const group_t *g)
{
    MPI_Scan(g->out, g->in, g->count, MPI_INT, MPI_SUM, g->comm);
    check_sum(g->in, g->count, 0, g->rank, 0);
}

static void overlap_nonblocking(const group_t *g)
{
    int *sum = zeroed(sizeof(int) * g->count);
    MPI_Request requests[3];
    MPI_Status statuses[3];

    MPI_Ialltoall(g->out, g->count, MPI_INT, g->in, g->count, MPI_INT, g->comm, &requests[0]);
    MPI_Iallreduce(g->out, sum, g->count, MPI_INT, MPI_SUM, g->comm, &requests[1]);
    MPI_Ibarrier(g->comm, &requests[2]);
    MPI_Waitall(3, requests, statuses);
    check_every_block(g, g->rank);
    check_sum(sum, g->count, 0, g->size - 1, 0);
    free(sum);
}

static void run(void (*collective)(const group_t *), MPI_Comm comm, int count)
{
    group_t group = {.comm = comm, .count = count};

    MPI_Comm_rank(comm, &group.rank);
    MPI_Comm_size(comm, &group.size);
    group.out = zeroed(sizeof(int) * count * group.size);
    group.in = zeroed(sizeof(int) * count * group.size);
    for (int to = 0; to < group.size; to++) {
        for (int i = 0; i < count; i++)
            block(&group, group.out, to)[i] = element(group.rank, to, i);
    }
    collective(&group);
    free(group.out);
    free(group.in);
}

int main(void)
{
    static void (*const collectives[])(const group_t *) = {
        broadcast,
        scatter,
        gather,
        allgather,
        allgather_unequal_blocks,
        alltoall,
        reduce,
        allreduce_in_place,
        reduce_scatter,
        scan,
        overlap_nonblocking,
    };
    MPI_Comm reversed_pair;

    world_join(MPI_THREAD_SINGLE);
    MPI_Comm_split(MPI_COMM_WORLD, rank / 2, -rank, &reversed_pair);
    for (int i = 0; i < LENGTH(counts); i++) {
        for (int c = 0; c < LENGTH(collectives); c++) {
            run(collectives[c], MPI_COMM_WORLD, counts[i]);
            run(collectives[c], reversed_pair, counts[i]);
        }
    }
    MPI_Comm_free(&reversed_pair);
    return world_leave();
}
