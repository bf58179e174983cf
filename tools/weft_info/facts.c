/* The reports that are lists of facts: the version, the build and the system. */
#include "files.h"
#include "json.h"
#include "reports.h"

#include "ucs/compiler.h"

#include <weft/weft.h>

#include <dlfcn.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/utsname.h>
#include <unistd.h>

void report_version(const options_t *options)
{
    /* The loader may have picked another copy than the one beside this program. */
    Dl_info library;
    char *found = dladdr(weft_version(), &library) ? realpath(library.dli_fname, NULL) : NULL;
    const char *path = found ?: "unknown", *api = ucp_get_version_string();

    if (options->json) {
        json_begin_object("version");
        json_string("weft", weft_version());
        json_string("ucp", api);
        json_string("library", path);
        json_string("build", WEFT_BUILD);
        json_string("built_in", WEFT_BUILT_IN);
        json_string("left_out", WEFT_LEFT_OUT);
        json_end_object();
    } else {
        const char *margin = options->as_ucx_info ? "# " : "";
        if (options->as_ucx_info)
            printf("# Library version: %s\n# Library path: %s\n# API headers version: %s\n", api,
                   path, api);
        printf("%sWeft %s, implementing UCP %s\n", margin, weft_version(), api);
        printf("%sLibrary:  %s\n%sBuild:    %s\n", margin, path, margin, WEFT_BUILD);
        printf("%sBuilt in: %s\n%sLeft out: %s\n", margin, WEFT_BUILT_IN, margin, WEFT_LEFT_OUT);
    }
    free(found);
}

static bool is_built_in(const char *transport)
{
    return strstr(WEFT_BUILT_IN, transport);
}

/* Scripts search `ucx_info -b` for these names, so one that does not hold is not printed. */
void report_build(const options_t *options)
{
    const struct {
        const char *name;
        bool holds;
    } switches[] = {
        {"ENABLE_MT", true},
        {"ENABLE_PARAMS_CHECK", true},
        {"HAVE_CUDA", is_built_in("cuda_copy")},
        {"HAVE_IB", is_built_in("rc_verbs")},
    };
    const char *const texts[][2] = {
        {"PACKAGE", "weft"},
        {"VERSION", ucp_get_version_string()},
        {"WEFT_VERSION", weft_version()},
        {"WEFT_BUILD", WEFT_BUILD},
    };
    if (options->json)
        json_begin_object("build");
    for (size_t i = 0; i < countof(switches); i++) {
        if (options->json)
            json_bool(switches[i].name, switches[i].holds);
        else if (switches[i].holds)
            printf("#define %-25s 1\n", switches[i].name);
    }
    for (size_t i = 0; i < countof(texts); i++) {
        if (options->json)
            json_string(texts[i][0], texts[i][1]);
        else
            printf("#define %-25s \"%s\"\n", texts[i][0], texts[i][1]);
    }
    if (options->json)
        json_end_object();
}

static void put_text(const options_t *options, const char *key, const char *label, const char *text)
{
    if (options->json)
        json_string(key, text);
    else
        printf("# %s: %s\n", label, text);
}

static void put_number(const options_t *options, const char *key, const char *label, size_t number)
{
    if (options->json)
        json_number(key, number);
    else
        printf("# %s: %zu\n", label, number);
}

void report_system(const options_t *options)
{
    struct utsname system = {0};
    uname(&system);
    cpu_set_t allowed = {0};
    sched_getaffinity(0, sizeof(allowed), &allowed);
    glob_t nodes = matching_paths("/sys/devices/system/node/node[0-9]*");
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    line_t line;

    if (options->json)
        json_begin_object("system");
    put_text(options, "host", "Host name", system.nodename);
    put_text(options, "kernel", "Kernel", system.release);
    put_text(options, "architecture", "Architecture", system.machine);
    put_text(options, "cpu_vendor", "CPU vendor",
             keyed_line(line, "/proc/cpuinfo", "vendor_id", "unknown"));
    put_text(options, "cpu_model", "CPU model",
             keyed_line(line, "/proc/cpuinfo", "model name", "unknown"));
    const char *product = first_line(line, "/sys/devices/virtual/dmi/id/product_name");
    put_text(options, "product", "Product name", *product ? product : "unknown");
    put_number(options, "cpus", "CPUs", (size_t)sysconf(_SC_NPROCESSORS_ONLN));
    put_number(options, "cpus_allowed", "CPUs allowed", (size_t)CPU_COUNT(&allowed));
    put_number(options, "numa_nodes", "NUMA nodes", ucs_max(nodes.gl_pathc, 1));
    put_number(options, "page_bytes", "Bytes in a page", page);
    put_number(options, "memory_bytes", "Bytes of memory", page * (size_t)sysconf(_SC_PHYS_PAGES));
    if (options->json)
        json_end_object();
    globfree(&nodes);
}
