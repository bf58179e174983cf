/* Puts, gets and atomics, under each kind of synchronisation and on each kind of window. */
#include "world.h"

#include <string.h>

#define WINDOW_SIZE (MIB + 64)

static const int sizes[] = {1, 8, 1000, 16 * KIB + 1, MIB};

typedef struct {
    MPI_Win win;
    void *memory;
    MPI_Aint next_base; /* Where the next rank's window starts, */
    MPI_Aint root_base; /* and where rank 0's does. Zero unless the window is dynamic. */
} window_t;

static void clear(const window_t *w)
{
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, w->win);
    memset(w->memory, 0, WINDOW_SIZE);
    MPI_Win_unlock(rank, w->win);
    MPI_Barrier(MPI_COMM_WORLD);
}

static void check_put_arrived(const window_t *w, int size)
{
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, w->win);
    CHECK(has_pattern(w->memory, size, previous));
    CHECK(is_zero((char *)w->memory + size, WINDOW_SIZE - size));
    MPI_Win_unlock(rank, w->win);
}

static void under_fences(const window_t *w, const void *out, void *in, int size)
{
    MPI_Win_fence(MPI_MODE_NOPRECEDE, w->win);
    MPI_Put(out, size, MPI_BYTE, next, w->next_base, size, MPI_BYTE, w->win);
    MPI_Win_fence(0, w->win);
    MPI_Get(in, size, MPI_BYTE, next, w->next_base, size, MPI_BYTE, w->win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, w->win);
}

static void under_a_lock(const window_t *w, const void *out, void *in, int size)
{
    MPI_Request get;

    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next, 0, w->win);
    MPI_Put(out, size, MPI_BYTE, next, w->next_base, size, MPI_BYTE, w->win);
    MPI_Win_flush(next, w->win);
    MPI_Rget(in, size, MPI_BYTE, next, w->next_base, size, MPI_BYTE, w->win, &get);
    MPI_Wait(&get, MPI_STATUS_IGNORE);
    MPI_Win_unlock(next, w->win);
}

static void under_post_and_start(const window_t *w, const void *out, void *in, int size)
{
    MPI_Group all, origin, target;

    MPI_Comm_group(MPI_COMM_WORLD, &all);
    MPI_Group_incl(all, 1, &previous, &origin);
    MPI_Group_incl(all, 1, &next, &target);
    for (int epoch = 0; epoch < 2; epoch++) {
        MPI_Win_post(origin, 0, w->win);
        MPI_Win_start(target, 0, w->win);
        if (epoch == 0)
            MPI_Put(out, size, MPI_BYTE, next, w->next_base, size, MPI_BYTE, w->win);
        else
            MPI_Get(in, size, MPI_BYTE, next, w->next_base, size, MPI_BYTE, w->win);
        MPI_Win_complete(w->win);
        MPI_Win_wait(w->win);
    }
    MPI_Group_free(&target);
    MPI_Group_free(&origin);
    MPI_Group_free(&all);
}

static void put_and_get_back(const window_t *w, int size)
{
    static void (*const epochs[])(const window_t *, const void *, void *,
                                  int) = {under_fences, under_a_lock, under_post_and_start};

    for (int i = 0; i < LENGTH(epochs); i++) {
        void *out = patterned(size, rank), *in = zeroed(size);
        clear(w);
        epochs[i](w, out, in, size);
        CHECK(has_pattern(in, size, rank));
        check_put_arrived(w, size);
        free(out);
        free(in);
    }
}

static long sum_over_ranks(long value)
{
    long sum;
    MPI_Allreduce(&value, &sum, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    return sum;
}

/* Every rank draws tickets from rank 0. Their sum shows that none was drawn twice. */
static void draw_tickets(const window_t *w)
{
    const long draws = 20, one = 1, total = draws * ranks;
    long drawn = 0;

    clear(w);
    MPI_Win_lock_all(0, w->win);
    for (int i = 0; i < draws; i++) {
        long ticket;
        MPI_Fetch_and_op(&one, &ticket, MPI_LONG, 0, w->root_base, MPI_SUM, w->win);
        MPI_Win_flush(0, w->win);
        drawn += ticket;
    }
    MPI_Win_unlock_all(w->win);
    CHECK(sum_over_ranks(drawn) == total * (total - 1) / 2);
}

static void elect_one_rank(const window_t *w)
{
    const int vacant = 0, candidate = rank + 1;
    int found;

    clear(w);
    MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, w->win);
    MPI_Compare_and_swap(&candidate, &vacant, &found, MPI_INT, 0, w->root_base, w->win);
    MPI_Win_unlock(0, w->win);
    CHECK(sum_over_ranks(found == vacant) == 1);
}

static void accumulate_into_every_other_element(const window_t *w)
{
    enum {
        COUNT = 100
    };
    int addends[COUNT];
    MPI_Datatype every_other;

    MPI_Type_vector(COUNT, 1, 2, MPI_INT, &every_other);
    MPI_Type_commit(&every_other);
    for (int i = 0; i < COUNT; i++)
        addends[i] = i;

    clear(w);
    MPI_Win_fence(MPI_MODE_NOPRECEDE, w->win);
    MPI_Accumulate(addends, COUNT, MPI_INT, 0, w->root_base, 1, every_other, MPI_SUM, w->win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, w->win);
    for (int i = 0; rank == 0 && i < 2 * COUNT; i++)
        CHECK(((int *)w->memory)[i] == (i % 2 ? 0 : i / 2 * ranks));
    MPI_Type_free(&every_other);
}

static void exercise(const window_t *w)
{
    for (int i = 0; i < LENGTH(sizes); i++)
        put_and_get_back(w, sizes[i]);
    draw_tickets(w);
    elect_one_rank(w);
    accumulate_into_every_other_element(w);
}

static void on_given_memory(void)
{
    window_t w = {.memory = zeroed(WINDOW_SIZE)};

    MPI_Win_create(w.memory, WINDOW_SIZE, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &w.win);
    exercise(&w);
    MPI_Win_free(&w.win);
    free(w.memory);
}

static void on_allocated_memory(void)
{
    window_t w = {0};

    MPI_Win_allocate(WINDOW_SIZE, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &w.memory, &w.win);
    exercise(&w);
    MPI_Win_free(&w.win);
}

static void on_attached_memory(void)
{
    window_t w = {.memory = zeroed(WINDOW_SIZE)};
    MPI_Aint base, bases[ranks];

    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &w.win);
    MPI_Win_attach(w.win, w.memory, WINDOW_SIZE);
    MPI_Get_address(w.memory, &base);
    MPI_Allgather(&base, 1, MPI_AINT, bases, 1, MPI_AINT, MPI_COMM_WORLD);
    w.next_base = bases[next];
    w.root_base = bases[0];
    exercise(&w);
    MPI_Win_detach(w.win, w.memory);
    MPI_Win_free(&w.win);
    free(w.memory);
}

int main(void)
{
    world_join(MPI_THREAD_SINGLE);
    on_given_memory();
    on_allocated_memory();
    on_attached_memory();
    return world_leave();
}
