#include "uct/ib/monitor.h"

#include "ucs/compiler.h"
#include "ucs/log/log.h"
#include "ucs/sys/fd.h"
#include "ucs/sys/thread.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Linux 5.11. It needs no privilege, and a kernel that has it also leaves pinned pages with the
 * parent across a fork, which no event would tell us of. */
#ifndef UFFD_USER_MODE_ONLY
#define UFFD_USER_MODE_ONLY 1
#endif

/* Linux 5.13's UFFDIO_CONTINUE, spelled out so that a build on older headers can use it. */
typedef struct {
    struct uffdio_range range;
    uint64_t mode;
    int64_t mapped;
} resume_t;

#define RESUME_FAULTS _IOWR(UFFDIO, 0x07, resume_t)

enum {
    LOG_LENGTH = 1024,
    EVENTS_PER_READ = 16,
};

static pthread_mutex_t lifecycle_lock = PTHREAD_MUTEX_INITIALIZER;
static unsigned users;
static pthread_t reader;
static int events_fd = -1, stop_fd = -1;

/* A thread that waits for the reader may hold any lock, malloc's among them. So the reader takes
 * none of those and allocates nothing, and this is all that it shares. */
static struct {
    _Atomic uintptr_t start, end;
} losses[LOG_LENGTH];
static _Atomic uint64_t loss_count;
static atomic_bool logging;           /* held for three stores */
static _Atomic uint32_t reader_phase; /* odd while it starts, or holds events not yet in the log */

static void end_busy_phase(void)
{
    reader_phase++;
    syscall(SYS_futex, &reader_phase, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

static void await_end_of_busy_phase(void)
{
    uint32_t phase = reader_phase;
    while (phase % 2 && reader_phase == phase)
        syscall(SYS_futex, &reader_phase, FUTEX_WAIT_PRIVATE, phase, NULL, NULL, 0);
}

static void log_loss(uintptr_t start, uintptr_t end)
{
    while (atomic_exchange(&logging, true))
        sched_yield();
    losses[loss_count % LOG_LENGTH].start = start;
    losses[loss_count % LOG_LENGTH].end = end;
    loss_count++;
    logging = false;
}

static void log_events(void)
{
    /* Reading an event lets its call return, so the busy phase must begin first. */
    reader_phase++;
    struct uffd_msg events[EVENTS_PER_READ];
    ssize_t length = read(events_fd, events, sizeof(events));
    for (ssize_t i = 0; i < length / (ssize_t)sizeof(*events); i++) {
        const struct uffd_msg *event = &events[i];
        if (event->event == UFFD_EVENT_REMAP) {
            log_loss(event->arg.remap.from, event->arg.remap.from + event->arg.remap.len);
            log_loss(event->arg.remap.to, event->arg.remap.to + event->arg.remap.len);
        } else {
            log_loss(event->arg.remove.start, event->arg.remove.end);
        }
    }
    end_busy_phase();
}

static void *read_events(void *unused)
{
    end_busy_phase();
    struct pollfd fds[] = {{events_fd, POLLIN, 0}, {stop_fd, POLLIN, 0}};
    while (!fds[1].revents) {
        poll(fds, countof(fds), -1);
        log_events();
    }

    /* From here on nobody reads, and even this thread's exit discards memory. So the userfaultfd
     * must go now, while its number waits for ucs_fd_close(), which takes a lock. */
    dup3(stop_fd, events_fd, O_CLOEXEC);
    return NULL;
}

/* Anonymous memory has no faults to resume, so this does nothing, and fails with EINVAL. But first
 * the kernel answers EAGAIN while an event is on its way, and ENOENT unless the range is within one
 * watched mapping. */
static int probe(uintptr_t start, size_t length)
{
    return ioctl(events_fd, RESUME_FAULTS, &(resume_t){.range = {start, length}}) ? errno : 0;
}

/* A range that spans mappings is halved until each part is within one. */
static bool is_watched(uct_ib_range_t range)
{
    size_t page = getpagesize();
    for (size_t length = range.end - range.start; range.start < range.end;) {
        int answer = probe(range.start, length);
        if (answer == EINVAL) {
            range.start += length;
            length = range.end - range.start;
        } else if (answer == ENOENT && length > page) {
            length = ucs_round_up(length / 2, page);
        } else {
            return false;
        }
    }
    return true;
}

static int open_descriptors(void)
{
    struct uffdio_api api = {
        .api = UFFD_API,
        .features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_REMAP,
    };
    int flags = O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY;
    if ((events_fd = ucs_fd_track(syscall(SYS_userfaultfd, flags))) < 0 ||
        ioctl(events_fd, UFFDIO_API, &api) != 0 ||
        (stop_fd = ucs_fd_track(eventfd(0, EFD_CLOEXEC))) < 0)
        return errno;
    size_t page = getpagesize();
    bool can_probe = probe((uintptr_t)losses & -page, page) == ENOENT;
    return can_probe && api.features & UFFD_FEATURE_PAGEFAULT_FLAG_WP ? 0 : EOPNOTSUPP;
}

static void close_descriptors(void)
{
    ucs_fd_close(&events_fd);
    ucs_fd_close(&stop_fd);
}

static int start_reader(void)
{
    reader_phase = 1;
    int error = ucs_thread_start(&reader, "weft-monitor", read_events, NULL);
    /* A thread may allocate as it starts, so nothing is watched until it has. */
    if (!error)
        await_end_of_busy_phase();
    return error;
}

/* The child has no reader, its mappings are not watched, and the registry closes the descriptors.
 */
static void reset_in_child(void)
{
    lifecycle_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    users = 0;
    logging = false;
    events_fd = stop_fd = -1;
}

static void register_fork_handler(void)
{
    pthread_atfork(NULL, NULL, reset_in_child);
}

bool uct_ib_monitor_acquire(uct_ib_monitor_cursor_t *cursor)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, register_fork_handler);

    pthread_mutex_lock(&lifecycle_lock);
    int error = 0;
    if (!users && ((error = open_descriptors()) || (error = start_reader()))) {
        ucs_diag("host memory is registered anew for each transfer, for want of a userfaultfd: %s",
                 ucs_errno_text(error));
        close_descriptors();
    } else {
        users++;
        *cursor = loss_count;
    }
    pthread_mutex_unlock(&lifecycle_lock);
    return !error;
}

