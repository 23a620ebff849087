#include "core/collective/tensors.h"

#include "core/base/hash.h"
#include "core/collective/collective.h"

static gwi_operand operand_of(const gw_group *group, const gw_tensor *tensor) {
    return gwi_operand_of(group, tensor->data, tensor->elements, gwi_dtype_size(tensor->dtype));
}

static gw_status require_target(const gw_tensor *tensor, const char *name) {
    GWI_TRY(gwi_tensor_require_contiguous(tensor, name));
    return gwi_tensor_require_writable(tensor, name);
}

static gw_status choose_arithmetic(const gw_group *group, const gw_tensor *tensor,
                                   gw_reduction reduction, gwi_arithmetic *arithmetic) {
    if (reduction < GW_SUM || reduction > GW_MAX)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "reduction %d does not exist", reduction);
    const bool mean = reduction == GW_MEAN;
    if (mean && !gwi_dtype_is_float(tensor->dtype))
        return GWI_FAIL(GW_ERROR_UNSUPPORTED, "a mean needs a floating-point type, not %s",
                        gwi_dtype_name(tensor->dtype));
    *arithmetic = (gwi_arithmetic){tensor->dtype, mean ? GW_SUM : reduction,
                                   .scale = mean ? 1.0 / group->size : 1.0};
    return GW_OK;
}

/* ---- In place ---- */

static void list_shape(const gwi_collective *collective, gwi_digested *numbers) {
    const gw_tensor *table = ((const gwi_call *)collective)->op.result;
    numbers->count = table->dimensions;
    gwi_copy(numbers->first, table->shape, (size_t)table->dimensions * sizeof *table->shape);
}

static gw_status describe_sparse(gwi_call *call, gw_group *group, gwi_op op, gw_tensor *tensor) {
    if (op.arithmetic.reduction != GW_SUM || !gwi_dtype_is_float(tensor->dtype))
        return GWI_FAIL(GW_ERROR_UNSUPPORTED,
                        "a sparse reduction must be a floating-point sum or mean; tensor is %s",
                        gwi_tensor_text(tensor).data);
    /* Behind another reduction, the rows will be its result, and cannot be read yet. */
    if (!tensor->reductions)
        GWI_TRY(gwi_tensor_require_rows_in_range(tensor, "tensor"));
    op.kind = GWI_SPARSE_ALL_REDUCE;
    op.count = 0;
    op.parts = &tensor->rows;
    op.part_count = 1;
    op.result = tensor;
    gwi_call_init(call, group, "sparse all_reduce", tensor->dtype, tensor->elements, &op);
    call->collective.header.digest =
        gwi_hash(0, tensor->shape, (size_t)tensor->dimensions * sizeof *tensor->shape) | 1;
    call->collective.list_digested = list_shape;
    call->collective.digested_are = "in a table of shape";
    return GW_OK;
}

gw_status gwi_all_reduce(gw_group *group, gw_tensor *tensor, gw_reduction reduction,
                         gw_stream stream, gw_request **request) {
    const gwi_operand operand = operand_of(group, tensor);
    gwi_op op = {
        .kind = GWI_ALL_REDUCE, .device = tensor->device, .operands = &operand, .count = 1};
    GWI_TRY(choose_arithmetic(group, tensor, reduction, &op.arithmetic));
    gwi_call call;
    if (tensor->layout == GW_SPARSE) {
        GWI_TRY(describe_sparse(&call, group, op, tensor));
    } else {
        GWI_TRY(require_target(tensor, "tensor"));
        gwi_call_init(&call, group, "all_reduce", tensor->dtype, tensor->elements, &op);
        call.storage = tensor->storage;
    }
    call.collective.header.reduction = (int8_t)reduction;
    return gwi_call_submit(&call, stream, tensor, NULL, request);
}

gw_status gwi_check_root(const gw_group *group, int root) {
    if (root >= 0 && root < group->size)
        return GW_OK;
    return GWI_FAIL(GW_ERROR_ARGUMENT, "root %d is out of range for a group of %d ranks", root,
                    group->size);
}

gw_status gwi_broadcast(gw_group *group, gw_tensor *tensor, int root, gw_stream stream,
                        gw_request **request) {
    GWI_TRY(gwi_check_root(group, root));
    GWI_TRY(group->rank == root ? gwi_tensor_require_contiguous(tensor, "tensor")
                                : require_target(tensor, "tensor"));
    const gwi_operand operand = operand_of(group, tensor);
    const gwi_op op = {.kind = GWI_BROADCAST,
                       .device = tensor->device,
                       .operands = &operand,
                       .count = 1,
                       .root = root};
    gwi_call call;
    gwi_call_init(&call, group, "broadcast", tensor->dtype, tensor->elements, &op);
    return gwi_call_submit(&call, stream, tensor, NULL, request);
}

