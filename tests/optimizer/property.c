/*
 * Seeded training runs that cross every option. Each is run unsharded and sharded: both must follow
 * a model in double precision, element by element, and they must give the same bits.
 */
#include "tests/optimizer/formulas.h"
#include "tests/optimizer/trainer.h"

#include <math.h>
#include <stdlib.h>

enum { TENSORS = 3, STEPS = 4, MOST_ROWS = 6, TRIALS = 112 };

typedef struct {
    uint64_t seed;
    int ranks, passes;
    parameter_plan plans[TENSORS];
    gw_rule_options rules[TENSORS];
    gw_optimizer_options options;
    gw_reducer_options reducer;
    bool shared[TENSORS];
    int spoiled_step; /* in which the last rank has an infinity in the first tensor */
} trial;

static gw_rule_options draw_rule(uint64_t *state, gw_rule kind) {
    gw_rule_options rule = rule_of(kind, 0.05);
    rule.maximize = random_below(state, 4) == 0;
    rule.weight_decay = kind == GW_SPARSE_ADAM ? 0 : 0.1 * (double)random_below(state, 2);
    if (kind == GW_SGD) {
        const int64_t variant = random_below(state, 4);
        rule.momentum = variant ? 0.8 : 0;
        rule.dampening = variant == 2 ? 0.3 : 0;
        rule.nesterov = variant == 3;
    } else if (kind == GW_ADAGRAD || kind == GW_ROWWISE_ADAGRAD) {
        rule.learning_rate_decay = 0.2 * (double)random_below(state, 2);
        rule.initial_accumulator = 0.1 * (double)random_below(state, 2);
    } else {
        rule.beta2 = 0.6;
        rule.amsgrad = kind <= GW_ADAMW && random_below(state, 2);
    }
    rule.epsilon = rule.epsilon > 0 ? 0.01 : 0;
    return rule;
}

/* The first tensor takes every rule, type and layout in turn. All else is drawn. */
static trial draw_trial(int number, int ranks) {
    static const char *const names[] = {"a", "b", "c"};
    uint64_t state = mix((uint64_t)number, (uint64_t)ranks);
    trial t = {.seed = state,
               .ranks = ranks,
               .options = optimizer_defaults(),
               .reducer = reducer_defaults()};
    t.passes = 1 + (int)random_below(&state, 3);
    for (int i = 0; i < TENSORS; i++) {
        const int choice = i ? (int)random_below(&state, 56) : number;
        t.plans[i] = (parameter_plan){names[i], GW_FLOAT64 + choice / 7 % 4,
                                      choice / 28 % 2 ? GW_SPARSE : GW_DENSE, 0, 0};
        t.plans[i].height = 1 + random_below(&state, t.plans[i].layout == GW_DENSE ? 90 : 20);
        t.plans[i].width = 1 + random_below(&state, 70);
        t.rules[i] = draw_rule(&state, GW_ADAM + choice % 7);
        t.shared[i] = random_below(&state, 2);
    }
    t.reducer.bucket_bytes = random_below(&state, 2) ? 1 : 1 << 20;
    t.options.max_gradient_norm = (double[]){0, 3, 1e6}[random_below(&state, 3)];
    const int64_t scaling = random_below(&state, 3);
    t.options.loss_scale = scaling ? 16 : 1;
    t.options.dynamic_loss_scale = scaling == 2;
    t.options.growth_interval = 2;
    t.spoiled_step = scaling ? (int)random_below(&state, 2 * (int64_t)STEPS) : -1;
    return t;
}

/* One rank's gradient of one tensor in one pass. Its values add up exactly in any type. */
typedef struct {
    uint64_t seed;
    bool given, spoiled;
    int64_t rows, indices[MOST_ROWS];
} share;

static share draw_share(const trial *t, int step, int tensor, int rank, int pass) {
    const uint64_t window = mix(mix(t->seed, (uint64_t)step), (uint64_t)tensor);
    uint64_t state = mix(mix(window, (uint64_t)rank), (uint64_t)pass);
    share s = {.seed = state,
               .spoiled = step == t->spoiled_step && !tensor && rank == t->ranks - 1 && !pass};
    s.given = s.spoiled || (window % 6 && random_below(&state, 5));
    s.rows = t->plans[tensor].height;
    if (t->plans[tensor].layout == GW_SPARSE) {
        s.rows = s.spoiled + random_below(&state, MOST_ROWS);
        for (int i = 0; i < s.rows; i++)
            s.indices[i] = random_below(&state, t->plans[tensor].height);
    }
    return s;
}

