#include "library.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The length of the $ORIGIN with which a path begins, or 0. */
static size_t origin_length(const char *path)
{
    static const char *const spellings[] = {"$ORIGIN", "${ORIGIN}"};
    for (size_t i = 0; i < sizeof(spellings) / sizeof(spellings[0]); i++)
        if (strncmp(path, spellings[i], strlen(spellings[i])) == 0)
            return strlen(spellings[i]);
    return 0;
}

/* $ORIGIN stands for the folder of `origin`. */
static bool open_path(library_t *library, const char *path, const library_t *origin)
{
    size_t skipped = origin ? origin_length(path) : 0;
    const char *folder = skipped ? origin->path : "";
    if (asprintf(&library->path, "%.*s%s", (int)(basename(folder) - folder), folder,
                 path + skipped) < 0)
        return false;
    if (object_open(&library->object, library->path))
        return true;
    free(library->path);
    return false;
}

/* `folders` is a list with colons, in which an empty item is the working folder; or null. */
static bool open_in(library_t *library, const char *name, const char *folders,
                    const library_t *origin)
{
    bool found = false;
    for (const char *folder = folders; folder && *folders && !found;) {
        int length = strcspn(folder, ":");
        char *path;
        if (asprintf(&path, "%.*s%s/%s", length, folder, length ? "" : ".", name) < 0)
            return false;
        found = open_path(library, path, origin);
        free(path);
        folder = folder[length] ? folder + length + 1 : NULL;
    }
    return found;
}

bool library_find(library_t *library, const char *name, const library_t *needed_by)
{
    library->needed_by = needed_by;
    if (strchr(name, '/'))
        return open_path(library, name, needed_by);

    const char *runpath = needed_by ? object_name(&needed_by->object, DT_RUNPATH) : NULL;
    for (const library_t *user = needed_by; user && !runpath; user = user->needed_by)
        if (open_in(library, name, object_name(&user->object, DT_RPATH), user))
            return true;
    return open_in(library, name, getenv("LD_LIBRARY_PATH"), NULL) ||
           open_in(library, name, runpath, needed_by);
}

void library_close(library_t *library)
{
    object_close(&library->object);
    free(library->path);
}

static int has_name(struct dl_phdr_info *loaded, size_t size, void *name)
{
    return !strcmp(loaded->dlpi_name, name) || !strcmp(basename(loaded->dlpi_name), name);
}

/* A child that is forked while another thread walks the loader's list finds it locked for ever. */
static pthread_rwlock_t walking = PTHREAD_RWLOCK_INITIALIZER;

static void stop_walks(void)
{
    pthread_rwlock_wrlock(&walking);
}

static void allow_walks(void)
{
    pthread_rwlock_unlock(&walking);
}

static void allow_walks_in_child(void)
{
    walking = (pthread_rwlock_t)PTHREAD_RWLOCK_INITIALIZER;
}

static void watch_forks(void)
{
    pthread_atfork(stop_walks, allow_walks, allow_walks_in_child);
}

bool library_is_loaded(const char *name)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    /* It fails only in another fork handler of the thread that holds it. */
    bool locked = pthread_rwlock_rdlock(&walking) == 0;
    bool loaded = dl_iterate_phdr(has_name, (void *)name);
    if (locked)
        allow_walks();
    return loaded;
}
