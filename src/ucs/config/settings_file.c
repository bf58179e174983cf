/* Finding and reading the settings files. One that is absent costs one system call. */
#include "ucs/config/settings_file.h"

#include "ucs/compiler.h"
#include "ucs/config/settings_owner.h"
#include "ucs/containers/map.h"
#include "ucs/log/log.h"
#include "ucs/sys/fd.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <unistd.h>

typedef enum {
    LOOKED_FOR, /* nobody asked for this very file, so no trouble in reading it stops a job */
    OPTIONAL,
    REQUIRED,
} need_t;

/* Stops once it is past the limit, for the parser to refuse. Returns the length, or -1. */
static ssize_t read_whole(int fd, char **bytes)
{
    size_t length = 0, capacity = 0;
    for (ssize_t got = 1; got && length <= UCS_SETTINGS_FILE_MAX;) {
        if (length == capacity) {
            capacity = 2 * capacity + 16 * UCS_KIB;
            char *grown = realloc(*bytes, capacity);
            if (!grown)
                return -1;
            *bytes = grown;
        }
        got = read(fd, *bytes + length, capacity - length);
        if (got < 0 && errno != EINTR)
            return -1;
        length += got > 0 ? (size_t)got : 0;
    }
    return (ssize_t)length;
}

/* Returns zero or an errno. */
static int load(const char *path, char **bytes, size_t *length)
{
    /* A pipe under that name must not hold the job up. */
    int fd = TEMP_FAILURE_RETRY(open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK));
    ssize_t got = fd < 0 ? -1 : read_whole(fd, bytes);
    int error = got < 0 ? errno : 0;
    if (fd >= 0)
        close(fd);
    *length = (size_t)got;
    return error;
}

/* Whether no warning has named this file yet. An MPI reads the settings for each of its components,
 * and several places may be one folder. */
static bool is_news(const struct stat *file)
{
    static _Atomic uint64_t told[16];
    uint64_t identity = ucs_mix(ucs_mix(file->st_dev) + file->st_ino) | 1;
    for (size_t i = 0; i < countof(told); i++) {
        uint64_t known = 0;
        if (atomic_compare_exchange_strong(&told[i], &known, identity) || known == identity)
            return !known;
    }
    return true;
}

static ucs_status_t pass_over(const ucs_settings_reader_t *reader, const char *path,
                              const struct stat *file, need_t need, const char *why)
{
    if (need == REQUIRED) {
        ucs_error("cannot use the settings file %s: %s", path, why);
        return UCS_ERR_IO_ERROR;
    }
    if (reader->warns_of_files && is_news(file))
        ucs_warn("passing over the settings file %s: %s", path, why);
    return UCS_OK;
}

static ucs_status_t read_file(ucs_settings_t *settings, const ucs_settings_reader_t *reader,
                              const char *path, ucs_settings_place_t place, need_t need)
{
    struct stat file;
    ucs_objection_t objection;
    bool exists = lstat(path, &file) == 0;
    int error = exists ? ucs_settings_vet(path, place, objection) : errno;
    if (exists && *objection)
        return pass_over(reader, path, &file, need, objection);

    char *bytes = NULL;
    size_t length = 0;
    if (!error)
        error = load(path, &bytes, &length);
    ucs_status_t status = UCS_OK;
    if (!error) {
        status = ucs_settings_parse(settings, reader, path, bytes, length);
    } else if (need == REQUIRED || (need == OPTIONAL && error != ENOENT)) {
        ucs_error("cannot read the settings file %s: %s", path, ucs_errno_text(error));
        status = UCS_ERR_IO_ERROR;
    } else if (need == OPTIONAL) {
        ucs_diag("the settings file %s does not exist", path);
    } else if (exists && error != ENOENT) {
        status = pass_over(reader, path, &file, need, ucs_errno_text(error));
    }
    free(bytes);
    return status;
}

static const char *library_folder(char folder[static PATH_MAX])
{
    Dl_info self;
    const char *slash = dladdr((void *)library_folder, &self) ? strrchr(self.dli_fname, '/') : NULL;
    if (!slash)
        return NULL;
    snprintf(folder, PATH_MAX, "%.*s", (int)(slash - self.dli_fname), self.dli_fname);
    return folder;
}

ucs_status_t ucs_settings_read_files(ucs_settings_t *settings, const ucs_settings_reader_t *reader,
                                     const char *programs_file)
{
    /* UCX's places in UCX's order, with Weft's among them. A set-user-id program heeds only those
     * that its caller does not choose. */
    char library[PATH_MAX];
    const char *home = secure_getenv("HOME");
    const struct {
        const char *folder, *name;
        ucs_settings_place_t kind;
    } places[] = {
        {"/etc", "ucx/ucx.conf", UCS_PLACE_CHOSEN},
        {library_folder(library), UCS_INSTALLED_SETTINGS, UCS_PLACE_INSTALLED},
        {"/etc", "weft.conf", UCS_PLACE_CHOSEN},
        {home, "ucx.conf", UCS_PLACE_FOUND},
        {home, ".config/weft.conf", UCS_PLACE_FOUND},
        {secure_getenv("UCX_CONFIG_DIR"), "ucx.conf", UCS_PLACE_CHOSEN},
        {getauxval(AT_SECURE) ? NULL : ".", "ucx.conf", UCS_PLACE_FOUND},
    };
    ucs_status_t status = UCS_OK;
    for (size_t i = 0; i < countof(places) && status == UCS_OK; i++) {
        char path[PATH_MAX];
        const char *folder = places[i].folder;
        if (folder && *folder &&
            snprintf(path, sizeof(path), "%s/%s", folder, places[i].name) < (int)sizeof(path))
            status = read_file(settings, reader, path, places[i].kind, LOOKED_FOR);
    }

    const char *users_file = secure_getenv("WEFT_CONFIG_FILE");
    if (status == UCS_OK && users_file && *users_file)
        status = read_file(settings, reader, users_file, UCS_PLACE_CHOSEN, REQUIRED);
    if (status == UCS_OK && programs_file)
        status = read_file(settings, reader, programs_file, UCS_PLACE_CHOSEN, OPTIONAL);
    return status;
}
