/* The API suite's assertions, for programs that have no test. A failed one ends the process. */
#pragma once

#include "../api/harness/check.h"

/* Names this process in its failures. */
extern char check_name[32];
