/* The table through which a loaded library calls other libraries. */
#pragma once

#include <stdbool.h>

/* Calls `replace` for each function that the library imports, and stores what it returns in the
 * function's place. */
void imports_replace(void *library, void *(*replace)(const char *name, void *function));

/* Whether an address lies in one of the libraries that were given to imports_replace(). */
bool imports_owner_holds(const void *address);
