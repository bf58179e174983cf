/* The part of UCT that lists transports and devices, which is how Mercury and ucx_info learn what
 * there is. The layouts are those of UCX's uct/api/uct.h.
 *
 * There is one component, with one memory domain. Open MPI asks for both whenever it starts, finds
 * that the name is not a NIC's, and leaves the rest of UCT alone. */
#include <ucp/api/ucp.h>
#include <ucs/debug/log_def.h>

#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NAME "weft"

enum {
    FIELD_NAME = UCS_BIT(0),
    FIELD_DOMAIN_COUNT = UCS_BIT(1),
    FIELD_DOMAINS = UCS_BIT(2),
    FIELD_FLAGS = UCS_BIT(3)
};

typedef struct {
    uint64_t field_mask;
    char name[16];
    unsigned domain_count;
    char (*domain_names)[16];
    uint64_t flags;
} component_attributes_t;

typedef enum {
    DEVICE_NETWORK,
    DEVICE_SHARED_MEMORY,
    DEVICE_ACCELERATOR,
    DEVICE_SELF
} device_type_t;

const char *uct_device_type_names[] = {"network", "intra-node", "accelerator", "loopback"};

typedef struct {
    char transport[10];
    char device[32];
    device_type_t type;
    uint8_t system_device;
} resource_t;

/* Components, domains and their configurations have no state, so every handle points here. */
static void *handle = &handle;

ucs_status_t uct_query_components(void ***components_p, unsigned *count_p)
{
    *components_p = &handle;
    *count_p = 1;
    return UCS_OK;
}

void uct_release_component_list(void **components)
{
}

ucs_status_t uct_component_query(void *component, component_attributes_t *attributes)
{
    if (attributes->field_mask & FIELD_NAME)
        memcpy(attributes->name, NAME, sizeof(NAME));
    if (attributes->field_mask & FIELD_DOMAIN_COUNT)
        attributes->domain_count = 1;
    if (attributes->field_mask & FIELD_DOMAINS)
        memcpy(attributes->domain_names[0], NAME, sizeof(NAME));
    if (attributes->field_mask & FIELD_FLAGS)
        attributes->flags = 0;
    return UCS_OK;
}

ucs_status_t uct_md_config_read(void *component, const char *prefix, const char *file,
                                void **config_p)
{
    *config_p = handle;
    return UCS_OK;
}

void uct_config_release(void *config)
{
}

ucs_status_t uct_md_open(void *component, const char *name, const void *config, void **domain_p)
{
    *domain_p = handle;
    return strcmp(name, NAME) == 0 ? UCS_OK : UCS_ERR_NO_DEVICE;
}

void uct_md_close(void *domain)
{
}

/* libucp needs this library, so it cannot be linked to. */
#define IN(library, function) ((__typeof__(&(function)))dlsym(library, #function))

/* Has a context list all that the host has, whatever UCX_TLS and UCX_NET_DEVICES allow. */
static ucs_status_t describe_host(FILE *stream)
{
    void *ucp = dlopen("libucp.so.0", RTLD_NOW);
    if (!ucp) {
        ucs_log_dispatch(NULL, 0, NULL, UCS_LOG_LEVEL_ERROR, NULL, "%s", dlerror());
        return UCS_ERR_NO_DEVICE;
    }
    ucp_config_t *config;
    ucs_status_t status = IN(ucp, ucp_config_read)(NULL, NULL, &config);
    if (status != UCS_OK)
        return status;
    IN(ucp, ucp_config_modify)(config, "TLS", "all");
    IN(ucp, ucp_config_modify)(config, "NET_DEVICES", "all");

    ucp_context_h context;
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
    status = IN(ucp, ucp_init_version)(UCP_API_MAJOR, UCP_API_MINOR, &params, config, &context);
    IN(ucp, ucp_config_release)(config);
    if (status == UCS_OK) {
        IN(ucp, ucp_context_print_info)(context, stream);
        IN(ucp, ucp_cleanup)(context);
    }
    return status;
}

static device_type_t type_of(const char *transport)
{
    if (strcmp(transport, "self") == 0)
        return DEVICE_SELF;
    if (strcmp(transport, "sm") == 0)
        return DEVICE_SHARED_MEMORY;
    return strncmp(transport, "cuda", strlen("cuda")) == 0 ? DEVICE_ACCELERATOR : DEVICE_NETWORK;
}

/* Reads the lines that end "-- tcp/eth0", as Open MPI and UCXX do. */
static ucs_status_t read_resources(const char *text, resource_t **resources_p, unsigned *count_p)
{
    static const char mark[] = " -- ";
    unsigned count = 0;
    for (const char *next = text; (next = strstr(next, mark)); next++)
        count++;
    resource_t *resource = calloc(count + 1, sizeof(*resource));
    if (!resource)
        return UCS_ERR_NO_MEMORY;
    *resources_p = resource;
    *count_p = count;
    for (const char *next = text; (next = strstr(next, mark)); next++, resource++) {
        sscanf(next + strlen(mark), "%9[^/]/%31[^\n]", resource->transport, resource->device);
        resource->type = type_of(resource->transport);
        resource->system_device = UINT8_MAX; /* unknown */
    }
    return UCS_OK;
}

ucs_status_t uct_md_query_tl_resources(void *domain, resource_t **resources_p, unsigned *count_p)
{
    char *text;
    size_t length;
    FILE *stream = open_memstream(&text, &length);
    if (!stream)
        return UCS_ERR_NO_MEMORY;
    ucs_status_t status = describe_host(stream);
    if (fclose(stream) != 0 && status == UCS_OK)
        status = UCS_ERR_NO_MEMORY;
    if (status == UCS_OK)
        status = read_resources(text, resources_p, count_p);
    free(text);
    return status;
}

void uct_release_tl_resource_list(resource_t *resources)
{
    free(resources);
}

/* `ucx_info -d` gives up when this fails, before it has named a transport. Scripts look for those
 * lines, so they are printed for it. */
ucs_status_t uct_md_query(void *domain, void *attributes)
{
    resource_t *resources;
    unsigned count;
    if (strcmp(program_invocation_short_name, "ucx_info") == 0 &&
        uct_md_query_tl_resources(domain, &resources, &count) == UCS_OK) {
        for (unsigned i = 0; i < count; i++)
            printf("#\n#      Transport: %s\n#         Device: %s\n#           Type: %s\n",
                   resources[i].transport, resources[i].device,
                   uct_device_type_names[resources[i].type]);
        puts("#");
        free(resources);
    }
    ucs_log_dispatch(NULL, 0, NULL, UCS_LOG_LEVEL_ERROR, NULL,
                     "uct_md_query is not supported: Weft implements UCP only. weft_info -d tells "
                     "what each transport can do");
    return UCS_ERR_UNSUPPORTED;
}

ucs_status_t uct_md_query_v2(void *domain, void *attributes)
{
    return uct_md_query(domain, attributes);
}
