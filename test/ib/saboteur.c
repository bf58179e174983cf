#include "saboteur.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <string.h>

#undef ibv_reg_mr

#define REAL(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

enum {
    QUEUE_PAIRS_MAX = 64
};

atomic_int saboteur_live_objects;
atomic_bool saboteur_counts_retries;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static saboteur_tally_t counts[SABOTEUR_FUNCTIONS_MAX];
static unsigned function_count;
static saboteur_tally_t target;
static int target_error;
static struct ibv_qp *queue_pairs[QUEUE_PAIRS_MAX];
static struct ibv_context_ops real_ops;

void saboteur_aim(const char *function, unsigned call, int error)
{
    pthread_mutex_lock(&lock);
    function_count = 0;
    target = (saboteur_tally_t){function, call};
    target_error = error;
    pthread_mutex_unlock(&lock);
}

bool saboteur_stand_down(void)
{
    pthread_mutex_lock(&lock);
    bool struck = !target.name;
    target.name = NULL;
    pthread_mutex_unlock(&lock);
    return struck;
}

unsigned saboteur_tally(saboteur_tally_t tally[static SABOTEUR_FUNCTIONS_MAX])
{
    pthread_mutex_lock(&lock);
    unsigned count = function_count;
    memcpy(tally, counts, sizeof(counts));
    pthread_mutex_unlock(&lock);
    return count;
}

/* Counts a call. If it is to fail, sets errno. */
static bool strikes(const char *function)
{
    pthread_mutex_lock(&lock);
    unsigned i = 0;
    while (i < function_count && strcmp(counts[i].name, function) != 0)
        i++;
    if (i == function_count)
        counts[function_count++] = (saboteur_tally_t){function, 0};
    bool struck =
        target.name && strcmp(target.name, function) == 0 && counts[i].calls == target.calls;
    counts[i].calls++;
    if (struck) {
        target.name = NULL;
        errno = target_error;
    }
    pthread_mutex_unlock(&lock);
    return struck;
}

static void *made(void *object)
{
    saboteur_live_objects += object != NULL;
    return object;
}

static int destroyed(int error)
{
    saboteur_live_objects -= !error;
    return error;
}

/* The three ways in which these libraries fail, and a call that frees something. */
#define MAKE(function, ...)         (strikes(#function) ? NULL : made(REAL(function)(__VA_ARGS__)))
#define OR_ERRNO(function, ...)     (strikes(#function) ? errno : REAL(function)(__VA_ARGS__))
#define OR_MINUS_ONE(function, ...) (strikes(#function) ? -1 : REAL(function)(__VA_ARGS__))
#define DESTROY(function, object)   destroyed(REAL(function)(object))

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **refused)
{
    return strikes("ibv_post_send") ? errno : real_ops.post_send(qp, wr, refused);
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **refused)
{
    return strikes("ibv_post_recv") ? errno : real_ops.post_recv(qp, wr, refused);
}

static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **refused)
{
    return strikes("ibv_post_srq_recv") ? errno : real_ops.post_srq_recv(srq, wr, refused);
}

static int req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
    return strikes("ibv_req_notify_cq") ? errno : real_ops.req_notify_cq(cq, solicited_only);
}

struct ibv_device **ibv_get_device_list(int *num_devices)
{
    return strikes(__func__) ? NULL : REAL(ibv_get_device_list)(num_devices);
}

/* The calls above are inline, and go through the context. */
struct ibv_context *ibv_open_device(struct ibv_device *device)
{
    struct ibv_context *context = strikes(__func__) ? NULL : REAL(ibv_open_device)(device);
    if (!context)
        return NULL;
    if (!real_ops.post_send)
        real_ops = context->ops;
    context->ops.post_send = post_send;
    context->ops.post_recv = post_recv;
    context->ops.post_srq_recv = post_srq_recv;
    context->ops.req_notify_cq = req_notify_cq;
    return context;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
    return OR_ERRNO(ibv_query_device, context, device_attr);
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
    return MAKE(ibv_alloc_pd, context);
}

