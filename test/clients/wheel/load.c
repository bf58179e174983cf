/* usage: load FILE FUNCTION. Opens a library, and prints the text that its function returns. The
 * library's own dependencies come first, so that a preload alone cannot answer for them. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
    void *library = dlopen(argv[1], RTLD_NOW | RTLD_DEEPBIND);
    const char *(*function)(void) = library ? dlsym(library, argv[2]) : NULL;
    puts(function ? function() : dlerror());
    return function ? EXIT_SUCCESS : EXIT_FAILURE;
}