gw_status gwi_named_barrier(gw_group *group, const char *name, gw_tensor *flags,
                            gw_request **request) {
    enum { MOST_FLAGS = 64 };
    gwi_call call;
    if (strlen(name) >= sizeof call.collective.header.name)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "the name \"%.60s\" has more than %zu bytes", name,
                        sizeof call.collective.header.name - 1);
    if (flags) {
        GWI_TRY(gwi_tensor_require_on(flags, NULL, "flags"));
        GWI_TRY(require_target(flags, "flags"));
        if (flags->dtype != GW_INT64 || flags->elements > MOST_FLAGS)
            return GWI_FAIL(GW_ERROR_ARGUMENT, "flags is %s, but must be up to %d int64",
                            gwi_tensor_text(flags).data, MOST_FLAGS);
    }
    const gwi_operand operand =
        flags ? operand_of(group, flags) : gwi_operand_of(group, NULL, 0, sizeof(int64_t));
    const gwi_op op = {.kind = GWI_ALL_REDUCE,
                       .operands = &operand,
                       .count = 1,
                       .arithmetic = {GW_INT64, GW_MAX, .scale = 1}};
    gwi_call_init(&call, group, name, 0, operand.shards.elements, &op);
    return gwi_call_submit(&call, GW_STREAM_NONE, flags, NULL, request);
}

/* ---- From an input to an output, either of which may be divided among the ranks ---- */

typedef enum { INPUT, OUTPUT } side;
static const char *const side_names[] = {"input", "output"};

typedef struct {
    gw_group *group;
    const char *name;
    gwi_op op;
    gw_reduction reduction; /* as the caller gave it, or 0 */
    gw_tensor *tensors[2];
    const int64_t *counts[2];
    size_t *bounds; /* room for both sides', if either has counts */
} two_sided;

static gw_status divide(const two_sided *self, side which, gwi_operand *operand) {
    const int size = self->group->size;
    const int64_t *counts = self->counts[which];
    const size_t elements = self->tensors[which]->elements, each = elements / (size_t)size;
    if (!counts && elements % (size_t)size)
        return GWI_FAIL(GW_ERROR_ARGUMENT,
                        "%s has %zu elements, which do not divide among %d ranks: give counts",
                        side_names[which], elements, size);
    *operand = operand_of(self->group, self->tensors[which]);
    operand->shards.granule = GWI_MAX(each, 1);
    if (!self->bounds)
        return GW_OK;
    size_t *bounds = self->bounds + which * ((size_t)size + 1);
    bool fits = true;
    for (int rank = 0; rank < size && fits; rank++) {
        const size_t count = counts ? (size_t)counts[rank] : each;
        fits = count <= elements - bounds[rank];
        bounds[rank + 1] = bounds[rank] + count;
    }
    if (!fits || bounds[size] != elements)
        return GWI_FAIL(GW_ERROR_ARGUMENT,
                        "the counts %s are negative or do not add up to the %zu elements of %s",
                        gwi_text_numbers(counts ? size : 0, counts).data, elements,
                        side_names[which]);
    operand->bounds = bounds;
    return GW_OK;
}

static bool overlap(const gw_tensor *a, const gw_tensor *b) {
    const uintptr_t first = (uintptr_t)a->data, second = (uintptr_t)b->data;
    return a->elements && b->elements && first < second + gwi_tensor_bytes(b) &&
           second < first + gwi_tensor_bytes(a);
}

static void list_counts(const gwi_collective *collective, gwi_digested *numbers) {
    const gwi_operand *operand = ((const gwi_call *)collective)->op.operands;
    numbers->count = collective->group->size;
    for (int rank = 0; rank < GWI_MIN(numbers->count, GWI_MOST_DIGESTED); rank++)
        numbers->first[rank] = (int64_t)gwi_length(gwi_operand_shard(operand, rank));
}

