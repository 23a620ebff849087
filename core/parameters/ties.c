/* Parameters of which several pipeline stages each hold a copy. */
#include "core/parameters/parameters.h"

#include "core/collective/agree.h"
#include "core/collective/collective.h"
#include "core/collective/tensors.h"
#include "core/device/batch.h"

typedef struct gwi_tie {
    gwi_object object;
    /* By the holders' id and then as they were tied: one order on all ranks, so none deadlocks. */
    struct gwi_tie *next;
    int32_t index;
    uint64_t sums; /* so far: the first compares all of the weights, and later ones a sample */
    /* Each is made when it is first needed. */
    gw_tensor *zeros;       /* the gradient, where this stage had none */
    gw_tensor *every_row;   /* a dense gradient as a sparse one */
    gw_tensor *row_numbers; /* the indices of that */
} gwi_tie;

static void destroy(gwi_object *object) {
    gwi_tie *tie = (gwi_tie *)object;
    gwi_release(tie->zeros);
    gwi_release(tie->every_row);
    gwi_release(tie->row_numbers);
    gwi_release(tie->next);
    free(tie);
}

gw_status gwi_parameters_tie(gw_parameters *list, int32_t index, gw_group *holders) {
    static const gwi_kind kind = {"tie", destroy};
    GWI_TRY(gwi_parameters_check_indices(list, 1, &index));
    gwi_parameter *parameter = &list->items[index];
    if (parameter->holders)
        return GWI_FAIL(GW_ERROR_STATE, "parameter \"%s\" is tied already", parameter->name);
    if (parameter->has_accumulator || parameter->is_scattered)
        return GWI_FAIL(GW_ERROR_UNSUPPORTED,
                        "parameter \"%s\" is fully sharded, so it cannot be tied across stages",
                        parameter->name);
    gwi_tie *tie = gwi_object_create(&kind, sizeof *tie), **place = &list->ties;
    if (!tie)
        return GW_ERROR_MEMORY;
    while (*place && list->items[(*place)->index].holders->id <= holders->id)
        place = &(*place)->next;
    tie->index = index;
    tie->next = *place;
    *place = tie;
    parameter->holders = gwi_retain(holders);
    return GW_OK;
}

/* What a holder tells the others. */
typedef struct {
    gwi_text name, weights;
    uint64_t checksum; /* a device's is another function than the host's */
    bool on_device, has_gradient, is_sparse;
} tied_copy;

static gw_status compare_copies(const gwi_parameter *parameter, uint64_t checksum,
                                bool *any_gradient, bool *any_sparse) {
    gw_group *holders = parameter->holders;
    tied_copy mine = {.weights = gwi_tensor_text(parameter->tensor),
                      .checksum = checksum,
                      .on_device = parameter->tensor->device,
                      .has_gradient = parameter->has_gradient,
                      .is_sparse = parameter->gradient_layout == GW_SPARSE};
    gwi_text_add(&mine.name, "%.100s", parameter->name);
    const void *all;
    GWI_TRY(gwi_group_gather(holders, "parameters_sum_tied", &mine, sizeof mine, &all));
    const tied_copy *copies = all;
    const int unlike = GWI_FIRST_TO_DIFFER(holders, copies, weights);
    if (unlike)
        return GWI_FAIL(
            GW_ERROR_MISMATCH,
            "tied parameters differ: \"%s\" on rank %d is %s, but \"%s\" on rank %d is %s",
            copies->name.data, holders->members[0].job_rank, copies->weights.data,
            copies[unlike].name.data, holders->members[unlike].job_rank,
            copies[unlike].weights.data);
    for (int rank = 0; rank < holders->size; rank++) {
        if (copies[rank].on_device == copies[0].on_device &&
            copies[rank].checksum != copies[0].checksum)
            return GWI_FAIL(
                GW_ERROR_MISMATCH,
                "tied parameters differ: \"%s\" on rank %d has other values than \"%s\" "
                "on rank %d. Start them equal, and update them alike",
                copies[0].name.data, holders->members[0].job_rank, copies[rank].name.data,
                holders->members[rank].job_rank);
        *any_gradient |= copies[rank].has_gradient;
        *any_sparse |= copies[rank].is_sparse;
    }
    return GW_OK;
}

static gw_status make_sparse(const gw_tensor *table, gw_tensor **tensor) {
    return *tensor ? GW_OK
                   : gwi_tensor_create(table->device, GW_SPARSE, table->dtype, table->dimensions,
                                       table->shape, tensor);
}

static gw_status make_dense(const gw_tensor *weights, gw_tensor **tensor) {
    if (*tensor)
        return GW_OK;
    gw_tensor *memory;
    GWI_TRY(gwi_tensor_create(weights->device, GW_DENSE, weights->dtype, weights->dimensions,
                              weights->shape, &memory));
    const gw_status status =
        gwi_tensor_view_like(weights, weights->dtype, memory->data, memory->storage, tensor);
    gwi_release(memory);
    return status;
}

/* Overwrites a dense gradient, with zeros if `source` is null, and waits for that. */
static gw_status overwrite(const gwi_parameter *parameter, const void *source, gw_stream callers) {
    const gwi_device *device = parameter->tensor->device;
    const gwi_stream stream = gwi_device_stream(device, callers);
    gwi_batch batch;
    gwi_batch_start(&batch, device, stream);
    gwi_batch_copy(&batch, parameter->dense_gradient, source, gwi_tensor_bytes(parameter->tensor));
    GWI_TRY(gwi_batch_finish(&batch));
    return gwi_device_drain(device, stream, gwi_within(parameter->holders->context->timeout));
}

