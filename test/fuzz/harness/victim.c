#include "victim.h"

#include "sandbox.h"
#include "ucp/rma/rkey.h"
#include "ucp/transfer/transfer.h"
#include "ucs/sys/service.h"

#include <stdlib.h>

enum {
    OPERATIONS_MAX = 48,
    REGION_SIZE = 10000,
    FAR_SIZE = 1 << 24,
    TAG_MASK = 3,
};

typedef struct {
    void *request;
    bool pending, closes;
    ucp_dt_iov_t pieces[2];
    ucp_request_param_t param;
    void *buffer; /* and `count`, as a call takes them */
    size_t count;
} operation_t;

victim_t victim;
const size_t victim_sizes[SIZE_COUNT] = {0, 8, 100, 5000, 20000, 270000, 600000, 13};

static char writable[REGION_SIZE], readable[REGION_SIZE], on_device[REGION_SIZE];
static operation_t operations[OPERATIONS_MAX];
static unsigned operation_count, failures;
static ucp_rkey_h device_rkey; /* of memory that the peer cannot export */
static void *kept;             /* of an active message */

uct_transport_id_t transport_named(const char *name)
{
    uct_transport_id_t id = 0;
    while (strcmp(uct_transports[id]->name, name) != 0)
        CHECK(++id < uct_transport_count);
    return id;
}

/* Operations. */

static void end(operation_t *operation)
{
    CHECK(operation->pending);
    operation->pending = false;
    for (size_t i = 0; i < countof(operation->pieces); i++)
        free(operation->pieces[i].buffer);
}

static void ended(void *request, ucs_status_t status, void *operation)
{
    CHECK(status <= UCS_OK && status > UCS_ERR_LAST);
    end(operation);
    ucp_request_free(request);
}

static void tag_ended(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info,
                      void *operation)
{
    const ucp_dt_iov_t *pieces = ((operation_t *)operation)->pieces;
    CHECK(status != UCS_OK || info->length <= pieces[0].length + pieces[1].length);
    ended(request, status, operation);
}

static void bytes_ended(void *request, ucs_status_t status, size_t length, void *operation)
{
    tag_ended(request, status, &(ucp_tag_recv_info_t){.length = length}, operation);
}

static operation_t *prepare(uint8_t shape)
{
    operation_t *operation = &operations[operation_count++];
    size_t size = victim_sizes[shape % SIZE_COUNT], second = shape & IN_PIECES ? size / 3 : 0;
    *operation = (operation_t){
        .pending = true,
        .pieces = {{malloc(size - second ?: 1), size - second}, {malloc(second ?: 1), second}},
        .param = {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA |
                                  UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_MEMORY_TYPE |
                                  UCP_OP_ATTR_FIELD_FLAGS,
                  .cb.send = ended,
                  .user_data = operation,
                  .datatype = second ? ucp_dt_make_iov() : ucp_dt_make_contig(1),
                  .memory_type = shape & ON_DEVICE && victim.on_device ? UCS_MEMORY_TYPE_CUDA
                                                                       : UCS_MEMORY_TYPE_HOST}};
    operation->buffer = second ? operation->pieces : operation->pieces[0].buffer;
    operation->count = second ? countof(operation->pieces) : size;
    return operation;
}

static void started(operation_t *operation, ucs_status_ptr_t result)
{
    if (UCS_PTR_IS_PTR(result))
        operation->request = result;
    else if (operation->pending)
        end(operation);
}

static void receive_am(void *data, uint8_t shape)
{
    operation_t *operation = prepare(shape);
    operation->param.cb.recv_am = bytes_ended;
    started(operation, ucp_am_recv_data_nbx(victim.worker, data, operation->buffer,
                                            operation->count, &operation->param));
}

