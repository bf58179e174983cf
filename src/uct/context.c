#include "uct/context.h"

#include "ucs/log/log.h"
#include "ucs/memory/memtype.h"
#include "ucs/sys/fd.h"
#include "ucs/sys/host.h"
#include "ucs/sys/shmem.h"
#include "ucs/text.h"

#include <errno.h>
#include <glob.h>
#include <net/if.h>
#include <unistd.h>

/* Names that UCX_TLS takes in job scripts, for which this build has nothing to select. */
static const char idle_names[] = "sockcm rdmacm rocm rocm_copy rocm_ipc ze ze_copy ze_ipc ugni "
                                 "srd efa gga gga_mlx5 rc_gda";

static bool among(const char *words, const char *name)
{
    size_t length = strlen(name);
    for (const char *word = words; word && *word; word += strspn(word, " ")) {
        size_t span = strcspn(word, " ");
        if (span == length && !memcmp(word, name, length))
            return true;
        word += span;
    }
    return false;
}

static bool names_whole(const uct_transport_t *transport, const char *name)
{
    return !strcmp(transport->name, name) || among(transport->aliases, name);
}

static bool names_any_part(const uct_transport_t *transport, const char *name)
{
    return names_whole(transport, name) || among(transport->variants, name);
}

static bool listed(const ucs_name_list_t *list, const uct_transport_t *transport,
                   bool (*matches)(const uct_transport_t *, const char *))
{
    for (unsigned i = 0; i < list->count; i++)
        if (matches(transport, list->names[i]))
            return true;
    return false;
}

bool uct_name_list_allows(const ucs_name_list_t *list, const char *name)
{
    for (unsigned i = 0; i < list->count; i++)
        if (ucs_is_word(list->names[i], name))
            return !list->exclude;
    return list->exclude;
}

/* Returns the reason against a transport, or null. */
static const char *tls_objection(const ucs_name_list_t *tls, const uct_transport_t *transport)
{
    if (transport->links && transport->reach == UCT_REACH_WORKER)
        return NULL; /* a worker has no other way to itself */
    if (tls->exclude)
        return listed(tls, transport, names_whole) ? "UCX_TLS excludes it" : NULL;
    if (transport->implied || listed(tls, transport, names_any_part))
        return NULL;
    return "UCX_TLS does not list it";
}

static bool known_name(const char *name)
{
    for (unsigned id = 0; id < uct_transport_count; id++)
        if (names_any_part(uct_transports[id], name))
            return true;
    return among(idle_names, name);
}

static void report_odd_names(const ucs_name_list_t *tls)
{
    const char *names[UCT_TRANSPORTS_MAX];
    for (unsigned id = 0; id < uct_transport_count; id++)
        names[id] = uct_transports[id]->name;

    for (unsigned i = 0; i < tls->count; i++) {
        const char *name = tls->names[i];
        if (!known_name(name)) {
            const char *near = ucs_nearest_name(name, names, uct_transport_count);
            ucs_warn("UCX_TLS: '%s' is not a transport; %s%s", name,
                     near ? "the nearest name is " : "weft_info -d lists them", near ?: "");
        }
    }
}

#define NICS "/sys/class/infiniband/"

/* sysfs shows the ports that libibverbs cannot reach, too. */
static bool allows_an_rdma_port(const ucs_name_list_t *devices)
{
    glob_t ports;
    bool allowed = false;
    if (glob(NICS "*/ports/*", GLOB_NOSORT, NULL, &ports))
        return false;
    for (size_t i = 0; i < ports.gl_pathc && !allowed; i++) {
        const char *nic = ports.gl_pathv[i] + strlen(NICS);
        char name[128];
        snprintf(name, sizeof(name), "%.*s:%s", (int)strcspn(nic, "/"), nic, strrchr(nic, '/') + 1);
        allowed = uct_name_list_allows(devices, name);
    }
    globfree(&ports);
    return allowed;
}

/* The name may end in a port number. */
static bool names_a_nic(const char *name)
{
    char path[64 + UCS_NAME_MAX];
    snprintf(path, sizeof(path), NICS "%.*s", (int)strcspn(name, ":"), name);
    return access(path, F_OK) == 0;
}

static void report_absent_devices(const ucs_name_list_t *devices)
{
    struct if_nameindex *interfaces = devices->count && !devices->exclude ? if_nameindex() : NULL;
    if (!interfaces)
        return;
    for (unsigned i = 0; i < devices->count; i++) {
        const char *name = devices->names[i], *near = NULL;
        const struct if_nameindex *each = interfaces;
        for (; each->if_name && !ucs_is_word(each->if_name, name); each++)
            near = near ?: ucs_nearest_name(name, (const char *const *)&each->if_name, 1);
        if (!each->if_name && !names_a_nic(name))
            ucs_warn("UCX_NET_DEVICES: this host has no '%s'; %s%s", name,
                     near ? "the nearest name is " : "weft_info -d lists what it has", near ?: "");
    }
    if_freenameindex(interfaces);
}

