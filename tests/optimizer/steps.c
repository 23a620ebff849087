/* Optimizer steps in a lone process, through the public API. */
#include "tests/support/suite.h"
#include "tests/support/tensors.h"

#include <math.h>

typedef struct {
    gw_parameters *list;
    gw_optimizer *optimizer;
    gw_rule_options rule;
} setup;

/* Makes a list of parameters "a", "b" and so on, and puts the first in a group. */
static setup start(int threads, gw_rule rule, gw_layout layout, int count, gw_tensor **weights) {
    setup made;
    gw_context_options options;
    gw_context *context;
    gw_group *world;
    OK(gw_context_options_init(&options, sizeof options));
    options.threads = threads;
    OK(gw_context_create(&options, &context));
    OK(gw_context_world(context, &world));
    OK(gw_parameters_create(world, &made.list));
    for (int i = 0; i < count; i++)
        OK(gw_parameters_add(made.list, (char[]){(char)('a' + i), 0}, weights[i], layout, NULL));
    OK(gw_parameters_commit(made.list));
    OK(gw_rule_options_init(&made.rule, sizeof made.rule, rule));
    OK(gw_optimizer_create(made.list, NULL, &made.optimizer));
    OK(gw_optimizer_add_group(made.optimizer, &made.rule, 1, NULL, NULL));
    RELEASE(world, context);
    return made;
}

static void step(setup *s, gw_tensor *gradient) {
    OK(gw_optimizer_set_rule(s->optimizer, 0, &s->rule));
    OK(gw_parameters_set_gradients(s->list, 1, NULL, &gradient));
    OK(gw_optimizer_step(s->optimizer, GW_STREAM_NONE, NULL));
}

static double model(const gw_rule_options *r, double w, double g, int steps) {
    double m = 0, v = 0;
    for (int t = 1; t <= steps; t++) {
        const double d = (r->maximize ? -g : g) + (r->rule == GW_ADAM ? r->weight_decay * w : 0);
        const double c1 = 1 - pow(r->beta1, t), c2 = 1 - pow(r->beta2, t);
        w -= r->rule == GW_ADAMW ? r->learning_rate * r->weight_decay * w : 0;
        m += (d - m) * (1 - r->beta1);
        v += (d * d - v) * (1 - r->beta2);
        w -= r->learning_rate * m / c1 /
             (r->rule == GW_SPARSE_ADAM ? (sqrt(v) + r->epsilon) / sqrt(c2)
                                        : sqrt(v / c2) + r->epsilon);
    }
    return w;
}

/* Three steps on a table, large enough for several tasks. */
static gw_tensor *train(int threads, gw_rule rule, gw_layout layout) {
    enum { ROWS = 3001, WIDTH = 37 };
    gw_tensor *w = tensor_zeros(GW_FLOAT32, INTS(ROWS, WIDTH)),
              *g = tensor_zeros(GW_FLOAT32, INTS(ROWS, WIDTH)), *sparse;
    static int64_t indices[ROWS];
    static double sums[ROWS * WIDTH];
    for (int i = 0; i < ROWS * WIDTH; i++)
        sums[i] = 0;
    for (int i = 0; i < ROWS * WIDTH; i++) {
        indices[i / WIDTH] = layout == GW_SPARSE ? i / WIDTH * 7 % 2000 : i / WIDTH;
        sums[indices[i / WIDTH] * WIDTH + i % WIDTH] += ((float *)tensor_data(g))[i] =
            (float)(i % 101 + 1) / 64;
    }
    OK(gw_tensor_create_sparse(GW_FLOAT32, INTS(ROWS, WIDTH), &sparse));
    OK(gw_tensor_wrap_rows(sparse, ROWS, indices, tensor_data(g)));
    tensor_fill(w, 1);
    setup s = start(threads, rule, layout, 1, &w);
    s.rule.learning_rate = s.rule.epsilon = 0.1;
    s.rule.weight_decay = rule == GW_SPARSE_ADAM ? 0 : 0.3;
    s.rule.maximize = layout == GW_SPARSE;
    for (int t = 0; t < 3; t++)
        step(&s, layout == GW_SPARSE ? sparse : g);
    for (int i = 0; i < ROWS * WIDTH; i += threads == 1 ? 7 : 997)
        EXPECT_NEAR(((float *)tensor_data(w))[i], sums[i] ? model(&s.rule, 1, sums[i], 3) : 1,
                    2e-6);
    RELEASE(s.optimizer, s.list, sparse, g);
    return w;
}

