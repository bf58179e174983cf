#include "imports.h"

#include "../chaos/check.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static struct {
    uintptr_t start, end;
} owners[4];
static unsigned owner_count;

bool imports_owner_holds(const void *address)
{
    for (unsigned i = 0; i < owner_count; i++)
        if ((uintptr_t)address >= owners[i].start && (uintptr_t)address < owners[i].end)
            return true;
    return false;
}

/* Notes where the library lies, and unlocks what the loader made read-only after relocating it. */
static int open_up(struct dl_phdr_info *object, size_t size, void *library)
{
    uintptr_t base = object->dlpi_addr, end = base;
    if (base != ((struct link_map *)library)->l_addr)
        return 0;
    for (const Elf64_Phdr *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum;
         part++) {
        uintptr_t start = base + part->p_vaddr, slack = start % sysconf(_SC_PAGESIZE);
        if (part->p_type == PT_LOAD)
            end = start + part->p_memsz;
        if (part->p_type == PT_GNU_RELRO)
            CHECK(
                !mprotect((void *)(start - slack), part->p_memsz + slack, PROT_READ | PROT_WRITE));
    }
    CHECK(owner_count < sizeof(owners) / sizeof(*owners));
    owners[owner_count].start = base;
    owners[owner_count++].end = end;
    return 1;
}

static uintptr_t dynamic(const struct link_map *map, Elf64_Sxword tag)
{
    const Elf64_Dyn *entry = map->l_ld;
    while (entry->d_tag != DT_NULL && entry->d_tag != tag)
        entry++;
    return entry->d_tag == tag ? entry->d_un.d_val : 0;
}

void imports_replace(void *library, void *(*replace)(const char *name, void *function))
{
    struct link_map *map;
    CHECK(dlinfo(library, RTLD_DI_LINKMAP, &map) == 0 && dl_iterate_phdr(open_up, map));
    const Elf64_Sym *symbols = (const void *)dynamic(map, DT_SYMTAB);
    const char *names = (const void *)dynamic(map, DT_STRTAB);
    CHECK(symbols && names);
    static const Elf64_Sxword tables[][2] = {{DT_RELA, DT_RELASZ}, {DT_JMPREL, DT_PLTRELSZ}};
    for (size_t table = 0; table < 2; table++) {
        const Elf64_Rela *relocations = (const void *)dynamic(map, tables[table][0]);
        size_t count = dynamic(map, tables[table][1]) / sizeof(*relocations);
        for (size_t i = 0; relocations && i < count; i++) {
            const Elf64_Sym *symbol = &symbols[ELF64_R_SYM(relocations[i].r_info)];
            if (symbol->st_shndx != SHN_UNDEF || ELF64_ST_TYPE(symbol->st_info) != STT_FUNC)
                continue;
            /* A slot that is bound lazily still points into the library itself. */
            void **slot = (void **)(map->l_addr + relocations[i].r_offset);
            const char *name = names + symbol->st_name;
            void *function = *slot;
            if (imports_owner_holds(function))
                function = dlsym(RTLD_DEFAULT, name) ?: dlsym(library, name);
            if (function)
                *slot = replace(name, function);
        }
    }
}
