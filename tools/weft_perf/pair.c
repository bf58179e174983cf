#include "pair.h"

#include "cores.h"
#include "display.h"
#include "fail.h"
#include "runner.h"
#include "watchdog.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* Lets the members' own time-outs, which know more, expire before ours. */
#define PATIENCE 2
/* How long the members of a failed pair get to end by themselves, in seconds. */
#define FAILURE_GRACE   0.5
#define REPORT_INTERVAL 0.1

/* What the parent asks of the leader. */
typedef struct {
    enum {
        OPEN,
        TIME,
        CLOSE,
        EXIT
    } verb;
    double seconds;
    job_t job;
} order_t;

/* What the leader tells its parent: progress, and in the end a result. */
typedef struct {
    double fraction;
    uint64_t finished;
    result_t result;
} report_t;

static const char *const member_names[] = {[LEADER] = "the leader", [FOLLOWER] = "the follower"};

/* In the leader, the way to the process that started the pair. */
static channel_t parent = {.peer = "the parent", .local = true};

static report_t progress;

static void send_progress(void)
{
    channel_must_send(&parent, &progress, sizeof(progress));
}

static void report_progress(const job_t *job, double fraction)
{
    /* The parent has no core of its own, so it is woken no more often than it needs. */
    static double last;
    if (now() - last < REPORT_INTERVAL)
        return;
    last = now();
    progress.fraction = fraction;
    send_progress();
}

static order_t await_order(void)
{
    order_t order;
    channel_rest(&parent);
    channel_must_receive(&parent, &order, sizeof(order));
    return order;
}

static void lead_for_parent(channel_t *follower)
{
    runner_greet(follower);
    library_t library = library_loaded();
    channel_must_send(&parent, &library, sizeof(library));

    watchdog_answered = send_progress;
    leader_t leader = {.progress = report_progress};
    for (order_t order; (order = await_order()).verb != EXIT;) {
        if (order.verb == OPEN)
            runner_open(&leader, follower, &order.job, order.seconds);
        else if (order.verb == TIME)
            runner_time(&leader, order.seconds);
        else
            runner_close(&leader);
        report_t report = {.finished = true, .result = leader.result};
        channel_must_send(&parent, &report, sizeof(report));
    }
    channel_must_send(follower, &no_more_jobs, sizeof(no_more_jobs));
}

int pair_member_main(int argc, char **argv)
{
    if (argc != 5)
        fail(PAIR_MEMBER_FLAG " is for weft_perf's own use");
    channel_t peer = {.fd = (int)strtol(argv[2], NULL, 10), .timeout = strtod(argv[4], NULL)};
    parent.fd = (int)strtol(argv[3], NULL, 10);
    parent.timeout = peer.timeout;
    role_t role = parent.fd >= 0 ? LEADER : FOLLOWER;
    peer.peer = member_names[!role];
    peer.local = true;

    fail_report_to(role == LEADER ? &parent : &peer, false);
    if (role == LEADER) {
        lead_for_parent(&peer);
    } else {
        runner_greet(&peer);
        runner_follow(&peer);
    }
    return EXIT_SUCCESS;
}

static void apply_environment(const pair_t *pair)
{
    for (size_t list = 0; list < countof(pair->settings); list++)
        for (const char *const *setting = pair->settings[list]; setting && *setting; setting++)
            putenv((char *)*setting);

    if (pair->library_folder) {
        const char *rest = getenv("LD_LIBRARY_PATH");
        bool has_rest = rest && rest[0];
        char *search;
        if (asprintf(&search, "LD_LIBRARY_PATH=%s%s%s", pair->library_folder, has_rest ? ":" : "",
                     has_rest ? rest : "") < 0)
            fail("out of memory");
        putenv(search);
    }
}

static pid_t spawn(const pair_t *pair, role_t role, int peer_fd, int parent_fd)
{
    pid_t pid = fork();
    if (pid < 0)
        fail("cannot start a process: %s", strerror(errno));
    if (pid > 0)
        return pid;

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    fail_report_to(&(channel_t){.fd = role == LEADER ? parent_fd : peer_fd, .timeout = 1}, false);
    /* Before exec, so that the library's first allocations and threads are in the right place. */
    if (!pair->unpinned)
        cores_pin(pair->options->cores[role]);
    if (pair->network.count)
        network_isolate();
    apply_environment(pair);
    dup2(STDERR_FILENO, STDOUT_FILENO); /* a library's log must not land in our table */
    fcntl(peer_fd, F_SETFD, 0);
    if (role == LEADER)
        fcntl(parent_fd, F_SETFD, 0);
    execl("/proc/self/exe", "weft_perf", PAIR_MEMBER_FLAG, text_format("%d", peer_fd).text,
          text_format("%d", parent_fd).text, text_format("%g", pair->options->timeout).text, NULL);
    fail("cannot execute /proc/self/exe: %s", strerror(errno));
}