TEST(each_rule_follows_its_formula_on_any_number_of_threads) {
    for (gw_rule rule = GW_ADAM; rule <= GW_SPARSE_ADAM; rule++)
        for (gw_layout layout = GW_DENSE; layout <= GW_SPARSE; layout++) {
            gw_tensor *one = train(1, rule, layout), *two = train(2, rule, layout),
                      *five = train(5, rule, layout);
            EXPECT_BITS(GW_FLOAT32, tensor_data(two), tensor_data(one), tensor_info(one).elements);
            EXPECT_BITS(GW_FLOAT32, tensor_data(five), tensor_data(one), tensor_info(one).elements);
            RELEASE(one, two, five);
        }
}

TEST(untouched_rows_do_not_decay_and_a_bad_index_changes_nothing) {
    gw_tensor *w = tensor_zeros(GW_FLOAT64, INTS(2, 1)),
              *g = sparse_of(GW_FLOAT64, 2, INTS(0), VALUES(1));
    tensor_fill(w, 1);
    setup s = start(1, GW_ADAMW, GW_SPARSE, 1, &w);
    s.rule.learning_rate = s.rule.weight_decay = 0.1;
    step(&s, g);
    OK(gw_tensor_wrap_rows(g, INTS(1, 2), (double[]){1, 1}));
    FAILS(gw_optimizer_step(s.optimizer, GW_STREAM_NONE, NULL), GW_ERROR_ARGUMENT, "\"a\"");
    EXPECT_NEAR(tensor_get(w, 0), 0.89, 1e-8);
    EXPECT_EQUAL(tensor_get(w, 1), 1);
    RELEASE(s.optimizer, s.list, w, g);
}

TEST(masters_keep_small_steps_but_yield_to_overwritten_weights) {
    for (gw_dtype dtype = GW_FLOAT16; dtype <= GW_BFLOAT16; dtype++) {
        gw_tensor *w = vector_of(dtype, VALUES(1)), *g = vector_of(dtype, VALUES(1));
        setup s = start(1, GW_ADAM, GW_DENSE, 1, &w);
        s.rule.learning_rate = 0.0001;
        for (int t = 0; t < 100; t++)
            step(&s, g);
        EXPECT_EQUAL(tensor_get(w, 0), dtype == GW_FLOAT16 ? 0.990234375 : 0.98828125);
        tensor_fill(w, 5);
        step(&s, g);
        EXPECT_EQUAL(tensor_get(w, 0), 5);
        RELEASE(s.optimizer, s.list, w, g);
    }
}

TEST(optimizers_share_a_list_and_refuse_by_name) {
    gw_tensor *w[] = {vector_of(GW_FLOAT64, VALUES(1)), vector_of(GW_FLOAT64, VALUES(1)),
                      vector_of(GW_FLOAT64, VALUES(1))},
              *g = vector_of(GW_FLOAT64, VALUES(2));
    setup s = start(2, GW_ADAMW, GW_DENSE, 3, w);
    gw_optimizer *other;
    int64_t steps;
    OK(gw_optimizer_create(s.list, NULL, &other));
    FAILS(gw_optimizer_add_group(other, &s.rule, 2, (int32_t[]){1, 1}, NULL), GW_ERROR_ARGUMENT,
          "\"b\"", "twice");
    OK(gw_optimizer_add_group(other, &s.rule, 2, (int32_t[]){1, 2}, NULL));
    OK(gw_parameters_set_gradients(s.list, 2, NULL, (gw_tensor *[]){g, g}));
    OK(gw_optimizer_step(other, GW_STREAM_NONE, NULL));
    EXPECT_NEAR(tensor_get(w[1], 0), model(&s.rule, 1, 2, 1), 1e-14);
    EXPECT(tensor_get(w[0], 0) == 1 && tensor_get(w[2], 0) == 1);
    OK(gw_optimizer_get_steps(other, 2, &steps));
    EXPECT_EQUAL(steps, 0);
    FAILS(gw_optimizer_get_steps(other, 0, &steps), GW_ERROR_ARGUMENT, "\"a\"");
    FAILS(gw_optimizer_set_steps(other, 1, -1), GW_ERROR_ARGUMENT, "steps");
    s.rule.beta2 = 1;
    FAILS(gw_optimizer_set_rule(other, 0, &s.rule), GW_ERROR_ARGUMENT, "beta2");
    s.rule.learning_rate = NAN;
    FAILS(gw_optimizer_set_rule(other, 0, &s.rule), GW_ERROR_ARGUMENT, "learning_rate");
    RELEASE(other, s.optimizer, s.list, w[0], w[1], w[2], g);
}

