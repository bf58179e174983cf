/* A log file is opened for each line. That leaves no lock or descriptor for a fork, an exec or a
 * leak check to trip over, and gives a forked child its own %p. */
#include "ucs/log/log.h"

#include "ucs/clock.h"
#include "ucs/text.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

/* A write no longer than this is never mixed with another process's, even through a pipe. */
enum {
    LINE_MAX_BYTES = PIPE_BUF
};

/* How long a line waits for room in a stream that someone has made non-blocking. */
#define ROOM_TIMEOUT UCS_SECOND

/* Never changed or freed once it is in use, as another thread may be writing a line. */
typedef struct destination {
    char setting[UCS_LOG_FILE_MAX];
    bool is_file;
    int stream_fd;                      /* where lines go if not to a file */
    char directory[PATH_MAX];           /* where a relative path began, should the program move */
    const struct destination *previous; /* for leak checkers to find */
} destination_t;

static pthread_once_t start_once = PTHREAD_ONCE_INIT;
static _Atomic ucs_log_level_t threshold;
static char host[sizeof(((struct utsname *)NULL)->nodename)];
static const destination_t *_Atomic destination;
static bool files_allowed; /* not in a set-user-id program, whose caller could name any file */

static void describe(destination_t *to, const char *setting)
{
    bool to_stdout = ucs_is_word(setting, "stdout");
    snprintf(to->setting, sizeof(to->setting), "%s", setting);
    to->stream_fd = to_stdout ? STDOUT_FILENO : STDERR_FILENO;
    to->is_file = *setting && !to_stdout && !ucs_is_word(setting, "stderr");
    if (!to->is_file || *setting == '/' || !getcwd(to->directory, sizeof(to->directory)))
        to->directory[0] = '\0';
}

static void start(void)
{
    int saved_errno = errno;
    char file[UCS_LOG_FILE_MAX];
    threshold = ucs_log_read_environment(file);

    struct utsname system;
    if (uname(&system) == 0)
        memcpy(host, system.nodename, strcspn(system.nodename, "."));

    static destination_t first;
    describe(&first, file);
    destination = &first;
    files_allowed = !getauxval(AT_SECURE);
    errno = saved_errno;
}

bool ucs_log_set_file(const char *setting)
{
    pthread_once(&start_once, start);
    if (strcmp(destination->setting, setting) == 0)
        return true;
    destination_t *next = malloc(sizeof(*next));
    if (next) {
        describe(next, setting);
        next->previous = atomic_exchange(&destination, next);
    }
    return next;
}

bool ucs_log_enabled(ucs_log_level_t level)
{
    pthread_once(&start_once, start);
    return level == UCS_LOG_LEVEL_PRINT || level <= threshold;
}

void ucs_log_set_level(ucs_log_level_t level)
{
    pthread_once(&start_once, start);
    threshold = level;
}

/* Opening a named pipe would wait for a reader, who may have left after the last line. */
static int open_to_append(const char *path)
{
    struct stat file;
    int at_once = stat(path, &file) == 0 && S_ISFIFO(file.st_mode) ? O_NONBLOCK : 0;
    int fd = TEMP_FAILURE_RETRY(
        open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NOCTTY | at_once, 0666));
    if (fd >= 0 && at_once)
        fcntl(fd, F_SETFL, O_APPEND);
    return fd;
}

static int open_log_file(const destination_t *to)
{
    char path[PATH_MAX + 1] = ""; /* one more than open() takes, so that it refuses a cut path */
    if (to->directory[0])
        ucs_append(path, sizeof(path), "%s/", to->directory);
    for (const char *next = to->setting; *next; next++) {
        bool is_field = next[0] == '%' && next[1] && strchr("ph%", next[1]);
        next += is_field;
        if (is_field && *next == 'p')
            ucs_append(path, sizeof(path), "%d", getpid());
        else if (is_field && *next == 'h')
            ucs_append(path, sizeof(path), "%s", host);
        else
            ucs_append(path, sizeof(path), "%c", *next);
    }
    if (!files_allowed) {
        errno = EPERM;
        return -1;
    }
    return open_to_append(path);
}

static const char *level_label(ucs_log_level_t level)
{
    static const char *const labels[UCS_LOG_LEVEL_PRINT + 1] = {
        [UCS_LOG_LEVEL_FATAL] = "error: ",  [UCS_LOG_LEVEL_ERROR] = "error: ",
        [UCS_LOG_LEVEL_WARN] = "warning: ", [UCS_LOG_LEVEL_DIAG] = "diag: ",
        [UCS_LOG_LEVEL_INFO] = "info: ",    [UCS_LOG_LEVEL_DEBUG] = "debug: ",
        [UCS_LOG_LEVEL_PRINT] = "",
    };
    return labels[level] ?: "trace: ";
}

/* Returns zero or an errno. */
static int write_whole(int fd, const char *bytes, size_t length)
{
    uint64_t deadline = 0;
    for (size_t done = 0; done < length;) {
        ssize_t written = TEMP_FAILURE_RETRY(write(fd, bytes + done, length - done));
        if (written > 0) {
            done += written;
            continue;
        }
        int error = written ? errno : EIO;
        if (error != EAGAIN || (deadline && ucs_now() >= deadline))
            return error;
        deadline = deadline ?: ucs_after(ROOM_TIMEOUT);
        poll(&(struct pollfd){fd, POLLOUT, 0}, 1, ROOM_TIMEOUT / UCS_MILLISECOND);
    }
    return 0;
}

/* A pipe with no reader, or a file at its size limit, raises a signal that ends the process. It is
 * held back and discarded, unless it has merged with one that was waiting for the application. */
static void write_without_signal(int fd, const char *bytes, size_t length)
{
    sigset_t held, previous, waiting;
    sigemptyset(&held);
    sigaddset(&held, SIGPIPE);
    sigaddset(&held, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &held, &previous);
    sigpending(&waiting);

    int error = write_whole(fd, bytes, length);
    int raised = error == EPIPE ? SIGPIPE : error == EFBIG ? SIGXFSZ : 0;
    if (raised && !sigismember(&waiting, raised)) {
        sigemptyset(&held);
        sigaddset(&held, raised);
        sigtimedwait(&held, NULL, &(struct timespec){0});
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
}

static void write_line(int fd, ucs_log_level_t level, const char *message)
{
    char line[LINE_MAX_BYTES];
    size_t length =
        (size_t)snprintf(line, sizeof(line), "weft[%s:%d] %s", host, getpid(), level_label(level));
    length += ucs_escape(message, line + length, sizeof(line) - length);
    line[length++] = '\n';
    write_without_signal(fd, line, length);
}

static void report_unusable_file(const destination_t *to)
{
    static atomic_flag reported = ATOMIC_FLAG_INIT;
    if (atomic_flag_test_and_set(&reported))
        return;
    char message[LINE_MAX_BYTES];
    snprintf(message, sizeof(message), "cannot open UCX_LOG_FILE=%s (%m); logging here instead",
             to->setting);
    write_line(to->stream_fd, UCS_LOG_LEVEL_WARN, message);
}

void ucs_log_line(ucs_log_level_t level, const char *format, ...)
{
    if (!ucs_log_enabled(level))
        return;

    int saved_errno = errno;
    char message[LINE_MAX_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);

    const destination_t *to = destination;
    int file = to->is_file ? open_log_file(to) : -1;
    if (file >= 0) {
        write_line(file, level, message);
        close(file);
    } else {
        if (to->is_file)
            report_unusable_file(to);
        write_line(to->stream_fd, level, message);
    }
    errno = saved_errno;
}
