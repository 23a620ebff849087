/* Running a trial, and comparing the runs with the prediction. */
#include "tests/optimizer/trials.h"

#include <math.h>
#include <stdlib.h>

enum { MOST_RUNS = 5 };

typedef struct {
    variant how;
    test_model model;
    gw_optimizer *optimizer;
} run;

static gw_tensor *placed(const run *r, int n, gw_tensor *tensor) {
    return r->how.place && r->how.placed[n] ? r->how.place(tensor, r->how.card) : tensor;
}

/* For the caller to release. */
static gw_tensor *on_host(const run *r, gw_tensor *tensor) {
    if (tensor_info(tensor).device != GW_DEVICE_CPU)
        return r->how.fetch(tensor);
    OK(gw_retain(tensor));
    return tensor;
}

static gw_tensor *first_weights(test_rank *self, const trial *t, int n, bool shared) {
    const parameter_plan *plan = &t->plans[n];
    gw_tensor *weights;
    if (shared)
        OK(gw_tensor_create_shared(self->context, plan->dtype, INTS(plan->height, plan->width),
                                   &weights));
    else
        weights = tensor_zeros(plan->dtype, INTS(plan->height, plan->width));
    void *data = tensor_data(weights);
    for (int64_t i = 0; i < elements_of(plan); i++)
        element_set(plan->dtype, data, i, first_weight(t, i));
    return weights;
}

/* The weights move after the optimizer is made, as a framework's may. */
static run start_run(test_rank *self, const trial *t, variant how) {
    run r = {how, {.count = TENSORS}, NULL};
    OK(gw_parameters_create(self->world, &r.model.parameters));
    for (int n = 0; n < TENSORS; n++) {
        const parameter_plan *plan = &t->plans[n];
        gw_tensor *zeros =
            placed(&r, n, tensor_zeros(plan->dtype, INTS(plan->height, plan->width)));
        OK(gw_parameters_add(r.model.parameters, plan->name, zeros, plan->layout, NULL));
        RELEASE(zeros);
    }
    OK(gw_parameters_commit(r.model.parameters));
    OK(gw_reducer_create(r.model.parameters, &t->reducer, &r.model.reducer));
    gw_optimizer_options options = t->options;
    options.shard = how.shard;
    options.offload = how.offload;
    OK(gw_optimizer_create(r.model.parameters, &options, &r.optimizer));
    for (int32_t n = 0; n < TENSORS; n++) {
        OK(gw_optimizer_add_group(r.optimizer, &t->rules[n], 1, &n, NULL));
        r.model.weights[n] = placed(&r, n, first_weights(self, t, n, how.shard && t->shared[n]));
        void *weights = tensor_data(r.model.weights[n]);
        OK(gw_parameters_bind(r.model.parameters, 1, &n, &weights, NULL));
    }
    return r;
}

static gw_tensor *make_gradient(const parameter_plan *plan, const share *s, double loss_scale) {
    gw_tensor *values = tensor_zeros(plan->dtype, INTS(s->rows, plan->width)), *sparse;
    void *data = tensor_data(values);
    for (int64_t i = 0; i < s->rows * plan->width; i++)
        element_set(plan->dtype, data, i, share_value(s, i, loss_scale));
    if (plan->layout == GW_DENSE)
        return values;
    gw_tensor *indices = tensor_zeros(GW_INT64, INTS(s->rows));
    for (int64_t i = 0; i < s->rows; i++)
        ((int64_t *)tensor_data(indices))[i] = s->indices[i];
    OK(gw_tensor_create_sparse(plan->dtype, INTS(plan->height, plan->width), &sparse));
    OK(gw_tensor_set_rows(sparse, indices, values));
    RELEASE(indices, values);
    return sparse;
}

static gw_step_report take_step(const trial *t, int step, int rank, run *r) {
    const double loss_scale = optimizer_report(r->optimizer).loss_scale;
    for (int turn = 0; turn < t->passes * TENSORS; turn++) {
        const int32_t pass = turn / TENSORS, n = (turn + rank) % TENSORS;
        const share s = draw_share(t, step, n, rank, pass);
        if (!s.given)
            continue;
        gw_tensor *gradient = placed(r, n, make_gradient(&t->plans[n], &s, loss_scale));
        OK((pass + 1 < t->passes ? gw_reducer_accumulate : gw_reducer_submit)(
            r->model.reducer, 1, &n, &gradient, r->how.stream));
        RELEASE(gradient);
    }
    OK(gw_reducer_finish(r->model.reducer, r->how.stream, NULL));
    OK(gw_optimizer_step(r->optimizer, r->how.stream, NULL));
    return optimizer_report(r->optimizer);
}

