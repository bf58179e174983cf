#include "ucs/sys/socket_file.h"

#include "ucs/sys/fd.h"

#include <dirent.h>
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

/* Anyone can fill the folder, which must not hold up a job's start for long. */
enum {
    SWEPT_ENTRIES_MAX = 65536
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static ucs_list_t files = UCS_LIST_INIT(files);
static atomic_bool swept;

/* The files are the parent's. */
static void forget_in_child(void)
{
    pthread_mutex_init(&lock, NULL);
    ucs_list_init(&files);
    swept = false;
}

static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_in_child);
}

void ucs_socket_file_own(ucs_socket_file_t *file, const char *path)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    snprintf(file->path, sizeof(file->path), "%s", path);
    pthread_mutex_lock(&lock);
    ucs_list_append(&files, &file->node);
    pthread_mutex_unlock(&lock);
}

void ucs_socket_file_remove(ucs_socket_file_t *file)
{
    if (!file->path[0])
        return;
    unlink(file->path);
    pthread_mutex_lock(&lock);
    ucs_list_remove(&file->node);
    pthread_mutex_unlock(&lock);
    file->path[0] = '\0';
}

/* Many programs exit without destroying their workers. */
static __attribute__((destructor)) void remove_at_exit(void)
{
    if (pthread_mutex_trylock(&lock))
        return;
    ucs_list_for_each (ucs_socket_file_t, file, &files, node)
        unlink(file->path);
    pthread_mutex_unlock(&lock);
}

/* chmod() follows a link, so it is used only where no other user can put one in the file's place.
 */
void ucs_socket_file_share(const char *path)
{
    struct stat folder;
    if (!stat(UCS_SHARED_FOLDER, &folder) && folder.st_mode & S_ISVTX)
        chmod(path, 0666);
}

static bool is_named_by_weft(const char *name)
{
    if (strncmp(name, "weft-", 5) != 0)
        return false;
    const char *id = name + (strncmp(name + 5, "cuda-", 5) ? 5 : 10);
    return strspn(id, "0123456789abcdef") == 16 && !id[16];
}

/* Connecting a datagram socket wakes nobody, and is refused only if nothing is bound to the file,
 * in any namespace. bind() keeps the folder locked, so readdir() shows no file that is half made.
 */
static void remove_if_dead(int probe, const char *name)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct stat file;
    snprintf(address.sun_path, sizeof(address.sun_path), UCS_SHARED_FOLDER "/%.32s", name);
    if (!lstat(address.sun_path, &file) && S_ISSOCK(file.st_mode) && file.st_uid == geteuid() &&
        connect(probe, (struct sockaddr *)&address, sizeof(address)) && errno == ECONNREFUSED)
        unlink(address.sun_path);
}

void ucs_socket_files_sweep(void)
{
    if (atomic_exchange(&swept, true))
        return;
    DIR *folder = opendir(UCS_SHARED_FOLDER);
    if (!folder)
        return;
    int probe = ucs_fd_track(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    const struct dirent *entry;
    for (unsigned n = 0; probe >= 0 && n < SWEPT_ENTRIES_MAX && (entry = readdir(folder)); n++)
        if (is_named_by_weft(entry->d_name))
            remove_if_dead(probe, entry->d_name);
    ucs_fd_close(&probe);
    closedir(folder);
}
