/* Sits between the module and either driver, to count calls and to make some go wrong. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

extern struct spy {
    atomic_uint exports, opens, closes, kernels, pins, pieces_imported, loads, copies;
    atomic_uint unloads_begun, unloads_ended, unmaps;
    atomic_uint questions;                        /* to a descriptor server */
    _Atomic uint64_t asked_at, between_questions; /* the last, and the last two */
    _Atomic uint64_t hold_unloads_until;          /* after the driver has returned */

    atomic_bool gate_next_copy, gate_next_kernel; /* see gate_close() */
    atomic_bool refuse_copies, refuse_kernels, refuse_modules, refuse_stream_writes, refuse_sockets;
    atomic_bool fail_streams; /* as a kernel's bad access would */
} spy;
