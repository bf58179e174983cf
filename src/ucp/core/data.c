#include "ucp/core/data.h"

#include "ucp/context/import.h"

#include <inttypes.h>
#include <stdlib.h>

static const ucp_generic_t *generic_of(ucp_datatype_t datatype)
{
    return (const ucp_generic_t *)(uintptr_t)(datatype & ~(ucp_datatype_t)UCP_DATATYPE_CLASS_MASK);
}

static bool is_generic(ucp_datatype_t datatype)
{
    return (datatype & UCP_DATATYPE_CLASS_MASK) == UCP_DATATYPE_GENERIC && generic_of(datatype);
}

ucs_status_t ucp_dt_create_generic(const ucp_generic_dt_ops_t *ops, void *context,
                                   ucp_datatype_t *datatype_p)
{
    if (!ops || !datatype_p)
        return ucp_invalid("ucp_dt_create_generic: the operations or the result pointer are null");
    ucp_generic_t *generic = malloc(sizeof(*generic));
    if (!generic)
        return UCS_ERR_NO_MEMORY;
    *generic = (ucp_generic_t){*ops, context};
    *datatype_p = (uintptr_t)generic | UCP_DATATYPE_GENERIC;
    return UCS_OK;
}

void ucp_dt_destroy(ucp_datatype_t datatype)
{
    if (is_generic(datatype))
        free((void *)generic_of(datatype));
}

static ucs_status_t init_iov(ucp_data_t *data, const ucp_dt_iov_t *iov, size_t count)
{
    *data = (ucp_data_t){.buffer = (void *)iov, .layout = UCP_DATATYPE_IOV, .count = count};
    if (!iov && count)
        return ucp_invalid("the IOV array is null, but has %zu entries", count);
    for (size_t i = 0; i < count; i++)
        if ((!iov[i].buffer && iov[i].length) ||
            __builtin_add_overflow(data->length, iov[i].length, &data->length))
            return ucp_invalid("IOV entry %zu is null, or makes the total length overflow", i);
    return UCS_OK;
}

static ucs_status_t init_generic(ucp_data_t *data, const ucp_generic_t *generic, const void *buffer,
                                 size_t count, bool to_send)
{
    const ucp_generic_dt_ops_t *ops = &generic->ops;
    if (!ops->packed_size || !ops->finish ||
        (to_send ? !ops->start_pack || !ops->pack : !ops->start_unpack || !ops->unpack))
        return ucp_invalid("the generic datatype lacks an operation that this call needs");
    *data = (ucp_data_t){.layout = UCP_DATATYPE_GENERIC, .generic = ops};
    data->buffer = to_send ? ops->start_pack(generic->context, buffer, count)
                           : ops->start_unpack(generic->context, (void *)buffer, count);
    data->length = ops->packed_size(data->buffer);
    return UCS_OK;
}

static void finish_imported(void *state)
{
    ucp_import_release(((ucp_imported_t *)state)->import);
    free(state);
}

static const ucp_generic_dt_ops_t imported_ops = {.finish = finish_imported};

static ucs_status_t check_imported(const ucp_data_t *data, ucp_import_t *import, bool writing)
{
    if (data->layout == UCP_DATATYPE_CONTIG)
        return ucp_import_check(import, data->buffer, data->length, writing);
    ucs_status_t status = UCS_OK;
    const ucp_dt_iov_t *entry = data->buffer;
    for (size_t seen = 0; seen < data->length && status == UCS_OK; seen += entry++->length)
        if (entry->length)
            status = ucp_import_check(import, entry->buffer, entry->length, writing);
    return status;
}

ucs_status_t ucp_data_init_elsewhere(ucp_data_t *data, ucp_worker_t *worker, ucs_memory_type_t type,
                                     const ucp_request_param_t *param, bool to_send)
{
    ucp_import_t *import = ucp_param_import(param);
    if (!import && (unsigned)type >= UCS_MEMORY_TYPE_LAST)
        return ucp_invalid("%d is not a memory type", type);
    if (!import)
        return ucp_stager(worker, type) ? UCS_OK : UCS_ERR_UNSUPPORTED;
    ucs_status_t status = check_imported(data, import, !to_send);
    if (status != UCS_OK)
        return status;
    ucp_imported_t *state = malloc(sizeof(*state));
    if (!state)
        return UCS_ERR_NO_MEMORY;
    import->references++;
    *state = (ucp_imported_t){import, {.buffer = data->buffer, .layout = data->layout}};
    *data = (ucp_data_t){.buffer = state,
                         .length = data->length,
                         .layout = UCP_DATATYPE_GENERIC,
                         .generic = &imported_ops};
    return UCS_OK;
}

