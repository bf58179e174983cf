#include "crew.h"

#include "cores.h"
#include "loop.h"
#include "workloads.h"

#include <stdlib.h>

typedef struct {
    crew_t *crew;
    const bench_t *bench;
    unsigned number;
    pthread_t thread;
} member_t;

struct crew {
    unsigned size;
    int home; /* the core to which the process was pinned, or -1 if it leaves threads unpinned */
    cores_t cores;
    pthread_barrier_t barrier; /* at each end of a batch */
    uint64_t rounds;           /* 0 ends the threads */
    member_t members[];
};

static buffers_t share_of(const buffers_t *buffers, size_t first, size_t count)
{
    if (!buffers->count)
        return *buffers;
    buffers_t share = *buffers;
    share.base = buffer_at(buffers, first);
    share.count = count;
    return share;
}

static void *work(void *argument)
{
    const member_t *member = argument;
    crew_t *crew = member->crew;
    if (crew->home >= 0)
        cores_pin(crew->cores.cpus[member->number * crew->cores.count / crew->size]);
    pthread_setname_np(pthread_self(), "perf-crew");

    /* What a thread writes is on its own stack and heap, so that only the library shares lines. */
    bench_t own = *member->bench;
    own.thread = member->number;
    own.window = job_window(&own.job);
    own.out = share_of(&own.out, own.thread * own.window, own.window);
    own.in = share_of(&own.in, own.thread * own.window, own.window);
    own.requests = allocate(own.window, sizeof(*own.requests));
    own.yields = crew->size > (crew->home >= 0 ? crew->cores.count : cores_count());
    pthread_barrier_wait(&crew->barrier);

    for (;;) {
        pthread_barrier_wait(&crew->barrier);
        if (crew->rounds == 0)
            break;
        workloads[own.job.test].loop[own.role](&own, crew->rounds);
        pthread_barrier_wait(&crew->barrier);
    }
    free(own.requests);
    return NULL;
}

crew_t *crew_create(const bench_t *bench)
{
    crew_t *crew = allocate(1, sizeof(*crew) + bench->job.threads * sizeof(member_t));
    crew->size = bench->job.threads;
    crew->home = bench->channel->local && cores_count() == 1 ? sched_getcpu() : -1;
    if (crew->home >= 0)
        crew->cores = cores_take_half(bench->role);
    return crew;
}

void crew_start(crew_t *crew, const bench_t *bench)
{
    pthread_barrier_init(&crew->barrier, NULL, crew->size + 1);
    for (unsigned i = 0; i < crew->size; i++) {
        crew->members[i] = (member_t){.crew = crew, .bench = bench, .number = i};
        crew->members[i].thread = start_thread(work, &crew->members[i]);
    }
    pthread_barrier_wait(&crew->barrier); /* they have their copies of the bench */
}

void crew_run(crew_t *crew, uint64_t rounds)
{
    crew->rounds = rounds;
    pthread_barrier_wait(&crew->barrier);
    pthread_barrier_wait(&crew->barrier);
}

void crew_destroy(crew_t *crew)
{
    crew->rounds = 0;
    pthread_barrier_wait(&crew->barrier);
    for (unsigned i = 0; i < crew->size; i++)
        pthread_join(crew->members[i].thread, NULL);
    pthread_barrier_destroy(&crew->barrier);
    if (crew->home >= 0)
        cores_pin(crew->home);
    free(crew);
}