static double share_value(const share *s, int64_t i, double loss_scale) {
    return s->spoiled && i == 0 ? INFINITY
                                : ((double)(mix(s->seed, (uint64_t)i) % 33) - 16) / 16 * loss_scale;
}

static double first_weight(const trial *t, int64_t i) {
    return ((double)(mix(t->seed, (uint64_t)i) % 65) - 32) / 16;
}

static int64_t elements_of(const parameter_plan *plan) {
    return plan->height * plan->width;
}

typedef struct {
    model_element *elements[TENSORS];
    int steps[TENSORS], since_growth;
    double loss_scale, norm;
} prediction;

static double rounded(gw_dtype dtype, double value) {
    double element;
    element_set(dtype, &element, 0, value);
    return element_get(dtype, &element, 0);
}

/* Gives the unscaled average, with NaN for rows that no rank touched. Returns whether it exists. */
static bool predict_average(const trial *t, int step, int tensor, double loss_scale,
                            double *average) {
    const parameter_plan *plan = &t->plans[tensor];
    const int64_t count = elements_of(plan);
    double(*sums)[MOST_RANKS] = test_allocate(count, sizeof *sums);
    bool used = false;
    for (int64_t i = 0; i < count; i++) {
        average[i] = NAN;
        for (int rank = 0; rank < t->ranks; rank++)
            sums[i][rank] = 0;
    }
    for (int turn = 0; turn < t->ranks * t->passes; turn++) {
        const share s = draw_share(t, step, tensor, turn / t->passes, turn % t->passes);
        used |= s.given;
        for (int64_t i = 0; s.given && i < s.rows * plan->width; i++) {
            const int64_t at = plan->layout == GW_DENSE
                                   ? i
                                   : s.indices[i / plan->width] * plan->width + i % plan->width;
            sums[at][turn / t->passes] += share_value(&s, i, loss_scale);
            average[at] = 0;
        }
    }
    for (int64_t i = 0; i < count; i++)
        average[i] +=
            rounded(plan->dtype, reference_sum(plan->dtype, sums[i], t->ranks, 1.0 / t->ranks)) /
            loss_scale;
    free(sums);
    return used;
}

static void predict_step(const trial *t, int step, prediction *p) {
    double *averages[TENSORS], squares = 0;
    bool used[TENSORS];
    for (int n = 0; n < TENSORS; n++) {
        averages[n] = test_allocate(elements_of(&t->plans[n]), sizeof(double));
        used[n] = predict_average(t, step, n, p->loss_scale, averages[n]);
        for (int64_t i = 0; i < elements_of(&t->plans[n]); i++)
            squares += isnan(averages[n][i]) ? 0 : averages[n][i] * averages[n][i];
    }
    p->norm = sqrt(squares);
    const bool skipped = isinf(squares);
    const double most = t->options.max_gradient_norm,
                 clip = most > 0 ? fmin(1, most / (p->norm + 1e-6)) : 1;
    for (int n = 0; n < TENSORS; n++) {
        const int64_t width = t->plans[n].width;
        p->steps[n] += used[n] && !skipped;
        for (int64_t i = 0; i < elements_of(&t->plans[n]); i++)
            averages[n][i] *= clip;
        for (int64_t i = 0; i < elements_of(&t->plans[n]) && !skipped; i += width)
            if (!isnan(averages[n][i]))
                formula_step(&t->rules[n], p->steps[n], width, averages[n] + i, p->elements[n] + i);
        free(averages[n]);
    }
    if (t->options.dynamic_loss_scale && (skipped || ++p->since_growth == 2)) {
        p->loss_scale *= skipped ? 0.5 : 2;
        p->since_growth = 0;
    }
}

typedef struct {
    test_model model;
    gw_optimizer *optimizer;
} run;

