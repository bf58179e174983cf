#include "cores.h"

#include "fail.h"

#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>

/* The hyperthreads of one core have the same list. */
static text_t siblings_of(int cpu)
{
    text_t path = text_format("/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", cpu);
    text_t siblings = {0};
    FILE *file = fopen(path.text, "re");
    if (!file || !fgets(siblings.text, sizeof(siblings.text), file))
        siblings = text_format("%d", cpu);
    if (file)
        fclose(file);
    return siblings;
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
        if (strcmp(siblings_of(first).text, siblings_of(cpu).text) != 0)
            return;
    }
}

void cores_pin(int core)
{
    cpu_set_t only;
    CPU_ZERO(&only);
    CPU_SET(core, &only);
    if (sched_setaffinity(0, sizeof(only), &only) != 0)
        fail("cannot run on core %d: it is offline, or outside this job's CPU set", core);
}
