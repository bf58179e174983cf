#include "team.h"

#include <dirent.h>
#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define NAP_MICROSECONDS 200

static struct {
    _Atomic uint64_t arrivals;
    _Atomic int64_t bytes, descriptors;
    address_t addresses[MAX_RANKS];
} * board;

void *allocate_shared(size_t length)
{
    void *memory = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        fail("cannot map %zu bytes: %s", length, strerror(errno));
    return memory;
}

static _Noreturn void live(member_t self, member_fn *body, const void *argument)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    body(&self, argument);
    /* A member leaves only when nobody needs it, and the kernel cleans up faster than we would. */
    team_barrier(&self);
    _exit(EXIT_SUCCESS);
}

usage_t team_run(unsigned size, member_fn *body, const void *argument)
{
    board = allocate_shared(sizeof(*board));
    for (unsigned rank = 0; rank < size; rank++) {
        pid_t pid = fork();
        if (pid < 0)
            fail("cannot start a process: %s", strerror(errno));
        if (pid == 0)
            live((member_t){.rank = rank, .size = size}, body, argument);
    }
    for (int status; wait(&status) > 0;)
        if (status != 0)
            fail("a process failed%s%s", WIFSIGNALED(status) ? ": " : "",
                 WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "");

    usage_t total = {board->bytes, board->descriptors};
    munmap(board, sizeof(*board));
    return total;
}

void address_of(ucp_worker_h worker, address_t *copy)
{
    ucp_address_t *address;
    size_t length;
    must_succeed(ucp_worker_get_address(worker, &address, &length), "ucp_worker_get_address");
    if (length > sizeof(*copy))
        fail("an address has %zu bytes, and there is room for %zu", length, sizeof(*copy));
    memcpy(copy, address, length);
    ucp_worker_release_address(worker, address);
}

void team_join(member_t *self)
{
    self->context = must_init(UCP_FEATURE_TAG);
    self->worker = must_create_worker(self->context);
    address_of(self->worker, &board->addresses[self->rank]);
    team_barrier(self);
}

const ucp_address_t *team_address(unsigned rank)
{
    return (const ucp_address_t *)&board->addresses[rank];
}

static void progress_or_nap(const member_t *self)
{
    if (!self->worker || ucp_worker_progress(self->worker) == 0)
        usleep(NAP_MICROSECONDS * self->size);
}

void team_barrier(const member_t *self)
{
    uint64_t everyone = round_up(++board->arrivals, self->size);
    while (board->arrivals < everyone)
        progress_or_nap(self);
}

void team_finish(const member_t *self, ucs_status_ptr_t request, const char *what)
{
    ucs_status_t status;
    while (request_is_pending(request, &status))
        progress_or_nap(self);
    must_succeed(status, what);
}

void team_linger(const member_t *self, double seconds)
{
    for (double end = now() + seconds; now() < end;)
        progress_or_nap(self);
}

usage_t usage_now(void)
{
    /* Code is left out: a process's share of it changes with what else runs on the host. */
    const char *rollup = "/proc/self/smaps_rollup";
    usage_t usage = {
        .bytes = (int64_t)(proc_bytes(rollup, "Pss_Anon") + proc_bytes(rollup, "Pss_Shmem"))};
    DIR *files = opendir("/proc/self/fd");
    if (!files)
        fail("cannot list open files: %s", strerror(errno));
    while (readdir(files))
        usage.descriptors++;
    closedir(files);
    return usage;
}

void team_charge_since(usage_t before)
{
    usage_t after = usage_now();
    board->bytes += after.bytes - before.bytes;
    board->descriptors += after.descriptors - before.descriptors;
}
