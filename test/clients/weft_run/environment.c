/* Prints the variables named on the command line, and the UCX-named libraries that are loaded. */
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int print_library(struct dl_phdr_info *library, size_t size, void *host)
{
    if (strstr(library->dlpi_name, "/libuc"))
        printf("%s loaded %s\n", (char *)host, library->dlpi_name);
    return 0;
}

int main(int argc, char **argv)
{
    char host[256] = "";

    gethostname(host, sizeof(host) - 1);
    for (int i = 1; i < argc; i++) {
        const char *value = getenv(argv[i]);
        printf("%s has %s=%s\n", host, argv[i], value ? value : "(unset)");
    }
    dl_iterate_phdr(print_library, host);
    return EXIT_SUCCESS;
}
