/* The parameter list. */
#include "tests/support/model.h"
#include "tests/support/suite.h"

#include <string.h>

static void what_cannot_be_handled_is_refused_by_name(test_rank *self) {
    test_model model = model_declare(self->world, PARAMETERS({"bias", GW_FLOAT32, GW_DENSE, 4, 0}));
    gw_parameters *list = model.parameters;
    float memory[8];
    char long_name[GW_MAX_NAME + 2] = {0};
    memset(long_name, 'x', GW_MAX_NAME + 1);
    gw_tensor *good = tensor_zeros(GW_FLOAT32, INTS(4)), *gaps, *overlaps;
    gw_tensor *integers = tensor_zeros(GW_INT32, INTS(4));
    gw_tensor *sparse = sparse_of(GW_FLOAT32, 4, NONE, NONE);
    OK(gw_tensor_wrap(memory, GW_FLOAT32, INTS(4), (int64_t[]){2}, NULL, &gaps));
    OK(gw_tensor_wrap(memory, GW_FLOAT32, INTS(2, 2), (int64_t[]){0, 1}, NULL, &overlaps));
    int32_t index = -7;
    FAILS(gw_parameters_add(list, "counts", integers, GW_DENSE, &index), GW_ERROR_UNSUPPORTED,
          "counts", "int32");
    FAILS(gw_parameters_add(list, "slice", gaps, GW_DENSE, &index), GW_ERROR_UNSUPPORTED, "slice");
    FAILS(gw_parameters_add(list, "tiled", overlaps, GW_DENSE, &index), GW_ERROR_UNSUPPORTED,
          "tiled");
    FAILS(gw_parameters_add(list, "rows", sparse, GW_SPARSE, &index), GW_ERROR_UNSUPPORTED, "rows");
    FAILS(gw_parameters_add(list, "bias", good, GW_DENSE, &index), GW_ERROR_ARGUMENT, "bias");
    FAILS(gw_parameters_add(list, "odd", good, 9, &index), GW_ERROR_ARGUMENT, "9");
    FAILS(gw_parameters_add(list, NULL, good, GW_DENSE, &index), GW_ERROR_ARGUMENT, "name");
    FAILS(gw_parameters_add(list, long_name, good, GW_DENSE, &index), GW_ERROR_ARGUMENT, "1023");
    FAILS(gw_parameters_find(list, "counts", &index), GW_ERROR_ARGUMENT, "counts");
    EXPECT_EQUAL(index, -7);

    OK(gw_parameters_add(list, long_name + 1, good, GW_DENSE, NULL));
    OK(gw_parameters_commit(list));
    OK(gw_parameters_count(list, &index));
    EXPECT_EQUAL(index, 2);
    OK(gw_parameters_find(list, long_name + 1, &index));
    EXPECT_EQUAL(index, 1);
    RELEASE(good, gaps, overlaps, integers, sparse);
    model_free(&model);
}

static void weights_are_broadcast_over_several_commits(test_rank *self) {
    test_model model =
        model_declare(self->world, PARAMETERS({"table", GW_FLOAT32, GW_SPARSE, 9001, 33},
                                              {"none", GW_FLOAT32, GW_DENSE, 0, 0},
                                              {"half", GW_BFLOAT16, GW_DENSE, 7, 0}));
    OK(gw_parameters_commit(model.parameters));
    model.weights[model.count++] = tensor_zeros(GW_FLOAT64, INTS(5));
    OK(gw_parameters_add(model.parameters, "later", model.weights[3], GW_DENSE, NULL));
    OK(gw_parameters_commit(model.parameters));

    const int root = self->ranks - 1;
    for (int i = 0; i < model.count; i++) {
        const gw_tensor_info info = tensor_info(model.weights[i]);
        pattern_fill(info.dtype, i, self->rank, 0, info.elements, info.data);
    }
    OK(gw_parameters_broadcast(model.parameters, root, GW_STREAM_NONE, NULL));
    for (int i = 0; i < model.count; i++) {
        const gw_tensor_info info = tensor_info(model.weights[i]);
        gw_tensor *wanted = tensor_zeros(info.dtype, INTS(info.elements));
        pattern_fill(info.dtype, i, root, 0, info.elements, tensor_data(wanted));
        EXPECT_BITS(info.dtype, info.data, tensor_data(wanted), info.elements);
        RELEASE(wanted);
    }
    model_free(&model);
}

static void gradients_are_set_by_handle_or_address(test_rank *self) {
    test_model model = model_declare(self->world, PARAMETERS({"a", GW_FLOAT32, GW_DENSE, 2, 0},
                                                             {"b", GW_FLOAT32, GW_DENSE, 2, 0}));
    gw_tensor *good = vector_of(GW_FLOAT32, VALUES(1, 2)), *bad = vector_of(GW_FLOAT32, VALUES(1));
    float memory[] = {3, 4};
    OK(gw_parameters_commit(model.parameters));
    FAILS(gw_parameters_set_gradients(model.parameters, 2, NULL, (gw_tensor *[]){good, bad}),
          GW_ERROR_ARGUMENT, "\"b\"");
    EXPECT(!model_gradient(&model, 0));
    OK(gw_parameters_set_gradients(model.parameters, 2, NULL, (gw_tensor *[]){good, good}));
    OK(gw_parameters_bind(model.parameters, 1, (int32_t[]){1}, NULL, (void *[]){memory}));
    gw_tensor *first = model_gradient(&model, 0), *second = model_gradient(&model, 1);
    EXPECT_DENSE(first, VALUES(1, 2));
    EXPECT_DENSE(second, VALUES(3, 4));
    OK(gw_parameters_bind(model.parameters, 1, NULL, NULL, (void *[]){NULL}));
    EXPECT(!model_gradient(&model, 0));
    RELEASE(good, bad, first, second);
    model_free(&model);
}

RANK_TEST(a_parameter_list_holds_what_was_added, .ranks = {1, 3}) {
    what_cannot_be_handled_is_refused_by_name(self);
    weights_are_broadcast_over_several_commits(self);
    gradients_are_set_by_handle_or_address(self);
}
