/* A Python wheel that bundles UCX renames it, as in libucp-b39b3ed9.so.0.0.0, so a preloaded
 * libucp.so.0 does not keep it out. weft_run therefore also preloads this dlopen(). It looks
 * through what a call is about to load, and gives Weft's libraries each name of UCX's that it finds
 * there.
 *
 * LD_AUDIT could do that too. But under it, programs with much static thread-local storage, such
 * as those with ThreadSanitizer, do not start. */
#include "alias.h"
#include "library.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <pthread.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef void *dlopen_t(const char *file, int flags);

static dlopen_t *next_dlopen(void)
{
    return (dlopen_t *)dlsym(RTLD_NEXT, "dlopen");
}

/* What follows the name of one of UCX's libraries: its version, or a hash and any version. */
#define UCX_SUFFIX "@(.so.0?(.*)|-?(*-)+([0-9a-f]).so?(.*))"

/* Weft's library that stands in for the one with this name, or null. */
static const char *stand_in_for(const char *name)
{
    static const struct {
        const char *pattern, *ours;
    } libraries[] = {
        {"libucp" UCX_SUFFIX, "libucp.so.0"},
        {"libuct" UCX_SUFFIX, "libuct.so.0"},
        {"libucs?(_signal)" UCX_SUFFIX, "libucs.so.0"},
        {"libucm" UCX_SUFFIX, "libucm.so.0"},
    };
    if (!name || strncmp(name, "libuc", strlen("libuc")) != 0)
        return NULL;
    for (size_t i = 0; i < sizeof(libraries) / sizeof(libraries[0]); i++)
        if (fnmatch(libraries[i].pattern, name, FNM_EXTMATCH) == 0)
            return libraries[i].ours;
    return NULL;
}

/* If this fails, the other UCX is loaded, and our libucs says so. */
static void answer_to(const char *name, const char *ours)
{
    if (next_dlopen()(name, RTLD_LAZY | RTLD_NOLOAD))
        return;
    int fd = alias_create(name, ours);
    char *folder = fd < 0 ? NULL : realpath("/proc/self/fd", NULL), path[64];

    /* The loader and debuggers go on knowing the alias by its path. So the descriptor stays open,
     * and the path has our number in place of "self". If the program has closed an earlier alias's
     * descriptor, the loader would take this one for that. */
    while (folder && fd >= 0) {
        snprintf(path, sizeof(path), "%s/%d", folder, fd);
        if (!library_is_loaded(path))
            break;
        int higher = fcntl(fd, F_DUPFD_CLOEXEC, fd + 1);
        close(fd);
        fd = higher;
    }
    if (fd >= 0 && (!folder || !next_dlopen()(path, RTLD_LAZY)))
        close(fd);
    free(folder);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(a, b);
}

/* Adds a name to a tree of them that lacks it. */
static bool remember(const char *name, void **seen)
{
    char *copy = strdup(name);
    if (copy && tsearch(copy, seen, compare_names))
        return true;
    free(copy);
    return false;
}

static void look_through(const library_t *library, void **seen)
{
    size_t position = 0;
    for (const char *name; (name = object_next_name(&library->object, DT_NEEDED, &position));) {
        if (tfind(name, seen, compare_names) || library_is_loaded(name))
            continue;
        const char *ours = stand_in_for(name);
        library_t needed;
        if (ours) {
            answer_to(name, ours);
        } else if (library_find(&needed, name, library)) {
            /* A name that is not found stays unseen, as another library's path may find it. */
            if (remember(name, seen))
                look_through(&needed, seen);
            library_close(&needed);
        }
    }
}

/* Returns the file to load in its place, if it is itself one of UCX's libraries. */
static const char *prepare(const char *file, const library_t *caller)
{
    library_t library;
    if (!library_find(&library, file, caller))
        return stand_in_for(file);
    const char *ours = stand_in_for(object_name(&library.object, DT_SONAME));
    void *seen = NULL;
    if (!ours)
        look_through(&library, &seen);
    tdestroy(seen, free);
    library_close(&library);
    return ours;
}

/* For a process that switches to Weft after it has started, and so keeps libc's dlopen(). If the
 * file is one of UCX's libraries, whoever asks for its name from now on gets ours. */
__attribute__((visibility("default"))) void weft_stand_in_for(const char *path);

void weft_stand_in_for(const char *path)
{
    library_t library;
    if (!library_find(&library, path, NULL))
        return;
    const char *ours = stand_in_for(object_name(&library.object, DT_SONAME));
    if (ours)
        answer_to(basename(path), ours);
    library_close(&library);
}

static bool find_program(library_t *program)
{
    char *path = realpath("/proc/self/exe", NULL);
    bool found = path && library_find(program, path, NULL);
    free(path);
    return found;
}

/* False if the caller is the program itself. */
static bool find_caller(library_t *caller, const void *address, const library_t *program)
{
    Dl_info symbol;
    struct link_map *map;
    return dladdr1(address, &symbol, (void **)&map, RTLD_DL_LINKMAP) && map->l_name[0] &&
           library_find(caller, map->l_name, program);
}

static __attribute__((noinline)) const char *file_to_load(const char *file, const void *call_site)
{
    if (!file || library_is_loaded(file))
        return file;
    /* Reading a file is a cancellation point, and dlopen() is not. */
    int cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);

    /* The RPATHs of both also serve all that the file needs. */
    library_t program, caller;
    library_t *outermost = find_program(&program) ? &program : NULL;
    bool has_caller = find_caller(&caller, call_site, outermost);
    const char *ours = prepare(file, has_caller ? &caller : outermost);
    if (has_caller)
        library_close(&caller);
    if (outermost)
        library_close(outermost);
    pthread_setcancelstate(cancel_state, NULL);
    return ours ?: file;
}

/* The loader takes the search path and $ORIGIN from whoever called it, by the return address. So
 * this must end in a jump, and the build asks the compiler for one. */
__attribute__((visibility("default"))) void *dlopen(const char *file, int flags)
{
    file = file_to_load(file, __builtin_return_address(0));
    return next_dlopen()(file, flags);
}
