#include "site.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdarg.h>
#include <sys/mount.h>

void shell(const char *why_skip, const char *format, ...)
{
    char command[2048] = "exec 2>&1; set -e; ";
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(command + strlen(command), sizeof(command) - strlen(command), format, arguments);
    va_end(arguments);

    char output[1024] = "";
    FILE *pipe = popen(command, "re");
    CHECK(pipe != NULL);
    output[fread(output, 1, sizeof(output) - 1, pipe)] = '\0';
    if (pclose(pipe) == 0) {
        return;
    }
    if (why_skip) {
        fputs(output, stderr);
        skip(why_skip);
    }
    FAIL("%s\n%s", command, output);
}

void leave_network(void)
{
    if (unshare(CLONE_NEWNET) != 0) {
        skip("no network namespace can be made");
    }
    SHELL("ip link set lo up");
}

void leave_mounts(void)
{
    if (unshare(CLONE_NEWNS) != 0 || mount("", "/", "", MS_REC | MS_PRIVATE, NULL) != 0) {
        skip("no mount namespace can be made");
    }
}

void cover_file(const char *path, const char *text)
{
    SHELL_OR_SKIP("no file can be mounted over another",
                  "file=$(mktemp); trap 'rm $file' EXIT; echo '%s' >$file;"
                  "mount --no-mtab --bind $file %s",
                  text, path);
}

void become_host(void)
{
    char id[16];
    snprintf(id, sizeof(id), "host %d", me.rank);
    leave_network();
    leave_mounts();
    cover_file("/proc/sys/kernel/random/boot_id", id);
    SHELL("for folder in /sys/class/infiniband /dev/infiniband; do"
          "  test ! -d $folder || mount --no-mtab -t tmpfs tmpfs $folder; "
          "done");
}

pid_t pid_of(int rank)
{
    pid_t pid = getpid();
    IDLE_BROADCAST(rank, pid);
    return pid;
}

void lay_cable(const char *name, int rank, const char *address, int other_rank,
               const char *other_address)
{
    pid_t other = pid_of(other_rank);
    if (me.rank == rank) {
        SHELL_OR_SKIP("this kernel has no veth devices",
                      "ip link add name %s type veth peer name %s netns %d", name, name, other);
    }
    IDLE_BARRIER();
    bool plugged = me.rank == rank || me.rank == other_rank;
    if (plugged) {
        const char *own = me.rank == rank ? address : other_address;
        bool ipv6 = strchr(own, ':');
        SHELL_OR_SKIP(ipv6 ? "this kernel has no IPv6" : NULL,
                      "ip address add %s dev %s %s; ip link set %s up", own, name,
                      ipv6 ? "nodad" : "", name);
    }
    IDLE_BARRIER();
    if (plugged) {
        SHELL("for _ in $(seq 3000); do ip link show %s | grep -q 'state UP' && exit; sleep 0.01;"
              "done; exit 1",
              name);
    }
    IDLE_BARRIER();
}

void build_two_hosts(void)
{
    become_host();
    lay_cable("eth0", 0, "192.0.2.1/24", 1, "192.0.2.2/24");
    setup.host = "192.0.2.1";
}

/* Unlike a firewall or a queue that drops, this needs no module and tells the sender nothing. */
void lose_packets_to(const char *ip, const char *interface)
{
    SHELL("ip neighbour replace %s dev %s lladdr 02:00:00:00:00:01 nud permanent", ip, interface);
}

void restart_under(const char *command)
{
    if (getenv("TEST_RESTARTED")) {
        return;
    }
    SHELL_OR_SKIP("this rank cannot be confined so here", "%s true", command);
    char arguments[1024] = "", program[PATH_MAX] = "", script[1024];
    int file = open("/proc/self/cmdline", O_RDONLY | O_CLOEXEC);
    CHECK(read(file, arguments, sizeof(arguments) - 1) > 0);
    CHECK(readlink("/proc/self/exe", program, sizeof(program) - 1) > 0);
    snprintf(script, sizeof(script), "exec %s \"$0\" \"$@\"", command);

    char *words[16] = {"sh", "-c", script, program}, *next = arguments;
    for (size_t i = 4; i < COUNT_OF(words) - 1 && *(next += strlen(next) + 1); i++) {
        words[i] = next;
    }
    setenv("TEST_RESTARTED", "yes", 1);
    execv("/bin/sh", words);
    FAIL("cannot restart: %s", strerror(errno));
}

void set_limit(int resource, rlim_t value)
{
    struct rlimit limit;
    CHECK_EQ(getrlimit(resource, &limit), 0);
    limit.rlim_cur = value;
    limit.rlim_max = value > limit.rlim_max ? value : limit.rlim_max;
    if (setrlimit(resource, &limit) != 0) {
        skip("a hard limit of this process is too low");
    }
}

void log_through_stderr(void)
{
    CHECK_EQ(dup2(stage->log_fd[me.rank], STDERR_FILENO), STDERR_FILENO);
}

void doze(void)
{
    if (!me.worker || !ucp_worker_progress(me.worker)) {
        usleep(2000);
    }
}

void doze_for(double seconds)
{
    double end = now() + seconds;
    DOZE_UNTIL(now() > end);
}

void dozing_barrier(void)
{
    unsigned next = stage->ranks[me.rank].barriers + 1;
    stage->ranks[me.rank].barriers = next;
    for (int rank = 0; rank < me.ranks; rank++) {
        DOZE_UNTIL(stage->ranks[rank].barriers >= next || is_gone(rank));
    }
}

void exchange(size_t size)
{
    if (me.rank < 2) {
        void *send = post_send(buffer_filled(size, 1), size, 1);
        RECEIVE(size, 1);
        AWAIT(send);
    }
}

void put_and_get(const region_t *region)
{
    if (me.rank == 0) {
        char *back = buffer_blank(LARGE);
        AWAIT(ucp_put_nbx(me.ep, buffer_filled(LARGE, 2), LARGE, region->address, region->rkey,
                          PLAIN));
        CHECK_OK(flush());
        AWAIT(ucp_get_nbx(me.ep, back, LARGE, region->address, region->rkey, PLAIN));
        CHECK_PATTERN(back, LARGE, 2);
    }
    BARRIER();
    if (me.rank == TARGET) {
        CHECK_PATTERN(region->memory, LARGE, 2);
    }
}

ucs_status_t failure_of(ucp_ep_h ep)
{
    void *send = ucp_tag_send_nbx(ep, "x", 1, 99, PLAIN);
    DOZE_UNTIL(!is_pending(send));
    ucs_status_t status = finish(send);
    close_endpoint(ep, UCP_EP_CLOSE_FLAG_FORCE);
    me.error.calls = 0;
    return status;
}
