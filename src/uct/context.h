/* Which transports the settings and this host allow, and why not the others. */
#pragma once

#include "ucs/config/settings.h"
#include "uct/transport.h"

#include <stdio.h>

struct uct_context {
    ucs_settings_t settings;
    uct_transport_set_t usable;
    uct_transport_set_t direct;        /* those of the usable whose direct role is on */
    uct_transport_set_t idle_hardware; /* not usable, though a device is here and is wanted */
    uint32_t direct_types[UCT_TRANSPORTS_MAX]; /* the memory types that each copies here */
    void *shared[UCT_TRANSPORTS_MAX];          /* see attach() */
    uct_reason_t why_not[UCT_TRANSPORTS_MAX];
    bool gpu_driver; /* is installed, so that a buffer may be a GPU's */
    uint64_t host, process;
};

ucs_status_t uct_context_init(uct_context_t *context, const ucs_settings_t *settings);
void uct_context_cleanup(uct_context_t *context);

uct_transport_id_t uct_transport_id(const uct_transport_t *transport);

/* The operations that a transport lists, without defaults. It loads the module if need be, and
 * returns null with the reason on failure. */
const uct_ops_t *uct_transport_ops(uct_transport_id_t id, uct_reason_t why);

/* The usable transport that stages a memory type, or -1 with the reason. */
int uct_context_stager(const uct_context_t *context, ucs_memory_type_t type, uct_reason_t why);

/* For set-up calls: runs the GPU transport's prepare(). Without `device_memory` that is only for a
 * thread that uses a GPU already, so nothing is loaded or started for other programs. */
void uct_context_prepare_gpu(const uct_context_t *context, const void *device_memory,
                             bool in_any_case);

/* Lists a usable transport's devices. It loads no further module unless `thorough`. */
unsigned uct_context_devices(const uct_context_t *context, uct_transport_id_t id, bool thorough,
                             uct_device_t devices[static UCT_DEVICES_MAX], uct_reason_t why);

bool uct_name_list_allows(const ucs_name_list_t *list, const char *name);
