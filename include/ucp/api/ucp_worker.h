/* A worker: an address, the queues behind it, and the loop that moves them. */
#ifndef WEFT_UCP_WORKER_H
#define WEFT_UCP_WORKER_H

#include <ucp/api/ucp_request.h>
#include <ucs/type/cpu_set.h>
#include <ucs/type/thread_mode.h>

#include <stdio.h>

BEGIN_C_DECLS

enum ucp_worker_params_field {
    UCP_WORKER_PARAM_FIELD_THREAD_MODE = UCS_BIT(0),
    UCP_WORKER_PARAM_FIELD_CPU_MASK = UCS_BIT(1),
    UCP_WORKER_PARAM_FIELD_EVENTS = UCS_BIT(2),
    UCP_WORKER_PARAM_FIELD_USER_DATA = UCS_BIT(3),
    UCP_WORKER_PARAM_FIELD_EVENT_FD = UCS_BIT(4),
    UCP_WORKER_PARAM_FIELD_FLAGS = UCS_BIT(5),
    UCP_WORKER_PARAM_FIELD_NAME = UCS_BIT(6),
    UCP_WORKER_PARAM_FIELD_AM_ALIGNMENT = UCS_BIT(7),
    UCP_WORKER_PARAM_FIELD_CLIENT_ID = UCS_BIT(8)
};

typedef enum {
    UCP_WORKER_FLAG_IGNORE_REQUEST_LEAK = UCS_BIT(0)
} ucp_worker_flags_t;

typedef struct ucp_worker_params {
    uint64_t field_mask;
    ucs_thread_mode_t thread_mode;
    ucs_cpu_set_t cpu_mask;
    unsigned events; /* ucp_wakeup_event_t */
    void *user_data; /* what `event_fd` reports for this worker */
    int event_fd;    /* the caller's epoll set, to be used for wake-ups */
    uint64_t flags;  /* ucp_worker_flags_t */
    const char *name;
    size_t am_alignment; /* of the data given to active-message handlers */
    uint64_t client_id;  /* see UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID */
} ucp_worker_params_t;

ucs_status_t ucp_worker_create(ucp_context_h context, const ucp_worker_params_t *params,
                               ucp_worker_h *worker_p);
void ucp_worker_destroy(ucp_worker_h worker);

enum ucp_worker_attr_field {
    UCP_WORKER_ATTR_FIELD_THREAD_MODE = UCS_BIT(0),
    UCP_WORKER_ATTR_FIELD_ADDRESS = UCS_BIT(1),
    UCP_WORKER_ATTR_FIELD_ADDRESS_FLAGS = UCS_BIT(2),
    UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER = UCS_BIT(3),
    UCP_WORKER_ATTR_FIELD_NAME = UCS_BIT(4),
    UCP_WORKER_ATTR_FIELD_MAX_INFO_STRING = UCS_BIT(5)
};

typedef enum {
    UCP_WORKER_ADDRESS_FLAG_NET_ONLY = UCS_BIT(0) /* meant for peers on other hosts */
} ucp_worker_address_flags_t;

typedef struct ucp_worker_attr {
    uint64_t field_mask;
    ucs_thread_mode_t thread_mode;
    uint32_t address_flags; /* an input: ucp_worker_address_flags_t */
    ucp_address_t *address; /* give it back with ucp_worker_release_address() */
    size_t address_length;
    size_t max_am_header;
    char name[UCP_ENTITY_NAME_MAX];
    size_t max_debug_string; /* the most that ucp_request_query() writes */
} ucp_worker_attr_t;

ucs_status_t ucp_worker_query(ucp_worker_h worker, ucp_worker_attr_t *attr);
void ucp_worker_release_address(ucp_worker_h worker, ucp_address_t *address);
void ucp_worker_print_info(ucp_worker_h worker, FILE *stream);

enum ucp_worker_address_attr_field {
    UCP_WORKER_ADDRESS_ATTR_FIELD_UID = UCS_BIT(0)
};

typedef struct ucp_worker_address_attr {
    uint64_t field_mask;
    uint64_t worker_uid;
} ucp_worker_address_attr_t;

ucs_status_t ucp_worker_address_query(ucp_address_t *address, ucp_worker_address_attr_t *attr);

/* Moves what can move and runs callbacks. Returns 0 if there was nothing to do. */
unsigned ucp_worker_progress(ucp_worker_h worker);

/* Remote accesses started after a fence take effect after those started before it on the same
 * endpoint. */
ucs_status_t ucp_worker_fence(ucp_worker_h worker);

/* Completes when every remote access started so far has taken effect. */
ucs_status_ptr_t ucp_worker_flush_nbx(ucp_worker_h worker, const ucp_request_param_t *param);

/* To sleep (UCP_FEATURE_WAKEUP): progress until that returns 0, arm, then poll the descriptor.
 * Arming returns UCS_ERR_BUSY if work came in meanwhile. ucp_worker_wait() arms and polls. */
ucs_status_t ucp_worker_get_efd(ucp_worker_h worker, int *fd_p);
ucs_status_t ucp_worker_arm(ucp_worker_h worker);
ucs_status_t ucp_worker_wait(ucp_worker_h worker);

/* Wakes a sleeping worker. Any thread may call it. */
ucs_status_t ucp_worker_signal(ucp_worker_h worker);

/* A pause for a loop that watches `address`. It may return before anything has changed. */
void ucp_worker_wait_mem(ucp_worker_h worker, void *address);

END_C_DECLS

#endif
