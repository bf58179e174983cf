#include "harness.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

setup_t setup;

static const char *variable(const char *name, const char *otherwise)
{
    const char *value = getenv(name);
    return value ? value : otherwise;
}

bool setup_read(void)
{
    static const struct {
        const char *name;
        unsigned flag;
    } groups[] = {{"defaults", ON_DEFAULTS}, {"self", ON_SELF}, {"sm", ON_SM},    {"tcp", ON_TCP},
                  {"rndv", ON_RNDV},         {"gpu", ON_GPU},   {"huge", ON_HUGE}};

    for (size_t i = 0; i < COUNT_OF(groups); i++) {
        if (strcmp(variable("TEST_GROUP", ""), groups[i].name) == 0) {
            setup.tests = groups[i].flag;
        }
    }
    setup.transport = variable("TEST_TRANSPORT", "sm");
    setup.host = variable("TEST_HOST", "127.0.0.1");
    setup.far_netns = getenv("TEST_FAR_NETNS");
    setup.on_gpu[0] = strstr(variable("TEST_MEMORY", ""), "cuda_to_") != NULL;
    setup.on_gpu[1] = strstr(variable("TEST_MEMORY", ""), "_to_cuda") != NULL;
    setup.denies_cma = getenv("TEST_DENY_CMA") != NULL;
    setup.denies_membarrier = getenv("TEST_DENY_MEMBARRIER") != NULL;
    setup.passive = getenv("TEST_PASSIVE") != NULL;
    setup.pause_us = (unsigned)strtoul(variable("TEST_PAUSE_US", "500"), NULL, 10);
    setup.emulated = getenv("TEST_EMULATOR") != NULL;
    return setup.tests != 0;
}

bool setup_is(const char *transport)
{
    return strcmp(setup.transport, transport) == 0;
}

void deny_call(int number, int second_argument, int error)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[1])),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, second_argument, 0, second_argument != ANY_ARGUMENT),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {.len = COUNT_OF(filter), .filter = filter};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
        syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &program) != 0) {
        skip("this kernel takes no seccomp filter");
    }
}

void deny_cross_memory_attach(void)
{
    deny_call(SYS_process_vm_readv, ANY_ARGUMENT, EPERM);
    deny_call(SYS_process_vm_writev, ANY_ARGUMENT, EPERM);
}

void setup_enter(int rank)
{
    if (setup.far_netns && rank != 0) {
        int netns = open(setup.far_netns, O_RDONLY | O_CLOEXEC);
        CHECK_EQ(setns(netns, CLONE_NEWNET), 0);
        close(netns);
    }
    if (setup.denies_membarrier) {
        deny_call(SYS_membarrier, ANY_ARGUMENT, EPERM);
    }
    if (setup.denies_cma) {
        deny_cross_memory_attach();
    } else {
        /* Yama would deny it between siblings, and leave the zero-copy paths untested. */
        prctl(PR_SET_PTRACER, getppid(), 0, 0, 0);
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
