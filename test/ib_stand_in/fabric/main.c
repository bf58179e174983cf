/* Runs a command on stand-in NICs, and plays them until it ends. */
#include "fabric.h"

#include "ucs/clock.h"

#include <err.h>
#include <ftw.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>

static const char usage[] = "usage: weft_fabric COMMAND [ARGUMENT...]\n"
                            "       weft_fabric --set HOST NIC up|down|silent|readdressed|reset\n";

static char folder[] = "/tmp/weft-fabric.XXXXXX";

static int set_port(char **words)
{
    static const char *const changes[] = {"up", "down", "silent", "readdressed", "reset"};
    place_t place = {.host = strtoul(words[0], NULL, 10), .nic = strtoul(words[1], NULL, 10)};
    for (size_t change = 0; change < countof(changes); change++)
        if (!strcmp(words[2], changes[change]))
            return fabric_ask((command_t){CHANGE, .place = place, .change = change}).error;
    fputs(usage, stderr);
    return 2;
}

/* Makes a file, or without `text` a folder, and the folders above it. */
static void make(const char *name, unsigned nic, const char *rest, const char *text)
{
    char path[PATH_MAX];
    snprintf(path, sizeof(path), "%s/%s%u/%s", folder, name, nic, rest);
    for (char *slash = path + sizeof(folder); (slash = strchr(slash, '/')); *slash++ = '/') {
        *slash = '\0';
        mkdir(path, 0755);
    }
    FILE *file = text ? fopen(path, "w") : NULL;
    if (text && (!file || fputs(text, file) < 0 || fclose(file)))
        err(1, "%s", path);
}

static void make_device_files(void)
{
    for (unsigned nic = 0; nic < NICS_MAX; nic++) {
        make("dev/infiniband/uverbs", nic, "", NULL);
        make("sys/class/infiniband/nic", nic, "ports/1/", NULL);
        make("bonded/nic", nic, "device/net/eth0/master/bonding/slaves", "eth0 eth1\n");
    }
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    return remove(path);
}

static void append_to(const char *variable, const char *text)
{
    char *value;
    const char *old = getenv(variable) ?: "";
    if (asprintf(&value, "%s%s%s", old, *old ? ":" : "", text) < 0 || setenv(variable, value, 1))
        err(1, "%s", variable);
}

static pid_t start(char **command, const sigset_t *blocked)
{
    pid_t child = fork();
    if (child < 0)
        err(1, "fork");
    if (child)
        return child;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    sigprocmask(SIG_UNBLOCK, blocked, NULL);
    setenv(FABRIC_VARIABLE, folder, 1);
    append_to("LD_PRELOAD", LIBRARY);
    append_to("ASAN_OPTIONS", "verify_asan_link_order=0");
    execvp(*command, command);
    err(127, "%s", *command);
}

static void watch(int epoll, int fd, void *owner)
{
    if (epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {.ptr = owner}}))
        err(1, "epoll_ctl");
}

static void admit(int epoll, int listener)
{
    client_t *client = calloc(1, sizeof(*client));
    struct ucred peer;
    client->socket = accept(listener, NULL, NULL);
    if (getsockopt(client->socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}))
        err(1, "cannot admit a process");
    client->pid = peer.pid;
    watch(epoll, client->socket, client);
} /* NOLINT(clang-analyzer-unix.Malloc): the epoll set owns the client */

static void wait_until(int epoll, uint64_t due)
{
    uint64_t now = ucs_now();
    struct timespec rest = ucs_timespec(due - now);
    if (due > now)
        ppoll(&(struct pollfd){epoll, POLLIN, 0}, 1, due == UINT64_MAX ? NULL : &rest, NULL);
}

/* Returns the child's wait status. Other signals are passed on to it. */
static int serve(int listener, int signals, pid_t child)
{
    int epoll = epoll_create1(0), status;
    watch(epoll, listener, &listener);
    watch(epoll, signals, &signals);
    for (;;) {
        wait_until(epoll, engine_run());
        struct epoll_event events[64];
        struct signalfd_siginfo signal;
        for (int i = 0, count = epoll_wait(epoll, events, countof(events), 0); i < count; i++) {
            void *owner = events[i].data.ptr;
            if (owner == &listener) {
                admit(epoll, listener);
            } else if (owner != &signals) {
                if (!client_serve(owner))
                    client_close(owner);
            } else if (read(signals, &signal, sizeof(signal)) > 0 && signal.ssi_signo != SIGCHLD) {
                kill(child, (int)signal.ssi_signo);
            } else if (waitpid(child, &status, WNOHANG) == child) {
                return status;
            }
        }
    }
}

int main(int argc, char **argv)
{
    if (argc == 5 && !strcmp(argv[1], "--set"))
        return set_port(argv + 2);
    if (argc < 2 || *argv[1] == '-') {
        fputs(usage, stderr);
        return 2;
    }
    if (!mkdtemp(folder))
        err(1, "%s", folder);
    make_device_files();
    struct sockaddr_un address = fabric_address(folder);
    int listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (bind(listener, (struct sockaddr *)&address, sizeof(address)) || listen(listener, SOMAXCONN))
        err(1, "%s", address.sun_path);

    sigset_t handled;
    sigemptyset(&handled);
    sigaddset(&handled, SIGCHLD);
    sigaddset(&handled, SIGINT);
    sigaddset(&handled, SIGTERM);
    sigprocmask(SIG_BLOCK, &handled, NULL);
    pid_t child = start(argv + 1, &handled);

    struct rlimit descriptors;
    getrlimit(RLIMIT_NOFILE, &descriptors);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){descriptors.rlim_max, descriptors.rlim_max});
    signal(SIGPIPE, SIG_IGN);
    prctl(PR_SET_TIMERSLACK, UCS_MICROSECOND);
    ports_init();
    engine_seed(strtoull(getenv("IB_STAND_IN_SEED") ?: "1", NULL, 10));
    int status = serve(listener, signalfd(-1, &handled, 0), child);

    nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    return (WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status)) ?: misused;
}
