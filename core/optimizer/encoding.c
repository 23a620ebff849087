/* Copies of a member's state, and its conversion between 8 and 32 bits. The host does that. */
#include "core/optimizer/device/state.h"
#include "core/optimizer/slices.h"

static const char purpose[] = "a copy of optimizer state";

/* Between the host and memory that may be a device's. */
static gw_status copy(const gwi_device *device, void *memory, void *host, size_t bytes,
                      bool to_host) {
    if (!device || !bytes) {
        gwi_copy(to_host ? host : memory, to_host ? memory : host, bytes);
        return GW_OK;
    }
    return to_host ? gwi_device_download(device, gwi_default_stream(device), host, memory, bytes)
                   : gwi_device_upload(device, gwi_default_stream(device), memory, host, bytes);
}

/* Memory that the host can work on: itself, or else a copy. */
typedef struct {
    gwi_block copy;
    void *data;
} on_host;

static void on_host_free(on_host *self) {
    gwi_block_free(&self->copy);
}

static gw_status bring(const gwi_device *device, void *memory, size_t bytes, on_host *self) {
    self->data = memory;
    if (!device)
        return GW_OK;
    GWI_TRY(gwi_block_allocate(&self->copy, bytes + 1, purpose));
    self->data = self->copy.data;
    return copy(device, memory, self->data, bytes, true);
}

typedef struct {
    const gwi_kernels *kernels;
    gwi_update_job job;
    size_t rows, task_rows;
} conversion;

static void convert_rows(void *user, size_t task) {
    const conversion *self = user;
    const size_t begin = task * self->task_rows;
    self->kernels->update(&self->job, begin, GWI_MIN(begin + self->task_rows, self->rows));
}

/*
 * GWI_PACK or GWI_UNPACK, between `packed` and those of `wide` that have data. Those are as
 * gwi_optimizer_slices_as() lists them. With `afresh`, nothing that was packed before is kept.
 */
static gw_status convert(gw_optimizer *optimizer, int32_t index, gw_rule direction,
                         const gwi_state_slice *packed, const gwi_state_slice *wide, bool afresh) {
    enum { TASK_ELEMENTS = 1 << 18 };
    const gwi_trained *trained = &optimizer->trained[index];
    const gwi_parameter *parameter = &optimizer->list->items[index];
    const gw_context *context = optimizer->list->group->context;
    const gw_tensor *weights = parameter->tensor;
    const size_t width = GWI_MAX(trained->row_width, 1), elements = gwi_length(trained->slice);
    conversion self = {context->kernels,
                       {.formula = {direction, 0},
                        .dtype = weights->dtype,
                        .width = width,
                        .planes = gwi_state_planes(&optimizer->groups[trained->group], weights)},
                       elements / width,
                       gwi_divide_up(TASK_ELEMENTS, width)};
    gwi_update_job *job = &self.job;
    if (!elements)
        return GW_OK;
    GWI_SCOPED(on_host_free) on_host codes = {0}, shard = {0};
    for (int i = 0; i < job->planes; i++)
        *(wide[i].is_master ? &job->master : &job->state[i]) = wide[i].data;
    if (job->master && direction == GWI_UNPACK) {
        gwi_parameter_locate_shard(parameter, trained->slice.begin, job);
        GWI_TRY(bring(weights->device, job->weights, elements * sizeof(uint16_t), &shard));
        job->weights = shard.data;
    }
    GWI_TRY(bring(packed->device, packed->data, gwi_slice_bytes(packed), &codes));
    job->packed = codes.data;
    if (afresh)
        memset(codes.data, 0, gwi_slice_bytes(packed));
    gwi_thread_pool_run(context->pool, gwi_divide_up(self.rows, self.task_rows), convert_rows,
                        &self);
    return direction == GWI_PACK && packed->device
               ? copy(packed->device, packed->data, codes.data, gwi_slice_bytes(packed), false)
               : GW_OK;
}

/* Between one 32-bit array of a member's state, and the host's `values`. */
static gw_status transfer(gw_optimizer *optimizer, int32_t index, int number, void *values,
                          bool to_host) {
    gwi_trained *trained = &optimizer->trained[index];
    gwi_state_slice wide[GWI_MOST_SLICES], packed[GWI_MOST_SLICES];
    gwi_optimizer_slices_as(optimizer, index, false, wide);
    GWI_TRY(gwi_device_state_await(optimizer));
    trained->touched |= !to_host;
    if (!trained->is_packed) {
        GWI_SCOPED_RELEASE gw_tensor *refreshed = NULL;
        if (to_host && wide[number].is_master)
            GWI_TRY(gwi_optimizer_state(optimizer, index, wide[number].name, &refreshed));
        return copy(trained->device, wide[number].data, values, gwi_slice_bytes(&wide[number]),
                    to_host);
    }
    gwi_optimizer_slices_as(optimizer, index, true, packed);
    wide[number].data = values;
    return convert(optimizer, index, to_host ? GWI_UNPACK : GWI_PACK, packed, wide, false);
}

