#include "ucs/sys/cores.h"

#include "ucs/compiler.h"
#include "ucs/sys/fd.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    CORES_MAX = 4096
};

/* Empty if it cannot be read. */
static char *read_text(const char *path, char *text, size_t room)
{
    ssize_t length = ucs_read_file(path, text, room - 1);
    text[length > 0 ? length : 0] = '\0';
    return text;
}

static unsigned cores_of(long quota, long period)
{
    return quota > 0 && period > 0 ? ucs_max(quota / period, 1) : CORES_MAX;
}

/* The tightest of this process's cgroup and those above it. A container sees its own as the root.
 */
static unsigned quota(void)
{
    char text[PATH_MAX], path[PATH_MAX + 32], number[64];
    long period = strtol(read_text("/sys/fs/cgroup/cpu/cpu.cfs_period_us", number, 64), NULL, 10);
    unsigned cores = cores_of(
        strtol(read_text("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", number, 64), NULL, 10), period);

    char *group = strstr(read_text("/proc/self/cgroup", text, sizeof(text)), "0::/");
    for (char *end = group ? strchrnul(group, '\n') : NULL; end; end = strrchr(group, '/')) {
        *end = '\0';
        snprintf(path, sizeof(path), "/sys/fs/cgroup%s/cpu.max", group + strlen("0::"));
        char *rest;
        long allowed = strtol(read_text(path, number, sizeof(number)), &rest, 10);
        cores = ucs_min(cores, cores_of(allowed, strtol(rest, NULL, 10)));
    }
    return cores;
}

/* The number before the slash counts the threads that can run. */
static unsigned running(void)
{
    char text[128], *slash = strchr(read_text("/proc/loadavg", text, sizeof(text)), '/');
    const char *number = slash ? memrchr(text, ' ', slash - text) : NULL;
    return number ? strtoul(number, NULL, 10) : 0;
}

ucs_cores_t ucs_cores(void)
{
    cpu_set_t mask[CORES_MAX / CPU_SETSIZE] = {0};
    sched_getaffinity(0, sizeof(mask), mask);
    unsigned online = sysconf(_SC_NPROCESSORS_ONLN);
    return (ucs_cores_t){ucs_min(CPU_COUNT_S(sizeof(mask), mask), quota()),
                         online - ucs_min(online, running())};
}
