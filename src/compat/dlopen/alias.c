#include "alias.h"

#include "object.h"

#include <limits.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct {
    char empty;
    char name[NAME_MAX + 1];
    char target[NAME_MAX + 1];
} strings_t;

/* The least that the loader takes for a shared object. Its addresses are its offsets. */
typedef struct {
    ElfW(Ehdr) header;
    ElfW(Phdr) segments[3];
    ElfW(Dyn) dynamic[7];
    ElfW(Sym) null_symbol;
    strings_t strings;
} image_t;

static ElfW(Phdr) segment(unsigned type, size_t offset, size_t size, size_t alignment)
{
    return (ElfW(Phdr)){.p_type = type,
                        .p_flags = PF_R | PF_W,
                        .p_offset = offset,
                        .p_vaddr = offset,
                        .p_filesz = size,
                        .p_memsz = size,
                        .p_align = alignment};
}

int alias_create(const char *name, const char *target)
{
    image_t image = {
        .header = {.e_type = ET_DYN,
                   .e_machine = __ehdr_start.e_machine,
                   .e_flags = __ehdr_start.e_flags,
                   .e_version = EV_CURRENT,
                   .e_ehsize = sizeof(image.header),
                   .e_phoff = offsetof(image_t, segments),
                   .e_phentsize = sizeof(image.segments[0]),
                   .e_phnum = sizeof(image.segments) / sizeof(image.segments[0])},
        .segments = {segment(PT_LOAD, 0, sizeof(image), getpagesize()),
                     segment(PT_DYNAMIC, offsetof(image_t, dynamic), sizeof(image.dynamic),
                             sizeof(void *)),
                     /* Without this, the loader would make every stack executable. */
                     segment(PT_GNU_STACK, 0, 0, 0)},
        .dynamic = {{DT_SONAME, {offsetof(strings_t, name)}},
                    {DT_NEEDED, {offsetof(strings_t, target)}},
                    {DT_STRTAB, {offsetof(image_t, strings)}},
                    {DT_STRSZ, {sizeof(image.strings)}},
                    {DT_SYMTAB, {offsetof(image_t, null_symbol)}},
                    {DT_SYMENT, {sizeof(image.null_symbol)}},
                    {DT_NULL, {0}}},
    };
    memcpy(image.header.e_ident, __ehdr_start.e_ident, EI_NIDENT);
    snprintf(image.strings.name, sizeof(image.strings.name), "%s", name);
    snprintf(image.strings.target, sizeof(image.strings.target), "%s", target);

    int fd = memfd_create("weft-alias", MFD_CLOEXEC);
    if (fd < 0 || write(fd, &image, sizeof(image)) == sizeof(image))
        return fd;
    close(fd);
    return -1;
}
