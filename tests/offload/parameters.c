/* Parameter lists on a GPU. */
#include "tests/offload/support.h"

RANK_TEST(ranks_must_agree_on_what_is_on_a_gpu, .ranks = {2}, .shm_only = true) {
    gw_parameters *list;
    gw_tensor *weights = (self->rank ? gpu_constant : host_constant)(GW_FLOAT32, 3, 0, 1);
    OK(gw_parameters_create(self->world, &list));
    OK(gw_parameters_add(list, "bias", weights, GW_DENSE, NULL));
    FAILS(gw_parameters_commit(list), GW_ERROR_MISMATCH, "\"bias\"", "on a GPU");
    RELEASE(list, weights);
}

RANK_TEST(memory_in_the_wrong_place_is_refused_by_name, .ranks = {1}, .shm_only = true) {
    test_model model = gpu_model(self->world, 1, PARAMETERS({"bias", GW_FLOAT32, GW_DENSE, 3, 0}));
    gw_tensor *on_host = host_constant(GW_FLOAT32, 3, 0, 1);
    void *address = tensor_data(on_host);
    FAILS(gw_parameters_set_gradients(model.parameters, 1, NULL, &on_host), GW_ERROR_ARGUMENT,
          "\"bias\"", "the host", "GPU 0");
    FAILS(gw_parameters_bind(model.parameters, 1, NULL, &address, NULL), GW_ERROR_ARGUMENT,
          "\"bias\"", "weights", "GPU 0");
    FAILS(gw_parameters_bind(model.parameters, 1, NULL, NULL, &address), GW_ERROR_ARGUMENT,
          "\"bias\"", "gradient", "GPU 0");
    model_add_reducer(&model, 1);
    FAILS(model_submit(&model, 0, on_host), GW_ERROR_ARGUMENT, "\"bias\"", "the host", "GPU 0");
    if (gpu_has_cards(2)) {
        gw_tensor *elsewhere = gpu_copy_of(on_host, 1);
        FAILS(model_submit(&model, 0, elsewhere), GW_ERROR_ARGUMENT, "\"bias\"", "GPU 1");
        FAILS(gw_parameters_add(model.parameters, "far", elsewhere, GW_DENSE, NULL),
              GW_ERROR_UNSUPPORTED, "\"far\"", "GPU 1", "GPU 0");
        RELEASE(elsewhere);
    }
    RELEASE(on_host);
    model_free(&model);
}

static gw_tensor *pattern_of(int parameter, int rank) {
    static const int64_t lengths[] = {7, 300001, 0, 5, 33};
    const gw_dtype dtype = parameter % 2 ? GW_FLOAT32 : GW_BFLOAT16;
    gw_tensor *tensor = tensor_zeros(dtype, 1, &lengths[parameter]);
    pattern_fill(dtype, (uint64_t)parameter, rank, 0, lengths[parameter], tensor_data(tensor));
    return tensor;
}

RANK_TEST(weights_are_broadcast_behind_the_stream_wherever_they_lie, .ranks = {1, 3}) {
    enum { ON_HOST = 3 };
    test_model model = {.count = 5};
    const int root = self->ranks - 1;
    const gwi_stream stream = gpu_stream(0);
    OK(gw_parameters_create(self->world, &model.parameters));
    for (int i = 0; i < model.count; i++) {
        model.weights[i] = i == ON_HOST ? pattern_of(i, self->rank)
                                        : gpu_take(pattern_of(i, i ? self->rank : 9), 0);
        OK(gw_parameters_add(model.parameters, (char[]){(char)('a' + i), 0}, model.weights[i],
                             GW_DENSE, NULL));
    }
    OK(gw_parameters_commit(model.parameters));
    gw_tensor *late = pattern_of(0, self->rank);
    gw_request *request;
    gpu_write_late(stream, model.weights[0], late);
    OK(gw_parameters_broadcast(model.parameters, root, stream.handle, &request));
    OK(gw_request_wait(request, GW_UNTIL_DONE));
    for (int i = 0; i < model.count; i++) {
        gw_tensor *got = host_copy_of(model.weights[i]), *wanted = pattern_of(i, root);
        const gw_tensor_info info = tensor_info(wanted);
        EXPECT_BITS(info.dtype, tensor_data(got), info.data, info.elements);
        RELEASE(got, wanted);
    }
    RELEASE(late, request);
    model_free(&model);
}
