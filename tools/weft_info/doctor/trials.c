/* Tries each transport for real, between two processes of this host. */
#include "children.h"
#include "doctor.h"

#include "../library.h"

#include "common/request.h"
#include "uct/wireup/address.h"

#include <weft/weft.h>

#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    SMALL = 8,
    LARGE = 256 << 10, /* beyond every transport's eager limit */
    PAUSE_US = 50,
    COUNTERS_MAX = 32,
};

typedef struct {
    const char *transport;
    char tls[64];
    const char *device; /* or null for whatever the settings allow */
    ucs_memory_type_t memory;
    bool direct; /* should a large message go by zero copy? */
    unsigned ranks;

    /* The ranks write these. */
    uint8_t addresses[CHILDREN_MAX][UCT_ADDRESS_MAX];
    atomic_uint ready, finished;
    bool fell_back;
} trial_t;

typedef struct {
    trial_t *trial;
    unsigned rank;
    ucp_worker_h worker;
    ucp_ep_h ep;
    uint8_t *host;
    void *tried; /* a buffer in the memory that is on trial */
} rank_t;

/* A rank. The doctor ends one that waits for too long. */

static void progress(const rank_t *self)
{
    if (!ucp_worker_progress(self->worker))
        usleep(PAUSE_US);
}

static void meet(const rank_t *self, atomic_uint *arrivals)
{
    for (++*arrivals; *arrivals < self->trial->ranks;)
        progress(self);
}

static bool complete(const rank_t *self, ucs_status_ptr_t request, const char *what)
{
    ucs_status_t status;
    while (request_is_pending(request, &status))
        progress(self);
    return succeeded(status, what);
}

static bool hop(const rank_t *self, unsigned sender, const void *from, void *to, size_t size)
{
    static const ucp_request_param_t plain;
    bool alone = self->trial->ranks == 1;
    ucs_status_ptr_t receive = NULL, send = NULL;
    if (alone || self->rank != sender)
        receive = ucp_tag_recv_nbx(self->worker, to, size, 0, 0, &plain);
    if (alone || self->rank == sender)
        send = ucp_tag_send_nbx(self->ep, from, size, 0, &plain);
    return complete(self, send, "send") && complete(self, receive, "receive");
}

static uint8_t pattern_at(size_t offset)
{
    return (uint8_t)(offset % 251 + 1);
}

/* Rank 0 knows a pattern, which goes to rank 1, back, and there again. The one message of rank 1
 * has the memory that is on trial at both ends. */
static bool relay_pattern(const rank_t *self, size_t size)
{
    for (size_t i = 0; i < size; i++)
        self->host[i] = self->rank ? 0 : pattern_at(i);
    char *first = self->tried, *second = first + LARGE;
    uint8_t *result = self->host + LARGE;
    if (!hop(self, 0, self->host, first, size) || !hop(self, 1, first, second, size) ||
        !hop(self, 0, second, result, size))
        return false;
    for (size_t i = 0; i < size && self->rank + 1 == self->trial->ranks; i++) {
        if (result[i] != pattern_at(i)) {
            fprintf(stderr, "weft_info: byte %zu of %zu arrived damaged\n", i, size);
            return false;
        }
    }
    return true;
}

static bool allocate(ucp_context_h context, ucs_memory_type_t type, void **address)
{
    ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                                 UCP_MEM_MAP_PARAM_FIELD_FLAGS |
                                                 UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
                                   .length = (size_t)2 * LARGE,
                                   .flags = UCP_MEM_MAP_ALLOCATE,
                                   .memory_type = type};
    ucp_mem_h memory;
    ucp_mem_attr_t attr = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};
    ucs_status_t status = ucp_mem_map(context, &params, &memory) ?: ucp_mem_query(memory, &attr);
    *address = attr.address;
    return succeeded(status, "allocate GPU memory");
}

static bool introduce(rank_t *self)
{
    trial_t *trial = self->trial;
    ucp_worker_attr_t attr = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    if (!succeeded(ucp_worker_query(self->worker, &attr), "get an address"))
        return false;
    memcpy(trial->addresses[self->rank], attr.address, attr.address_length);
    ucp_worker_release_address(self->worker, attr.address);
    meet(self, &trial->ready);
    self->ep = open_endpoint(self->worker, trial->addresses[trial->ranks - 1 - self->rank], false);
    return self->ep;
}

static bool used_fallback(ucp_worker_h worker)
{
    weft_traffic_t counters[COUNTERS_MAX];
    size_t count = ucs_min(weft_worker_traffic(worker, counters, COUNTERS_MAX), COUNTERS_MAX);
    for (size_t i = 0; i < count; i++)
        if (!strcmp(counters[i].protocol, "rndv_copy") ||
            !strcmp(counters[i].protocol, "rndv_relay"))
            return true;
    return false;
}

static bool play(void *state, unsigned rank)
{
    trial_t *trial = state;
    setenv("UCX_TLS", trial->tls, 1);
    setenv("UCX_LOG_LEVEL", "diag", 1);
    setenv("UCX_RNDV_THRESH", "auto", 1);
    if (!trial->direct)
        setenv("UCX_RNDV_SCHEME", "copy", 1);
    if (trial->device)
        setenv("UCX_NET_DEVICES", trial->device, 1);

    ucp_context_h context = open_context(UCP_FEATURE_TAG);
    static uint8_t host[2][2 * LARGE]; /* as applications have it, which peers cannot map */
    rank_t self = {.trial = trial,
                   .rank = rank,
                   .worker = open_worker(context),
                   .host = host[0],
                   .tried = host[1]};
    bool passed =
        self.worker &&
        (trial->memory == UCS_MEMORY_TYPE_HOST || allocate(context, trial->memory, &self.tried)) &&
        introduce(&self) && relay_pattern(&self, SMALL) && relay_pattern(&self, LARGE);
    if (passed) {
        if (rank + 1 == trial->ranks)
            trial->fell_back = trial->direct && used_fallback(self.worker);
        meet(&self, &trial->finished);
    }
    ucp_worker_destroy(self.worker); /* it may have a file in WEFT_SOCKET_DIR */
    return passed;
}

