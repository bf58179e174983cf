#include "ucs/config/settings_names.h"

#include "ucs/compiler.h"

#include <string.h>
#include <unistd.h>

/* UCX's settings that have no effect here, less their "UCX_": whole families, then single names. */

static const char *const ucx_families[] = {
    "ASYNC_", "CM_",       "CMA_",   "CUDA_",    "DC_",    "DISTANCE_", "DYNAMIC_TL_", "EFA_",
    "GAUDI_", "GDR_COPY_", "GGA_",   "GVA_",     "IB_",    "KNEM_",     "MEM_",        "MEMTRACK_",
    "MM_",    "MODULE_",   "POSIX_", "PROFILE_", "RC_",    "RCACHE_",   "RDMA_CM_",    "ROCM_",
    "SCOPY_", "SELF_",     "SM_",    "SOCKCM_",  "SRD_",   "STATS_",    "SYSV_",       "TCP_",
    "TM_",    "UD_",       "UGNI_",  "VFS_",     "XPMEM_", "ZE_",
};

/* clang-format off */
static const char *const ucx_names[] = {
    "ACC_DEVICES", "ADAPTIVE_PROGRESS", "ADDRESS_DEBUG_INFO", "ADDRESS_VERSION", "ALLOC_PRIO",
    "ATOMIC_MODE", "BCOPY_BW", "BCOPY_THRESH", "BUILTIN_MEMCPY_MAX", "BUILTIN_MEMCPY_MIN",
    "CONNECT_ALL_TO_ALL", "DEBUG_SIGNO", "ERROR_MAIL_FOOTER", "ERROR_MAIL_TO",
    "ERROR_SIGNALS", "EXTRA_OP_ATTR_FLAGS", "FENCE_MODE", "FLUSH_WORKER_EPS", "GDB_COMMAND",
    "HANDLE_ERRORS", "KEEPALIVE_NUM_EPS", "LISTENER_BACKLOG", "LOG_BUFFER", "LOG_DATA_SIZE",
    "LOG_FILE_FILTER", "LOG_FILE_ROTATE", "LOG_FILE_SIZE", "LOG_LEVEL_TRIGGER", "LOG_PRINT_ENABLE",
    "MAX_COMPONENT_MDS", "MAX_EAGER_LANES", "MAX_EAGER_RAILS", "MAX_HCA_PER_GPU",
    "MAX_PRIORITY_EPS", "MAX_RMA_LANES", "MAX_RMA_RAILS", "MAX_RNDV_LANES",
    "MAX_WORKER_ADDRESS_NAME", "MAX_WORKER_NAME", "MEMTYPE_COPY_ENABLE",
    "MEMTYPE_REG_WHOLE_ALLOC_TYPES", "MIN_RMA_CHUNK_SIZE", "MIN_RNDV_CHUNK_SIZE", "MODULES",
    "MULTI_LANE_MAX_RATIO", "MULTI_PATH_RATIO", "NODE_LOCAL_ID", "NT_BUFFER_TRANSFER_MIN",
    "NUM_EPS", "NUM_PPN", "PLUGIN_PATH", "PREFER_OFFLOAD", "PRINT_TRANSPORT_TABLES", "PROTOS",
    "PROTO_EMULATION_ENABLE", "PROTO_ENABLE", "PROTO_INDIRECT_ID", "PROTO_INFO_DIR",
    "PROTO_OVERHEAD", "PROTO_REQUEST_RESET", "RECOVERY_RETRIES", "REG_NONBLOCK_FALLBACK",
    "REG_NONBLOCK_MEM_TYPES", "RESOLVE_REMOTE_EP_ID", "RKEY_MPOOL_MAX_MD", "RKEY_PTR_SEG_SIZE",
    "RMA_PPLN_ENABLE", "RMA_ZCOPY_MAX_SEG_SIZE", "RNDV_ALIGN_THRESH", "RNDV_FRAG_ALLOC_COUNT",
    "RNDV_FRAG_MEM_TYPE", "RNDV_FRAG_MEM_TYPES", "RNDV_FRAG_SIZE", "RNDV_MEMTYPE_DIRECT_SIZE",
    "RNDV_PERF_DIFF", "RNDV_PIPELINE_ERROR_HANDLING", "RNDV_PIPELINE_SEND_THRESH",
    "RNDV_PIPELINE_SHM_ENABLE", "RNDV_PUT_FORCE_FLUSH", "RNDV_SEND_NBR_THRESH",
    "RNDV_THRESH_FALLBACK", "RX_MPOOL_SIZES", "SA_DATA_VERSION", "SELECT_DISTANCE_MD",
    "SHM_DEVICES", "SINGLE_NET_DEVICE", "SOCKADDR_AUX_TLS", "SOCKADDR_CM_ENABLE", "TOPO_PRIO",
    "UNIFIED_MODE", "USE_MT_MUTEX", "WARN_INVALID_CONFIG", "WIREUP_VIA_AM_LANE", "ZCOPY_THRESH",
};
/* clang-format on */

/* These say where settings files are, so no file or call can set them. */
static const char *const locators[] = {"UCX_CONFIG_DIR", "WEFT_CONFIG_FILE"};

static bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

const char *ucs_setting_stem(const char *name)
{
    bool prefixed = ucs_begins_with_word(name, "UCX_") || ucs_begins_with_word(name, "WEFT_");
    return prefixed ? strchr(name, '_') + 1 : name;
}

const ucs_setting_t *ucs_setting_find(const char *name)
{
    for (const ucs_setting_t *setting = ucs_settings_table; setting->name; setting++) {
        if (strcmp(name, setting->name) == 0)
            return setting;
    }
    return NULL;
}

