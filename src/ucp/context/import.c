#include "ucp/context/import.h"

#include "ucp/context/atomic.h"
#include "ucp/context/context.h"
#include "uct/cma.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>

/* How much is copied before the exporter and other importers get their turn at the gate. */
#define TURN UCS_MIB

enum {
    READABLE = UCP_MEM_MAP_PROT_LOCAL_READ | UCP_MEM_MAP_PROT_REMOTE_READ,
    WRITABLE = UCP_MEM_MAP_PROT_LOCAL_WRITE | UCP_MEM_MAP_PROT_REMOTE_WRITE,
};

static const char unmapped[] = "its owner has unmapped it";

/* Returns zero or an errno. */
static int copy_by_kernel(const ucp_import_t *import, uint64_t address, void *host, size_t length,
                          bool writing)
{
    uct_segment_t segment = {host, address, length};
    uct_copy_t copy = uct_copy_of(&segment, writing, NULL);
    return uct_cma_copy(import->packed.gate.pid, &copy, NULL);
}

/* Opening */

static ucs_status_t unreachable(const ucp_import_t *import, int error, const char *advice)
{
    ucs_error("ucp_mem_map: cannot reach the exported memory of process %d (%s); %s",
              import->packed.gate.pid, ucs_errno_text(error), advice);
    return ucs_errno_is_shortage(error) ? ucs_errno_status(error) : UCS_ERR_UNREACHABLE;
}

static ucs_status_t reach(ucp_import_t *import, const ucp_context_t *context)
{
    const ucp_packed_export_t *packed = &import->packed;
    if (packed->host != context->uct.host) {
        ucs_error("ucp_mem_map: the memory was exported on another host; reach it with a key");
        return UCS_ERR_UNREACHABLE;
    }
    import->gate = ucs_shmem_attach(&packed->gate, sizeof(*import->gate), true);
    if (!import->gate)
        return unreachable(import, errno,
                           "it must still be mapped, and by this user in this PID namespace");
    if (packed->process == context->uct.process) {
        import->local = (char *)(uintptr_t)packed->address;
    } else if (packed->memory.inode) {
        import->local =
            ucs_shmem_attach(&packed->memory, packed->length, packed->protection & WRITABLE);
        import->attached = import->local;
    }
    if (import->local || !packed->length)
        return UCS_OK;

    char first;
    int error = copy_by_kernel(import, packed->address, &first, 1, false);
    if (!error || error == EFAULT) /* a region may have holes */
        return UCS_OK;
    return unreachable(import, error,
                       "export memory from UCP_MEM_MAP_ALLOCATE, or under Yama, give the exporter "
                       "WEFT_SM_ALLOW_PTRACE=y");
}

/* Returns what is wrong with bytes that came from outside, or null. */
static const char *fault_of(const ucp_packed_export_t *packed)
{
    if (!strncmp(packed->preamble.magic, UCP_KEY_MAGIC, sizeof(packed->preamble.magic)))
        return "it is a key, packed without UCP_MEMH_PACK_FLAG_EXPORT";
    const char *fault =
        uct_preamble_fault(&packed->preamble, UCP_EXPORT_MAGIC, sizeof(*packed), sizeof(*packed));
    if (!fault && (!packed->gate.inode || packed->length > UINTPTR_MAX - packed->address))
        fault = "it is malformed";
    return fault;
}

ucs_status_t ucp_import_open(ucp_region_t *region, const ucp_mem_map_params_t *params)
{
    const ucp_packed_export_t *packed = params->exported_memh_buffer;
    const char *fault = fault_of(packed);
    if (fault)
        return ucp_invalid("ucp_mem_map: the exported handle is refused: %s", fault);
    if (ucp_field(params, UCP_MEM_MAP_PARAM_FIELD_FLAGS, flags, 0) & UCP_MEM_MAP_ALLOCATE)
        return ucp_invalid("ucp_mem_map: an exported handle and ALLOCATE exclude each other");

    ucp_import_t *import = region->import = malloc(sizeof(*import));
    if (!import)
        return UCS_ERR_NO_MEMORY;
    *import = (ucp_import_t){.packed = *packed, .references = 1};
    import->packed.protection &= region->protection;
    region->address = (void *)(uintptr_t)packed->address;
    region->length = packed->length;
    region->protection = import->packed.protection;
    region->type = UCS_MEMORY_TYPE_HOST;
    return reach(import, region->context);
}

