/* How closely 8-bit state follows the formulas, and what it makes of weights that a user writes. */
#include "tests/rules/forecast.h"
#include "tests/rules/scenarios.h"

#include <math.h>

#define ALONE .ranks = {1}, .shm_only = true

/* For the caller to release. */
static gw_tensor *exact_weights(pupil *self, int index) {
    gw_tensor *master = pupil_state(self, index, "master");
    return master ? master : pupil_weights(self, index);
}

/* Of the moves, as fractions of the forecast's root mean square. */
typedef struct {
    double typical, worst;
    double stretch, drift; /* the parts along the forecast, and along a constant */
} errors;

/* Over every `stride`th element from `first`. */
static errors errors_of(pupil *self, const forecast *wanted, int index, int first, int stride) {
    gw_tensor *weights = exact_weights(self, index);
    double count = 0, all = 0, size = 0;
    errors sums = {0};
    for (int64_t at = first; at < form_elements(&self->course.forms[index]); at += stride) {
        const double weight = wanted->elements[index][at].weight,
                     move = weight - course_weight(&self->course, index, at),
                     error = tensor_get(weights, at) - weight;
        all++;
        if (isnan(weight)) /* see Lion's formula */
            continue;
        count++;
        size += move * move;
        sums = (errors){sums.typical + error * error, fmax(sums.worst, fabs(error)),
                        sums.stretch + error * move, sums.drift + error};
    }
    RELEASE(weights);
    EXPECT(count > 0.9 * all);
    const double root = sqrt(size / count);
    return (errors){sqrt(sums.typical / size), sums.worst / root, sums.stretch / size,
                    sums.drift / count / root};
}

/* Rounding adds a few per cent of noise to a move, and over 4096 moves 1/64 of that is left. */
RANK_TEST(every_rule_follows_its_formula_without_bias, ALONE) {
    enum { STEPS = 40 };
    for (int number = 0; number < PACKED_RULES; number++) {
        const course plan = {TENSORS({GW_FLOAT32, SHAPE(4096)}, {GW_BFLOAT16, SHAPE(4100)},
                                     {GW_FLOAT16, SHAPE(217, 19), .layout = GW_SPARSE}),
                             .rules = {packed_rule_number(number)}, .max_norm = 30, .loss_scale = 8,
                             .spoiled_step = 7};
        pupil model = pupil_create((setting){.group = self->world}, plan);
        pupil_train(&model, 1, STEPS);
        forecast wanted = forecast_create(&plan, STEPS, 0, 1);
        for (int i = 0; i < plan.count; i++) {
            expect_note("rule number %d, tensor %d", number, i);
            const errors found = errors_of(&model, &wanted, i, 0, 1);
            EXPECT_NEAR(found.typical, 0, 0.06);
            EXPECT_NEAR(found.worst, 0, 0.6);
            EXPECT_NEAR(found.stretch, 0, 0.004);
            EXPECT_NEAR(found.drift, 0, 0.004);
        }
        forecast_free(&wanted);
        pupil_free(&model);
    }
}

/* In turn: busy, a millionth of that, touched once in 50 steps, and never. */
static double uneven_slope(uint64_t seed, int step, int64_t at) {
    const double slope = 1 + (double)(mix(seed + (uint64_t)step, (uint64_t)at) % 16) / 16;
    return slope * (double[]){1, 0x1p-20, step % 50 == 1, 0}[at % 4];
}

RANK_TEST(a_quiet_element_keeps_its_step_size_beside_a_busy_one, ALONE) {
    enum { STEPS = 200 };
    const course plan = {TENSORS({GW_FLOAT32, SHAPE(8192)}), .rules = {packed_rule(GW_ADAM, 0.001)},
                         .gradients = uneven_slope};
    pupil model = pupil_create((setting){.group = self->world}, plan);
    pupil_train(&model, 1, STEPS);
    forecast wanted = forecast_create(&plan, STEPS, 0, 1);
    for (int kind = 0; kind < 3; kind++) {
        expect_note("kind %d", kind);
        const errors found = errors_of(&model, &wanted, 0, kind, 4);
        EXPECT_NEAR(found.stretch, 0, 0.05);
        EXPECT_NEAR(found.typical, 0, 0.25);
        EXPECT_NEAR(found.worst, 0, 1);
    }
    for (int64_t at = 3; at < 8192; at += 4)
        EXPECT_EQUAL(tensor_get(model.plain[0], at), course_weight(&plan, 0, at));
    forecast_free(&wanted);
    pupil_free(&model);
}

