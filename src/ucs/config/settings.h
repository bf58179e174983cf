/* The parsed value of every setting. The table in settings_table.c declares them. */
#pragma once

#include "ucs/log/log.h"
#include "ucs/text.h"

#include <ucs/config/types.h>
#include <ucs/type/status.h>

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

enum {
    UCS_NAME_MAX = 32,
    UCS_NAME_LIST_MAX = 64,
    UCS_SOCKET_DIR_MAX = 80,
    UCS_NUMBER_AUTO = -1
};

/* "a,b" allows those names and "^a,b" all others; "all" is an empty exclusion. */
typedef struct {
    bool exclude;
    unsigned count;
    char names[UCS_NAME_LIST_MAX][UCS_NAME_MAX];
} ucs_name_list_t;

typedef enum {
    UCS_RNDV_AUTO,
    UCS_RNDV_GET,
    UCS_RNDV_PUT,
    UCS_RNDV_COPY,
} ucs_rndv_scheme_t;

/* Holds no pointer, so assignment copies it. */
typedef struct {
    ucs_name_list_t tls;           /* UCX_TLS, in lower case */
    ucs_name_list_t net_devices;   /* UCX_NET_DEVICES, in the case it was typed */
    size_t rndv_thresh_intra;      /* UCX_RNDV_THRESH for peers on this host */
    size_t rndv_thresh_inter;      /* ... and for the others */
    ucs_rndv_scheme_t rndv_scheme; /* UCX_RNDV_SCHEME */
    bool memtype_cache;            /* UCX_MEMTYPE_CACHE */
    bool proto_info;               /* UCX_PROTO_INFO */
    uint16_t tcp_port_first;       /* UCX_TCP_PORT_RANGE; 0 for any port */
    uint16_t tcp_port_last;
    uint64_t keepalive_ns;         /* UCX_KEEPALIVE_INTERVAL; UINT64_MAX for never */
    bool cuda_ipc_cache;           /* UCX_CUDA_IPC_CACHE */
    size_t cuda_ipc_cache_regions; /* UCX_CUDA_IPC_CACHE_MAX_REGIONS */
    size_t max_rndv_rails;         /* UCX_MAX_RNDV_RAILS */
    int ib_gid_index;     /* UCX_IB_GID_INDEX; this and the next three may be UCS_NUMBER_AUTO */
    int ib_service_level; /* UCX_IB_SL */
    int ib_traffic_class; /* UCX_IB_TRAFFIC_CLASS */
    int ib_partition;     /* UCX_IB_PKEY */
    ucs_ternary_auto_value_t ib_gpu_direct; /* UCX_IB_GPU_DIRECT_RDMA */
    size_t unexpected_budget;               /* WEFT_UNEXPECTED_BUDGET */
    uint64_t connect_timeout_ns;            /* WEFT_CONNECT_TIMEOUT */
    char socket_dir[UCS_SOCKET_DIR_MAX];    /* WEFT_SOCKET_DIR; empty for none */
    bool sm_allow_ptrace;                   /* WEFT_SM_ALLOW_PTRACE */
    int tcp_threads;                        /* WEFT_TCP_THREADS, or UCS_NUMBER_AUTO */
    bool background;                        /* WEFT_BACKGROUND */
    bool idle_yield;                        /* WEFT_IDLE_YIELD */
    bool stats;                             /* WEFT_STATS */
    ucs_log_level_t log_level;              /* UCX_LOG_LEVEL */
    char log_file[UCS_LOG_FILE_MAX];        /* UCX_LOG_FILE, unexpanded */
    bool warn_misspelt;                     /* UCX_WARN_UNUSED_ENV_VARS */
    size_t seg_size;                        /* UCX_SEG_SIZE; only printed back */
    ucs_name_list_t sockaddr_tls;           /* UCX_SOCKADDR_TLS_PRIORITY */
} ucs_settings_t;

/* Every function below that returns an error has logged why. */

void ucs_settings_init(ucs_settings_t *settings);

/* `name` may lack its UCX_ or WEFT_. On failure `settings` is unchanged. */
ucs_status_t ucs_settings_set(ucs_settings_t *settings, const char *name, const char *value);

/* Applies UCX_NAME and then, if there is a prefix, UCX_<prefix>_NAME and <prefix>_UCX_NAME. */
ucs_status_t ucs_settings_read_environment(ucs_settings_t *settings, const char *prefix);

/* As above with no prefix, but silently skips bad values. */
void ucs_settings_peek_environment(ucs_settings_t *settings);

void ucs_settings_print(const ucs_settings_t *settings, FILE *stream, const char *title,
                        ucs_config_print_flags_t flags);
