/* The reports that are lists of facts: the version, the build and the system. */
#include "reports.h"

#include "common/files.h"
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
        add_report("version",
                   JSON_OF({"weft", json_text(weft_version())}, {"ucp", json_text(api)},
                           {"library", json_text(path)}, {"build", json_text(WEFT_BUILD)},
                           {"built_in", json_text(WEFT_BUILT_IN)},
                           {"left_out", json_text(WEFT_LEFT_OUT)}));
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

/* Scripts search `ucx_info -b` for these names, so one that does not hold is not printed. */
void report_build(const options_t *options)
{
    json_auto_t *report =
        JSON_OF({"ENABLE_MT", json_true()}, {"ENABLE_PARAMS_CHECK", json_true()},
                {"HAVE_CUDA", json_boolean(strstr(WEFT_BUILT_IN, "cuda_copy"))},
                {"HAVE_IB", json_boolean(strstr(WEFT_BUILT_IN, "rc_verbs"))},
                {"PACKAGE", json_text("weft")}, {"VERSION", json_text(ucp_get_version_string())},
                {"WEFT_VERSION", json_text(weft_version())}, {"WEFT_BUILD", json_text(WEFT_BUILD)});
    if (options->json) {
        add_report("build", json_incref(report));
        return;
    }
    const char *name;
    json_t *value;
    json_object_foreach (report, name, value) {
        if (json_is_true(value))
            printf("#define %-25s 1\n", name);
        else if (json_is_string(value))
            printf("#define %-25s \"%s\"\n", name, json_string_value(value));
    }
}

/* Takes over `value`, which is a text or a number. */
static void put(json_t *report, const char *key, const char *label, json_t *value)
{
    if (report)
        json_object_set(report, key, value);
    else if (json_is_string(value))
        printf("# %s: %s\n", label, json_string_value(value));
    else
        printf("# %s: %lld\n", label, json_integer_value(value));
    json_decref(value);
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

    json_t *report = begin_report("system");
    put(report, "host", "Host name", json_text(system.nodename));
    put(report, "kernel", "Kernel", json_text(system.release));
    put(report, "architecture", "Architecture", json_text(system.machine));
    put(report, "cpu_vendor", "CPU vendor",
        json_text(keyed_line(line, "/proc/cpuinfo", "vendor_id", "unknown")));
    put(report, "cpu_model", "CPU model",
        json_text(keyed_line(line, "/proc/cpuinfo", "model name", "unknown")));
    const char *product = first_line(line, "/sys/devices/virtual/dmi/id/product_name");
    put(report, "product", "Product name", json_text(*product ? product : "unknown"));
    put(report, "cpus", "CPUs", json_integer(sysconf(_SC_NPROCESSORS_ONLN)));
    put(report, "cpus_allowed", "CPUs allowed", json_integer(CPU_COUNT(&allowed)));
    put(report, "numa_nodes", "NUMA nodes", json_integer(ucs_max(nodes.gl_pathc, 1)));
    put(report, "page_bytes", "Bytes in a page", json_integer(page));
    put(report, "memory_bytes", "Bytes of memory",
        json_integer(page * (size_t)sysconf(_SC_PHYS_PAGES)));
    globfree(&nodes);
}
