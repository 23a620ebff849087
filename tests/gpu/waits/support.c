#include "tests/gpu/waits/support.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

bool double_open(test_rank *self, test_way *way) {
    return gpu_is_simulated("count calls and hold streams") && way_open(self, true, way);
}

gw_tensor *way_constant(const test_way *way, int64_t length, double value) {
    return gpu_take(host_constant(GW_FLOAT32, length, 0, value), way->card);
}

test_model way_model(const test_way *way, const gw_reducer_options *options, bool is_mixed,
                     int count, const int64_t *lengths) {
    test_model model = {.count = count};
    OK(gw_parameters_create(way->group, &model.parameters));
    for (int i = 0; i < count; i++) {
        char name[32];
        (void)snprintf(name, sizeof name, "layer %d", i);
        model.weights[i] = is_mixed && i % 2 ? host_constant(GW_FLOAT32, lengths[i], 0, 0)
                                             : way_constant(way, lengths[i], 0);
        OK(gw_parameters_add(model.parameters, name, model.weights[i], GW_DENSE, NULL));
    }
    OK(gw_parameters_commit(model.parameters));
    OK(gw_reducer_create(model.parameters, options, &model.reducer));
    return model;
}

void finish_in_stream(const test_way *way, test_model *model) {
    gw_request *request;
    OK(gw_reducer_finish(model->reducer, way->stream.handle, &request));
    OK(gw_request_wait_stream(request, way->stream.handle));
    RELEASE(request);
}

static atomic_int threads;

int threads_started(void) {
    return threads;
}

/* It takes the place of libc's for the library and the doubles too. */
__attribute__((visibility("default"))) int pthread_create(pthread_t *thread,
                                                          const pthread_attr_t *attr,
                                                          void *(*start_routine)(void *),
                                                          void *arg) {
    __typeof__(pthread_create) *real = (__typeof__(real))dlsym(RTLD_NEXT, "pthread_create");
    threads++;
    return real(thread, attr, start_routine, arg);
}
