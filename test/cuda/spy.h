/* Sits between the module and either driver, to count calls and to make some go wrong. */
#pragma once

#include <stdatomic.h>

extern struct spy {
    atomic_uint exports, opens, closes, kernels, pins, pieces_imported, loads;

    atomic_bool gate_next_copy; /* see gate_close() */
    atomic_bool refuse_copies, refuse_modules, refuse_stream_writes;
    atomic_bool fail_streams; /* as a kernel's bad access would */
} spy;
