/* Programs look in /dev and /sys before they load libibverbs. These show them the fabric's folder,
 * as only root could add to the real ones. */
#include "library.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>

#define REAL(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

static bool is_of_nics(const char *path)
{
    return getenv(FABRIC_VARIABLE) && (strstr(path, "/dev/infiniband") == path ||
                                       strstr(path, "/sys/class/infiniband/") == path);
}

static const char *in_fabric(const char *path, char moved[static PATH_MAX])
{
    if (!is_of_nics(path))
        return path;
    snprintf(moved, PATH_MAX, "%s%s", getenv(FABRIC_VARIABLE), path);
    return moved;
}

int access(const char *name, int type)
{
    char moved[PATH_MAX];
    return REAL(access)(in_fabric(name, moved), type);
}

int glob(const char *pattern, int flags, int (*errfunc)(const char *, int), glob_t *pglob)
{
    char moved[PATH_MAX];
    int error = REAL(glob)(in_fabric(pattern, moved), flags, errfunc, pglob);
    for (size_t i = 0; !error && is_of_nics(pattern) && i < pglob->gl_pathc; i++) {
        const char *rest = pglob->gl_pathv[i] + strlen(getenv(FABRIC_VARIABLE) ?: "");
        memmove(pglob->gl_pathv[i], rest, strlen(rest) + 1);
    }
    return error;
}
