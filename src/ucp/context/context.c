#include "ucp/context/context.h"

#include "ucp/context/config.h"
#include "ucs/sys/fd.h"
#include "ucs/text.h"

#include <weft/weft.h>

#include <inttypes.h>
#include <stdlib.h>

#define REQUEST_SIZE_MAX UCS_MIB

#define QUOTED(text)   #text
#define TEXT_OF(macro) QUOTED(macro)

static const uint64_t supported_features =
    UCP_FEATURE_TAG | UCP_FEATURE_RMA | UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64 | UCP_FEATURE_WAKEUP |
    UCP_FEATURE_STREAM | UCP_FEATURE_AM | UCP_FEATURE_EXPORTED_MEMH;

const char *weft_version(void)
{
    return WEFT_VERSION;
}

void ucp_get_version(unsigned *major_version, unsigned *minor_version, unsigned *release_number)
{
    if (!major_version || !minor_version || !release_number) {
        ucs_error("ucp_get_version: a result pointer is null");
        return;
    }
    *major_version = UCP_API_MAJOR;
    *minor_version = UCP_API_MINOR;
    *release_number = 0;
}

const char *ucp_get_version_string(void)
{
    return TEXT_OF(UCP_API_MAJOR) "." TEXT_OF(UCP_API_MINOR) ".0";
}

ucs_status_t ucp_lib_query(ucp_lib_attr_t *attr)
{
    if (!attr)
        return ucp_invalid("ucp_lib_query: the attributes are null");
    if (attr->field_mask & UCP_LIB_ATTR_FIELD_MAX_THREAD_LEVEL)
        attr->max_thread_level = UCS_THREAD_MODE_MULTI;
    return UCS_OK;
}

void ucp_name_object(char name[static UCP_ENTITY_NAME_MAX], const char *given, const void *object)
{
    if (!given) {
        snprintf(name, UCP_ENTITY_NAME_MAX, "%p", object);
        return;
    }
    char escaped[4 * UCP_ENTITY_NAME_MAX];
    size_t length = ucs_min(ucs_escape(given, escaped, sizeof(escaped)), UCP_ENTITY_NAME_MAX - 1);
    memcpy(name, escaped, length);
    name[length] = '\0';
}

static ucs_status_t read_params(ucp_context_t *context, const ucp_params_t *params)
{
    context->features = ucp_field(params, UCP_PARAM_FIELD_FEATURES, features, 0);
    context->request_size = ucp_field(params, UCP_PARAM_FIELD_REQUEST_SIZE, request_size, 0);
    context->request_init = ucp_field(params, UCP_PARAM_FIELD_REQUEST_INIT, request_init, NULL);
    context->request_cleanup =
        ucp_field(params, UCP_PARAM_FIELD_REQUEST_CLEANUP, request_cleanup, NULL);
    context->shared_by_threads =
        ucp_field(params, UCP_PARAM_FIELD_MT_WORKERS_SHARED, mt_workers_shared, 0);
    context->tag_sender_mask =
        ucp_field(params, UCP_PARAM_FIELD_TAG_SENDER_MASK, tag_sender_mask, 0);
    ucp_name_object(context->name, ucp_field(params, UCP_PARAM_FIELD_NAME, name, NULL), context);

    if (!context->features)
        return ucp_invalid("ucp_init: no features were asked for (UCP_PARAM_FIELD_FEATURES)");
    if (context->request_size > REQUEST_SIZE_MAX)
        return ucp_invalid("ucp_init: request_size is %zu, and the limit is %zu",
                           context->request_size, REQUEST_SIZE_MAX);
    if (context->features & ~supported_features)
        ucs_diag("ucp_init: the features %#" PRIx64 " are not supported, so their calls will fail",
                 context->features & ~supported_features);
    return UCS_OK;
}

static ucs_status_t open_transports(ucp_context_t *context, const ucp_config_t *config)
{
    ucp_config_t *defaults = NULL;
    ucs_status_t status = config ? UCS_OK : ucp_config_read(NULL, NULL, &defaults);
    if (status != UCS_OK)
        return status;
    status = uct_context_init(&context->uct, ucp_config_settings(config ?: defaults));
    if (defaults)
        ucp_config_release(defaults);
    return status;
}

ucs_status_t ucp_init_version(unsigned api_major_version, unsigned api_minor_version,
                              const ucp_params_t *params, const ucp_config_t *config,
                              ucp_context_h *context_p)
{
    if (!params || !context_p)
        return ucp_invalid("ucp_init: the parameters or the result pointer are null");
    /* A later minor version only adds to the interface, and the loader names a call that we lack.
     */
    if (api_major_version != UCP_API_MAJOR || api_minor_version > UCP_API_MINOR)
        ucs_log_line(api_major_version == UCP_API_MAJOR ? UCS_LOG_LEVEL_DIAG : UCS_LOG_LEVEL_WARN,
                     "this program was built for UCP %u.%u, and Weft implements %s",
                     api_major_version, api_minor_version, ucp_get_version_string());

    ucp_context_t *context = calloc(1, sizeof(*context));
    if (!context)
        return UCS_ERR_NO_MEMORY;
    ucs_status_t status = read_params(context, params) ?: open_transports(context, config);
    if (status != UCS_OK) {
        free(context);
        return status;
    }
    ucs_fd_watch_forks();
    context->fork_generation = ucs_fork_generation();
    ucp_regions_init(&context->regions);
    *context_p = context;
    return UCS_OK;
}

void ucp_cleanup(ucp_context_h context)
{
    if (!context || ucp_context_is_inherited(context))
        return;
    ucp_regions_destroy(&context->regions);
    uct_context_cleanup(&context->uct);
    free(context);
}
