#include "ucs/sys/module.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

const void *ucs_module_symbol(const char *module, const char *symbol, char *why, size_t why_size)
{
    /* The loader expands $ORIGIN to where it found us, whatever the working folder is by now. */
    char path[PATH_MAX];
    snprintf(path, sizeof(path), "$ORIGIN/weft/libweft_%s.so", module);

    Dl_info self;
    if (dladdr((void *)ucs_module_symbol, &self) && self.dli_fname[0] == '/') {
        /* An interposed dlopen, as sanitizers bring, would take its own origin instead. */
        int folder = (int)(strrchr(self.dli_fname, '/') - self.dli_fname);
        snprintf(path, sizeof(path), "%.*s/weft/libweft_%s.so", folder, self.dli_fname, module);
    }

    errno = 0;
    void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    const void *found = handle ? dlsym(handle, symbol) : NULL;
    if (!found) {
        const char *reason = dlerror(); /* sets errno */
        int error = errno;
        snprintf(why, why_size, "Weft's %s module cannot be loaded: %s", module, reason ?: "");
        errno = error;
    }
    return found;
}
