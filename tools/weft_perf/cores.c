#include "cores.h"

#include "fail.h"

#include "common/files.h"

#include <errno.h>
#include <sched.h>
#include <string.h>
#include <unistd.h>

#define SIBLINGS "/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list"

static bool share_a_core(int cpu, int other)
{
    line_t ours, theirs;
    const char *siblings = first_line(ours, SIBLINGS, cpu);
    return *siblings && strcmp(siblings, first_line(theirs, SIBLINGS, other)) == 0;
}

void cores_choose(int cores[2])
{
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0)
        fail("cannot read the CPU affinity: %s; choose cores with -c", strerror(errno));

    int first = 0;
    while (!CPU_ISSET(first, &allowed))
        first++;
    cores[0] = cores[1] = first;
    for (int cpu = first + 1; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, &allowed))
            continue;
        cores[1] = cpu;
        if (!share_a_core(first, cpu))
            return;
    }
}

unsigned cores_count(void)
{
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof(allowed), &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
}

void cores_pin(int core)
{
    cpu_set_t only;
    CPU_ZERO(&only);
    CPU_SET(core, &only);
    if (sched_setaffinity(0, sizeof(only), &only) != 0)
        fail("cannot run on core %d: it is offline, or outside this job's CPU set", core);
}

void cores_unpin(void)
{
    cpu_set_t allowed;
    if (sched_getaffinity(getppid(), sizeof(allowed), &allowed) == 0)
        sched_setaffinity(0, sizeof(allowed), &allowed);
}
