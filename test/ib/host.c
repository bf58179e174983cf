#include "host.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <spawn.h>
#include <sys/syscall.h>
#include <sys/wait.h>

static const char *port_file(int device, const char *name)
{
    char path[128];
    snprintf(path, sizeof(path), "/sys/class/infiniband/rxe%d/ports/1/%s", device, name);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    CHECK(fd >= 0);
    const char *text = file_text(fd);
    close(fd);
    return text;
}

uint64_t packets_sent(int device)
{
    usleep(20000); /* The kernel keeps showing a reading for 10 ms. */
    return strtoull(port_file(device, "hw_counters/sent_pkts"), NULL, 10);
}

void set_link(int device, const char *state)
{
    char interface[16];
    snprintf(interface, sizeof(interface), "veth%d", device);
    char *const command[] = {"ip", "link", "set", interface, (char *)state, NULL};
    pid_t pid;
    int status;
    CHECK_EQ(posix_spawnp(&pid, *command, NULL, NULL, command, environ), 0);
    CHECK_EQ(waitpid(pid, &status, 0), pid);
    CHECK_EQ(status, 0);
    while (strcmp(state, "up") == 0 && !strstr(port_file(device, "state"), "ACTIVE")) {
        usleep(10000);
    }
}

void drop_capability(int capability)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];
    CHECK_EQ(syscall(SYS_capget, &header, sets), 0);
    sets[CAP_TO_INDEX(capability)].effective &= ~CAP_TO_MASK(capability);
    CHECK_EQ(syscall(SYS_capset, &header, sets), 0);
}
