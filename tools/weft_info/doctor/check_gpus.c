/* GPUs, and what keeps other PCIe devices from reaching their memory. */
#include "doctor.h"

#include "common/files.h"

#include <endian.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/pci_regs.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    DEVICES_MAX = 256
};

/* GPUs and RDMA cards, by their folders under /sys/devices. */
typedef struct {
    unsigned count, gpus, cards;
    char *folders[DEVICES_MAX];
} devices_t;

/* A few of many names, for a finding. */
typedef struct {
    unsigned count;
    char text[160];
} names_t;

static void add_name(names_t *names, const char *folder)
{
    size_t used = strlen(names->text);
    if (names->count++ < 4)
        snprintf(names->text + used, sizeof(names->text) - used, "%s%.20s", used ? ", " : "",
                 strrchr(folder, '/') + 1);
    else if (names->count == 5)
        snprintf(names->text + used, sizeof(names->text) - used, " and others");
}

static devices_t find_devices(void)
{
    devices_t devices = {0};
    glob_t all = matching_paths("/sys/bus/pci/devices/*");
    for (size_t i = 0; i < all.gl_pathc && devices.count < DEVICES_MAX; i++) {
        const char *path = all.gl_pathv[i];
        line_t vendor, class;
        char rdma[PATH_MAX];
        snprintf(rdma, sizeof(rdma), "%s/infiniband", path);
        bool is_gpu = !strcmp(first_line(vendor, "%s/vendor", path), "0x10de") &&
                      !strncmp(first_line(class, "%s/class", path), "0x03", 4);
        char *folder = is_gpu || exists(rdma) ? realpath(path, NULL) : NULL;
        if (folder) {
            devices.folders[devices.count++] = folder;
            ++*(is_gpu ? &devices.gpus : &devices.cards);
        }
    }
    globfree(&all);
    return devices;
}

static void check_peer_memory(void)
{
    line_t line;
    if (exists("/sys/module/nvidia_peermem") || exists("/sys/module/nv_peer_mem"))
        find(FINE, "peer_memory", NULL, "the peer-memory module is loaded");
    else if (strstr(first_line(line, "/proc/driver/nvidia/version"), "Open Kernel Module"))
        find(FINE, "peer_memory", NULL, "NVIDIA's open kernel module offers dma-buf");
    else
        find(WARNING, "peer_memory",
             "Run modprobe nvidia-peermem, or install NVIDIA's open kernel module.",
             "RDMA cards have no way to register GPU memory, so it is staged through the host");
}

/* ACS */

typedef enum {
    ACS_UNKNOWN,
    ACS_PASSES,
    ACS_REDIRECTS,
} acs_t;

static acs_t acs_of(const char *bridge)
{
    char path[PATH_MAX + sizeof("/config")];
    snprintf(path, sizeof(path), "%s/config", bridge);
    uint32_t space[PCI_CFG_SPACE_EXP_SIZE / 4 + 1] = {0};
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? -1 : read(fd, space, PCI_CFG_SPACE_EXP_SIZE);
    if (fd >= 0)
        close(fd);
    if (length < PCI_CFG_SPACE_SIZE)
        return ACS_UNKNOWN; /* all but root get only the header */

    /* The list of extended capabilities may be damaged into a loop. */
    size_t offset = PCI_CFG_SPACE_SIZE;
    for (size_t step = 0; step < countof(space) && offset >= PCI_CFG_SPACE_SIZE; step++) {
        uint32_t header = le32toh(space[offset / 4]);
        uint32_t control = le32toh(space[(offset + PCI_ACS_CTRL) / 4]) >> 16;
        if (PCI_EXT_CAP_ID(header) == PCI_EXT_CAP_ID_ACS)
            return control & (PCI_ACS_RR | PCI_ACS_CR | PCI_ACS_EC) ? ACS_REDIRECTS : ACS_PASSES;
        offset = PCI_EXT_CAP_NEXT(header);
    }
    return ACS_PASSES;
}

/* Cuts a PCI device's folder down to that of the bridge above it, unless there is none. */
static bool go_up(char *folder)
{
    char *slash = strrchr(folder, '/');
    if (!slash)
        return false;
    *slash = '\0';
    line_t line;
    return *first_line(line, "%s/class", folder);
}

static bool lies_below(const char *folder, const char *bridge)
{
    return !strncmp(folder, bridge, strlen(bridge)) && folder[strlen(bridge)] == '/';
}

static void check_acs(const devices_t *devices)
{
    names_t redirecting = {0};
    bool unknown = false;
    for (unsigned i = 0; i < devices->count; i++) {
        char bridge[PATH_MAX], above[PATH_MAX];
        snprintf(bridge, sizeof(bridge), "%s", devices->folders[i]);
        /* Only switches count: what gets as far as a root port has reached the CPU anyway. */
        while (go_up(bridge) && go_up(memcpy(above, bridge, sizeof(above)))) {
            bool seen = false;
            for (unsigned earlier = 0; earlier < i; earlier++)
                seen |= lies_below(devices->folders[earlier], bridge);
            acs_t acs = seen ? ACS_PASSES : acs_of(bridge);
            unknown |= acs == ACS_UNKNOWN;
            if (acs == ACS_REDIRECTS)
                add_name(&redirecting, bridge);
        }
    }
    if (redirecting.count)
        find(WARNING, "acs",
             "Turn ACS off in the firmware, or run setpci -s PORT ECAP_ACS+0x6.w=0000 for each "
             "port. That ends the isolation between those devices, which virtual machines need.",
             "ACS sends traffic between devices by way of the CPU, where it is slow or lost, at %s",
             redirecting.text);
    else if (unknown)
        find(NOTE, "acs", "Run the doctor as root.", "not checked: only root can read it");
    else
        find(FINE, "acs", NULL, "no PCIe switch redirects traffic between devices");
}

static void check_iommu(const devices_t *devices)
{
    names_t translated = {0};
    line_t line;
    for (unsigned i = 0; i < devices->count; i++)
        if (!strncmp(first_line(line, "%s/iommu_group/type", devices->folders[i]), "DMA", 3))
            add_name(&translated, devices->folders[i]);
    if (translated.count)
        find(WARNING, "iommu", "Boot with iommu=pt, or on Arm with iommu.passthrough=1.",
             "the IOMMU translates addresses, which can break direct copies to GPUs, for %s",
             translated.text);
    else
        find(FINE, "iommu", NULL, "it translates for no GPU or RDMA card");
}

void check_gpus(const survey_t *survey)
{
    devices_t devices = find_devices();
    const uct_description_t *stager = surveyed(survey, "cuda_copy");
    if (devices.gpus && stager && !stager->device_count)
        find(WARNING, "gpu",
             "Install NVIDIA's driver, give a container its GPUs, and check CUDA_VISIBLE_DEVICES "
             "and UCX_TLS. weft_info -v says whether cuda_copy was built.",
             "this host has an NVIDIA GPU, but Weft cannot use it: %s", stager->why_not);
    if (devices.gpus && devices.cards)
        check_peer_memory();
    if (devices.gpus && devices.count > 1) {
        check_acs(&devices);
        check_iommu(&devices);
    } else {
        find(NOTE, "gpu", NULL, "%s, so ACS, the IOMMU and peer memory do not matter",
             devices.gpus ? "the GPU has no other GPU or RDMA card beside it"
                          : "there is no NVIDIA GPU on the PCI bus");
    }
    for (unsigned i = 0; i < devices.count; i++)
        free(devices.folders[i]);
}
