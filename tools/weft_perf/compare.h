/* Runs the same rows on our library and on its rivals, and judges the ratios. */
#pragma once

#include "options.h"

/* Returns whether every row ran. A missed target is a result, not a failure. */
bool compare(const options_t *options);
