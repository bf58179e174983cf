/* The loader looks for a dependency among the objects that it has, by their SONAMEs, before it
 * looks at any folder. An alias is an empty object that has one name and needs another, so whatever
 * asks for the first gets the second. */
#pragma once

/* Writes an alias into a file in memory, and returns its descriptor, or -1. */
int alias_create(const char *name, const char *target);
