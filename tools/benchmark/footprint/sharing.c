/* After a fork, parent and child share every private page until one of them writes to it, and
 * /proc/self/pagemap tells which pages are the parent's alone. So with a child that does nothing,
 * those are the pages that the parent has written since. */
#include "sharing.h"

#include "team.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define PAGE_EXCLUSIVE ((uint64_t)1 << 56)
#define MAX_PAGES      65536
#define EXCHANGES      48
/* A page counts only if every trial wrote it, and it was not written in a pause after traffic. That
 * leaves out the timers of a service thread. */
#define TRIALS   8
#define PAUSE_US 100000
/* The flag of the page where glibc keeps getrandom's state. No child gets a copy of it, so it is
 * the parent's alone without being written. */
#define DROPPABLE " dp "

typedef struct {
    size_t count;
    uintptr_t addresses[MAX_PAGES]; /* in order */
} page_set_t;

typedef struct {
    ucp_context_h context;
    size_t size;
    pthread_mutex_t *lock;
    page_set_t *written;
    size_t count; /* before those of the pause were left out */
    sem_t done;
} trial_t;

typedef struct {
    ucp_worker_h workers[2];
    ucp_ep_h eps[2];
    char *out, *in;
} couple_t;

static void finish(const couple_t *couple, ucs_status_ptr_t request)
{
    ucs_status_t status;
    while (request_is_pending(request, &status))
        for (int side = 0; side < 2; side++)
            ucp_worker_progress(couple->workers[side]);
    must_succeed(status, "a transfer");
}

/* In both directions, and with the receive now early and now late. */
static void exchange(const trial_t *trial, const couple_t *couple)
{
    for (unsigned i = 0; i < EXCHANGES; i++) {
        ucp_worker_h receiver = couple->workers[!(i % 2)];
        memset(couple->out, (int)i, trial->size);
        ucs_status_ptr_t sent =
            ucp_tag_send_nbx(couple->eps[i % 2], couple->out, trial->size, i, &no_parameters);
        if (i % 4 < 2)
            ucp_worker_progress(receiver);
        finish(couple,
               ucp_tag_recv_nbx(receiver, couple->in, trial->size, i, UINT64_MAX, &no_parameters));
        finish(couple, sent);
        if (memcmp(couple->in, couple->out, trial->size) != 0)
            fail("wrong data in message %u", i);
        if (trial->lock) {
            pthread_mutex_lock(trial->lock);
            pthread_mutex_unlock(trial->lock);
        }
    }
}

static void add_exclusive_pages(page_set_t *set, int pagemap, uintptr_t start, uintptr_t end)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    uint64_t entries[512];
    for (; start < end; start += countof(entries) * page) {
        size_t count = ucs_min((end - start) / page, countof(entries));
        size_t length = count * sizeof(*entries);
        if (pread(pagemap, entries, length, (off_t)(start / page * sizeof(*entries))) !=
            (ssize_t)length)
            fail("cannot read /proc/self/pagemap: %s", strerror(errno));
        for (size_t i = 0; i < count; i++) {
            if (set->count == MAX_PAGES)
                fail("more than %d pages were written", MAX_PAGES);
            if (entries[i] & PAGE_EXCLUSIVE)
                set->addresses[set->count++] = start + i * page;
        }
    }
}

/* Opening the file may write to the C library's own data, so the caller has done that. */
static void list_written_pages(page_set_t *set, FILE *maps, int pagemap)
{
    set->count = 0;
    uintptr_t start = 0, end = 0;
    bool writable = false;
    for (char line[PATH_MAX + 128], *rest; fgets(line, sizeof(line), maps);) {
        uintptr_t number = strtoull(line, &rest, 16);
        if (*rest == '-') {
            start = number;
            end = strtoull(rest + 1, &rest, 16);
            writable = strncmp(rest, " rw-p", 5) == 0;
        } else if (writable && strncmp(line, "VmFlags:", 8) == 0 && !strstr(line, DROPPABLE)) {
            add_exclusive_pages(set, pagemap, start, end);
        }
    }
}