void ucp_import_release(ucp_import_t *import)
{
    if (!import || atomic_fetch_sub(&import->references, 1) > 1)
        return;
    if (import->attached)
        munmap(import->local, import->packed.length);
    if (import->gate)
        munmap(import->gate, sizeof(*import->gate));
    free(import);
}

/* Using */

/* One line is enough, however many operations fail. */
static ucs_status_t fail(ucp_import_t *import, ucs_status_t status, const char *why)
{
    if (!atomic_exchange(&import->told_of_failure, true))
        ucs_error("cannot use the memory imported from process %d: %s", import->packed.gate.pid,
                  why);
    return status;
}

/* Its descriptor of the gate goes when it dies or runs another program, and no process that
 * inherits its number has one. */
static bool exporter_lives(const ucp_import_t *import)
{
    const ucs_shmem_handle_t *gate = &import->packed.gate;
    char path[48];
    struct stat file;
    snprintf(path, sizeof(path), "/proc/%d/fd/%d", gate->pid, gate->fd);
    return stat(path, &file) == 0 && file.st_ino == gate->inode;
}

/* On success the caller holds the gate's lock. */
static ucs_status_t enter(ucp_import_t *import)
{
    ucp_gate_t *gate = import->gate;
    if (!gate->open) /* so that the exporter, who waits for the lock, gets it */
        return fail(import, UCS_ERR_INVALID_ADDR, unmapped);
    if (!ucp_gate_lock(gate))
        return fail(import, UCS_ERR_TIMED_OUT, "another importer is stopped in a copy");
    bool open = gate->open;
    if (open && exporter_lives(import))
        return UCS_OK;
    pthread_mutex_unlock(&gate->lock);
    return fail(import, UCS_ERR_INVALID_ADDR, open ? "its owner has ended" : unmapped);
}

static void *local_address(const ucp_import_t *import, uint64_t address)
{
    return import->local + (address - import->packed.address);
}

ucs_status_t ucp_import_check(ucp_import_t *import, const void *address, size_t length,
                              bool writing)
{
    const ucp_packed_export_t *packed = &import->packed;
    if (!ucp_range_within((uintptr_t)address, length, packed->address, packed->length))
        return ucp_invalid("%zu bytes at %p are outside the imported handle's %" PRIu64
                           " at %#" PRIx64,
                           length, address, packed->length, packed->address);
    if (!(packed->protection & (writing ? WRITABLE : READABLE)))
        return ucp_invalid("the imported memory was not mapped for %s",
                           writing ? "writing" : "reading");
    return import->gate->open ? UCS_OK : fail(import, UCS_ERR_INVALID_ADDR, unmapped);
}

static ucs_status_t copy_in_one_turn(ucp_import_t *import, uint64_t address, void *host,
                                     size_t length, bool writing)
{
    ucs_status_t status = enter(import);
    if (status != UCS_OK)
        return status;
    int error = 0;
    if (!import->local)
        error = copy_by_kernel(import, address, host, length, writing);
    else if (writing)
        memmove(local_address(import, address), host, length);
    else
        memmove(host, local_address(import, address), length);
    pthread_mutex_unlock(&import->gate->lock);
    return error ? fail(import, UCS_ERR_INVALID_ADDR, ucs_errno_text(error)) : UCS_OK;
}

ucs_status_t ucp_import_copy(ucp_import_t *import, uint64_t address, void *host, size_t length,
                             bool writing)
{
    ucs_status_t status = UCS_OK;
    for (size_t done = 0; done < length && status == UCS_OK; done += TURN)
        status = copy_in_one_turn(import, address + done, (char *)host + done,
                                  ucs_min(length - done, TURN), writing);
    return status;
}

/* A read and a write by the kernel could undo an atomic that came by way of the exporter. */
ucs_status_t ucp_import_atomic(ucp_import_t *import, const ucp_atomic_header_t *atomic,
                               uint64_t *old)
{
    if (!import->local)
        return fail(import, UCS_ERR_UNSUPPORTED,
                    "an atomic needs the exporter's own key, or memory from UCP_MEM_MAP_ALLOCATE");
    ucs_status_t status = enter(import);
    if (status == UCS_OK) {
        *old = ucp_atomic_apply(local_address(import, atomic->access.address), atomic);
        pthread_mutex_unlock(&import->gate->lock);
    }
    return status;
}
