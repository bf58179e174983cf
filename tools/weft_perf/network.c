#include "network.h"

#include "fail.h"
#include "job.h"

#include "common/files.h"

#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>

/* No interface of the host's has such a name, and the addresses are those set aside for benchmarks.
 */
#define DEVICE  "weftperf%u"
#define ADDRESS "198.18.%u.%u"

/* The bucket holds a whole segment of the sender's, and a millisecond's worth besides. */
static text_t shaper(uint32_t rate)
{
    return text_format("root tbf rate %umbit burst %llu latency 20ms", rate,
                       (80ULL << 10) + 125ULL * rate);
}

/* Returns the first line that a failed command printed, or an empty text. */
static text_t attempt(text_t command)
{
    char line[sizeof(command.text) + 64];
    snprintf(line, sizeof(line), "PATH=$PATH:/usr/sbin:/sbin; exec 2>&1; %s", command.text);
    FILE *output = popen(line, "re"); /* NOLINT(cert-env33-c): the commands hold only numbers */
    if (!output)
        return text_format("%s", strerror(errno));
    text_t complaint = {0};
    while (fgets(line, sizeof(line), output))
        if (!complaint.text[0])
            complaint = text_format("%.*s", (int)strcspn(line, "\n"), line);
    if (pclose(output) == 0)
        return (text_t){0};
    return complaint.text[0] ? complaint : text_format("it failed");
}

static void run(text_t command)
{
    text_t complaint = attempt(command);
    if (complaint.text[0])
        fail("%s: %s", command.text, complaint.text);
}

static void run_in(pid_t member, text_t command)
{
    run(text_format("nsenter --target %d --net sh -c '%s'", member, command.text));
}

const char *network_unavailable(void)
{
    static text_t reason;
    text_t complaint =
        attempt(text_format("unshare --net --mount sh -c 'mount -t sysfs sysfs /sys && "
                            "ip link add type veth && tc qdisc add dev veth0 %s'",
                            shaper(1).text));
    reason = text_format("links need iproute2, veth, tbf, and root or `unshare -r` (%s)",
                         complaint.text);
    return complaint.text[0] ? reason.text : NULL;
}

/* UCX finds interfaces in /sys, which shows those of whoever mounted it. */
void network_isolate(void)
{
    if (unshare(CLONE_NEWNET | CLONE_NEWNS) || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) ||
        mount("sysfs", "/sys", "sysfs", 0, NULL))
        fail("cannot make a network namespace: %s", strerror(errno));
    const char *devices = getenv("UCX_NET_DEVICES");
    if (devices && strcmp(devices, "lo") == 0)
        unsetenv("UCX_NET_DEVICES");
    setenv("UCX_TLS", "^sm", 0);
}

void network_build(const network_t *network, const pid_t members[2])
{
    for (unsigned link = 0; link < network->count; link++) {
        run_in(members[LEADER],
               text_format("ip link add " DEVICE " type veth peer name " DEVICE " netns %d", link,
                           link, members[FOLLOWER]));
        for (role_t role = LEADER; role <= FOLLOWER; role++) {
            text_t command = text_format("ip address add " ADDRESS "/24 dev " DEVICE
                                         " && ip link set " DEVICE " up",
                                         link, role + 1, link, link);
            if (network->rates[link] != UNSHAPED)
                text_append(&command, " && tc qdisc add dev " DEVICE " %s", link,
                            shaper(network->rates[link]).text);
            run_in(members[role], command);
        }
    }
    /* The kernel notices a carrier up to a second late, unless it is asked about that link. */
    for (role_t role = LEADER; role <= FOLLOWER; role++)
        run_in(members[role], text_format("ip link set lo up && for n in $(seq 0 %u); do "
                                          "ip link show weftperf$n; done",
                                          network->count - 1));
}

uint64_t network_packets_sent(unsigned link)
{
    line_t line;
    return strtoull(first_line(line, "/sys/class/net/" DEVICE "/statistics/tx_packets", link), NULL,
                    10);
}

void network_break(unsigned link, fault_t fault)
{
    if (fault == FAULT_DOWN)
        run(text_format("ip link set " DEVICE " down", link));
    else
        run(text_format("ip neighbour replace " ADDRESS " dev " DEVICE
                        " lladdr 02:00:00:00:00:01 nud permanent",
                        link, FOLLOWER + 1, link));
}

void network_mend(unsigned link, fault_t fault)
{
    if (fault == FAULT_DOWN)
        run(text_format("ip link set " DEVICE " up", link));
    else
        run(text_format("ip neighbour flush dev " DEVICE " nud permanent", link));
}
