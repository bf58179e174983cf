/* Writes one JSON document to stdout. A key is null for an element of an array, and for the root.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

void json_begin_object(const char *key);
void json_end_object(void);
void json_begin_array(const char *key);
void json_end_array(void);

/* A null text is written as null, and a byte that is not UTF-8 as U+FFFD. */
void json_string(const char *key, const char *text);
void json_number(const char *key, uint64_t number);
void json_bool(const char *key, bool value);
