/* Shared memory and windows, as an MPI gives them on one host when nothing is set. Each has gone
 * wrong under a setting that puts more of the traffic on UCP. */
#include "world.h"

static void all_ranks_share_the_host(void)
{
    MPI_Comm host;
    int size, position;

    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Comm_size(host, &size);
    MPI_Comm_rank(host, &position);
    CHECK(size == ranks && position == rank);
    MPI_Comm_free(&host);
}

static void read_the_next_ranks_word(void)
{
    MPI_Win win;
    MPI_Aint size;
    int unit;
    long *mine, *theirs;

    MPI_Win_allocate_shared(sizeof(long), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &mine, &win);
    MPI_Win_fence(0, win);
    *mine = 100 + rank;
    MPI_Win_fence(0, win);
    MPI_Win_shared_query(win, next, &size, &unit, &theirs);
    CHECK(size == sizeof(long) && *theirs == 100 + next);
    MPI_Win_fence(0, win);
    MPI_Win_free(&win);
}

/* Open MPI 4's osc/ucx adds them as integers. */
static void add_doubles(void)
{
    MPI_Win win;
    const double addend = 1.5;
    double before, *sum = zeroed(sizeof(double));

    MPI_Win_create(sum, sizeof(*sum), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_fence(0, win);
    MPI_Fetch_and_op(&addend, &before, MPI_DOUBLE, 0, 0, MPI_SUM, win);
    MPI_Win_fence(0, win);
    CHECK(*sum == (rank == 0 ? addend * ranks : 0));
    MPI_Win_free(&win);
    free(sum);
}

/* osc/ucx takes 32 regions in Open MPI 4, and 48 in Open MPI 5. */
static void attach_many_regions(void)
{
    enum {
        REGIONS = 60
    };
    static char regions[REGIONS][128 * KIB];
    MPI_Win win;

    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    for (int i = 0; i < REGIONS; i++)
        CHECK(MPI_Win_attach(win, regions[i], 64) == MPI_SUCCESS);
    for (int i = 0; i < REGIONS; i++)
        MPI_Win_detach(win, regions[i]);
    MPI_Win_free(&win);
}

int main(void)
{
    world_join(MPI_THREAD_SINGLE);
    read_the_next_ranks_word();
    all_ranks_share_the_host();
    add_doubles();
    attach_many_regions();
    return world_leave();
}
