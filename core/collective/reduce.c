/* All-reduce and reduce-scatter. */
#include "core/collective/parts.h"
#include <string.h>

static gw_status choose_arithmetic(const gw_group *group, const gw_tensor *tensor,
                                   gw_reduction reduction, gwi_arithmetic *arithmetic) {
    if (reduction < GW_SUM || reduction > GW_MAX)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "reduction %d does not exist", reduction);
    const bool mean = reduction == GW_MEAN;
    if (mean && !gwi_dtype_is_float(tensor->dtype))
        return GWI_FAIL(GW_ERROR_UNSUPPORTED, "a mean needs a floating-point type, not %s",
                        gwi_dtype_name(tensor->dtype));
    *arithmetic =
        (gwi_arithmetic){tensor->dtype, mean ? GW_SUM : reduction, mean ? 1.0 / group->size : 1.0};
    return GW_OK;
}

static gw_status reduce_payloads(const gwi_parts *self, const void *own) {
    gw_group *group = self->collective.group;
    if (!self->output->elements)
        return GW_OK;
    for (int rank = 0; rank < group->size; rank++)
        group->sources[rank] = rank == group->rank ? own : group->members[rank].payload;
    void *target = self->output->data;
    const gwi_reduce_job job = {self->arithmetic.dtype,
                                self->arithmetic.reduction,
                                self->arithmetic.scale,
                                group->size,
                                1,
                                group->sources,
                                &target};
    group->context->kernels->reduce(&job, 0, self->output->elements);
    return GW_OK;
}

static gw_status unpack_whole(gwi_collective *collective) {
    const gwi_parts *self = (gwi_parts *)collective;
    return reduce_payloads(self, self->input->data);
}

static gw_status unpack_part(gwi_collective *collective) {
    const gwi_parts *self = (gwi_parts *)collective;
    return reduce_payloads(self, gwi_part_data(self, GWI_INPUT, collective->group->rank));
}

static size_t pack_place(gwi_collective *collective, int rank, void *payload) {
    (void)rank;
    const gw_tensor *input = ((gwi_parts *)collective)->input;
    *(gwi_place *)payload = gwi_place_of(collective->group, input->storage, input->data);
    return sizeof(gwi_place);
}

static gw_status unpack_places(gwi_collective *collective) {
    gw_group *group = collective->group;
    pack_place(collective, group->rank, &group->members[group->rank].place);
    GWI_EACH_PEER (group, rank) {
        group->members[rank].place = *(const gwi_place *)group->members[rank].payload;
    }
    return GW_OK;
}

static gw_status run_slices(const gwi_parts *self, char *output) {
    gw_group *group = self->collective.group;
    bool direct;
    GWI_TRY(gwi_reduce_connect(group, &direct));
    GWI_TRY(gwi_reduce_slices(group, self->arithmetic, direct, self->input->data, 0, output));
    return direct ? gwi_fence(group) : GW_OK;
}

static gw_status run_all_reduce(gwi_collective *collective) {
    const gwi_parts *self = (gwi_parts *)collective;
    gwi_slice_evenly(collective->group, self->input->elements, self->input->dtype);
    return run_slices(self, NULL);
}

static gw_status run_reduce_scatter(gwi_collective *collective) {
    const gwi_parts *self = (gwi_parts *)collective;
    for (int rank = 0; rank <= collective->group->size; rank++)
        collective->group->bounds[rank] = gwi_part_start(self, GWI_INPUT, rank);
    /* An empty output may have no address, and null would ask for an all-reduce. */
    return run_slices(self, self->output->elements ? self->output->data : self->input->data);
}

typedef struct {
    int64_t dimensions, lengths[GW_MAX_DIMENSIONS];
} table_shape;

static size_t pack_shape(gwi_collective *collective, int rank, void *payload) {
    (void)rank;
    const gw_tensor *table = ((gwi_parts *)collective)->input;
    table_shape *shape = payload;
    *shape = (table_shape){.dimensions = table->dimensions};
    gwi_copy(shape->lengths, table->shape, (size_t)table->dimensions * sizeof *table->shape);
    return sizeof *shape;
}

static gw_status compare_shapes(gwi_collective *collective) {
    const gw_group *group = collective->group;
    table_shape mine;
    pack_shape(collective, group->rank, &mine);
    GWI_EACH_PEER (group, rank) {
        const table_shape *theirs = (const table_shape *)group->members[rank].payload;
        if (memcmp(theirs, &mine, sizeof mine) != 0)
            return GWI_FAIL(GW_ERROR_MISMATCH,
                            "ranks disagree on sparse all_reduce: rank %d has a table of shape %s, "
                            "but rank %d has one of shape %s",
                            group->context->link.rank,
                            gwi_text_numbers((int)mine.dimensions, mine.lengths).data,
                            group->members[rank].job_rank,
                            gwi_text_numbers((int)theirs->dimensions, theirs->lengths).data);
    }
    return GW_OK;
}

