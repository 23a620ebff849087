#include "tests/support/model.h"

gw_reducer_options reducer_defaults(void) {
    gw_reducer_options options;
    OK(gw_reducer_options_init(&options, sizeof options));
    return options;
}

test_model model_declare(gw_group *group, int count, const parameter_plan *plans) {
    test_model model = {.count = count};
    EXPECT(count <= MOST_PARAMETERS);
    OK(gw_parameters_create(group, &model.parameters));
    for (int i = 0; i < count; i++) {
        const int64_t shape[] = {plans[i].height, plans[i].width};
        int32_t index = -1;
        model.weights[i] = tensor_zeros(plans[i].dtype, plans[i].width ? 2 : 1, shape);
        OK(gw_parameters_add(model.parameters, plans[i].name, model.weights[i], plans[i].layout,
                             &index));
        EXPECT_EQUAL(index, i);
    }
    return model;
}

test_model model_create(gw_group *group, const gw_reducer_options *options, int count,
                        const parameter_plan *plans) {
    test_model model = model_declare(group, count, plans);
    OK(gw_parameters_commit(model.parameters));
    OK(gw_reducer_create(model.parameters, options, &model.reducer));
    return model;
}

void model_free(test_model *model) {
    release_all(model->count, (void *const *)model->weights);
    RELEASE(model->parameters, model->reducer);
    *model = (test_model){0};
}

gw_status model_accumulate(test_model *model, int32_t index, gw_tensor *gradient) {
    return gw_reducer_accumulate(model->reducer, 1, &index, &gradient, GW_STREAM_NONE);
}

gw_status model_submit(test_model *model, int32_t index, gw_tensor *gradient) {
    return gw_reducer_submit(model->reducer, 1, &index, &gradient, GW_STREAM_NONE);
}

gw_status model_finish(test_model *model) {
    return gw_reducer_finish(model->reducer, GW_STREAM_NONE, NULL);
}

gw_tensor *model_gradient(test_model *model, int32_t index) {
    gw_tensor *gradient = NULL;
    OK(gw_parameters_gradient(model->parameters, index, &gradient));
    return gradient;
}
