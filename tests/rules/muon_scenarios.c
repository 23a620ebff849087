/* Scenarios in which Muon follows the forecast, and leaves all ranks with the same bits. */
#include "tests/rules/forecast.h"
#include "tests/rules/scenarios.h"

#include <math.h>
#include <string.h>

/* Half a unit in the last place, at most. */
static double rounding(gw_dtype dtype) {
    return dtype == GW_BFLOAT16  ? 0x1p-8
           : dtype == GW_FLOAT16 ? 0x1p-11
           : dtype == GW_FLOAT32 ? 0x1p-24
                                 : 0x1p-53;
}

static double arithmetic(gw_dtype dtype) {
    return rounding(dtype == GW_FLOAT64 ? dtype : GW_FLOAT32);
}

static void expect_same_on_all_ranks(pupil *self, gw_tensor *weights) {
    const gw_tensor_info info = tensor_info(weights);
    gw_tensor *first = tensor_zeros(info.dtype, INTS(info.elements));
    memcpy(tensor_data(first), info.data, (size_t)info.elements * dtype_bytes(info.dtype));
    OK(gw_broadcast(self->setting.group, first, 0, GW_STREAM_NONE, NULL));
    EXPECT_BITS(info.dtype, info.data, tensor_data(first), info.elements);
    RELEASE(first);
}

static void expect_momentum(pupil *self, int index, const model_element *wanted) {
    const form *own = &self->course.forms[index];
    gw_tensor *momentum = pupil_state(self, index, own->group ? "exp_avg" : "momentum_buffer");
    int64_t begin, end;
    OK(gw_optimizer_slice(self->optimizer, index, &begin, &end));
    double largest = 0;
    for (int64_t at = 0; at < form_elements(own); at++)
        largest = fmax(largest, fabs(wanted[at].first));
    for (int64_t at = 0; at < form_elements(own); at++) {
        const int64_t offset = form_offset(own, at);
        if (offset >= begin && offset < end)
            EXPECT_NEAR(tensor_get(momentum, offset - begin), wanted[at].first,
                        32 * arithmetic(own->dtype) * largest);
    }
    RELEASE(momentum);
}

/* Five rounds magnify an error by up to 3.4445^5, or 485, and a round makes a few. */
static void expect_forecast(pupil *self, int steps) {
    forecast wanted = forecast_create(&self->course, steps, self->rank, self->ranks);
    for (int i = 0; i < self->course.count; i++) {
        const form *own = &self->course.forms[i];
        gw_tensor *weights = pupil_weights(self, i);
        const void *data = tensor_data(weights);
        const double products = self->setting.has_tf32 && own->dtype != GW_FLOAT64
                                    ? 0x1p-5
                                    : 2048 * arithmetic(own->dtype),
                     slack = (rounding(own->dtype) + products) * wanted.travels[i] +
                             steps * arithmetic(own->dtype);
        for (int64_t at = 0; at < form_elements(own); at++) {
            const double got = element_get(own->dtype, data, form_offset(own, at)),
                         weight = wanted.elements[i][at].weight;
            EXPECT_THAT(fabs(got - weight) <= slack + rounding(own->dtype) * fabs(weight),
                        "element %ld of tensor %d is %.17g, not %.17g", (long)at, i, got, weight);
        }
        expect_momentum(self, i, wanted.elements[i]);
        if (!own->is_local && form_elements(own))
            expect_same_on_all_ranks(self, weights);
        RELEASE(weights);
    }
    forecast_free(&wanted);
}

void muon_follows(setting where, course plan, int steps) {
    pupil self = pupil_create(where, plan);
    pupil_train(&self, 1, steps);
    expect_forecast(&self, steps);
    pupil_free(&self);
}

