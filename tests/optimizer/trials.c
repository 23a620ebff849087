/* Drawing a trial, and predicting it. */
#include "tests/optimizer/trials.h"

#include <math.h>
#include <stdlib.h>

static gw_rule_options draw_rule(uint64_t *state, gw_rule kind) {
    gw_rule_options rule = rule_of(kind, 0.05);
    rule.maximize = random_below(state, 4) == 0;
    rule.weight_decay = kind == GW_SPARSE_ADAM ? 0 : 0.1 * (double)random_below(state, 2);
    if (kind == GW_SGD) {
        const int64_t form = random_below(state, 4);
        rule.momentum = form ? 0.8 : 0;
        rule.dampening = form == 2 ? 0.3 : 0;
        rule.nesterov = form == 3;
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
trial draw_trial(int number, int ranks) {
    static const char *const names[] = {"a", "b", "c"};
    uint64_t state = mix((uint64_t)number, (uint64_t)ranks);
    trial t = {.seed = state,
               .ranks = ranks,
               .options = optimizer_defaults(),
               .reducer = reducer_defaults()};
    t.passes = 1 + (int)random_below(&state, 3);
    for (int i = 0; i < TENSORS; i++) {
        const int choice = i ? (int)random_below(&state, ROUND_OF_TRIALS) : number;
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

share draw_share(const trial *t, int step, int tensor, int rank, int pass) {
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

double share_value(const share *s, int64_t i, double loss_scale) {
    return s->spoiled && i == 0 ? INFINITY
                                : ((double)(mix(s->seed, (uint64_t)i) % 33) - 16) / 16 * loss_scale;
}

double first_weight(const trial *t, int64_t i) {
    return ((double)(mix(t->seed, (uint64_t)i) % 65) - 32) / 16;
}

double rounded(gw_dtype dtype, double value) {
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

void predict_step(const trial *t, int step, prediction *p) {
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
