#include "uct/wireup/manager.h"

#include "ucs/log/log.h"
#include "ucs/sys/fd.h"
#include "ucs/sys/module.h"
#include "ucs/sys/socket.h"
#include "uct/wireup/state.h"

#include <errno.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <unistd.h>

#define RDMACM_DEVICE "/dev/infiniband/rdma_cm"

static const uct_manager_t *_Atomic rdmacm;

static const uct_manager_t *load_rdmacm(void)
{
    if (rdmacm)
        return rdmacm;
    uct_reason_t why = "this host has no " RDMACM_DEVICE;
    const uct_manager_t *loaded = access(RDMACM_DEVICE, F_OK)
                                      ? NULL
                                      : ucs_module_symbol("rdmacm", "uct_rdmacm", why, sizeof(why));
    static atomic_bool told;
    if (loaded)
        rdmacm = loaded;
    else if (!atomic_exchange(&told, true))
        ucs_diag("listeners and their clients do without rdmacm: %s", why);
    return loaded;
}

static void add(uct_managers_t *managers, const uct_manager_t *manager)
{
    if (!managers->count || (managers->count == 1 && managers->order[0] != manager))
        managers->order[managers->count++] = manager;
}

/* TCP comes last unless it is excluded, so one setting serves hosts with and without NICs. */
uct_managers_t uct_managers_choose(const ucs_settings_t *settings)
{
    const ucs_name_list_t *list = &settings->sockaddr_tls;
    uct_managers_t managers = {0};
    static atomic_bool told;
    for (unsigned i = 0; i < list->count; i++) {
        const char *name = list->names[i];
        bool tcp = !strcmp(name, "tcp") || !strcmp(name, "sockcm");
        bool rdma = !strcmp(name, "rdmacm") || !strcmp(name, "*");
        if (!tcp && !rdma && !atomic_exchange(&told, true))
            ucs_warn("UCX_SOCKADDR_TLS_PRIORITY: '%s' is none of rdmacm, tcp, sockcm and *", name);
        if (!list->exclude && (tcp || (rdma && load_rdmacm())))
            add(&managers, tcp ? NULL : rdmacm);
    }
    if (list->exclude && uct_name_list_allows(list, "rdmacm") && load_rdmacm())
        add(&managers, rdmacm);
    if (!list->exclude ||
        (uct_name_list_allows(list, "tcp") && uct_name_list_allows(list, "sockcm")))
        add(&managers, NULL);
    return managers;
}

void uct_managers_settle(void)
{
    if (rdmacm)
        rdmacm->settle();
}

const char *uct_manager_failure(int error)
{
    return error == ENODEV ? "rdmacm has no device for that address (see UCX_SOCKADDR_TLS_PRIORITY)"
                           : ucs_errno_text(error);
}

void uct_manager_passed_over(const uct_manager_t *manager, const struct sockaddr_storage *address,
                             int error)
{
    char text[UCS_SOCKET_TEXT_MAX];
    bool everyday =
        error == ENODEV || error == ECONNREFUSED || error == ENETUNREACH || error == EHOSTUNREACH;
    ucs_log_line(everyday ? UCS_LOG_LEVEL_DIAG : UCS_LOG_LEVEL_WARN, "passing over %s for %s: %s",
                 manager ? manager->name : "tcp", ucs_socket_text(address, text),
                 uct_manager_failure(error));
}

int uct_route_open(const uct_worker_t *worker, const uct_route_t *route)
{
    return route->manager ? route->manager->connect(&worker->context->settings, route)
                          : uct_route_connect(route);
}

uint32_t uct_route_event(const uct_route_t *route)
{
    return route->manager ? EPOLLIN : EPOLLOUT;
}

int uct_route_outcome(const uct_route_t *route, int socket, struct sockaddr_storage *local)
{
    if (!route->manager) {
        if (local)
            ucs_socket_ends(socket, local, NULL);
        return ucs_socket_connect_result(socket);
    }
    uct_outcome_t outcome;
    if (recv(socket, &outcome, sizeof(outcome), MSG_DONTWAIT) != sizeof(outcome))
        return ECONNRESET;
    if (local)
        memcpy(local, &outcome.ends.local, sizeof(outcome.ends.local));
    return outcome.error;
}