/* What follows "<prefix>_" at the start of a name, or null. */
static const char *after_prefix(const char *name, const char *prefix)
{
    size_t length = strlen(prefix);
    return ucs_begins_with_word(name, prefix) && name[length] == '_' ? name + length + 1 : NULL;
}

const ucs_setting_t *ucs_setting_find_prefixed(const char *name, const char *prefix)
{
    if (!prefix || !*prefix)
        return NULL;
    const char *stem = ucs_setting_stem(name);
    const char *rest = after_prefix(stem, prefix);
    if (!rest || (stem == name && ucs_setting_stem(rest) == rest))
        return NULL;
    char plain[UCS_SETTING_NAME_MAX];
    ucs_setting_complete_name(rest, plain);
    return ucs_setting_find(plain);
}

static bool is_ucx_name(const char *name)
{
    for (size_t i = 0; i < countof(ucx_names); i++) {
        if (starts_with(name, "UCX_") && strcmp(ucs_setting_stem(name), ucx_names[i]) == 0)
            return true;
    }
    return false;
}

static bool is_in_ucx_family(const char *name)
{
    for (size_t i = 0; i < countof(ucx_families); i++) {
        if (starts_with(name, "UCX_") && starts_with(ucs_setting_stem(name), ucx_families[i]))
            return true;
    }
    return false;
}

static bool suggest(ucs_setting_verdict_t *verdict, const char *prefix, const char *name)
{
    if (name)
        snprintf(verdict->meant, sizeof(verdict->meant), "%s%s", prefix, name);
    return name;
}

/* Stems are compared, so that WEFT_TLS is a typo for UCX_TLS, and UCX_TOOLS is not. */
static const char *nearest_setting(const char *stem)
{
    for (const ucs_setting_t *setting = ucs_settings_table; setting->name; setting++) {
        const char *candidate = ucs_setting_stem(setting->name);
        if (ucs_nearest_name(stem, &candidate, 1))
            return setting->name;
    }
    return NULL;
}

/* The setting that UCX_<prefix>_NAME or <prefix>_UCX_NAME stands for. */
static const char *prefixed_setting(const char *name)
{
    const char *rest = strchr(ucs_setting_stem(name), '_');
    for (const ucs_setting_t *setting = ucs_settings_table; rest && setting->name; setting++) {
        const char *stem = ucs_setting_stem(setting->name);
        bool same_head = strncmp(name, setting->name, (size_t)(stem - setting->name)) == 0;
        if (strcmp(rest + 1, same_head ? stem : setting->name) == 0)
            return setting->name;
    }
    return NULL;
}

void ucs_setting_complete_name(const char *typed, char name[static UCS_SETTING_NAME_MAX])
{
    char copy[UCS_SETTING_NAME_MAX - sizeof("WEFT_")];
    snprintf(copy, sizeof(copy), "%s", typed);
    const char *trimmed = ucs_trim(copy);
    memmove(copy, trimmed, strlen(trimmed) + 1);
    ucs_upper_case(copy);

    bool bare = ucs_setting_stem(copy) == copy && !strstr(copy, "_UCX_") && !strstr(copy, "_WEFT_");
    snprintf(name, UCS_SETTING_NAME_MAX, "%s%s", bare ? "WEFT_" : "", copy);
    if (bare && !ucs_setting_find(name))
        snprintf(name, UCS_SETTING_NAME_MAX, "UCX_%s", copy);
}

/* The order matters: a typo such as UCX_TCP_PORT_RANG also lies in a family. */
static ucs_setting_kind_t classify(const char *name, ucs_setting_verdict_t *verdict)
{
    const ucs_setting_t *setting = ucs_setting_find(name);
    const char *stem = ucs_setting_stem(name);
    if (setting)
        return setting->no_effect ? UCS_SETTING_NO_EFFECT : UCS_SETTING_ACTIVE;
    if (is_ucx_name(name))
        return UCS_SETTING_NO_EFFECT;
    if (suggest(verdict, "", ucs_nearest_name(name, locators, countof(locators))))
        return strcmp(name, verdict->meant) != 0 ? UCS_SETTING_MISSPELT : UCS_SETTING_ACTIVE;
    if (stem != name && suggest(verdict, "", nearest_setting(stem)))
        return UCS_SETTING_MISSPELT;
    if (is_in_ucx_family(name))
        return UCS_SETTING_NO_EFFECT;
    if (suggest(verdict, "", prefixed_setting(name)))
        return UCS_SETTING_PREFIXED;
    if (starts_with(name, "UCX_") &&
        suggest(verdict, "UCX_", ucs_nearest_name(stem, ucx_names, countof(ucx_names))))
        return UCS_SETTING_MISSPELT;
    return UCS_SETTING_UNKNOWN;
}

void ucs_setting_judge(const char *name, ucs_setting_verdict_t *verdict)
{
    *verdict = (ucs_setting_verdict_t){0};
    snprintf(verdict->name, sizeof(verdict->name), "%s", name);
    verdict->kind = classify(name, verdict);
}

bool ucs_setting_judge_next_variable(size_t *position, ucs_setting_verdict_t *verdict)
{
    while (environ && environ[*position]) {
        const char *variable = environ[(*position)++];
        char name[UCS_SETTING_NAME_MAX];
        snprintf(name, sizeof(name), "%.*s", (int)strcspn(variable, "="), variable);
        if (ucs_setting_stem(name) != name || prefixed_setting(name)) {
            ucs_setting_judge(name, verdict);
            return true;
        }
    }
    return false;
}