static double one(uint64_t seed, int step, int64_t at) {
    (void)seed, (void)step, (void)at;
    return 1;
}

/* Each step moves a weight of 1 by the rate, which is far below either type's spacing. */
static void descend(test_rank *self, gw_rule rule, double rate, bool masks) {
    enum { STEPS = 100, LENGTH = 4096 };
    const course plan = {TENSORS({GW_BFLOAT16, SHAPE(LENGTH)}, {GW_FLOAT16, SHAPE(LENGTH)}),
                         .rules = {packed_rule(rule, rate)}, .weights = one, .gradients = one};
    pupil model = pupil_create((setting){.group = self->world}, plan);
    for (int step = 1; step <= STEPS; step++) {
        if (masks)
            pupil_mask(&model);
        pupil_train(&model, step, step);
    }
    for (int i = 0; i < plan.count; i++) {
        expect_note("rule %d at %g, tensor %d", rule, rate, i);
        gw_tensor *master = pupil_state(&model, i, "master");
        double sum = 0, count = 0;
        for (int64_t at = 0; at < LENGTH; at++) {
            const double value = tensor_get(master, at);
            EXPECT_NEAR(tensor_get(model.plain[i], at), value, fabs(value) * 0x1p-8);
            if (masks && at % 8 == 0) {
                EXPECT_NEAR(value, -rate, 0.01 * rate);
                continue;
            }
            /* Six deviations of a walk in steps of bf16's residual. */
            EXPECT_NEAR(value, 1 - STEPS * rate, 6 * sqrt(STEPS) * 0x1p-17);
            sum += 1 - value;
            count++;
        }
        /* The first write that is noticed costs one step. */
        EXPECT_NEAR(sum / count / rate, STEPS - masks, rate < 1e-5 ? 2 : 0.2);
        RELEASE(master);
    }
    pupil_free(&model);
}

RANK_TEST(small_updates_of_16_bit_weights_add_up, ALONE) {
    descend(self, GW_ADAM, 1e-4, false);
    descend(self, GW_SGD, 1e-4, false);
    descend(self, GW_LION, 2e-6, false); /* below even the residual's spacing */
}

RANK_TEST(a_mask_in_every_step_does_not_cost_the_others_their_updates, ALONE) {
    descend(self, GW_SGD, 1e-4, true);
}

RANK_TEST(a_weight_that_is_written_once_gets_a_fresh_master, ALONE) {
    const course plan = {
        TENSORS({GW_BFLOAT16, SHAPE(4999)}, {GW_FLOAT16, SHAPE(217, 19), .layout = GW_SPARSE}),
        .rules = {packed_rule(GW_ADAMW, 0.003)}};
    pupil both[2];
    for (int told = 0; told < 2; told++) {
        both[told] = pupil_create((setting){.group = self->world}, plan);
        pupil_train(&both[told], 1, 6);
        for (int i = 0; i < plan.count; i++) {
            form wide = plan.forms[i];
            wide.dtype = GW_FLOAT32;
            gw_tensor *weights = form_tensor(&plan.forms[i]), *master = form_tensor(&wide);
            for (int64_t at = 0; at < form_elements(&wide); at++) {
                const double value = at % 5 ? small_weight(77, 0, at) : 0;
                element_set(plan.forms[i].dtype, tensor_data(weights), at, value);
                element_set(GW_FLOAT32, tensor_data(master), at, value);
            }
            pupil_write(&both[told], i, weights);
            if (told)
                OK(gw_optimizer_set_state(both[told].optimizer, i, "master", master));
            RELEASE(master);
        }
        pupil_train(&both[told], 7, 8);
    }
    pupil_expect_same(&both[0], &both[1]);
    pupil_free(&both[0]);
    pupil_free(&both[1]);
}