int ibv_dealloc_pd(struct ibv_pd *pd)
{
    return DESTROY(ibv_dealloc_pd, pd);
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
                                unsigned access)
{
    return MAKE(ibv_reg_mr_iova2, pd, addr, length, iova, access);
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
    return ibv_reg_mr_iova2(pd, addr, length, (uintptr_t)addr, access);
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
    return DESTROY(ibv_dereg_mr, mr);
}

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
    return MAKE(ibv_create_comp_channel, context);
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
    return DESTROY(ibv_destroy_comp_channel, channel);
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
                             struct ibv_comp_channel *channel, int comp_vector)
{
    return MAKE(ibv_create_cq, context, cqe, cq_context, channel, comp_vector);
}

int ibv_destroy_cq(struct ibv_cq *cq)
{
    return DESTROY(ibv_destroy_cq, cq);
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *srq_init_attr)
{
    return MAKE(ibv_create_srq, pd, srq_init_attr);
}

int ibv_destroy_srq(struct ibv_srq *srq)
{
    return DESTROY(ibv_destroy_srq, srq);
}

static void replace_queue_pair(const struct ibv_qp *old, struct ibv_qp *qp)
{
    pthread_mutex_lock(&lock);
    for (unsigned i = 0; i < QUEUE_PAIRS_MAX; i++) {
        if (queue_pairs[i] == old) {
            queue_pairs[i] = qp;
            break;
        }
    }
    pthread_mutex_unlock(&lock);
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
    struct ibv_qp *qp = MAKE(ibv_create_qp, pd, qp_init_attr);
    replace_queue_pair(NULL, qp);
    return qp;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
    if (saboteur_counts_retries && attr_mask & IBV_QP_RETRY_CNT)
        attr->retry_cnt = 2;
    return OR_ERRNO(ibv_modify_qp, qp, attr, attr_mask);
}

int ibv_destroy_qp(struct ibv_qp *qp)
{
    replace_queue_pair(qp, NULL);
    return DESTROY(ibv_destroy_qp, qp);
}

void saboteur_go_deaf(void)
{
    struct ibv_qp_attr reset = {.qp_state = IBV_QPS_RESET};
    pthread_mutex_lock(&lock);
    for (unsigned i = 0; i < QUEUE_PAIRS_MAX; i++)
        if (queue_pairs[i])
            REAL(ibv_modify_qp)(queue_pairs[i], &reset, IBV_QP_STATE);
    pthread_mutex_unlock(&lock);
}

struct rdma_event_channel *rdma_create_event_channel(void)
{
    return MAKE(rdma_create_event_channel);
}

void rdma_destroy_event_channel(struct rdma_event_channel *channel)
{
    REAL(rdma_destroy_event_channel)(channel);
    destroyed(0);
}

int rdma_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **id, void *context,
                   enum rdma_port_space ps)
{
    return OR_MINUS_ONE(rdma_create_id, channel, id, context, ps);
}

int rdma_bind_addr(struct rdma_cm_id *id, struct sockaddr *addr)
{
    return OR_MINUS_ONE(rdma_bind_addr, id, addr);
}

int rdma_listen(struct rdma_cm_id *id, int backlog)
{
    return OR_MINUS_ONE(rdma_listen, id, backlog);
}

int rdma_resolve_addr(struct rdma_cm_id *id, struct sockaddr *src_addr, struct sockaddr *dst_addr,
                      int timeout_ms)
{
    return OR_MINUS_ONE(rdma_resolve_addr, id, src_addr, dst_addr, timeout_ms);
}

int rdma_resolve_route(struct rdma_cm_id *id, int timeout_ms)
{
    return OR_MINUS_ONE(rdma_resolve_route, id, timeout_ms);
}

int rdma_create_qp(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
    return OR_MINUS_ONE(rdma_create_qp, id, pd, qp_init_attr);
}

int rdma_connect(struct rdma_cm_id *id, struct rdma_conn_param *conn_param)
{
    return OR_MINUS_ONE(rdma_connect, id, conn_param);
}

int rdma_accept(struct rdma_cm_id *id, struct rdma_conn_param *conn_param)
{
    return OR_MINUS_ONE(rdma_accept, id, conn_param);
}
