/* A job starts another of its own size, and each rank swaps a message with its counterpart. */
#include "world.h"

int main(int argc, char **argv)
{
    MPI_Comm others;

    world_join(MPI_THREAD_SINGLE);
    MPI_Comm_get_parent(&others);
    bool is_parent = others == MPI_COMM_NULL;
    if (is_parent)
        MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, ranks, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &others,
                       MPI_ERRCODES_IGNORE);

    void *out = patterned(MIB, 2 * rank + is_parent), *in = zeroed(MIB);
    MPI_Sendrecv(out, MIB, MPI_BYTE, rank, 0, in, MIB, MPI_BYTE, rank, 0, others,
                 MPI_STATUS_IGNORE);
    CHECK(has_pattern(in, MIB, 2 * rank + !is_parent));
    free(out);
    free(in);
    MPI_Comm_disconnect(&others);
    return world_leave();
}