/* The doctor. */

typedef struct {
    const char *transport, *if_broken, *if_slow;
} advice_t;

static const advice_t *advice_for(const trial_t *trial)
{
    static const advice_t gpudirect = {
        .if_broken = "See the findings on acs and iommu, or set UCX_IB_GPU_DIRECT_RDMA=n.",
        .if_slow = "See the findings on peer_memory, acs and iommu. weft_info -d shows which card "
                   "is near which GPU."};
    static const advice_t advice[] = {
        {"sm",
         "Lift the limit that is named, and make sure that WEFT_SOCKET_DIR, if set, is a folder "
         "that can be written. UCX_TLS=^sm avoids shared memory.",
         "See the finding on ptrace. In a container, let the seccomp profile allow "
         "process_vm_readv and process_vm_writev."},
        {"tcp",
         "Lift the limit that is named, and let the firewall pass connections between this "
         "host's own addresses, on the ports of UCX_TCP_PORT_RANGE.",
         NULL},
        {"rc_verbs",
         "See the findings on locked_memory, rdma and gid. UCX_NET_DEVICES can leave the port out.",
         "See the finding on locked_memory."},
        {"cuda_copy", "Check the GPU with nvidia-smi: its free memory and its compute mode.", NULL},
        {"cuda_ipc", "Check the GPU with nvidia-smi, or set UCX_TLS=^cuda_ipc.",
         "Let processes see each other's GPUs; containers must share the PID and IPC namespaces."},
        {NULL, "Lift the limit that is named; ulimit -a lists them.",
         "UCX_LOG_LEVEL=diag says more."},
    };
    if (trial->device && trial->memory != UCS_MEMORY_TYPE_HOST)
        return &gpudirect;
    const advice_t *found = advice;
    while (found->transport && strcmp(found->transport, trial->transport) != 0)
        found++;
    return found;
}

/* The library's first error, or else its first word on the transport, or else a rank's. */
static const char *cause_in(char *log, const char *transport)
{
    const char *remark = NULL, *complaint = NULL;
    for (const char *message; (message = next_message(&log));) {
        const char *colon = strstr(message, ": "), *text = colon ? colon + 2 : "";
        if (!strncmp(message, "error: ", strlen("error: ")))
            return text;
        if (!remark && !strncmp(text, transport, strlen(transport)))
            remark = text;
        if (!complaint && !strncmp(message, "weft_info: ", strlen("weft_info: ")))
            complaint = text;
    }
    return remark ?: complaint ?: "the library gave no reason";
}

static void run_trial(trial_t *trial, uint64_t timeout_ns)
{
    char what[96];
    snprintf(what, sizeof(what), "%s memory%s%s", ucs_memory_type_names[trial->memory],
             trial->device ? " on " : "", trial->device ?: "");
    outcome_t outcome;
    const advice_t *advice = advice_for(trial);
    if (!run_children(trial->ranks, play, trial, sizeof(*trial), timeout_ns, &outcome))
        find(FAILURE, trial->transport, advice->if_broken, "the trial with %s failed: %s", what,
             outcome.trouble[0] ? outcome.trouble : cause_in(outcome.log, trial->transport));
    else if (trial->fell_back)
        find(WARNING, trial->transport, advice->if_slow, "moved %s, but not by zero copy: %s", what,
             cause_in(outcome.log, trial->transport));
    else
        find(FINE, trial->transport, NULL, "moved %s%s%s", what,
             trial->ranks > 1 ? " between two processes" : "",
             trial->direct ? ", by zero copy" : "");
}

static void try_transport(const survey_t *survey, const uct_description_t *each,
                          ucs_memory_type_t memory, const char *device, uint64_t timeout_ns)
{
    const uct_transport_t *transport = each->transport;
    trial_t trial = {
        .transport = transport->name,
        .device = device,
        .memory = memory,
        .direct =
            each->direct_types & UCS_BIT(memory) && survey->settings.rndv_scheme != UCS_RNDV_COPY,
        .ranks = transport->reach == UCT_REACH_WORKER ? 1 : 2,
    };
    snprintf(trial.tls, sizeof(trial.tls), "%s%s", transport->name,
             transport->links ? "" : ",self,sm");
    run_trial(&trial, timeout_ns);
}

void try_transports(const survey_t *survey, uint64_t timeout_ns)
{
    const uct_description_t *stager = surveyed(survey, "cuda_copy");
    uint32_t present = UCS_BIT(UCS_MEMORY_TYPE_HOST) | (stager && stager->device_count)
                                                           << UCS_MEMORY_TYPE_CUDA;
    for (unsigned id = 0; id < survey->transport_count; id++) {
        const uct_description_t *each = &survey->transports[id];
        const uct_transport_t *transport = each->transport;
        if (!each->device_count) {
            find(NOTE, transport->name, NULL, "not tried: %s", each->why_not);
            continue;
        }
        uint32_t types = each->direct_types | transport->staging_types |
                         (transport->links ? UCS_BIT(UCS_MEMORY_TYPE_HOST) : 0);
        /* Each card is tried. Traffic between a host's own IP addresses touches none. */
        bool by_device = transport->device_folder;
        ucs_for_each_bit (memory, types & present)
            for (unsigned i = 0; i < (by_device ? each->device_count : 1); i++)
                try_transport(survey, each, memory, by_device ? each->devices[i].name : NULL,
                              timeout_ns);
    }
}
