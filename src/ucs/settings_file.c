/* Finding and reading the settings files. One that is absent costs one system call. */
#include "ucs/settings_file.h"

#include "ucs/compiler.h"
#include "ucs/fd.h"
#include "ucs/log.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/auxv.h>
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

static ucs_status_t read_file(ucs_settings_t *settings, const ucs_settings_reader_t *reader,
                              const char *path, need_t need)
{
    /* A pipe or a terminal under that name must not hold the job up. */
    int fd = TEMP_FAILURE_RETRY(open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK));
    char *bytes = NULL;
    ssize_t length = fd < 0 ? -1 : read_whole(fd, &bytes);
    int error = errno;
    if (fd >= 0)
        close(fd);

    ucs_status_t status = UCS_OK;
    if (length >= 0) {
        status = ucs_settings_parse(settings, reader, path, bytes, (size_t)length);
    } else if (need == REQUIRED || (need == OPTIONAL && error != ENOENT)) {
        ucs_error("cannot read the settings file %s: %s", path, ucs_errno_text(error));
        status = UCS_ERR_IO_ERROR;
    } else if (need == OPTIONAL) {
        ucs_diag("the settings file %s does not exist", path);
    } else if (error != ENOENT && !reader->quiet && access(path, F_OK) == 0) {
        ucs_warn("passing over the settings file %s: %s", path, ucs_errno_text(error));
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
    const char *const places[][2] = {
        {"/etc", "ucx/ucx.conf"},
        {library_folder(library), "../etc/ucx/ucx.conf"},
        {"/etc", "weft.conf"},
        {home, "ucx.conf"},
        {home, ".config/weft.conf"},
        {secure_getenv("UCX_CONFIG_DIR"), "ucx.conf"},
        {getauxval(AT_SECURE) ? NULL : ".", "ucx.conf"},
    };
    ucs_status_t status = UCS_OK;
    for (size_t i = 0; i < countof(places) && status == UCS_OK; i++) {
        char path[PATH_MAX];
        const char *folder = places[i][0];
        if (folder && *folder &&
            snprintf(path, sizeof(path), "%s/%s", folder, places[i][1]) < (int)sizeof(path))
            status = read_file(settings, reader, path, LOOKED_FOR);
    }

    const char *users_file = secure_getenv("WEFT_CONFIG_FILE");
    if (status == UCS_OK && users_file && *users_file)
        status = read_file(settings, reader, users_file, REQUIRED);
    if (status == UCS_OK && programs_file)
        status = read_file(settings, reader, programs_file, OPTIONAL);
    return status;
}
