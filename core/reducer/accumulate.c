#include "core/reducer/accumulate.h"

#include "kernels/device_step.h"

enum { TASK_ELEMENTS = 256 << 10 };

typedef struct {
    const gwi_kernels *kernels;
    gwi_update_job update;
    size_t elements;
} host_pass;

static void run_task(void *user, size_t task) {
    const host_pass *self = user;
    const size_t begin = task * TASK_ELEMENTS;
    self->kernels->update(&self->update, begin, GWI_MIN(begin + TASK_ELEMENTS, self->elements));
}

/* A step of plain SGD at a rate of -1 is this sum, in one pass. */
static void on_host(const gw_context *context, const gwi_accumulation *job) {
    host_pass pass = {context->kernels,
                      {.formula = {GW_SGD, 0},
                       .dtype = job->dtype,
                       .gradient_dtype = job->dtype,
                       .gradient_factor = 1,
                       .coefficients = {.shrink = 1, .step_size = -1},
                       .gradient = job->term,
                       .weights = job->sum,
                       .master = job->master,
                       .width = 1},
                      job->elements};
    gwi_thread_pool_run(context->pool, gwi_divide_up(job->elements, TASK_ELEMENTS), run_task,
                        &pass);
}

gw_status gwi_accumulate(const gw_context *context, const gwi_device *device, gwi_stream stream,
                         const gwi_accumulation *job) {
    if (!device) {
        on_host(context, job);
        return GW_OK;
    }
    const gwi_device_ops *ops = device->ops;
    const gwi_transfer_span add = {job->term, job->master, job->elements},
                            round = {job->master, job->sum, job->elements};
    if (!job->elements)
        return GW_OK;
    GWI_TRY(ops->step->refresh(stream, job->dtype, job->sum, job->master, job->elements));
    GWI_TRY(ops->convert(stream, &(gwi_convert_job){job->dtype, GW_FLOAT32, 1, true, 1, &add}));
    return ops->convert(stream, &(gwi_convert_job){GW_FLOAT32, job->dtype, 1, false, 1, &round});
}

static gw_status require_like(const gw_tensor *sum, const gw_tensor *other, gw_dtype dtype,
                              const char *name) {
    GWI_TRY(gwi_tensor_require_on(other, sum->device, name));
    if (other->layout == GW_DENSE && other->dtype == dtype && gwi_tensor_same_shape(other, sum) &&
        gwi_tensor_same_strides(other, sum))
        return GW_OK;
    return GWI_FAIL(GW_ERROR_ARGUMENT, "%s is %s, but must be %s and laid out as sum, %s", name,
                    gwi_tensor_text(other).data, gwi_dtype_name(dtype), gwi_tensor_text(sum).data);
}

gw_status gwi_tensor_accumulate(const gw_context *context, const gw_tensor *term, gw_tensor *sum,
                                gw_tensor *master, gw_stream stream) {
    if (sum->layout != GW_DENSE || !gwi_tensor_is_compact(sum) ||
        gwi_dtype_widened(sum->dtype) == sum->dtype)
        return GWI_FAIL(GW_ERROR_ARGUMENT,
                        "sum is %s, but must be dense float16 or bfloat16, with no gaps",
                        gwi_tensor_text(sum).data);
    GWI_TRY(require_like(sum, term, sum->dtype, "term"));
    GWI_TRY(require_like(sum, master, GW_FLOAT32, "master"));
    GWI_TRY(gwi_tensor_require_writable(sum, "sum"));
    GWI_TRY(gwi_tensor_require_writable(master, "master"));
    const gwi_accumulation job = {sum->dtype, sum->elements, term->data, sum->data, master->data};
    const gwi_device *device = sum->device;
    const gwi_stream on_device = gwi_device_stream(device, stream);
    GWI_TRY(gwi_accumulate(context, device, on_device, &job));
    /* With no stream the caller could order nothing behind the sum. */
    return stream == GW_STREAM_NONE
               ? gwi_device_drain(device, on_device, gwi_within(context->timeout))
               : GW_OK;
}