void uct_ib_monitor_release(void)
{
    pthread_mutex_lock(&lifecycle_lock);
    if (--users == 0) {
        eventfd_write(stop_fd, 1);
        pthread_join(reader, NULL);
        close_descriptors();
    }
    pthread_mutex_unlock(&lifecycle_lock);
}

bool uct_ib_monitor_watch(uct_ib_range_t range)
{
    /* Watching a part of a mapping would split it, and mremap() fails across a split. A file's
     * pages can be taken away through the file, without an event. */
    if (!uct_ib_widen_to_anonymous_mappings(&range))
        return false;
    /* What was cached of an earlier mapping here must not come to pass for this one's. */
    if (!is_watched(range))
        log_loss(range.start, range.end);
    struct uffdio_register request = {
        .range = {range.start, range.end - range.start},
        .mode = UFFDIO_REGISTER_MODE_WP,
    };
    return ioctl(events_fd, UFFDIO_REGISTER, &request) == 0;
}

bool uct_ib_monitor_vouches_for(uct_ib_range_t range)
{
    /* The kernel frees an address before it queues the event, so another thread may be given the
     * address first. Throughout that gap no probe succeeds. */
    bool watched = is_watched(range);
    uct_ib_monitor_settle();
    return watched;
}

void uct_ib_monitor_settle(void)
{
    await_end_of_busy_phase();
}

bool uct_ib_monitor_next_loss(uct_ib_monitor_cursor_t *cursor, uct_ib_range_t *lost)
{
    if (*cursor == loss_count)
        return false;
    lost->start = losses[*cursor % LOG_LENGTH].start;
    lost->end = losses[*cursor % LOG_LENGTH].end;

    /* Checked after the copy, as the reader may have come round to the slot meanwhile. */
    uint64_t count = loss_count;
    if (count - *cursor < LOG_LENGTH) {
        ++*cursor;
    } else {
        *lost = (uct_ib_range_t){0, UINTPTR_MAX};
        *cursor = count;
    }
    return true;
}
