#include "absence.h"
#include "harness.h"

#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>

enum {
    IDLE_POLLS_BEFORE_YIELD = 64
};

stage_t *stage;

static bool taking_turns;
static sem_t turn[2];

/* What a rank does to its window is ordered with its progress thread's accesses by way of the peer,
 * which ThreadSanitizer cannot see. A query orders the two directly, and makes no progress. */
static void meet_progress_thread(void)
{
    if (UNDER_THREAD_SANITIZER && me.worker) {
        background();
    }
}

void barrier(bool progressing)
{
    if (me.ranks == 1) {
        return;
    }
    meet_progress_thread();
    unsigned entered = ++stage->ranks[me.rank].barriers;
    for (int rank = 0; rank < me.ranks; rank++) {
        while (stage->ranks[rank].barriers < entered && !is_gone(rank)) {
            if (progressing && me.worker && (!setup.passive || test->needs_calls)) {
                progress();
            } else {
                give_way(true);
            }
        }
    }
    meet_progress_thread();
}

void broadcast(int root, void *data, size_t size, bool progressing)
{
    CHECK(size <= MAILBOX_SIZE);
    if (me.rank == root) {
        memcpy(stage->mailbox, data, size);
    }
    barrier(progressing);
    memcpy(data, stage->mailbox, size);
    barrier(progressing);
}

void die(void)
{
    stage->ranks[me.rank].suicidal = true;
    raise(SIGKILL);
    abort();
}

bool is_gone(int rank)
{
    return stage->ranks[rank].gone;
}

static void await_turn(int rank)
{
    while (sem_wait(&turn[rank]) != 0) {
    }
    me.rank = rank;
}

static void play_turns(int rank, void (*body)(void))
{
    await_turn(rank);
    body();
    taking_turns = false;
    sem_post(&turn[1 - rank]);
}

static void *play_second_rank(void *body)
{
    play_turns(1, (void (*)(void))body);
    return NULL;
}

void play_in_turns(void (*body)(void))
{
    sem_init(&turn[0], 0, 1);
    sem_init(&turn[1], 0, 0);
    taking_turns = true;
    me.ranks = 2;

    pthread_t second;
    CHECK_EQ(pthread_create(&second, NULL, play_second_rank, (void *)body), 0);
    play_turns(0, body);
    CHECK_EQ(pthread_join(second, NULL), 0);

    me.rank = 0;
    me.ranks = 1;
}

void give_way(bool idle)
{
    static _Thread_local unsigned idle_polls;

    if (taking_turns) {
        int rank = me.rank;
        sem_post(&turn[1 - rank]);
        await_turn(rank);
        return;
    }
    idle_polls = idle ? idle_polls + 1 : 0;
    if (idle_polls > IDLE_POLLS_BEFORE_YIELD) {
        setup.passive ? usleep(100) : sched_yield(); /* long enough to be taken over */
    }
}
