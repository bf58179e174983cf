/* What a job that is started like this process is allowed. */
#include "doctor.h"

#include "common/files.h"

#include <sys/resource.h>

enum {
    DESCRIPTORS_MIN = 1024 /* the usual default */
};

/* Below this, not even one large message and a few peers' buffers can be registered. */
#define LOCKED_MIN (64 * UCS_MIB)

static void check_locked_memory(const survey_t *survey)
{
    static const char fix[] =
        "Set memlock to unlimited in /etc/security/limits.conf, LimitMEMLOCK=infinity in the "
        "launcher's systemd unit, or --ulimit memlock=-1 for a container.";
    struct rlimit limit = {0};
    getrlimit(RLIMIT_MEMLOCK, &limit);
    char size[UCS_QUANTITY_TEXT_MAX];
    ucs_size_string(limit.rlim_cur, size);
    if (limit.rlim_cur == RLIM_INFINITY)
        find(FINE, "locked_memory", NULL, "unlimited");
    else if (!exists("/sys/class/infiniband/*") || ruled_out_by_tls(survey, "rc_verbs"))
        find(FINE, "locked_memory", NULL, "limited to %s, which matters only to RDMA", size);
    else
        find(limit.rlim_cur < LOCKED_MIN ? FAILURE : WARNING, "locked_memory", fix,
             "limited to %s, and RDMA locks every buffer that it uses", size);
}

static void check_descriptors(void)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    unsigned long long count = limit.rlim_cur;
    if (count >= DESCRIPTORS_MIN)
        find(FINE, "descriptors", NULL, "%llu are allowed, and each peer takes one", count);
    else
        find(WARNING, "descriptors",
             limit.rlim_max >= DESCRIPTORS_MIN
                 ? "Run ulimit -n hard before the job."
                 : "Raise nofile in /etc/security/limits.conf, or LimitNOFILE in the launcher's "
                   "systemd unit.",
             "only %llu are allowed, and each peer takes one", count);
}

static void check_ptrace(const survey_t *survey)
{
    line_t line;
    const char *scope = first_line(line, "/proc/sys/kernel/yama/ptrace_scope");
    static const char text[] = "large messages within this host are copied twice";
    if (!*scope || !strcmp(scope, "0"))
        find(FINE, "ptrace", NULL, "Yama does not restrict it");
    else if (!strcmp(scope, "1") && survey->settings.sm_allow_ptrace)
        find(FINE, "ptrace", NULL, "Yama's scope is 1, and WEFT_SM_ALLOW_PTRACE lifts it");
    else if (!strcmp(scope, "1"))
        find(WARNING, "ptrace",
             "Set WEFT_SM_ALLOW_PTRACE=y, or run sysctl kernel.yama.ptrace_scope=0. Either lets a "
             "user's processes read each other's memory.",
             "Yama's scope is 1, so for ordinary users %s", text);
    else
        find(WARNING, "ptrace",
             "Set kernel.yama.ptrace_scope to 0 or 1 in /etc/sysctl.d. From 3, it takes a reboot.",
             "Yama's scope is %s, so for ordinary users %s", scope, text);
}

static void check_interfaces(const survey_t *survey)
{
    const uct_description_t *tcp = surveyed(survey, "tcp"), *verbs = surveyed(survey, "rc_verbs");
    if (!tcp || !verbs)
        return;
    const char *way_out = verbs->device_count ? verbs->devices[0].name : NULL;
    for (unsigned i = 0; i < tcp->device_count && !way_out; i++)
        if (strcmp(tcp->devices[i].name, "lo") != 0)
            way_out = tcp->devices[i].name;
    if (way_out)
        find(FINE, "network", NULL, "%s may lead to other hosts; none was called", way_out);
    else
        find(WARNING, "network",
             "Bring an interface up with an address, and allow it in UCX_NET_DEVICES and UCX_TLS.",
             "no other host can be reached: %s",
             tcp->device_count ? "tcp has only loopback" : tcp->why_not);
}

void check_process(const survey_t *survey)
{
    check_locked_memory(survey);
    check_descriptors();
    check_ptrace(survey);
    check_interfaces(survey);
}
