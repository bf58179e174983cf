/* The declaration of each setting, and of the types that their values have. */
#pragma once

#include "ucs/config/settings.h"

/* Room for any value as text: the longest is a full list of names. */
enum {
    UCS_SETTING_TEXT_MAX = UCS_NAME_LIST_MAX * UCS_NAME_MAX + 1
};

typedef struct {
    const char *takes; /* completes "it takes ..." */
    /* `text` is trimmed, and may be cut up. A failure may leave `value` half written. */
    bool (*parse)(char *text, void *value);
    /* Writes at most UCS_SETTING_TEXT_MAX bytes, which parse back to the same value. */
    void (*print)(const void *value, char *text);
} ucs_setting_type_t;

extern const ucs_setting_type_t ucs_setting_bool, ucs_setting_bool_or_try, ucs_setting_ternary,
    ucs_setting_proto_info, ucs_setting_log_level, ucs_setting_rndv_scheme, ucs_setting_count,
    ucs_setting_size, ucs_setting_size_or_auto, ucs_setting_size_by_distance, ucs_setting_duration,
    ucs_setting_port_range, ucs_setting_transports, ucs_setting_connection_managers,
    ucs_setting_devices, ucs_setting_socket_dir, ucs_setting_log_file, ucs_setting_service_level,
    ucs_setting_octet, ucs_setting_partition;

typedef struct {
    const char *name;
    const char *default_value; /* as its type prints it */
    const ucs_setting_type_t *type;
    size_t offset; /* in ucs_settings_t */
    const char *help;
    bool no_effect; /* kept only because clients read it back */
} ucs_setting_t;

/* Ends with an entry that has no name. */
extern const ucs_setting_t ucs_settings_table[];

/* A bad value changes nothing, and is logged under `name`: the setting as its source spelt it. */
ucs_status_t ucs_settings_assign(ucs_settings_t *settings, const ucs_setting_t *setting,
                                 const char *name, const char *value);

void ucs_setting_print(const ucs_settings_t *settings, const ucs_setting_t *setting, FILE *stream,
                       ucs_config_print_flags_t flags);