/* One tensor is divided, by counts that all ranks share, and the other is this rank's shard. */
static gw_status describe_shards(two_sided *self, gwi_operand *operand, gwi_call *call) {
    const side whole = self->op.kind == GWI_ALL_GATHER ? OUTPUT : INPUT;
    const gw_tensor *own = self->tensors[!whole];
    gw_group *group = self->group;
    GWI_TRY(divide(self, whole, operand));
    const gwi_interval shard = gwi_operand_shard(operand, group->rank);
    if (own->elements != gwi_length(shard))
        return GWI_FAIL(GW_ERROR_ARGUMENT,
                        "%s has %zu elements, but this rank's part of %s has %zu",
                        side_names[!whole], own->elements, side_names[whole], gwi_length(shard));
    if (overlap(own, self->tensors[whole]) &&
        own->data != operand->data + shard.begin * operand->element_bytes)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "%s overlaps %s without being this rank's part of it",
                        side_names[!whole], side_names[whole]);
    operand->own = own->data;
    gwi_call_init(call, group, self->name, own->dtype, operand->shards.elements, &self->op);
    /* Equal counts are the same as none. */
    if (operand->bounds &&
        gwi_operand_longest(operand, group->size) * (size_t)group->size != operand->shards.elements)
        call->collective.header.digest =
            gwi_hash(0, operand->bounds, (size_t)group->size * sizeof(size_t)) | 1;
    call->collective.list_digested = list_counts;
    call->collective.digested_are = "with counts";
    call->storage = whole == INPUT ? self->tensors[INPUT]->storage : NULL;
    return GW_OK;
}

static gw_status describe_all_to_all(const two_sided *self, gwi_operand *operands, gwi_call *call) {
    const gw_tensor *input = self->tensors[INPUT], *output = self->tensors[OUTPUT];
    GWI_TRY(divide(self, INPUT, &operands[INPUT]));
    GWI_TRY(divide(self, OUTPUT, &operands[OUTPUT]));
    if (overlap(input, output))
        return GWI_FAIL(GW_ERROR_ARGUMENT, "input overlaps output");
    const gwi_route own = gwi_op_route(self->group, &self->op, self->group->rank);
    if (own.send_bytes != own.receive_bytes)
        return GWI_FAIL(GW_ERROR_ARGUMENT,
                        "this rank's own part differs in size between input (%zu elements in all) "
                        "and output (%zu)",
                        input->elements, output->elements);
    gwi_call_init(call, self->group, self->name, input->dtype, self->bounds ? 0 : input->elements,
                  &self->op);
    return GW_OK;
}

static gw_status submit(two_sided self, gw_stream stream, gw_request **request) {
    gw_tensor *input = self.tensors[INPUT], *output = self.tensors[OUTPUT];
    GWI_TRY(gwi_tensor_require_contiguous(input, "input"));
    GWI_TRY(require_target(output, "output"));
    GWI_TRY(gwi_tensor_require_on(output, input->device, "output"));
    if (input->dtype != output->dtype)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "input is %s, but output is %s",
                        gwi_dtype_name(input->dtype), gwi_dtype_name(output->dtype));
    if (self.counts[INPUT] || self.counts[OUTPUT]) {
        self.bounds =
            gwi_allocate((size_t)self.group->size + 1, 2 * sizeof(size_t), "a collective's counts");
        if (!self.bounds)
            return GW_ERROR_MEMORY;
    }
    gwi_operand operands[2];
    self.op.device = input->device;
    self.op.operands = operands;
    gwi_call call;
    gw_status status = self.op.kind == GWI_ALL_TO_ALL ? describe_all_to_all(&self, operands, &call)
                                                      : describe_shards(&self, operands, &call);
    call.collective.header.reduction = (int8_t)self.reduction;
    if (status == GW_OK)
        status = gwi_call_submit(&call, stream, input, output, request);
    free(self.bounds);
    return status;
}

gw_status gwi_reduce_scatter(gw_group *group, gw_tensor *input, gw_tensor *output,
                             gw_reduction reduction, const int64_t *counts, gw_stream stream,
                             gw_request **request) {
    gwi_op op = {.kind = GWI_REDUCE_SCATTER, .count = 1};
    GWI_TRY(choose_arithmetic(group, input, reduction, &op.arithmetic));
    return submit(
        (two_sided){group, "reduce_scatter", op, reduction, {input, output}, {counts}, NULL},
        stream, request);
}

gw_status gwi_all_gather(gw_group *group, gw_tensor *input, gw_tensor *output,
                         const int64_t *counts, gw_stream stream, gw_request **request) {
    const gwi_op op = {.kind = GWI_ALL_GATHER, .count = 1};
    return submit((two_sided){group, "all_gather", op, 0, {input, output}, {NULL, counts}, NULL},
                  stream, request);
}

gw_status gwi_all_to_all(gw_group *group, gw_tensor *input, gw_tensor *output,
                         const int64_t *input_counts, const int64_t *output_counts,
                         gw_stream stream, gw_request **request) {
    const char *name = input_counts || output_counts ? "all_to_all with counts" : "all_to_all";
    const gwi_op op = {.kind = GWI_ALL_TO_ALL, .count = 2};
    return submit(
        (two_sided){group, name, op, 0, {input, output}, {input_counts, output_counts}, NULL},
        stream, request);
}