static ucs_status_t am_arrived(void *id, const void *header, size_t header_length, void *data,
                               size_t length, const ucp_am_recv_param_t *param)
{
    bool offered = param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV;
    touch(header, header_length);
    touch(data, offered ? 0 : length);
    if ((uintptr_t)id == AM_RECEIVED && offered && operation_count < OPERATIONS_MAX) {
        receive_am(data, SIZE_OFFERED);
        return UCS_INPROGRESS;
    }
    if ((uintptr_t)id != AM_KEPT || kept)
        return UCS_OK;
    kept = data;
    return UCS_INPROGRESS;
}

static ucs_status_ptr_t receive(action_t action, operation_t *operation, uint8_t argument)
{
    ucp_request_param_t *param = &operation->param;
    void *buffer = operation->buffer;
    size_t count = operation->count, length;
    ucp_tag_t mask = argument > TAG_MASK ? 0 : TAG_MASK;
    ucp_tag_recv_info_t info;
    ucp_tag_message_h message;
    param->cb.recv = tag_ended;
    switch (action) {
    case ACT_RECEIVE:
        return ucp_tag_recv_nbx(victim.worker, buffer, count, argument, mask, param);
    case ACT_PROBE:
        message = ucp_tag_probe_nb(victim.worker, argument, mask, true, &info);
        return message ? ucp_tag_msg_recv_nbx(victim.worker, buffer, count, message, param) : NULL;
    default:
        param->cb.recv_stream = bytes_ended;
        param->flags = argument & 1 ? UCP_STREAM_RECV_FLAG_WAITALL : 0;
        return ucp_stream_recv_nbx(victim.ep, buffer, count, &length, param);
    }
}

static ucs_status_ptr_t apply_atomic(operation_t *operation, uint8_t argument)
{
    static const uint64_t operand = 1;
    ucp_request_param_t *param = &operation->param;
    param->datatype = ucp_dt_make_contig(sizeof(operand));
    param->reply_buffer = operation->pieces[0].buffer;
    if (operation->pieces[0].length >= sizeof(operand))
        param->op_attr_mask |= UCP_OP_ATTR_FIELD_REPLY_BUFFER;
    param->memory_type = UCS_MEMORY_TYPE_HOST;
    return ucp_atomic_op_nbx(victim.ep, argument % UCP_ATOMIC_OP_LAST, &operand, 1,
                             victim.rkey->packed.address, victim.rkey, param);
}

static ucs_status_ptr_t start(action_t action, operation_t *operation, uint8_t argument)
{
    ucp_request_param_t *param = &operation->param;
    void *buffer = operation->buffer;
    size_t count = operation->count;
    uint64_t far = victim.rkey->packed.address + argument;
    ucp_rkey_h rkey = param->memory_type == UCS_MEMORY_TYPE_CUDA ? device_rkey : victim.rkey;
    ucp_ep_h ep = victim.ep;
    if (action == ACT_RECEIVE || action == ACT_PROBE || (ep && action == ACT_STREAM_RECEIVE))
        return receive(action, operation, argument);
    switch (ep ? action : ACT_COUNT) {
    case ACT_SEND:
        return ucp_tag_send_nbx(ep, buffer, count, argument, param);
    case ACT_SEND_SYNC:
        return ucp_tag_send_sync_nbx(ep, buffer, count, argument, param);
    case ACT_AM_SEND:
        param->flags = argument & 1 ? UCP_AM_SEND_FLAG_RNDV : UCP_AM_SEND_FLAG_REPLY;
        return ucp_am_send_nbx(ep, 0, readable, argument, buffer, count, param);
    case ACT_STREAM_SEND:
        return ucp_stream_send_nbx(ep, buffer, count, param);
    case ACT_PUT:
        return ucp_put_nbx(ep, buffer, count, far, rkey, param);
    case ACT_GET:
        return ucp_get_nbx(ep, buffer, count, far, rkey, param);
    case ACT_ATOMIC:
        return apply_atomic(operation, argument);
    case ACT_FLUSH:
        return argument & 1 ? ucp_worker_flush_nbx(victim.worker, param)
                            : ucp_ep_flush_nbx(ep, param);
    case ACT_CLOSE:
        victim.ep = NULL;
        operation->closes = true;
        param->flags = argument & 1 ? UCP_EP_CLOSE_FLAG_FORCE : 0;
        return ucp_ep_close_nbx(ep, param);
    default:
        return NULL;
    }
}

