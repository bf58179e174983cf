/* Unix sockets in /dev/shm, through which containers with networks of their own find each other.
 * Unlike an abstract name, a file outlives a process that is killed. */
#pragma once

#include "ucs/containers/list.h"

#include <sys/un.h>

#define UCS_SHARED_FOLDER "/dev/shm"

/* The path of a socket that this process has bound. Zeroed, it is none. */
typedef struct {
    ucs_list_t node;
    char path[sizeof(((struct sockaddr_un *)0)->sun_path)];
} ucs_socket_file_t;

/* The file goes with the second call, or else when the process exits. */
void ucs_socket_file_own(ucs_socket_file_t *file, const char *path);
void ucs_socket_file_remove(ucs_socket_file_t *file);

/* Lets every user connect to a socket in the shared folder, as they can to an abstract one. */
void ucs_socket_file_share(const char *path);

/* Removes what this user's dead processes have left in the shared folder, once in a process. Those
 * are the sockets named weft-ID or weft-cuda-ID that nothing is bound to. */
void ucs_socket_files_sweep(void);
