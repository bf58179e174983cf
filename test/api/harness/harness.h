/* Everything that a test may use. test.h explains how tests run. */
#pragma once

#include "buffer.h"
#include "check.h"
#include "layout.h"
#include "messages.h"
#include "observe.h"
#include "region.h"
#include "requests.h"
#include "setup.h"
#include "sockets.h"
#include "stage.h"
#include "test.h"
#include "world.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)

/* On default settings, SMALL is eager and LARGE is a rendezvous on every transport. */
#define SMALL ((size_t)24)
#define LARGE (2 * MIB + 3)

/* One size for each way in which a message travels: inline, in a record, in several, in bulk. */
#define TYPICAL_SIZES                                                                              \
    {                                                                                              \
        SMALL, 3 * KIB + 1, 70 * KIB + 1, LARGE                                                    \
    }

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
