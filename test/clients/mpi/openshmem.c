/* OpenSHMEM puts, gets and atomics, on the symmetric heap and on the program's own data. */
#include "check.h"

#include <shmem.h>
#include <stdlib.h>

static const int sizes[] = {1, 8, 1000, 16 * KIB + 1, MIB};

static int me, pes, next, previous;

static void put_and_get_back(void *symmetric, int size)
{
    void *out = patterned(size, size + me), *in = zeroed(size);

    shmem_putmem(symmetric, out, size, next);
    shmem_barrier_all();
    CHECK(has_pattern(symmetric, size, size + previous));
    shmem_getmem_nbi(in, symmetric, size, next);
    shmem_quiet();
    CHECK(has_pattern(in, size, size + me));
    shmem_barrier_all();
    free(out);
    free(in);
}

static void fence_orders_data_before_flag(void *symmetric, int size)
{
    static long flag;
    void *out = patterned(size, me);

    shmem_putmem_nbi(symmetric, out, size, next);
    shmem_fence();
    shmem_long_p(&flag, size, next);
    shmem_long_wait_until(&flag, SHMEM_CMP_EQ, size);
    CHECK(has_pattern(symmetric, size, previous));
    shmem_barrier_all();
    free(out);
}

static void contend_with_atomics(void)
{
    static long counter, ticket_sum;
    static long seat; /* Open MPI 4.1 overruns its own stack in a 32-bit compare-and-swap. */
    static int winners;
    const long draws = 20, total = draws * pes;

    for (int i = 0; i < draws; i++)
        shmem_long_atomic_add(&ticket_sum, shmem_long_atomic_fetch_inc(&counter, 0), 0);
    if (shmem_long_atomic_compare_swap(&seat, 0, me + 1, 0) == 0)
        shmem_int_atomic_inc(&winners, 0);
    shmem_barrier_all();
    CHECK(shmem_long_atomic_fetch(&ticket_sum, 0) == total * (total - 1) / 2);
    CHECK(shmem_int_g(&winners, 0) == 1);
    shmem_barrier_all();
}

int main(void)
{
    static char data_segment[KIB];

    shmem_init();
    me = shmem_my_pe();
    pes = shmem_n_pes();
    next = (me + 1) % pes;
    previous = (me + pes - 1) % pes;

    void *heap = shmem_malloc(sizes[LENGTH(sizes) - 1]);
    CHECK(heap != NULL);
    for (int i = 0; i < LENGTH(sizes); i++) {
        put_and_get_back(heap, sizes[i]);
        fence_orders_data_before_flag(heap, sizes[i]);
    }
    put_and_get_back(data_segment, sizeof(data_segment));
    contend_with_atomics();

    shmem_free(heap);
    shmem_finalize();
    report_passed(me);
    return EXIT_SUCCESS;
}
