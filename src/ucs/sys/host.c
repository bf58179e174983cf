#include "ucs/sys/host.h"

#include "ucs/containers/map.h"
#include "ucs/sys/fd.h"

#include <errno.h>
#include <sys/auxv.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

/* Differs between programs, as the kernel gives each some random bytes, and between forks. */
uint64_t ucs_process_id(void)
{
    uint64_t seed = ucs_checksum((const void *)getauxval(AT_RANDOM), 16);
    return ucs_mix(seed + ((uint64_t)ucs_fork_generation() << 32 | (uint32_t)getpid()));
}

static bool is_all_zeros(const char *bytes, size_t length)
{
    while (length && !bytes[length - 1])
        length--;
    return !length;
}

/* A sandbox may deny the system call, hide the device, or put /dev/zero in its place. */
bool ucs_random(void *bytes, size_t length)
{
    errno = 0;
    bool given = TEMP_FAILURE_RETRY(getrandom(bytes, length, 0)) == (ssize_t)length ||
                 ucs_read_file("/dev/urandom", bytes, length) == (ssize_t)length;
    if (given && !is_all_zeros(bytes, length))
        return true;
    if (!ucs_errno_is_shortage(errno))
        errno = UCS_ERANDOM;
    return false;
}

uint64_t ucs_host_id(void)
{
    char name[64] = "";
    ssize_t length = ucs_read_file("/proc/sys/kernel/random/boot_id", name, sizeof(name));
    if (length < 0 && ucs_errno_is_shortage(errno))
        return 0;
    if (length <= 0)
        gethostname(name, sizeof(name)); /* only a hint: the handshake still checks the peer */
    return ucs_checksum(name, sizeof(name)) ?: 1;
}

uint64_t ucs_network_id(void)
{
    struct stat namespace;
    if (stat("/proc/thread-self/ns/net", &namespace) &&
        (ucs_errno_is_shortage(errno) || stat("/proc/self/ns/net", &namespace)))
        return !ucs_errno_is_shortage(errno);
    return namespace.st_ino;
}