static ucs_status_t refuse_datatype(ucp_datatype_t datatype)
{
    return ucp_invalid("%#" PRIx64 " is not a datatype that this call takes", datatype);
}

ucs_status_t ucp_data_init_other(ucp_data_t *data, ucp_worker_t *worker, const void *buffer,
                                 size_t count, ucp_datatype_t datatype,
                                 const ucp_request_param_t *param, bool to_send)
{
    *data = (ucp_data_t){0};
    if (is_generic(datatype) && ucp_param_import(param))
        return ucp_invalid("a generic datatype's callbacks cannot reach imported memory");
    if (is_generic(datatype))
        return init_generic(data, generic_of(datatype), buffer, count, to_send);
    if ((datatype & UCP_DATATYPE_CLASS_MASK) == UCP_DATATYPE_CONTIG)
        return buffer ? ucp_invalid("the buffer's length overflows: %zu elements", count)
                      : ucp_invalid("the buffer is null, but has %zu elements", count);
    if ((datatype & UCP_DATATYPE_CLASS_MASK) != UCP_DATATYPE_IOV)
        return refuse_datatype(datatype);

    const ucp_dt_iov_t *iov = buffer;
    ucs_status_t status = init_iov(data, iov, count);
    if (status != UCS_OK || !data->length)
        return status;

    /* The entries are all of one memory type. */
    while (!iov->length)
        iov++;
    ucs_memory_type_t memory = ucp_memory_type(worker, iov->buffer, param);
    data->memory = memory;
    if (iov->length == data->length) {
        data->layout = UCP_DATATYPE_CONTIG;
        data->buffer = iov->buffer;
    }
    return memory == UCS_MEMORY_TYPE_HOST
               ? UCS_OK
               : ucp_data_init_elsewhere(data, worker, memory, param, to_send);
}

ucs_status_t ucp_dt_query(ucp_datatype_t datatype, ucp_datatype_attr_t *attr)
{
    if (!attr)
        return ucp_invalid("ucp_dt_query: the attributes are null");
    if (!(attr->field_mask & UCP_DATATYPE_ATTR_FIELD_PACKED_SIZE))
        return UCS_OK;
    size_t count = ucp_field(attr, UCP_DATATYPE_ATTR_FIELD_COUNT, count, 1);
    if ((datatype & UCP_DATATYPE_CLASS_MASK) == UCP_DATATYPE_CONTIG) {
        attr->packed_size = count * (datatype >> UCP_DATATYPE_SHIFT);
        return UCS_OK;
    }
    if (!(attr->field_mask & UCP_DATATYPE_ATTR_FIELD_BUFFER))
        return ucp_invalid(
            "ucp_dt_query: this datatype's size needs UCP_DATATYPE_ATTR_FIELD_BUFFER");

    ucp_data_t data;
    ucs_status_t status;
    if (is_generic(datatype))
        status = init_generic(&data, generic_of(datatype), attr->buffer, count, true);
    else if ((datatype & UCP_DATATYPE_CLASS_MASK) == UCP_DATATYPE_IOV)
        status = init_iov(&data, attr->buffer, count);
    else
        return refuse_datatype(datatype);
    if (status == UCS_OK) {
        attr->packed_size = data.length;
        ucp_data_finish(&data);
    }
    return status;
}

uct_iface_t *ucp_stager(ucp_worker_t *worker, ucs_memory_type_t type)
{
    uct_reason_t why;
    int id = uct_context_stager(&worker->context->uct, type, why);
    uct_iface_t *stager = id < 0 ? NULL : uct_worker_iface(&worker->uct, id);
    if (!stager)
        ucs_error("cannot move %s memory: %s", ucs_memory_type_names[type],
                  id < 0 ? why : "the module for it cannot be used");
    return stager;
}