/* Keeps the pages that the other set has, or those that it lacks. */
static void filter(page_set_t *set, const page_set_t *other, bool common)
{
    size_t kept = 0;
    for (size_t i = 0, j = 0; i < set->count; i++) {
        while (j < other->count && other->addresses[j] < set->addresses[i])
            j++;
        if (common == (j < other->count && other->addresses[j] == set->addresses[i]))
            set->addresses[kept++] = set->addresses[i];
    }
    set->count = kept;
}

static void rest(const trial_t *trial, const couple_t *couple)
{
    usleep(PAUSE_US);
}

static void watch(void (*act)(const trial_t *, const couple_t *), const trial_t *trial,
                  const couple_t *couple, page_set_t *written)
{
    FILE *maps = fopen("/proc/self/smaps", "re");
    int pagemap = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
    if (!maps || pagemap < 0)
        fail("cannot read the process's mappings: %s", strerror(errno));

    /* Not fork(), whose handlers would write. */
    pid_t child = (pid_t)syscall(SYS_clone, SIGCHLD, NULL, NULL, NULL, NULL);
    if (child < 0)
        fail("cannot start a process: %s", strerror(errno));
    if (child == 0) { /* its writes count too, so it calls only a function that has been found */
        syscall(SYS_prctl, PR_SET_PDEATHSIG, SIGKILL);
        syscall(SYS_ppoll, NULL, 0, NULL, NULL);
        _exit(EXIT_SUCCESS);
    }
    act(trial, couple);
    list_written_pages(written, maps, pagemap);
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
    fclose(maps);
    close(pagemap);
}

static void *run_trials(void *argument)
{
    trial_t *trial = argument;
    couple_t couple = {.out = allocate(trial->size, 1), .in = allocate(trial->size, 1)};
    for (int side = 0; side < 2; side++)
        couple.workers[side] = must_create_worker(trial->context);
    for (int side = 0; side < 2; side++) {
        address_t address;
        address_of(couple.workers[!side], &address);
        couple.eps[side] = must_create_ep(couple.workers[side], (ucp_address_t *)&address);
    }
    for (int i = 0; i < 4; i++)
        exchange(trial, &couple);

    page_set_t *again = allocate_shared(sizeof(*again));
    watch(exchange, trial, &couple, trial->written);
    for (int i = 1; i < TRIALS; i++) {
        watch(exchange, trial, &couple, again);
        filter(trial->written, again, true);
    }
    trial->count = trial->written->count;
    usleep(0); /* the first call of a function writes where it was found */
    watch(rest, trial, &couple, again);
    filter(trial->written, again, false);
    sem_post(&trial->done);
    /* The thread stays, or the next one would inherit its stack and its heap. */
    for (;;)
        pause();
    return NULL;
}

pages_t pages_written_by_threads(size_t size, bool with_lock)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static trial_t trials[2];
    ucp_params_t params = {
        .field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED,
        .features = UCP_FEATURE_TAG,
        .mt_workers_shared = 1,
    };
    ucp_context_h context;
    must_succeed(ucp_init(&params, NULL, &context), "ucp_init");

    for (trial_t *trial = trials; trial < trials + countof(trials); trial++) {
        *trial = (trial_t){.context = context,
                           .size = size,
                           .lock = with_lock ? &lock : NULL,
                           .written = allocate_shared(sizeof(page_set_t))};
        sem_init(&trial->done, 0, 0);
        pthread_t thread;
        int error = pthread_create(&thread, NULL, run_trials, trial);
        if (error)
            fail("cannot start a thread: %s", strerror(error));
        while (sem_wait(&trial->done) != 0)
            continue;
    }
    pages_t pages = {.written = ucs_min(trials[0].count, trials[1].count)};
    filter(trials[0].written, trials[1].written, true);
    pages.shared = trials[0].written->count;
    return pages;
}
