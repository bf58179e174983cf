/* UCC declares its settings in tables, which libucs fills from the environment. The layouts are
 * those of UCX's ucs/config/parser.h. */
#pragma once

#include <ucs/config/types.h>
#include <ucs/type/status.h>

#include <stddef.h>

/* A type of value. Each function gets `argument` as its last. */
typedef struct {
    int (*read)(const char *text, void *value, const void *argument); /* true on success */
    int (*write)(char *text, size_t capacity, const void *value, const void *argument);
    ucs_status_t (*clone)(const void *value, void *copy, const void *argument);
    void (*release)(void *value, const void *argument);
    void (*help)(char *text, size_t capacity, const void *argument);
    void (*doc)(void *string_buffer, const void *argument);
    const void *argument;
} ucs_config_type_t;

/* A table ends with a field that has no name. A field may itself be a table. */
typedef struct {
    const char *name;
    const char *default_value; /* null if this is a second name for another field */
    const char *doc;
    size_t offset;
    ucs_config_type_t type;
} ucs_config_field_t;

typedef struct {
    const char *name;
    const char *prefix;
    const ucs_config_field_t *fields;
} ucs_config_table_t;

enum {
    UCS_CONFIG_TEXT_MAX = 1024
};

void ucs_config_doc_nop(void *string_buffer, const void *argument);
