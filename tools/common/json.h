/* The tools build their JSON with Jansson, and these. */
#pragma once

#include <jansson.h>

typedef struct {
    const char *key;
    json_t *value; /* a member with none is left out */
} json_member_t;

/* JSON_OF({"key", value}, ...) is an object that has taken over the values. */
#define JSON_OF(...) json_of((json_member_t[]){__VA_ARGS__, {0}})
json_t *json_of(const json_member_t *members);

/* As json_string(), but a byte that is not UTF-8 becomes U+FFFD, and a null pointer null. */
json_t *json_text(const char *bytes);

/* Writes the value and a newline to stdout, and releases it. `flags` are those of json_dumpf(). */
void json_print(json_t *value, size_t flags);