/* A link transport must be listening from the start, so its module cannot wait for first need. */
static bool attach(uct_context_t *context, uct_transport_id_t id)
{
    const uct_transport_t *transport = uct_transports[id];
    char *why = context->why_not[id];
    if (transport->device_folder && access(transport->device_folder, F_OK)) {
        snprintf(why, UCT_REASON_MAX, "this host has no device in %s", transport->device_folder);
        return false;
    }
    const uct_ops_t *ops = uct_transport_ops(id, why);
    return ops && uct_ops_with_defaults(ops).attach(context, id, why);
}

static bool admit(uct_context_t *context, uct_transport_id_t id)
{
    const uct_transport_t *transport = uct_transports[id];
    const char *objection = tls_objection(&context->settings.tls, transport);
    uint32_t types = transport->direct_types | transport->staging_types;
    if (!objection && types && !(types & UCS_BIT(UCS_MEMORY_TYPE_HOST)) && !context->gpu_driver)
        objection = "no CUDA driver (libcuda.so.1) is installed";
    if (objection) {
        snprintf(context->why_not[id], UCT_REASON_MAX, "%s", objection);
        return false;
    }
    context->direct_types[id] = transport->direct_types;
    if (transport->links && !attach(context, id)) {
        if (transport->device_folder && allows_an_rdma_port(&context->settings.net_devices))
            context->idle_hardware |= UCS_BIT(id);
        return false;
    }
    uct_device_t devices[UCT_DEVICES_MAX];
    return uct_context_devices(context, id, false, devices, context->why_not[id]);
}

ucs_status_t uct_context_init(uct_context_t *context, const ucs_settings_t *settings)
{
    *context =
        (uct_context_t){.settings = *settings, .host = ucs_host_id(), .process = ucs_process_id()};
    if (!context->host) {
        ucs_error("cannot tell which host this is: %s", ucs_errno_text(errno));
        return ucs_errno_status(errno);
    }
    int error = ucs_memtype_init(&context->gpu_driver);
    if (error) {
        ucs_error("cannot look for a CUDA driver: %s", ucs_errno_text(error));
        return ucs_errno_status(error);
    }
    ucs_shmem_read_overcommit();
    const ucs_name_list_t *tls = &settings->tls;
    report_odd_names(tls);
    report_absent_devices(&settings->net_devices);

    bool any_wanted = tls->exclude;
    for (unsigned id = 0; id < uct_transport_count; id++) {
        const uct_transport_t *transport = uct_transports[id];
        if (!admit(context, id))
            continue;
        context->usable |= UCS_BIT(id);
        any_wanted |= listed(tls, transport, names_any_part);
        bool direct_excluded = tls->exclude && transport->direct_variant &&
                               !uct_name_list_allows(tls, transport->direct_variant);
        if (direct_excluded)
            context->direct_types[id] = 0;
        if (context->direct_types[id])
            context->direct |= UCS_BIT(id);
    }
    if (any_wanted)
        return UCS_OK;

    char reasons[UCT_TRANSPORTS_MAX * (UCT_REASON_MAX + 32)] = "";
    for (unsigned id = 0; id < uct_transport_count; id++)
        if (!(context->usable & UCS_BIT(id)))
            ucs_append(reasons, sizeof(reasons), "; %s: %s", uct_transports[id]->name,
                       context->why_not[id]);
    ucs_error("none of the transports in UCX_TLS can be used%s", reasons);
    uct_context_cleanup(context);
    return UCS_ERR_NO_DEVICE;
}

void uct_context_cleanup(uct_context_t *context)
{
    uct_reason_t why;
    for (unsigned id = 0; id < uct_transport_count; id++)
        if (context->shared[id])
            uct_transport_ops(id, why)->detach(context->shared[id]);
}

int uct_context_stager(const uct_context_t *context, ucs_memory_type_t type, uct_reason_t why)
{
    for (unsigned id = 0; id < uct_transport_count; id++) {
        if (!(uct_transports[id]->staging_types & UCS_BIT(type)))
            continue;
        if (context->usable & UCS_BIT(id))
            return (int)id;
        snprintf(why, UCT_REASON_MAX, "%s is needed, but %.200s", uct_transports[id]->name,
                 context->why_not[id]);
        return -1;
    }
    snprintf(why, UCT_REASON_MAX, "Weft has no transport for this type of memory");
    return -1;
}

void uct_context_prepare_gpu(const uct_context_t *context, const void *device_memory,
                             bool in_any_case)
{
    if (!context->gpu_driver || (!device_memory && !ucs_memtype_thread_uses_gpu()))
        return;
    uct_reason_t why; /* the first GPU buffer reports what is missing */
    int id = uct_context_stager(context, UCS_MEMORY_TYPE_CUDA, why);
    const uct_ops_t *ops = id < 0 ? NULL : uct_transport_ops(id, why);
    if (ops)
        ops->memory.prepare(device_memory, in_any_case);
}

unsigned uct_context_devices(const uct_context_t *context, uct_transport_id_t id, bool thorough,
                             uct_device_t devices[static UCT_DEVICES_MAX], uct_reason_t why)
{
    if (uct_transports[id]->module && !uct_transports[id]->links && !thorough) {
        devices[0] = (uct_device_t){0};
        snprintf(devices->name, sizeof(devices->name), "%s", uct_transports[id]->module);
        return 1;
    }
    const uct_ops_t *ops = uct_transport_ops(id, why);
    return ops ? ops->describe.devices(context, devices, why) : 0;
}