/* Returns the wait status of a process, which is killed if it outlasts the deadline. */
static int reap(pid_t pid, double deadline)
{
    int status = 0;
    while (waitpid(pid, &status, WNOHANG) == 0) {
        if (now() > deadline + FAILURE_GRACE)
            return SIGKILL; /* stuck in the kernel, as in a driver call; it will die later */
        if (now() > deadline)
            kill(pid, SIGKILL);
        poll(NULL, 0, 1);
    }
    return status;
}

/* Ends both members, adds any crash to the error, and returns whether both exited cleanly. */
static bool reap_members(pair_t *pair, double seconds)
{
    bool clean = true;
    for (role_t role = LEADER; role <= FOLLOWER; role++) {
        int status = reap(pair->members[role], now() + seconds);
        if (WIFSIGNALED(status) && WTERMSIG(status) != SIGKILL)
            text_append(&pair->leader.error, " (%s: %s)", member_names[role],
                        strsignal(WTERMSIG(status)));
        clean &= status == 0;
        pair->members[role] = 0;
    }
    close(pair->leader.fd);
    return clean;
}

static bool abandon(pair_t *pair)
{
    reap_members(pair, FAILURE_GRACE);
    return false;
}

bool pair_start(pair_t *pair)
{
    int between[2], upward[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, between) != 0 ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, upward) != 0)
        fail("cannot create a socket pair: %s", strerror(errno));
    pair->members[FOLLOWER] = spawn(pair, FOLLOWER, between[FOLLOWER], -1);
    pair->members[LEADER] = spawn(pair, LEADER, between[LEADER], upward[1]);
    close(between[LEADER]);
    close(between[FOLLOWER]);
    close(upward[1]);

    pair->leader = (channel_t){
        .fd = upward[0],
        .peer = member_names[LEADER],
        .timeout = PATIENCE * pair->options->timeout,
    };
    if (!channel_receive(&pair->leader, &pair->library, sizeof(pair->library)))
        return abandon(pair);
    if (pair->network.count)
        network_build(&pair->network, pair->members);
    return true;
}

bool pair_stop(pair_t *pair)
{
    if (!pair->members[LEADER])
        return true;
    channel_send(&pair->leader, &(order_t){.verb = EXIT}, sizeof(order_t));
    pair->leader.error = text_format("the processes did not exit cleanly");
    return reap_members(pair, pair->options->timeout);
}

static bool command(pair_t *pair, order_t order)
{
    if (!channel_send(&pair->leader, &order, sizeof(order)))
        return abandon(pair);

    report_t report = {0};
    while (!report.finished) {
        display_progress(&pair->job, report.fraction);
        if (!channel_receive(&pair->leader, &report, sizeof(report)))
            return abandon(pair);
    }
    pair->result = report.result;
    return true;
}

bool pair_open(pair_t *pair, const job_t *job, double warm_up_seconds)
{
    pair->job = *job;
    return (pair->members[LEADER] || pair_start(pair)) &&
           command(pair, (order_t){OPEN, warm_up_seconds, *job});
}

bool pair_time(pair_t *pair, double seconds)
{
    return command(pair, (order_t){.verb = TIME, .seconds = seconds});
}

bool pair_close(pair_t *pair)
{
    return command(pair, (order_t){.verb = CLOSE});
}

static bool time_startups(pair_t *pair, const job_t *job)
{
    double total = 0;
    uint64_t count = 0;
    do {
        if (!pair_stop(pair))
            return false;
        double start = now();
        if (!pair_open(pair, job, 0) || !pair_close(pair))
            return false;
        total += pair->result.first_delivery - start;
        count++;
    } while (job->messages ? count < job->messages : total < TIME_BUDGET);
    pair->result.messages = count;
    pair->result.elapsed = total;
    return true;
}

bool pair_run(pair_t *pair, const job_t *job)
{
    if (job->test == STARTUP)
        return time_startups(pair, job);
    return pair_open(pair, job, WARM_UP_SECONDS) && pair_time(pair, TIME_BUDGET) &&
           pair_close(pair);
}