static gw_status give_zero_gradient(gwi_tie *tie, gwi_parameter *parameter, gw_stream stream) {
    const bool is_sparse = parameter->gradient_layout == GW_SPARSE;
    GWI_TRY((is_sparse ? make_sparse : make_dense)(parameter->tensor, &tie->zeros));
    gwi_parameter_set_gradient(parameter, tie->zeros);
    if (!is_sparse)
        return overwrite(parameter, NULL, stream);
    gwi_tensor_assign_rows(tie->zeros, (gwi_rows){0}, NULL, NULL);
    return GW_OK;
}

static gw_status sum_dense(const gwi_parameter *parameter, gw_stream stream) {
    const gw_tensor *weights = parameter->tensor;
    const gwi_operand gradient = gwi_operand_of(parameter->holders, parameter->dense_gradient,
                                                weights->elements, gwi_dtype_size(weights->dtype));
    const gwi_op op = {.kind = GWI_ALL_REDUCE,
                       .device = weights->device,
                       .operands = &gradient,
                       .count = 1,
                       .arithmetic = {weights->dtype, GW_SUM, .scale = 1}};
    return gwi_call_run(parameter->holders, "parameters_sum_tied", &op, stream);
}

static gw_status number_rows(const gw_tensor *table, gw_tensor **numbers) {
    gw_tensor *on_host, *made = NULL;
    GWI_TRY(gwi_tensor_create(NULL, GW_DENSE, GW_INT64, 1, table->shape, &on_host));
    for (int64_t row = 0; row < table->shape[0]; row++)
        ((int64_t *)on_host->data)[row] = row;
    gw_status status = gwi_tensor_create(table->device, GW_DENSE, GW_INT64, 1, table->shape, &made);
    if (status == GW_OK)
        status = gwi_tensor_copy(on_host, made, GW_STREAM_NONE);
    gwi_release(on_host);
    return GWI_KEEP_IF_OK(status, made, numbers);
}

/* An output layer tied to a sparse embedding: both get every row, so both are updated alike. */
static gw_status sum_dense_as_rows(gwi_tie *tie, const gwi_parameter *parameter, gw_stream stream) {
    const gw_tensor *table = parameter->tensor;
    GWI_TRY(make_sparse(table, &tie->every_row));
    if (!tie->row_numbers)
        GWI_TRY(number_rows(table, &tie->row_numbers));
    const gwi_rows rows = {(size_t)table->shape[0], (int64_t *)tie->row_numbers->data,
                           parameter->dense_gradient};
    GWI_TRY(gwi_tensor_wrap_rows(tie->every_row, rows, NULL, NULL));
    GWI_TRY(gwi_all_reduce(parameter->holders, tie->every_row, GW_SUM, stream, NULL));
    GWI_TRY(overwrite(parameter, tie->every_row->rows.values, stream));
    gwi_tensor_assign_rows(tie->every_row, (gwi_rows){0}, NULL, NULL);
    return GW_OK;
}

static gw_status sum(gw_parameters *list, gwi_tie *tie, gw_stream stream) {
    gwi_parameter *parameter = &list->items[tie->index];
    /* The reducer leaves a tied gradient whole, unless the tie was made after its window. */
    GWI_TRY(gwi_parameter_require_replicated(parameter));
    /* If these are still set, they hold the last step's sum, not a gradient of this stage's. */
    if (parameter->gradient && parameter->gradient == tie->zeros)
        gwi_parameter_set_gradient(parameter, NULL);
    bool any_gradient = false, any_sparse = false;
    uint64_t checksum;
    GWI_TRY(gwi_parameters_checksums(list, 1, &tie->index, tie->sums++, stream, &checksum, NULL));
    GWI_TRY(compare_copies(parameter, checksum, &any_gradient, &any_sparse));
    if (!any_gradient)
        return GW_OK;
    if (!parameter->has_gradient)
        GWI_TRY(give_zero_gradient(tie, parameter, stream));
    if (parameter->gradient_layout == GW_SPARSE)
        return gwi_all_reduce(parameter->holders, parameter->gradient, GW_SUM, stream, NULL);
    return any_sparse ? sum_dense_as_rows(tie, parameter, stream) : sum_dense(parameter, stream);
}

gw_status gwi_parameters_sum_tied(gw_parameters *list, gw_stream stream) {
    GWI_TRY(gwi_parameters_require_settled(list, "sum tied gradients"));
    for (const gwi_tie *tie = list->ties; tie; tie = tie->next) {
        const gwi_parameter *parameter = &list->items[tie->index];
        if (parameter->gradient && parameter->gradient->read_only)
            return GWI_FAIL(GW_ERROR_ARGUMENT, "tied parameter \"%s\" has a read-only gradient",
                            parameter->name);
    }
    gw_status status = GW_OK;
    for (gwi_tie *tie = list->ties; tie; tie = tie->next) {
        if (status == GW_OK)
            status = sum(list, tie, stream);
        /* The holders of later ties would otherwise wait for this rank until their deadline. */
        if (status != GW_OK)
            status = gwi_group_fail(list->items[tie->index].holders, status);
    }
    return status;
}
