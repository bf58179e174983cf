#include "ucp/context/export.h"

#include "ucp/context/context.h"
#include "ucp/context/import.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <time.h>

enum {
    GATE_PATIENCE_SECONDS = 20
};

bool ucp_gate_lock(ucp_gate_t *gate)
{
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += GATE_PATIENCE_SECONDS;
    int error = pthread_mutex_timedlock(&gate->lock, &deadline);
    return !error || (error == EOWNERDEAD && !pthread_mutex_consistent(&gate->lock));
}

static bool open_gate(ucp_gate_t *gate)
{
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    errno = pthread_mutex_init(&gate->lock, &attributes);
    pthread_mutexattr_destroy(&attributes);
    gate->open = !errno;
    return gate->open;
}

static void discard_gate(ucp_region_t *region)
{
    if (region->gate)
        munmap(region->gate, sizeof(*region->gate));
    region->gate = NULL;
    ucs_fd_close(&region->gate_fd);
}

static ucs_status_t make_gate(ucp_region_t *region)
{
    region->gate_fd = ucs_shmem_create("weft-gate", sizeof(ucp_gate_t));
    if (region->gate_fd >= 0)
        region->gate = ucs_shmem_map(region->gate_fd, sizeof(ucp_gate_t), NULL, true);
    if (!region->gate || !ucs_shmem_commit(region->gate, sizeof(ucp_gate_t)) ||
        !open_gate(region->gate)) {
        int error = errno;
        discard_gate(region);
        ucs_error("ucp_memh_pack: cannot export the memory: %s", ucs_errno_text(error));
        return ucs_errno_status(error);
    }
    if (region->context->uct.settings.sm_allow_ptrace)
        prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); /* an exporter needs no worker */
    return UCS_OK;
}

static ucs_status_t describe(ucp_region_t *region, ucp_packed_export_t *packed)
{
    ucp_context_t *context = region->context;
    if (region->type != UCS_MEMORY_TYPE_HOST) {
        ucs_error("ucp_memh_pack: only host memory can be exported, and this is %s memory",
                  ucs_memory_type_names[region->type]);
        return UCS_ERR_UNSUPPORTED;
    }
    pthread_rwlock_wrlock(&context->regions.lock);
    ucs_status_t status = region->gate ? UCS_OK : make_gate(region);
    pthread_rwlock_unlock(&context->regions.lock);
    if (status != UCS_OK)
        return status;
    *packed = (ucp_packed_export_t){
        .host = context->uct.host,
        .process = context->uct.process,
        .address = (uintptr_t)region->address,
        .length = region->length,
        .protection = region->protection,
        .gate = ucs_shmem_handle(region->gate_fd),
        .memory = ucs_shmem_handle(region->fd),
    };
    return UCS_OK;
}

ucs_status_t ucp_export_pack(ucp_region_t *region, void **buffer_p, size_t *size_p)
{
    ucp_packed_export_t packed;
    ucs_status_t status = UCS_OK;
    if (region->import)
        packed = region->import->packed;
    else if ((status = describe(region, &packed)) != UCS_OK)
        return status;
    uct_preamble_write(&packed.preamble, UCP_EXPORT_MAGIC, sizeof(packed));

    void *buffer = malloc(sizeof(packed));
    if (!buffer)
        return UCS_ERR_NO_MEMORY;
    *buffer_p = memcpy(buffer, &packed, sizeof(packed));
    *size_p = sizeof(packed);
    return status;
}

ucs_status_t ucp_export_withdraw(ucp_region_t *region)
{
    if (!region->gate)
        return UCS_OK;
    region->gate->open = false;
    if (!ucp_gate_lock(region->gate)) {
        ucs_error("cannot unmap the memory at %p: an importer has been stopped for %d s in the "
                  "middle of a copy, and may yet finish it",
                  region->address, GATE_PATIENCE_SECONDS);
        return UCS_ERR_TIMED_OUT;
    }
    pthread_mutex_unlock(&region->gate->lock);
    discard_gate(region);
    return UCS_OK;
}
