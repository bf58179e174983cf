/* Starts UCC on UCP, and then prints each signal that has a handler and each library whose code is
 * no longer that of its file. */
#include "../mpi/check.h"

#include <ucc/api/ucc.h>

#include <fcntl.h>
#include <link.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static int report_patches(struct dl_phdr_info *library, size_t size, void *libraries_read)
{
    int fd = open(library->dlpi_name, O_RDONLY);
    if (fd < 0)
        return 0; /* the program, or the kernel's own library */
    for (int i = 0; i < library->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &library->dlpi_phdr[i];
        if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_X))
            continue;
        void *original = zeroed(segment->p_filesz);
        CHECK(pread(fd, original, segment->p_filesz, segment->p_offset) ==
              (ssize_t)segment->p_filesz);
        if (memcmp(original, (void *)(library->dlpi_addr + segment->p_vaddr), segment->p_filesz))
            printf("%s was patched\n", basename(library->dlpi_name));
        free(original);
    }
    close(fd);
    ++*(int *)libraries_read;
    return 0;
}

int main(void)
{
    ucc_lib_config_h library_config;
    ucc_lib_h library;
    ucc_lib_params_t library_params = {.mask = UCC_LIB_PARAM_FIELD_THREAD_MODE};
    CHECK(ucc_lib_config_read(NULL, NULL, &library_config) == UCC_OK);
    CHECK(ucc_init(&library_params, library_config, &library) == UCC_OK);

    ucc_context_config_h config;
    ucc_context_h context;
    CHECK(ucc_context_config_read(library, NULL, &config) == UCC_OK);
    CHECK(ucc_context_config_modify(config, "tl/ucp", "NPOLLS", "5") == UCC_OK);
    CHECK(ucc_context_create(library, &(ucc_context_params_t){0}, config, &context) == UCC_OK);

    for (int number = 1; number <= SIGRTMAX; number++) {
        struct sigaction action;
        if (sigaction(number, NULL, &action) == 0 && action.sa_handler != SIG_DFL &&
            action.sa_handler != SIG_IGN)
            printf("signal %d has a handler\n", number);
    }
    int libraries_read = 0;
    dl_iterate_phdr(report_patches, &libraries_read);
    CHECK(libraries_read > 4);

    /* The other way to catch a call is to change the address that a program holds for it. */
    Dl_info owner;
    if (!dladdr((void *)munmap, &owner) || !strstr(owner.dli_fname, "/libc.so"))
        puts("munmap is not libc's");

    CHECK(ucc_context_destroy(context) == UCC_OK);
    ucc_context_config_release(config);
    ucc_lib_config_release(library_config);
    CHECK(ucc_finalize(library) == UCC_OK);
    report_passed(0);
    return EXIT_SUCCESS;
}
