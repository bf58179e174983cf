#include "object.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* Null unless that part lies within the file. */
static const void *part(const object_t *object, size_t offset, size_t size)
{
    return offset <= object->size && size <= object->size - offset ? object->bytes + offset : NULL;
}

static const ElfW(Dyn) * next_entry(const object_t *object, long tag, size_t *position)
{
    while (*position < object->entry_count && object->entries[*position].d_tag != DT_NULL)
        if (object->entries[(*position)++].d_tag == tag)
            return &object->entries[*position - 1];
    return NULL;
}

const char *object_next_name(const object_t *object, long tag, size_t *position)
{
    const ElfW(Dyn) *entry = next_entry(object, tag, position);
    const char *name = entry ? part(object, object->strings + entry->d_un.d_val, 1) : NULL;
    return name && memchr(name, '\0', object->bytes + object->size - name) ? name : NULL;
}

const char *object_name(const object_t *object, long tag)
{
    return object_next_name(object, tag, &(size_t){0});
}

static bool find_tables(object_t *object)
{
    const ElfW(Ehdr) *header = part(object, 0, sizeof(*header));
    if (!header || memcmp(header->e_ident, __ehdr_start.e_ident, EI_OSABI) != 0 ||
        header->e_machine != __ehdr_start.e_machine)
        return false;
    const ElfW(Phdr) *segments = part(object, header->e_phoff, header->e_phnum * sizeof(*segments));
    for (size_t i = 0; segments && i < header->e_phnum && !object->entries; i++) {
        if (segments[i].p_type == PT_DYNAMIC) {
            object->entries = part(object, segments[i].p_offset, segments[i].p_filesz);
            object->entry_count = segments[i].p_filesz / sizeof(ElfW(Dyn));
        }
    }
    if (!segments || !object->entries)
        return false;

    /* The string table is given by the address at which it would be loaded. */
    const ElfW(Dyn) *strings = next_entry(object, DT_STRTAB, &(size_t){0});
    for (size_t i = 0; strings && i < header->e_phnum; i++) {
        size_t distance = strings->d_un.d_ptr - segments[i].p_vaddr;
        if (segments[i].p_type == PT_LOAD && distance < segments[i].p_filesz) {
            object->strings = segments[i].p_offset + distance;
            return true;
        }
    }
    return false;
}

bool object_open(object_t *object, const char *path)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    struct stat file;
    size_t size = fstat(fd, &file) ? 0 : file.st_size;
    *object = (object_t){.bytes = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0), .size = size};
    close(fd);
    if (object->bytes == MAP_FAILED)
        return false;
    if (find_tables(object))
        return true;
    object_close(object);
    return false;
}

void object_close(object_t *object)
{
    munmap((void *)object->bytes, object->size);
}
