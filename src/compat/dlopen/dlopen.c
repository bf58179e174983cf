/* A Python wheel that bundles UCX renames it, as in libucp-b39b3ed9.so.0.0.0, so a preloaded
 * libucp.so.0 does not keep it out. weft_run therefore also preloads this dlopen(). It looks
 * through what a call is about to load, and gives Weft's libraries each name of UCX's that it finds
 * there.
 *
 * LD_AUDIT could do that too. But under it, programs with much static thread-local storage, such
 * as those with ThreadSanitizer, do not start. */
#include "alias.h"
#include "library.h"

#include <argz.h>
#include <dlfcn.h>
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
    if (fd < 0)
        return;

    /* The loader and debuggers go on knowing the alias by its path. So the descriptor stays open,
     * and the path has our number in place of "self". */
    char *folder = realpath("/proc/self/fd", NULL), path[64];
    if (folder)
        snprintf(path, sizeof(path), "%s/%d", folder, fd);
    if (!folder || !next_dlopen()(path, RTLD_LAZY))
        close(fd);
    free(folder);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(a, b);
}

/* Adds a name to a tree of them. */
static bool is_new(const char *name, void **seen)
{
    char *copy = tfind(name, seen, compare_names) ? NULL : strdup(name);
    if (copy && tsearch(copy, seen, compare_names))
        return true;
    free(copy);
    return false;
}

static void look_through(const library_t *library, void **seen)
{
    const object_t *object = &library->object;
    for (const char *name = NULL; (name = argz_next(object->needed, object->needed_size, name));) {
        if (!is_new(name, seen) || library_is_loaded(name))
            continue;
        const char *ours = stand_in_for(name);
        library_t needed;
        if (ours) {
            answer_to(name, ours);
        } else if (library_find(&needed, name, library)) {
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
    const char *ours = stand_in_for(library.object.soname);
    void *seen = NULL;
    if (!ours)
        look_through(&library, &seen);
    tdestroy(seen, free);
    library_close(&library);
    return ours;
}

static bool find_caller(library_t *caller, const void *address)
{
    Dl_info symbol;
    struct link_map *map;
    if (!dladdr1(address, &symbol, (void **)&map, RTLD_DL_LINKMAP))
        return false;
    char *program = map->l_name[0] ? NULL : realpath("/proc/self/exe", NULL);
    bool found = library_find(caller, program ?: map->l_name, NULL);
    free(program);
    return found;
}

static __attribute__((noinline)) const char *file_to_load(const char *file, const void *call_site)
{
    if (!file || library_is_loaded(file))
        return file;
    /* Reading a file is a cancellation point, and dlopen() is not. */
    int cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    library_t caller;
    bool has_caller = file[0] != '/' && find_caller(&caller, call_site);
    const char *ours = prepare(file, has_caller ? &caller : NULL);
    if (has_caller)
        library_close(&caller);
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