static gw_status run_sparse(gwi_collective *collective) {
    const gwi_parts *self = (gwi_parts *)collective;
    return gwi_reduce_sparse(collective->group, &self->input->rows, 1, self->arithmetic.scale,
                             self->output);
}

static void end_sparse(gwi_work *work) {
    ((gwi_parts *)work)->output->reductions--;
    gwi_parts_end(work);
}

static gw_status submit_sparse(gwi_parts *self, gw_stream stream, gw_request **request) {
    static const gwi_algorithm on_device = {pack_shape, compare_shapes,
                                            gwi_device_sparse_all_reduce};
    gw_tensor *tensor = self->input;
    /* Behind another reduction, the rows will be its result, and cannot be read yet. */
    if (!tensor->reductions)
        GWI_TRY(gwi_tensor_require_rows_in_range(tensor, "tensor"));
    if (request) {
        tensor->reductions++;
        self->collective.work.end = end_sparse;
    }
    const gw_status status = gwi_parts_start(self, sizeof *self, &on_device, stream, request);
    if (request && status != GW_OK)
        tensor->reductions--;
    return status;
}

gw_status gwi_all_reduce(gw_group *group, gw_tensor *tensor, gw_reduction reduction,
                         gw_stream stream, gw_request **request) {
    static const gwi_algorithm small = {gwi_pack_input, unpack_whole, NULL};
    static const gwi_algorithm large = {pack_place, unpack_places, run_all_reduce};
    static const gwi_algorithm on_device = {NULL, NULL, gwi_device_all_reduce};
    static const gwi_algorithm sparse = {pack_shape, compare_shapes, run_sparse};
    gwi_parts self = {.input = tensor, .output = tensor};
    GWI_TRY(choose_arithmetic(group, tensor, reduction, &self.arithmetic));
    if (tensor->layout == GW_SPARSE) {
        if (self.arithmetic.reduction != GW_SUM || !gwi_dtype_is_float(tensor->dtype))
            return GWI_FAIL(GW_ERROR_UNSUPPORTED,
                            "a sparse reduction must be a floating-point sum or mean; tensor is %s",
                            gwi_tensor_text(tensor).data);
        gwi_collective_init(&self.collective, group, &sparse, "sparse all_reduce", tensor->dtype,
                            tensor->elements);
    } else {
        GWI_TRY(gwi_tensor_require_contiguous(tensor, "tensor"));
        GWI_TRY(gwi_tensor_require_writable(tensor, "tensor"));
        gwi_collective_init(&self.collective, group,
                            gwi_fits_header(group, gwi_tensor_bytes(tensor)) ? &small : &large,
                            "all_reduce", tensor->dtype, tensor->elements);
    }
    self.collective.header.reduction = (int16_t)reduction;
    if (tensor->layout == GW_SPARSE)
        return submit_sparse(&self, stream, request);
    return gwi_parts_start(&self, sizeof self, &on_device, stream, request);
}

gw_status gwi_named_barrier(gw_group *group, const char *name, gw_tensor *flags,
                            gw_request **request) {
    static const gwi_algorithm plain = {0}, with_flags = {gwi_pack_input, unpack_whole, NULL};
    enum { MOST_FLAGS = 64 };
    gwi_parts self = {.input = flags, .output = flags, .arithmetic = {GW_INT64, GW_MAX, 1}};
    if (strlen(name) >= sizeof self.collective.header.name)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "the name \"%.60s\" has more than %zu bytes", name,
                        sizeof self.collective.header.name - 1);
    if (flags) {
        GWI_TRY(gwi_tensor_require_on(flags, NULL, "flags"));
        GWI_TRY(gwi_tensor_require_contiguous(flags, "flags"));
        GWI_TRY(gwi_tensor_require_writable(flags, "flags"));
        if (flags->dtype != GW_INT64 || flags->elements > MOST_FLAGS)
            return GWI_FAIL(GW_ERROR_ARGUMENT, "flags is %s, but must be up to %d int64",
                            gwi_tensor_text(flags).data, MOST_FLAGS);
    }
    gwi_collective_init(&self.collective, group, flags ? &with_flags : &plain, name, 0,
                        flags ? flags->elements : 0);
    return gwi_collective_submit(&self.collective, sizeof self, flags, NULL, request);
}

gw_status gwi_reduce_scatter(gw_group *group, gw_tensor *input, gw_tensor *output,
                             gw_reduction reduction, const int64_t *counts, gw_stream stream,
                             gw_request **request) {
    static const gwi_algorithm small = {gwi_pack_part, unpack_part, NULL};
    static const gwi_algorithm large = {pack_place, unpack_places, run_reduce_scatter};
    static const gwi_algorithm on_device = {NULL, NULL, gwi_device_reduce_scatter};
    gwi_parts_plan plan = {"reduce_scatter", {true, false}, {counts, NULL}, reduction, {0},
                           &small,           &large,        &on_device};
    GWI_TRY(choose_arithmetic(group, input, reduction, &plan.arithmetic));
    return gwi_parts_submit(group, &plan, input, output, stream, request);
}
