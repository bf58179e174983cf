/* Finding the user's processes, and getting a survey from each. */
#include "live.h"

#include "common/files.h"
#include "ucs/clock.h"

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdalign.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

/* Enough for most processes. The others are asked again. */
#define FIRST_SIZE (128 * UCS_KIB)

#define RETRY_PAUSE_US 10000

typedef struct {
    char name[sizeof(UCP_SURVEY_SOCKET) + 16];
    int socket, file; /* -1 unless a question is out */
    size_t size;
    bool settled;
    survey_t survey;
} question_t;

/* The process behind each socket, as of its last connection. */
static json_t *known_pids;

static void *need(void *memory)
{
    if (!memory)
        errx(EXIT_FAILURE, "out of memory");
    return memory;
}

/* The table has a line for the listener, which is flagged, and one for each connection. */
static size_t find_sockets(question_t **questions)
{
    FILE *table = fopen("/proc/net/unix", "re");
    if (!table)
        err(EXIT_FAILURE, "cannot read /proc/net/unix");
    size_t count = 0;
    for (char line[512], id[17]; fgets(line, sizeof(line), table);) {
        if (sscanf(line, "%*s %*s %*s 00010000 %*s %*s %*s @" UCP_SURVEY_SOCKET "%16[0-9a-f]",
                   id) != 1)
            continue;
        *questions = need(reallocarray(*questions, count + 1, sizeof(**questions)));
        question_t *question = &(*questions)[count++];
        *question = (question_t){.socket = -1, .file = -1, .size = FIRST_SIZE};
        snprintf(question->name, sizeof(question->name), UCP_SURVEY_SOCKET "%s", id);
    }
    fclose(table);
    return count;
}

/* 'T' if it is stopped by a signal, and 't' if by a debugger. */
static char scheduler_state(pid_t pid)
{
    char path[32];
    line_t line;
    snprintf(path, sizeof(path), "/proc/%d/status", pid);
    return *keyed_line(line, path, "State", "?");
}

static void hang_up(question_t *question)
{
    if (question->socket >= 0)
        close(question->socket);
    if (question->file >= 0)
        close(question->file);
    question->socket = question->file = -1;
}

/* With no state, it is left out. */
static void settle(question_t *question, const char *state)
{
    hang_up(question);
    question->survey.state = state;
    question->settled = true;
}

static bool is_stopped(question_t *question, pid_t pid)
{
    question->survey.pid = pid;
    if (pid && scheduler_state(pid) == 'T')
        settle(question, "stopped");
    return question->settled;
}

static bool send_file(int socket, int file)
{
    alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(file))] = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){&(char){0}, 1},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof(control)};
    *CMSG_FIRSTHDR(&message) = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(sizeof(file)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(CMSG_FIRSTHDR(&message)), &file, sizeof(file));
    return sendmsg(socket, &message, MSG_NOSIGNAL) == 1;
}

/* Anyone can take such a name, so only the kernel's word says whose it is. */
static bool connect_to_own(question_t *question)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    socklen_t length = stpcpy(address.sun_path + 1, question->name) - (char *)&address;
    struct ucred owner;
    question->socket = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (question->socket < 0)
        err(EXIT_FAILURE, "cannot open a socket");
    if (connect(question->socket, (struct sockaddr *)&address, length) ||
        getsockopt(question->socket, SOL_SOCKET, SO_PEERCRED, &owner,
                   &(socklen_t){sizeof(owner)}) ||
        owner.uid != geteuid()) {
        settle(question, NULL);
        return false;
    }
    json_object_set_new(known_pids, question->name, json_integer(owner.pid));
    return !is_stopped(question, owner.pid);
}

static void ask(question_t *question)
{
    /* Connections would pile up at one that stays stopped. */
    pid_t known = (pid_t)json_integer_value(json_object_get(known_pids, question->name));
    if (is_stopped(question, known))
        return;
    question->file = memfd_create("weft-survey", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (!connect_to_own(question))
        return;
    if (question->file < 0 || fallocate(question->file, 0, 0, (off_t)question->size) ||
        fcntl(question->file, F_ADD_SEALS, F_SEAL_GROW | F_SEAL_SHRINK))
        err(EXIT_FAILURE, "cannot make room for a survey");
    if (!send_file(question->socket, question->file))
        hang_up(question);
}

/* If the process has not answered, another reader took our place, and we shall ask again. */
static void read_answer(question_t *question)
{
    survey_t *survey = &question->survey;
    ucp_survey_header_t *header = &survey->header;
    if (pread(question->file, header, sizeof(*header), 0) != sizeof(*header) || !header->version) {
        hang_up(question);
    } else if (header->version != UCP_SURVEY_VERSION || header->length < sizeof(*header) ||
               header->length > question->size) {
        settle(question, "incompatible");
    } else if (header->gaps & UCP_SURVEY_FULL && question->size < UCP_SURVEY_SIZE_MAX) {
        question->size = UCP_SURVEY_SIZE_MAX;
        hang_up(question);
    } else {
        survey->records = need(malloc(header->length));
        ssize_t length = pread(question->file, survey->records, header->length - sizeof(*header),
                               sizeof(*header));
        survey->length = ucs_max(length, 0);
        settle(question, "running");
    }
}

/* Returns false once all are settled. */
static bool take_step(question_t *questions, struct pollfd *sockets, size_t count,
                      uint64_t deadline)
{
    bool waiting = false, repeating = false;
    for (size_t i = 0; i < count; i++) {
        question_t *question = &questions[i];
        if (!question->settled && question->socket < 0)
            ask(question);
        sockets[i] = (struct pollfd){question->socket, POLLIN, 0};
        waiting |= !question->settled;
        repeating |= !question->settled && question->socket < 0;
    }
    uint64_t now = ucs_now();
    if (!waiting || now >= deadline)
        return false;
    struct timespec limit = ucs_timespec(repeating ? 0 : deadline - now);
    ppoll(sockets, count, &limit, NULL);
    for (size_t i = 0; i < count; i++) {
        if (sockets[i].revents)
            read_answer(&questions[i]);
        repeating |= !questions[i].settled && questions[i].socket < 0;
    }
    if (repeating)
        usleep(RETRY_PAUSE_US);
    return true;
}

static int by_pid(const void *one, const void *other)
{
    return ((const survey_t *)one)->pid - ((const survey_t *)other)->pid;
}

/* Each question takes two. */
static void allow_all_descriptors(void)
{
    struct rlimit limit;
    if (!getrlimit(RLIMIT_NOFILE, &limit))
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
}

surveys_t surveys_take(uint64_t timeout_ns)
{
    allow_all_descriptors();
    known_pids = known_pids ?: json_object();
    question_t *questions = NULL;
    size_t count = find_sockets(&questions);
    struct pollfd *sockets = need(calloc(count + 1, sizeof(*sockets)));
    for (uint64_t deadline = ucs_after(timeout_ns); take_step(questions, sockets, count, deadline);)
        ;

    surveys_t surveys = {need(calloc(count + 1, sizeof(survey_t))), 0};
    for (question_t *question = questions; question < questions + count; question++) {
        if (!question->settled)
            settle(question,
                   strchr("Tt", scheduler_state(question->survey.pid)) ? "stopped" : "silent");
        if (question->survey.state)
            surveys.each[surveys.count++] = question->survey;
    }
    qsort(surveys.each, surveys.count, sizeof(survey_t), by_pid);
    free(sockets);
    free(questions);
    return surveys;
}

void surveys_free(surveys_t *surveys)
{
    for (size_t i = 0; i < surveys->count; i++)
        free(surveys->each[i].records);
    free(surveys->each);
}
