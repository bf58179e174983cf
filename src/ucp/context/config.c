#include "ucp/context/config.h"

#include "ucp/types.h"
#include "ucs/config/settings_file.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

struct ucp_config {
    ucs_settings_t settings;
};

const ucs_settings_t *ucp_config_settings(const ucp_config_t *config)
{
    return &config->settings;
}

/* The whole process shares one log, so a config's default must not undo another config's choice. */
static ucs_status_t apply_to_log(const ucs_settings_t *settings, const ucs_settings_t *before)
{
    if (settings->log_level != before->log_level)
        ucs_log_set_level(settings->log_level);
    if (strcmp(settings->log_file, before->log_file) == 0 || ucs_log_set_file(settings->log_file))
        return UCS_OK;
    ucs_error("out of memory for UCX_LOG_FILE");
    return UCS_ERR_NO_MEMORY;
}

ucs_status_t ucp_config_read(const char *env_prefix, const char *filename, ucp_config_t **config_p)
{
    if (!config_p)
        return ucp_invalid("ucp_config_read: config_p is NULL");

    ucs_settings_t defaults;
    ucs_settings_init(&defaults);
    ucs_settings_t settings = defaults;
    /* An MPI reads the same files for each of its components. */
    static atomic_flag read_before = ATOMIC_FLAG_INIT;
    ucs_settings_reader_t reader = {.prefix = env_prefix,
                                    .quiet = atomic_flag_test_and_set(&read_before) && !filename,
                                    .warns_of_files = true};
    ucs_status_t status = ucs_settings_read_files(&settings, &reader, filename);
    if (status == UCS_OK)
        status = ucs_settings_read_environment(&settings, env_prefix);
    if (status == UCS_OK)
        status = apply_to_log(&settings, &defaults);
    if (status != UCS_OK)
        return status;

    ucp_config_t *config = malloc(sizeof(*config));
    if (!config) {
        ucs_error("ucp_config_read: out of memory");
        return UCS_ERR_NO_MEMORY;
    }
    config->settings = settings;
    *config_p = config;
    return UCS_OK;
}

ucs_status_t ucp_config_modify(ucp_config_t *config, const char *name, const char *value)
{
    if (!config || !name || !value)
        return ucp_invalid("ucp_config_modify: %s is NULL", !config ? "config"
                                                            : !name ? "name"
                                                                    : "value");
    const ucs_settings_t before = config->settings;
    ucs_status_t status = ucs_settings_set(&config->settings, name, value);
    return status == UCS_OK ? apply_to_log(&config->settings, &before) : status;
}

void ucp_config_print(const ucp_config_t *config, FILE *stream, const char *title,
                      ucs_config_print_flags_t flags)
{
    if (config && stream)
        ucs_settings_print(&config->settings, stream, title, flags);
    else
        ucs_error("ucp_config_print: %s is NULL", config ? "stream" : "config");
}

void ucp_config_release(ucp_config_t *config)
{
    free(config);
}