/* Endpoints. */

static void ep_failed(void *unused, ucp_ep_h ep, ucs_status_t status)
{
    CHECK(ep == victim.ep && status < UCS_OK && failures++ == 0);
}

uct_identity_t victim_peer(void)
{
    uct_identity_t peer = victim.worker->uct.identity;
    peer.worker = PEER_WORKER;
    peer.process++;
    return peer;
}

static void open_endpoint(void)
{
    union {
        uct_address_t address;
        char room[UCT_ADDRESS_MAX];
    } peer;
    size_t length = uct_address_pack(&victim.worker->uct, false, &peer.address);
    peer.address.identity = victim_peer();
    uct_preamble_t own = peer.address.preamble;
    uct_preamble_write(&peer.address.preamble, own.magic, length);
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                                            UCP_EP_PARAM_FIELD_ERR_HANDLER,
                              .address = (ucp_address_t *)&peer,
                              .err_handler.cb = ep_failed};
    failures = 0;
    ucp_ep_create(victim.worker, &params, &victim.ep);
}

void victim_meet(void)
{
    open_endpoint();
    CHECK(victim.ep);
    ucp_packed_key_t key = {.process = victim_peer().process,
                            .secret = 1,
                            .address = FAR_SIZE,
                            .length = FAR_SIZE,
                            .protection = UINT16_MAX};
    /* The second, empty key lets a host transport copy directly. */
    size_t length = offsetof(ucp_packed_key_t, key.bytes) + offsetof(uct_key_t, bytes);
    key.key.bytes[0] = transport_named("sm");
    uct_preamble_write(&key.preamble, "WftK", length);
    CHECK(ucp_ep_rkey_unpack(victim.ep, &key, &victim.rkey) == UCS_OK && victim.rkey->checked);

    key.type = UCS_MEMORY_TYPE_CUDA;
    uct_preamble_write(&key.preamble, "WftK", offsetof(ucp_packed_key_t, key.bytes));
    CHECK(ucp_ep_rkey_unpack(victim.ep, &key, &device_rkey) == UCS_OK);
}

static void take_stream_data(void)
{
    size_t length;
    void *data = victim.ep ? ucp_stream_recv_data_nb(victim.ep, &length) : NULL;
    if (UCS_PTR_IS_PTR(data)) {
        touch(data, length);
        ucp_stream_data_release(victim.ep, data);
    }
}

static void cancel(const operation_t *operation)
{
    if (operation->pending && operation->request)
        ucp_request_cancel(victim.worker, operation->request);
}

void victim_act(action_t action, uint8_t shape, uint8_t argument)
{
    if (operation_count == OPERATIONS_MAX)
        return;
    void *data = kept;
    switch (action) {
    case ACT_AM_TAKE:
        kept = NULL;
        if (data && argument & 1)
            ucp_am_data_release(victim.worker, data);
        else if (data)
            receive_am(data, shape);
        break;
    case ACT_STREAM_TAKE:
        take_stream_data();
        break;
    case ACT_FENCE:
        ucp_worker_fence(victim.worker);
        break;
    case ACT_CANCEL:
        cancel(&operations[argument % OPERATIONS_MAX]);
        break;
    case ACT_OPEN:
        if (!victim.ep)
            open_endpoint();
        break;
    case ACT_ARM:
        ucp_worker_arm(victim.worker);
        break;
    default: {
        operation_t *operation = prepare(shape);
        started(operation, start(action, operation, argument));
    }
    }
}

/* Life and death. */

