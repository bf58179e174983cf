#include "object.h"

#include <argz.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Far more than any linker writes. */
#define TABLE_BYTES_MAX (1 << 20)

typedef struct {
    FILE *file;
    ElfW(Phdr) * segments;
    size_t segment_count;
    ElfW(Dyn) * entries;
    size_t entry_count;
} reader_t;

static void *read_table(FILE *file, size_t offset, size_t size)
{
    void *table = size > 0 && size <= TABLE_BYTES_MAX ? malloc(size) : NULL;
    if (table && fseeko(file, offset, SEEK_SET) == 0 && fread(table, size, 1, file) == 1)
        return table;
    free(table);
    return NULL;
}

static char *read_text(FILE *file, size_t offset)
{
    char *text = NULL;
    if (fseeko(file, offset, SEEK_SET) == 0 && getdelim(&text, &(size_t){0}, '\0', file) > 0)
        return text;
    free(text);
    return NULL;
}

static bool read_tables(reader_t *reader)
{
    ElfW(Ehdr) header;
    if (fread(&header, sizeof(header), 1, reader->file) != 1 ||
        memcmp(header.e_ident, __ehdr_start.e_ident, EI_OSABI) != 0 ||
        header.e_machine != __ehdr_start.e_machine)
        return false;

    reader->segment_count = header.e_phnum;
    reader->segments =
        read_table(reader->file, header.e_phoff, header.e_phnum * sizeof(ElfW(Phdr)));
    for (size_t i = 0; reader->segments && i < reader->segment_count; i++) {
        const ElfW(Phdr) *segment = &reader->segments[i];
        if (segment->p_type == PT_DYNAMIC) {
            reader->entry_count = segment->p_filesz / sizeof(ElfW(Dyn));
            reader->entries = read_table(reader->file, segment->p_offset, segment->p_filesz);
            return reader->entries;
        }
    }
    return false;
}

/* The string table is given by the address at which it would be loaded. */
static bool find_strings(const reader_t *reader, size_t *offset)
{
    size_t entry = 0;
    while (entry < reader->entry_count && reader->entries[entry].d_tag != DT_STRTAB)
        entry++;
    for (size_t i = 0; entry < reader->entry_count && i < reader->segment_count; i++) {
        const ElfW(Phdr) *segment = &reader->segments[i];
        size_t distance = reader->entries[entry].d_un.d_ptr - segment->p_vaddr;
        if (segment->p_type == PT_LOAD && distance < segment->p_filesz) {
            *offset = segment->p_offset + distance;
            return true;
        }
    }
    return false;
}

static void read_names(const reader_t *reader, size_t strings, object_t *object)
{
    for (size_t i = 0; i < reader->entry_count && reader->entries[i].d_tag != DT_NULL; i++) {
        long tag = reader->entries[i].d_tag;
        size_t offset = strings + reader->entries[i].d_un.d_val;
        if (tag == DT_SONAME && !object->soname) {
            object->soname = read_text(reader->file, offset);
        } else if (tag == DT_RPATH && !object->rpath) {
            object->rpath = read_text(reader->file, offset);
        } else if (tag == DT_RUNPATH && !object->runpath) {
            object->runpath = read_text(reader->file, offset);
        } else if (tag == DT_NEEDED) {
            char *name = read_text(reader->file, offset);
            if (name)
                argz_add(&object->needed, &object->needed_size, name);
            free(name);
        }
    }
}

bool object_read(object_t *object, const char *path)
{
    reader_t reader = {.file = fopen(path, "re")};
    if (!reader.file)
        return false;
    *object = (object_t){0};
    size_t strings;
    bool is_sound = read_tables(&reader) && find_strings(&reader, &strings);
    if (is_sound)
        read_names(&reader, strings, object);
    free(reader.segments);
    free(reader.entries);
    fclose(reader.file);
    return is_sound;
}

void object_free(object_t *object)
{
    free(object->soname);
    free(object->rpath);
    free(object->runpath);
    free(object->needed);
}
