/* What UCC, ucx_perftest and ucx_info ask about the machine. Where UCX has no public header for a
 * function, its arguments are those that the tools were seen to pass. */
#include "compat/ucs/strings.h"
#include "ucs/clock.h"
#include "ucs/log/log.h"
#include "ucs/sys/fd.h"
#include "ucs/sys/host.h"
#include "ucs/text.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

uint64_t ucs_get_system_id(void)
{
    return ucs_host_id();
}

uint64_t ucs_generate_uuid(uint64_t seed)
{
    uint64_t id;
    return ucs_random(&id, sizeof(id)) ? id : ucs_process_id() ^ ucs_now() ^ seed;
}

size_t ucs_get_page_size(void)
{
    return getpagesize();
}

long ucs_sys_get_num_cpus(void)
{
    return sysconf(_SC_NPROCESSORS_CONF);
}

int ucs_sys_getaffinity(cpu_set_t *cpus)
{
    return sched_getaffinity(0, sizeof(*cpus), cpus);
}

int ucs_sys_setaffinity(const cpu_set_t *cpus)
{
    return sched_setaffinity(0, sizeof(*cpus), cpus);
}

/* The tools read the processor's counter themselves, and ask only how fast it runs. */

ucs_ternary_auto_value_t ucs_arch_x86_enable_rdtsc = UCS_YES;

void ucs_x86_init_tsc_freq(void)
{
}

static double ticks_per_second;

#ifdef __x86_64__
typedef struct {
    uint64_t ticks, ns;
} reading_t;

/* Of several tries, the one that was least interrupted. */
static reading_t read_both_clocks(void)
{
    reading_t best = {0};
    uint64_t shortest = UINT64_MAX;
    for (int i = 0; i < 16; i++) {
        uint64_t before = __builtin_ia32_rdtsc(), ns = ucs_now();
        uint64_t took = __builtin_ia32_rdtsc() - before;
        if (took < shortest) {
            shortest = took;
            best = (reading_t){before + took / 2, ns};
        }
    }
    return best;
}

static void measure_ticks(void)
{
    reading_t start = read_both_clocks();
    while (ucs_now() < start.ns + 5 * UCS_MILLISECOND)
        continue;
    reading_t end = read_both_clocks();
    ticks_per_second = (double)(end.ticks - start.ticks) * UCS_SECOND / (double)(end.ns - start.ns);
}
#else
static void measure_ticks(void)
{
    uint64_t frequency = 1000000; /* where the tools know no counter, they use gettimeofday() */
#ifdef __aarch64__
    __asm__("mrs %0, cntfrq_el0" : "=r"(frequency));
#endif
    ticks_per_second = (double)frequency;
}
#endif

double ucs_get_cpu_clocks_per_sec(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, measure_ticks);
    return ticks_per_second;
}

/* For `ucx_info -s`, `-v` and `-M` */

/* What follows `label` and any colon, on the first line of a file that has it. The result lasts
 * until the next call. */
static const char *look_up(const char *path, const char *label)
{
    static char text[1024];
    memset(text, 0, sizeof(text));
    char *found = ucs_read_file(path, text, sizeof(text) - 1) > 0 ? strstr(text, label) : NULL;
    if (!found)
        return "unknown";
    found += strlen(label);
    found += strspn(found, "\t :");
    return strsep(&found, "\n");
}

const char *ucs_cpu_vendor_name(void)
{
    return look_up("/proc/cpuinfo", "vendor_id");
}

const char *ucs_cpu_model_name(void)
{
    return look_up("/proc/cpuinfo", "model name");
}

const char *ucs_sys_dmi_product_name(void)
{
    return look_up("/sys/class/dmi/id/product_name", "");
}

/* Older tools take an enumeration, in which zero is "unknown". */

int ucs_arch_get_cpu_vendor(void)
{
    return 0;
}

int ucs_arch_get_cpu_model(void)
{
    return 0;
}

const char *ucs_sys_get_lib_path(void)
{
    Dl_info library;
    return dladdr(&ticks_per_second, &library) ? library.dli_fname : "unknown";
}

void ucs_arch_print_memcpy_limits(const void *options)
{
    puts("# Using libc's memcpy() for every size");
}

/* ucx_perftest's own plug-ins, such as the one that allocates GPU memory, are installed with it.
 * `names` is like ":cuda:rocm". A plug-in announces itself as it is loaded, and one that is missing
 * is the tool's to report. */
void ucs_load_modules(const char *tool, const char *names, void *once, unsigned flags)
{
    static const char *const folders[] = {"lib", "lib64", "lib/x86_64-linux-gnu",
                                          "lib/aarch64-linux-gnu"};
    char *program = realpath("/proc/self/exe", NULL);
    for (size_t length; program && *(names += strspn(names, ":")); names += length) {
        length = strcspn(names, ":");
        for (size_t i = 0; i < sizeof(folders) / sizeof(folders[0]); i++) {
            char path[PATH_MAX];
            snprintf(path, sizeof(path), "%.*s../%s/ucx/lib%s_%.*s.so.0",
                     (int)(basename(program) - program), program, folders[i], tool, (int)length,
                     names);
            if (dlopen(path, RTLD_NOW | RTLD_GLOBAL))
                break;
            ucs_debug("%s", dlerror());
        }
    }
    free(program);
}