/* Small tensors share a task and large ones span several. Each is at a step of its own. */
TEST(uneven_tensors_resume_from_restored_state_in_one_sweep) {
    const int64_t sizes[] = {5, 0, 16383, 1, 40001, 64, 0, 16385, 3};
    enum { TENSORS = COUNT(sizes) };
    gw_tensor *w[TENSORS], *g[TENSORS], *state;
    for (int i = 0; i < TENSORS; i++) {
        w[i] = tensor_zeros(GW_FLOAT64, 1, &sizes[i]);
        g[i] = tensor_zeros(GW_FLOAT64, 1, &sizes[i]);
        tensor_fill(g[i], 2);
    }
    setup s = start(5, GW_ADAM, GW_DENSE, TENSORS, w);
    OK(gw_optimizer_add_group(s.optimizer, &s.rule, TENSORS - 1,
                              (int32_t[]){8, 7, 6, 5, 4, 3, 2, 1}, NULL));
    for (int i = 0; i < TENSORS; i++) {
        OK(gw_optimizer_set_steps(s.optimizer, i, i));
        OK(gw_optimizer_state(s.optimizer, i, "exp_avg_sq", &state));
        tensor_fill(state, 4);
        RELEASE(state);
    }
    FAILS(gw_optimizer_state(s.optimizer, 0, "sum", &state), GW_ERROR_ARGUMENT, "sum", "exp_avg");
    gw_request *request;
    OK(gw_parameters_set_gradients(s.list, TENSORS, NULL, g));
    OK(gw_optimizer_step(s.optimizer, GW_STREAM_NONE, &request));
    OK(gw_request_wait(request, 0));
    for (int i = 0; i < TENSORS; i++) {
        const double wanted =
            -0.001 * 0.2 / (1 - pow(0.9, i + 1)) / (sqrt(4 / (1 - pow(0.999, i + 1))) + 1e-8);
        const double *got = tensor_data(w[i]);
        for (int64_t j = 0; j < sizes[i]; j++)
            EXPECT_NEAR(got[j], wanted, 1e-16);
        RELEASE(w[i], g[i]);
    }
    RELEASE(request, s.optimizer, s.list);
}

TEST(repeated_fp16_rows_are_summed_past_the_fp16_range) {
    gw_tensor *w = tensor_zeros(GW_FLOAT16, INTS(3, 1)), *state;
    gw_tensor *g = sparse_of(GW_FLOAT16, 3, INTS(2, 0, 2), VALUES(40000, -8, 40000));
    setup s = start(1, GW_SPARSE_ADAM, GW_SPARSE, 1, &w);
    s.rule.learning_rate = s.rule.beta1 = 0.5;
    step(&s, g);
    OK(gw_optimizer_state(s.optimizer, 0, "exp_avg", &state));
    RELEASE(s.optimizer, s.list);
    EXPECT_DENSE(state, VALUES(-4, 0, 40000));
    EXPECT_DENSE(w, VALUES(0.5, 0, -0.5));
    RELEASE(state, w, g);
}
