#include "object.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* Reads an element of an array in the file, unless the file ends before it does. */
static bool read_element(const object_t *object, size_t array, size_t index, void *element,
                         size_t size)
{
    if (array > object->size || index >= (object->size - array) / size)
        return false;
    memcpy(element, object->bytes + array + index * size, size);
    return true;
}

static bool next_entry(const object_t *object, long tag, size_t *cursor, ElfW(Dyn) * entry)
{
    while (*cursor < object->dynamic_count &&
           read_element(object, object->dynamic, (*cursor)++, entry, sizeof(*entry)) &&
           entry->d_tag != DT_NULL) {
        if (entry->d_tag == tag)
            return true;
    }
    return false;
}

static bool find_tables(object_t *object)
{
    ElfW(Ehdr) header;
    if (!read_element(object, 0, 0, &header, sizeof(header)) ||
        memcmp(header.e_ident, __ehdr_start.e_ident, EI_OSABI) != 0 ||
        header.e_machine != __ehdr_start.e_machine)
        return false;

    ElfW(Phdr) segment;
    for (size_t i = 0; i < header.e_phnum; i++) {
        if (read_element(object, header.e_phoff, i, &segment, sizeof(segment)) &&
            segment.p_type == PT_DYNAMIC) {
            object->dynamic = segment.p_offset;
            object->dynamic_count = segment.p_filesz / sizeof(ElfW(Dyn));
        }
    }

    /* The string table is given by the address at which it would be loaded. */
    ElfW(Dyn) table;
    if (!next_entry(object, DT_STRTAB, &(size_t){0}, &table))
        return false;
    for (size_t i = 0; i < header.e_phnum; i++) {
        if (read_element(object, header.e_phoff, i, &segment, sizeof(segment)) &&
            segment.p_type == PT_LOAD && table.d_un.d_ptr - segment.p_vaddr < segment.p_filesz) {
            object->strings = segment.p_offset + (table.d_un.d_ptr - segment.p_vaddr);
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
    void *bytes = fstat(fd, &file) == 0 ? mmap(NULL, file.st_size, PROT_READ, MAP_PRIVATE, fd, 0)
                                        : MAP_FAILED;
    close(fd);
    if (bytes == MAP_FAILED)
        return false;

    *object = (object_t){.bytes = bytes, .size = file.st_size};
    if (find_tables(object))
        return true;
    object_close(object);
    return false;
}

void object_close(object_t *object)
{
    munmap((void *)object->bytes, object->size);
}

const char *object_next_text(const object_t *object, long tag, size_t *cursor)
{
    ElfW(Dyn) entry;
    if (!next_entry(object, tag, cursor, &entry))
        return NULL;
    size_t start = object->strings + entry.d_un.d_val;
    bool ends = start < object->size && memchr(object->bytes + start, 0, object->size - start);
    return ends ? object->bytes + start : NULL;
}