static ucp_mem_h map(void *address, unsigned protection)
{
    ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                                 UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                                 UCP_MEM_MAP_PARAM_FIELD_PROT,
                                   .address = address,
                                   .length = REGION_SIZE,
                                   .prot = protection};
    ucp_mem_h region;
    CHECK(ucp_mem_map(victim.context, &params, &region) == UCS_OK);
    return region;
}

void victim_init(const char *transports)
{
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                           .features = UCP_FEATURE_TAG | UCP_FEATURE_AM | UCP_FEATURE_STREAM |
                                       UCP_FEATURE_RMA | UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64 |
                                       UCP_FEATURE_WAKEUP};
    setenv("UCX_TLS", transports, true);
    setenv("WEFT_BACKGROUND", "n", true); /* an input must replay exactly */
    CHECK(ucp_init(&params, NULL, &victim.context) == UCS_OK);
    CHECK(ucs_service_acquire() == UCS_OK); /* or each worker would start the thread anew */
    victim.writable = map(writable, UCP_MEM_MAP_PROT_REMOTE_READ | UCP_MEM_MAP_PROT_REMOTE_WRITE);
    victim.readable = map(readable, UCP_MEM_MAP_PROT_REMOTE_READ);
}

void victim_add_device(void)
{
    victim.on_device = map(on_device, UCP_MEM_MAP_PROT_REMOTE_READ | UCP_MEM_MAP_PROT_REMOTE_WRITE);
    victim.on_device->type = UCS_MEMORY_TYPE_CUDA; /* there is no driver to say so */
}

void victim_start(void)
{
    CHECK(ucp_worker_create(victim.context, &(ucp_worker_params_t){0}, &victim.worker) == UCS_OK);
    for (uintptr_t id = 0; id < AM_COUNT; id++) {
        ucp_am_handler_param_t handler = {
            .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB |
                          UCP_AM_HANDLER_PARAM_FIELD_ARG | UCP_AM_HANDLER_PARAM_FIELD_FLAGS,
            .id = id,
            .cb = am_arrived,
            .arg = (void *)id,
            .flags = id == AM_KEPT ? UCP_AM_FLAG_PERSISTENT_DATA : 0};
        CHECK(ucp_worker_set_am_recv_handler(victim.worker, &handler) == UCS_OK);
    }
}

void victim_progress(void)
{
    pump_descriptors();
    ucp_worker_progress(victim.worker);
}

/* One that is being closed counts too. */
static bool has_live_endpoint(void)
{
    bool closing = false;
    for (unsigned i = 0; i < operation_count; i++)
        closing |= operations[i].pending && operations[i].closes;
    return closing || (victim.ep && !failures);
}

void victim_check_settled(void)
{
    /* An endpoint that was made while the link was being parted connects anew, and fails then. */
    for (unsigned round = 0; has_live_endpoint() && round < 16; round++) {
        pump_timers();
        victim_progress();
    }
    for (unsigned round = 0; round < 4; round++) {
        victim_progress();
        for (unsigned i = 0; i < operation_count; i++)
            if (operations[i].param.cb.recv == tag_ended) /* another peer could yet send */
                cancel(&operations[i]);
    }
    for (unsigned i = 0; i < operation_count; i++)
        CHECK(!operations[i].pending);
    CHECK(!victim.ep || failures == 1);
    CHECK(!victim.worker->bulk->count && !victim.worker->budget.promised);
}

void victim_stop(void)
{
    static const char untouched[REGION_SIZE];
    ucp_rkey_destroy(victim.rkey);
    ucp_rkey_destroy(device_rkey);
    ucp_worker_destroy(victim.worker);
    for (; operation_count; operation_count--)
        if (operations[operation_count - 1].pending)
            end(&operations[operation_count - 1]);
    victim.worker = NULL;
    victim.ep = NULL;
    victim.rkey = device_rkey = kept = NULL;
    CHECK(!memcmp(readable, untouched, REGION_SIZE));
}