static void compare_with_model(const trial *t, int32_t n, const prediction *p, const run *r,
                               const void *weights) {
    const gw_dtype dtype = t->plans[n].dtype;
    const bool narrow = dtype_bytes(dtype) == 2;
    gw_tensor *state = narrow ? optimizer_state(r->optimizer, n, "master") : NULL,
              *master = narrow ? on_host(r, state) : NULL;
    const void *precise = narrow ? tensor_data(master) : weights;
    /* A norm that includes narrower types has their precision, and so has the clip. */
    const double within = dtype == GW_FLOAT64 && t->options.max_gradient_norm != 3 ? 1e-12 : 5e-6;
    for (int64_t i = 0; i < elements_of(&t->plans[n]); i++) {
        const double got = element_get(narrow ? GW_FLOAT32 : dtype, precise, i);
        if (!isnan(p->elements[n][i].weight))
            EXPECT_NEAR(got, p->elements[n][i].weight, within);
        EXPECT_EQUAL(element_get(dtype, weights, i), rounded(dtype, got));
    }
    RELEASE(state, master);
}

static void compare_tensor(const trial *t, int32_t n, const prediction *p, const run *r,
                           const run *plain) {
    gw_tensor *weights = on_host(r, r->model.weights[n]);
    EXPECT_BITS(t->plans[n].dtype, tensor_data(weights), tensor_data(plain->model.weights[n]),
                elements_of(&t->plans[n]));
    if (!r->how.shard)
        compare_with_model(t, n, p, r, tensor_data(weights));
    RELEASE(weights);
    int64_t steps;
    OK(gw_optimizer_get_steps(r->optimizer, n, &steps));
    EXPECT_EQUAL(steps, p->steps[n]);
}

void run_trial(test_rank *self, const trial *t, int count, const variant *variants) {
    EXPECT(count < MOST_RUNS);
    run runs[MOST_RUNS] = {start_run(self, t, (variant){.stream = GW_STREAM_NONE})};
    for (int i = 1; i <= count; i++)
        runs[i] = start_run(self, t, variants[i - 1]);
    prediction p = {.loss_scale = t->options.loss_scale};
    bool measured = t->options.max_gradient_norm > 0 || t->options.loss_scale != 1;
    for (int n = 0; n < TENSORS; n++) {
        measured |= dtype_bytes(t->plans[n].dtype) == 2;
        p.elements[n] = test_allocate(elements_of(&t->plans[n]), sizeof(model_element));
        for (int64_t i = 0; i < elements_of(&t->plans[n]); i++)
            p.elements[n][i] = (model_element){.weight = first_weight(t, i)};
    }
    for (int step = 0; step < STEPS; step++) {
        predict_step(t, step, &p);
        const gw_step_report plain = take_step(t, step, self->rank, &runs[0]);
        for (int i = 1; i <= count; i++) {
            const gw_step_report other = take_step(t, step, self->rank, &runs[i]);
            EXPECT_BITS(GW_UINT8, &other, &plain, sizeof plain);
        }
        EXPECT_EQUAL(plain.skipped, step == t->spoiled_step);
        EXPECT_EQUAL(plain.non_finite, plain.skipped ? 0 : -1);
        EXPECT_EQUAL(plain.loss_scale, p.loss_scale);
        EXPECT_EQUAL(!isnan(plain.gradient_norm), measured);
        if (measured && !plain.skipped)
            EXPECT_NEAR(plain.gradient_norm, p.norm, 1e-6 * p.norm);
    }
    for (int n = 0; n < TENSORS; n++) {
        for (int i = 0; i <= count; i++)
            compare_tensor(t, n, &p, &runs[i], &runs[0]);
        free(p.elements[n]);
    }
    for (int i = 0; i <= count; i++) {
        RELEASE(runs[i].optimizer);
        model_free(&runs[i].model);
    }
}
