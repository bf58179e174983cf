#include "uct/ib/describe.h"

#include "ucs/text.h"
#include "uct/ib/choice.h"
#include "uct/ib/gpu.h"

unsigned ib_devices(const uct_context_t *context, uct_device_t *devices, uct_reason_t why)
{
    const ib_domain_t *domain = ib_domain(context);
    uint8_t order[IB_PORTS_MAX];
    ucs_service_lock();
    unsigned count = ib_order_ports(domain, &domain->host, order);
    unsigned rails = ib_count_rails(domain, &domain->host, order, count);
    for (unsigned i = 0; i < count; i++) {
        devices[i] = domain->ports[order[i]].device;
        ucs_append(devices[i].detail, sizeof(devices->detail), i < rails ? "; rail" : "; idle");
    }
    ucs_service_unlock();
    if (!count)
        snprintf(why, UCT_REASON_MAX, "all its ports have gone down");
    return count;
}

void ib_print_device(const uct_context_t *context, unsigned device, FILE *stream)
{
    const ib_domain_t *domain = ib_domain(context);
    uint8_t order[IB_PORTS_MAX];
    if (device >= ib_order_ports(domain, &domain->host, order))
        return;
    const char *nic = domain->ports[order[device]].bus_id;
    fprintf(stream, "%17sto this process's CPUs: %s\n", "",
            uct_ib_distance_text(uct_ib_distance(nic, NULL)));
    char gpu[UCT_BUS_ID_SIZE];
    for (int ordinal = 0; ordinal < IB_GPUS_MAX && ib_gpu_locate(context, ordinal, gpu); ordinal++)
        fprintf(stream, "%17sto cuda%d: %s\n", "", ordinal,
                uct_ib_distance_text(uct_ib_distance(nic, gpu)));
}

static void place(const ib_domain_t *domain, const ib_locality_t *locality, const char *way,
                  uct_placement_t *placement)
{
    uint8_t order[IB_PORTS_MAX];
    unsigned count = ib_order_ports(domain, locality, order);
    for (unsigned i = 0; i < ib_count_rails(domain, locality, order, count); i++)
        ucs_append(placement->nics, sizeof(placement->nics), "%s%s", i ? "," : "",
                   domain->ports[order[i]].device.name);
    uct_ib_distance_t distance = uct_ib_distance(count ? domain->ports[*order].bus_id : "",
                                                 *locality->bus_id ? locality->bus_id : NULL);
    snprintf(placement->path, sizeof(placement->path), "%s; %s", way,
             distance == UCT_IB_DISTANCE_UNKNOWN ? "distance unknown"
                                                 : uct_ib_distance_text(distance));
}

unsigned ib_placements(const uct_context_t *context, uct_placement_t *placements)
{
    const ib_domain_t *domain = ib_domain(context);
    ucs_ternary_auto_value_t direct = context->settings.ib_gpu_direct;
    *placements = (uct_placement_t){.memory = "host"};
    place(domain, &domain->host, "RDMA", placements);

    char bus_id[UCT_BUS_ID_SIZE];
    int gpus = 0;
    for (; gpus < IB_GPUS_MAX && ib_gpu_locate(context, gpus, bus_id); gpus++) {
        uct_placement_t *placement = memset(&placements[1 + gpus], 0, sizeof(*placement));
        snprintf(placement->memory, sizeof(placement->memory), "cuda%d", gpus);
        ib_locality_t gpu = {0};
        ib_gpu_survey(domain, bus_id, &gpu);
        if (direct == UCS_NO)
            place(domain, &domain->host, "staged through the host", placement);
        else
            place(domain, &gpu,
                  direct == UCS_YES ? "GPUDirect RDMA" : "GPUDirect RDMA if its self-test passes",
                  placement);
    }
    return 1 + gpus;
}