void muon_takes_every_shape(setting where) {
    course plan = {
        TENSORS({GW_FLOAT32, SHAPE(41, 13)}, {GW_FLOAT32, SHAPE(13, 41)},
                {GW_FLOAT32, SHAPE(17, 17)}, {GW_FLOAT32, SHAPE(1, 29)}, {GW_FLOAT32, SHAPE(29, 1)},
                {GW_FLOAT32, SHAPE(1, 1)}, {GW_FLOAT32, SHAPE(41, 13), .strides = {1, 41}},
                {GW_FLOAT64, SHAPE(13, 41), .strides = {1, 13}}, {GW_FLOAT64, SHAPE(5, 19, 7)},
                {GW_FLOAT32, SHAPE(3, 11, 20), .strides = {220, 1, 11}},
                {GW_FLOAT32, SHAPE(30, 4, 3, 2)},
                {GW_FLOAT32, SHAPE(10, 4, 3, 2), .strides = {24, 1, 8, 4}},
                {GW_BFLOAT16, SHAPE(23, 31)}, {GW_FLOAT16, SHAPE(31, 23)},
                {GW_FLOAT32, SHAPE(0, 5)}, {GW_FLOAT32, SHAPE(2, 5, 0)}),
        .rules = {rule_of(GW_MUON, 0.5)}};
    expect_note("the defaults");
    muon_follows(where, plan, 2);

    expect_note("every option");
    gw_rule_options *rule = &plan.rules[0];
    rule->nesterov = 0;
    rule->maximize = rule->match_rms_adamw = 1;
    rule->momentum = 0.6;
    rule->weight_decay = 0.3;
    rule->ns_steps = 4;
    rule->ns_a = 1.875;
    rule->ns_b = -1.25;
    rule->ns_c = 0.375;
    rule->epsilon = 3; /* above the norms of the small ones */
    muon_follows(where, plan, 2);

    plan = (course){TENSORS({GW_FLOAT32, SHAPE(3, 2, 9, 5)}, {GW_FLOAT32, SHAPE(4, 9, 5)},
                            {GW_FLOAT32, SHAPE(9, 5)}),
                    .rules = {rule_of(GW_MUON, 0.5)}};
    for (int dimensions = 2; dimensions <= 3; dimensions++) {
        expect_note("matrices of %d dimensions", dimensions);
        plan.rules[0].matrix_dimensions = dimensions;
        plan.rules[0].ns_steps = dimensions == 2 ? 5 : 0;
        muon_follows(where, plan, 2);
    }
}

/* The large ones are split between ranks, and so are single matrices of the stack. */
static course model_course(void) {
    return (course){TENSORS({GW_FLOAT32, SHAPE(19, 301)}, {GW_FLOAT32, SHAPE(7, 11, 97)},
                            {GW_BFLOAT16, SHAPE(17, 290), .strides = {1, 17}},
                            {GW_FLOAT16, SHAPE(40, 9)}, {GW_FLOAT64, SHAPE(10, 450)},
                            {GW_FLOAT32, SHAPE(12, 400), .rests = true}, {GW_FLOAT32, SHAPE(0, 3)},
                            {GW_FLOAT32, SHAPE(3, 2)}, {GW_FLOAT32, SHAPE(5000), .group = 1},
                            {GW_FLOAT32, SHAPE(6, 14), .is_local = true}),
                    .rules = {rule_of(GW_MUON, 0.5), rule_of(GW_ADAMW, 0.01)}, .max_norm = 20,
                    .loss_scale = 4, .spoiled_step = 3};
}

void muon_trains_a_model(setting where) {
    muon_follows(where, model_course(), 4);
}

void muon_relay(test_rank *self, int count, const leg *legs) {
    const test_path folder = folder_create(self);
    course plan = model_course();
    plan.count--; /* the local one belongs to its rank */
    for (int i = 0; i < count; i++) {
        expect_note("leg %d", i);
        setting where = legs[i].setting;
        where.group = first_ranks(self, legs[i].ranks);
        if (!where.group)
            continue;
        pupil resumed = pupil_create(where, plan);
        if (i)
            OK(pupil_transfer(&resumed, &folder, false));
        pupil_train(&resumed, i + 1, i + 1);
        expect_forecast(&resumed, i + 1);
        OK(pupil_transfer(&resumed, &folder, true));
        pupil_free(&resumed);
        RELEASE(where.group);
    }
    folder_remove(self, &folder);
}
