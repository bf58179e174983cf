/* All of a process's device memory is one sparse file. Locks on a backing's first two bytes say
 * who still wants it, and vanish with their holder. */

#include "stand_in.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    OWNER_BYTE,
    IMPORTER_BYTE
};
enum {
    ARENA_BLOCKS = 65536 /* the whole of eight GPUs */
};

static int file = -1;
static ino_t file_id;
static off_t file_size;
static size_t used[GPUS_MAX];
static ucs_list_t orphans = UCS_LIST_INIT(orphans); /* freed, but mapped by a peer */

static CUdeviceptr arena;
static bool arena_taken[ARENA_BLOCKS];

static bool set_lock(int descriptor, off_t byte, short type)
{
    struct flock range = {.l_type = type, .l_start = byte, .l_len = 1};
    return fcntl(descriptor, F_OFD_SETLK, &range) == 0;
}

static bool locked_by_another(int descriptor, off_t byte)
{
    struct flock range = {.l_type = F_WRLCK, .l_start = byte, .l_len = 1};
    return fcntl(descriptor, F_OFD_GETLK, &range) == 0 && range.l_type != F_UNLCK;
}

static char *map(int descriptor, off_t offset, size_t size)
{
    char *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, offset);
    if (bytes == MAP_FAILED)
        return NULL;
    madvise(bytes, size, MADV_DONTFORK);
    return bytes;
}

bool backing_start(void)
{
    struct stat status;
    void *space = mmap(NULL, (ARENA_BLOCKS + 1) * BLOCK_SIZE, PROT_NONE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    file = memfd_create("cuda-stand-in", MFD_CLOEXEC);
    if (space == MAP_FAILED || file < 0 || fstat(file, &status))
        return false;
    arena = ucs_round_up((uintptr_t)space, BLOCK_SIZE);
    file_id = status.st_ino;
    return true;
}

void backing_forsake(void)
{
    close(file);
    file = -1;
}

static void reap_orphans(void)
{
    ucs_list_for_each (backing_t, backing, &orphans, node) {
        if (locked_by_another(file, backing->offset + IMPORTER_BYTE))
            continue;
        fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, backing->offset,
                  (off_t)backing->size);
        used[backing->device] -= backing->size;
        ucs_list_remove(&backing->node);
        free(backing);
    }
}

size_t backing_used(CUdevice device)
{
    reap_orphans();
    return used[device];
}

backing_t *backing_create(CUdevice device, size_t size)
{
    if (size > GPU_MEMORY - backing_used(device) || ftruncate(file, file_size + (off_t)size))
        return NULL;
    backing_t *backing = malloc(sizeof(*backing));
    char *bytes = backing ? map(file, file_size, size) : NULL;
    if (!bytes) {
        free(backing);
        return NULL;
    }
    *backing = (backing_t){
        .bytes = bytes, .offset = file_size, .size = size, .device = device, .references = 1};
    set_lock(file, backing->offset + OWNER_BYTE, F_RDLCK);
    file_size += (off_t)size;
    used[device] += size;
    return backing;
}

void backing_release(backing_t *backing)
{
    if (--backing->references)
        return;
    munmap(backing->bytes, backing->size);
    if (backing->foreign) {
        free(backing);
        return;
    }
    set_lock(file, backing->offset + OWNER_BYTE, F_UNLCK);
    ucs_list_append(&orphans, &backing->node);
    reap_orphans();
}

locator_t backing_locate(const backing_t *backing)
{
    return (locator_t){getpid(), file, file_id, backing->offset};
}

char *backing_attach(const locator_t *locator, size_t size)
{
    char path[64];
    snprintf(path, sizeof(path), "/proc/%d/fd/%d", locator->process, locator->descriptor);
    struct stat status;
    if (stat(path, &status) || !S_ISREG(status.st_mode) || status.st_ino != locator->file)
        return NULL;
    int descriptor = open(path, O_RDWR | O_CLOEXEC);
    if (descriptor < 0)
        return NULL;

    /* The lock belongs to the open file, which the mapping keeps open. */
    char *bytes = NULL;
    if (set_lock(descriptor, locator->offset + IMPORTER_BYTE, F_RDLCK) &&
        locked_by_another(descriptor, locator->offset + OWNER_BYTE))
        bytes = map(descriptor, locator->offset, size);
    close(descriptor);
    return bytes;
}

long take_run(bool *taken, size_t units, size_t count)
{
    for (size_t end = 1, run = 0; end <= units; end++) {
        run = taken[end - 1] ? 0 : run + 1;
        if (run == count) {
            memset(taken + end - count, true, count);
            return (long)(end - count);
        }
    }
    return -1;
}

CUdeviceptr addresses_take(size_t size)
{
    long first = take_run(arena_taken, ARENA_BLOCKS, size / BLOCK_SIZE);
    return first < 0 ? 0 : arena + first * BLOCK_SIZE;
}

void addresses_return(CUdeviceptr address, size_t size)
{
    memset(arena_taken + (address - arena) / BLOCK_SIZE, false, size / BLOCK_SIZE);
}
