#include "tests/offload/support.h"

#include <time.h>

gw_tensor *host_constant(gw_dtype dtype, int64_t height, int64_t width, double value) {
    gw_tensor *tensor = tensor_zeros(dtype, width ? 2 : 1, (int64_t[]){height, width});
    const gw_tensor_info info = tensor_info(tensor);
    for (int64_t i = 0; i < info.elements && i < PATTERN_PERIOD; i++)
        element_set(dtype, info.data, i, value);
    pattern_repeat(dtype, info.elements, info.data);
    return tensor;
}

gw_tensor *gpu_constant(gw_dtype dtype, int64_t height, int64_t width, double value) {
    return gpu_take(host_constant(dtype, height, width, value), 0);
}

void gpu_fill(gw_tensor *tensor, double value) {
    const gw_tensor_info info = tensor_info(tensor);
    gw_tensor *values =
        host_constant(info.dtype, info.shape[0], info.dimensions > 1 ? info.shape[1] : 0, value);
    OK(gw_tensor_copy(values, tensor, GW_STREAM_NONE));
    RELEASE(values);
}

bool gpu_holds_only(gw_tensor *tensor, double value) {
    gw_tensor *copy = host_copy_of(tensor);
    const gw_tensor_info info = tensor_info(copy);
    int64_t equal = 0;
    while (equal < info.elements && element_get(info.dtype, info.data, equal) == value)
        equal++;
    RELEASE(copy);
    return equal == info.elements;
}

test_model gpu_model(gw_group *group, double value, int count, const parameter_plan *plans) {
    test_model model = {.count = count};
    OK(gw_parameters_create(group, &model.parameters));
    for (int i = 0; i < count; i++) {
        model.weights[i] = gpu_constant(plans[i].dtype, plans[i].height, plans[i].width, value);
        OK(gw_parameters_add(model.parameters, plans[i].name, model.weights[i], plans[i].layout,
                             NULL));
    }
    OK(gw_parameters_commit(model.parameters));
    return model;
}

void model_add_reducer(test_model *model, int64_t bucket_bytes) {
    gw_reducer_options options = reducer_defaults();
    options.bucket_bytes = bucket_bytes;
    OK(gw_reducer_create(model->parameters, &options, &model->reducer));
}

gw_optimizer_options offloaded_options(void) {
    gw_optimizer_options options = optimizer_defaults();
    options.offload = 1;
    return options;
}

static void wait_at(void *user) {
    test_gate *gate = user;
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    const int64_t nanoseconds = until.tv_nsec + (int64_t)(gate->seconds * 1e9);
    until = (struct timespec){until.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
    (void)sem_timedwait(&gate->opened, &until);
}

void gate_close(test_gate *gate, gwi_stream stream, double seconds) {
    *gate = (test_gate){.seconds = seconds, .stream = stream};
    EXPECT(sem_init(&gate->opened, 0, 0) == 0);
    EXPECT(gpu_controls()->enqueue(stream.device, stream.handle, wait_at, gate));
}

void gate_open(test_gate *gate) {
    EXPECT(sem_post(&gate->opened) == 0);
    gpu_finish(gate->stream);
}

void gpu_queue_copy(gwi_stream stream, gw_tensor *target, const gw_tensor *source) {
    const gw_tensor_info info = tensor_info(source);
    OK(gpu_ops()->copy(stream, tensor_data(target), info.data,
                       (size_t)info.elements * dtype_bytes(info.dtype)));
}
