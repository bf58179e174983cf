#include "cores.h"

#include "fail.h"

#include "common/files.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SIBLINGS "/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list"

/* A physical core goes by the number of its first hyperthread. */
static int core_of(int cpu)
{
    line_t line;
    const char *siblings = first_line(line, SIBLINGS, cpu);
    return *siblings ? (int)strtol(siblings, NULL, 10) : cpu;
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
        if (core_of(cpu) != core_of(first))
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

static int by_core(const void *left, const void *right)
{
    int a = *(const int *)left, b = *(const int *)right;
    return core_of(a) - core_of(b) ?: a - b;
}

cores_t cores_take_half(unsigned half)
{
    cpu_set_t set;
    if (sched_getaffinity(getppid(), sizeof(set), &set) != 0)
        fail("cannot read the CPU affinity: %s; give -c any", strerror(errno));
    cores_t all = {0};
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &set))
            all.cpus[all.count++] = cpu;
    qsort(all.cpus, all.count, sizeof(all.cpus[0]), by_core);

    cores_t ours = {.count = all.count / 2 ?: 1};
    CPU_ZERO(&set);
    for (unsigned i = 0; i < ours.count; i++) {
        ours.cpus[i] = all.cpus[half * (all.count - ours.count) + i];
        CPU_SET(ours.cpus[i], &set);
    }
    if (sched_setaffinity(0, sizeof(set), &set) != 0)
        fail("cannot set the CPU affinity: %s; give -c any", strerror(errno));
    return ours;
}