static run start_run(test_rank *self, const trial *t, bool shard) {
    run r = {model_create(self->world, &t->reducer, TENSORS, t->plans), NULL};
    gw_optimizer_options options = t->options;
    options.shard = shard;
    OK(gw_optimizer_create(r.model.parameters, &options, &r.optimizer));
    for (int32_t n = 0; n < TENSORS; n++) {
        const parameter_plan *plan = &t->plans[n];
        OK(gw_optimizer_add_group(r.optimizer, &t->rules[n], 1, &n, NULL));
        if (shard && t->shared[n]) {
            RELEASE(r.model.weights[n]);
            OK(gw_tensor_create_shared(self->context, plan->dtype, INTS(plan->height, plan->width),
                                       &r.model.weights[n]));
        }
        void *weights = tensor_data(r.model.weights[n]);
        OK(gw_parameters_bind(r.model.parameters, 1, &n, &weights, NULL));
        for (int64_t i = 0; i < elements_of(plan); i++)
            element_set(plan->dtype, weights, i, first_weight(t, i));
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
        const int pass = turn / TENSORS, n = (turn + rank) % TENSORS;
        const share s = draw_share(t, step, n, rank, pass);
        if (!s.given)
            continue;
        gw_tensor *gradient = make_gradient(&t->plans[n], &s, loss_scale);
        OK((pass + 1 < t->passes ? model_accumulate : model_submit)(&r->model, n, gradient));
        RELEASE(gradient);
    }
    OK(model_finish(&r->model));
    OK(optimizer_step(r->optimizer));
    return optimizer_report(r->optimizer);
}

static void compare_tensor(const trial *t, int32_t n, const prediction *p, const run runs[2]) {
    const gw_dtype dtype = t->plans[n].dtype;
    const int64_t count = elements_of(&t->plans[n]);
    const bool narrow = dtype_bytes(dtype) == 2;
    const void *weights = tensor_data(runs[0].model.weights[n]);
    EXPECT_BITS(dtype, tensor_data(runs[1].model.weights[n]), weights, count);
    gw_tensor *master = narrow ? optimizer_state(runs[0].optimizer, n, "master") : NULL;
    const void *precise = narrow ? tensor_data(master) : weights;
    /* A norm that includes narrower types has their precision, and so has the clip. */
    const double within = dtype == GW_FLOAT64 && t->options.max_gradient_norm != 3 ? 1e-12 : 5e-6;
    for (int64_t i = 0; i < count; i++) {
        const double got = element_get(narrow ? GW_FLOAT32 : dtype, precise, i);
        if (!isnan(p->elements[n][i].weight))
            EXPECT_NEAR(got, p->elements[n][i].weight, within);
        EXPECT_EQUAL(element_get(dtype, weights, i), rounded(dtype, got));
    }
    RELEASE(master);
    for (int shard = 0; shard < 2; shard++) {
        int64_t steps;
        OK(gw_optimizer_get_steps(runs[shard].optimizer, n, &steps));
        EXPECT_EQUAL(steps, p->steps[n]);
    }
}

static void run_trial(test_rank *self, const trial *t) {
    run runs[] = {start_run(self, t, false), start_run(self, t, true)};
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
        const gw_step_report plain = take_step(t, step, self->rank, &runs[0]),
                             sharded = take_step(t, step, self->rank, &runs[1]);
        EXPECT_BITS(GW_UINT8, &sharded, &plain, sizeof plain);
        EXPECT_EQUAL(plain.skipped, step == t->spoiled_step);
        EXPECT_EQUAL(plain.non_finite, plain.skipped ? 0 : -1);
        EXPECT_EQUAL(plain.loss_scale, p.loss_scale);
        EXPECT_EQUAL(!isnan(plain.gradient_norm), measured);
        if (measured && !plain.skipped)
            EXPECT_NEAR(plain.gradient_norm, p.norm, 1e-6 * p.norm);
    }
    for (int n = 0; n < TENSORS; n++) {
        compare_tensor(t, n, &p, runs);
        free(p.elements[n]);
    }
    for (int shard = 0; shard < 2; shard++) {
        RELEASE(runs[shard].optimizer);
        model_free(&runs[shard].model);
    }
}

RANK_TEST(every_combination_follows_the_model_sharded_or_not, .ranks = {1, 2, 3, 4}) {
    /* Each transport takes one turn through the rules, types and layouts. */
    for (int turn = 0; turn < TRIALS / 2; turn++) {
        const int number = turn + (self->wire == WIRE_SHM ? 0 : TRIALS / 2);
        expect_note("trial %d", number);
        const trial t = draw_trial(number, self->ranks);
        run_trial(self, &t);
    }
}