static gw_status find(const gw_optimizer *optimizer, int32_t index, const char *name,
                      gw_tensor *form, int *number) {
    GWI_TRY(gwi_optimizer_require_member(optimizer, index));
    gwi_state_slice slice;
    GWI_TRY(gwi_optimizer_find_slice(optimizer, index, false, name, &slice, number));
    *form = gwi_slice_form(optimizer, index, &slice);
    return GW_OK;
}

gw_status gwi_optimizer_get_state(gw_optimizer *optimizer, int32_t index, const char *name,
                                  gw_tensor **values) {
    gw_tensor form;
    int number;
    GWI_TRY(find(optimizer, index, name, &form, &number));
    GWI_SCOPED_RELEASE gwi_storage *storage = NULL;
    GWI_TRY(gwi_storage_create(NULL, gwi_tensor_bytes(&form), purpose, &storage));
    GWI_TRY(transfer(optimizer, index, number, storage->data, true));
    return gwi_tensor_view_like(&form, form.dtype, storage->data, storage, values);
}

gw_status gwi_optimizer_set_state(gw_optimizer *optimizer, int32_t index, const char *name,
                                  const gw_tensor *values) {
    gw_tensor form;
    int number;
    GWI_TRY(find(optimizer, index, name, &form, &number));
    GWI_TRY(gwi_tensor_require_on(values, NULL, "values"));
    if (values->layout != GW_DENSE || values->dtype != form.dtype ||
        !gwi_tensor_same_shape(values, &form) || !gwi_tensor_same_strides(values, &form))
        return GWI_FAIL(GW_ERROR_ARGUMENT, "values is %s, but \"%s\" of parameter \"%s\" is %s",
                        gwi_tensor_text(values).data, name, optimizer->list->items[index].name,
                        gwi_tensor_text(&form).data);
    return transfer(optimizer, index, number, values->data, false);
}

gw_status gwi_other_encoding_create(gw_optimizer *optimizer, int32_t index) {
    gwi_trained *trained = &optimizer->trained[index];
    gwi_state_slice slices[GWI_MOST_SLICES];
    const int count = gwi_optimizer_slices_as(optimizer, index, !trained->is_packed, slices);
    return gwi_block_allocate(&trained->other_encoding, (size_t)count * gwi_slice_bytes(slices) + 1,
                              purpose);
}

static gw_status unpack_one(gw_optimizer *optimizer, int32_t index, const gwi_state_slice *packed,
                            int number) {
    gwi_state_slice wide[GWI_MOST_SLICES];
    const int count = gwi_optimizer_slices_as(optimizer, index, false, wide);
    const gwi_state_slice target = wide[number];
    GWI_SCOPED(on_host_free) on_host values = {0};
    GWI_TRY(bring(target.device, target.data, gwi_slice_bytes(&target), &values));
    for (int i = 0; i < count; i++)
        wide[i].data = i == number ? values.data : NULL;
    GWI_TRY(convert(optimizer, index, GWI_UNPACK, packed, wide, false));
    return target.device
               ? copy(target.device, target.data, values.data, gwi_slice_bytes(&target), false)
               : GW_OK;
}

gw_status gwi_other_encoding_adopt(gw_optimizer *optimizer, int32_t index) {
    gwi_trained *trained = &optimizer->trained[index];
    gwi_state_slice other[GWI_MOST_SLICES], own[GWI_MOST_SLICES];
    gwi_optimizer_slices(optimizer, index, other);
    GWI_SCOPED(gwi_block_free) gwi_block memory = trained->other_encoding;
    trained->other_encoding = (gwi_block){0};
    const int count = gwi_optimizer_slices(optimizer, index, own);
    if (!trained->touched) /* both are zeros */
        return GW_OK;
    if (trained->is_packed)
        return convert(optimizer, index, GWI_PACK, own, other, true);
    for (int number = 0; number < count; number++)
        GWI_TRY(unpack_one(optimizer, index, other, number));
    return GW_OK;
}
