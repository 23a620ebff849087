/* A step on a GPU gives the host's bits, and those that the formulas call for. */
#include "tests/gpu/step/learner.h"
#include "tests/optimizer/formulas.h"

#include <math.h>
#include <stdlib.h>

static const gw_dtype DTYPES[] = {GW_FLOAT64, GW_FLOAT32, GW_FLOAT16, GW_BFLOAT16};

enum { VARIANTS = 10 };

/* Every rule, then AMSGrad, momentum and Nesterov's. */
static gw_rule_options rule_variant(int number) {
    gw_rule_options rule = rule_of(number < 7    ? GW_ADAM + number
                                   : number == 7 ? GW_ADAM
                                                 : GW_SGD,
                                   0.05);
    rule.weight_decay = rule.rule == GW_SPARSE_ADAM ? 0 : 0.1;
    rule.maximize = number % 3 == 0;
    rule.amsgrad = number == 7;
    rule.momentum = number > 7 ? 0.8 : 0;
    rule.dampening = number == 8 ? 0.3 : 0;
    rule.nesterov = number == 9;
    if (rule.rule == GW_ADAGRAD || rule.rule == GW_ROWWISE_ADAGRAD) {
        rule.learning_rate_decay = 0.2;
        rule.initial_accumulator = 0.1;
    }
    return rule;
}

/* Whole packs and ragged ones, several tiles and blocks of the norm, and odd addresses. */
static twins twins_of_all_shapes(gw_group *group, gw_optimizer_options options, int variant,
                                 gw_dtype dtype) {
    expect_note("rule variant %d, dtype %d", variant, dtype);
    return twins_create(group, options, rule_variant(variant),
                        LAYERS({dtype, 33, 131}, {dtype, 2, 1060, .shift = 1}, {dtype, 0, 3},
                               {dtype, 90, 8, GW_SPARSE}, {dtype, 9, 37, GW_SPARSE},
                               {dtype, 5, 12, GW_SPARSE, .shift = 3}, {dtype, 1, 3}));
}

RANK_TEST(every_rule_type_and_shape_gives_the_bits_of_the_host, ALONE) {
    for (int i = 0; i < VARIANTS * COUNT(DTYPES); i++) {
        gw_optimizer_options options = optimizer_defaults();
        options.max_gradient_norm = i % 3 ? 5 : 0;
        options.loss_scale = i % 3 == 2 ? 3 : 1;
        const twins both = twins_of_all_shapes(self->world, options, i / 4, DTYPES[i % 4]);
        for (uint64_t step = 0; step < 2; step++)
            twins_step(both, plain_value, step, -1);
        twins_finish(both);
    }
}

static double extreme_value(uint64_t seed, int64_t index) {
    static const double sizes[] = {0,   1e-310, 1e-160, 1e-44, 1e-39, 1e-21,    6e-8, 1e-5,
                                   4e4, 1e19,   3e38,   1e160, 1,     INFINITY, NAN};
    return plain_value(seed, index) * sizes[mix(~seed, (uint64_t)index) % COUNT(sizes)];
}

RANK_TEST(so_do_denormals_overflows_and_nans_when_nothing_checks_them, ALONE) {
    gw_optimizer_options options = optimizer_defaults();
    options.finite_check = GW_CHECK_NEVER;
    for (int i = 0; i < VARIANTS * COUNT(DTYPES); i++) {
        expect_note("rule variant %d, dtype %d", i / 4, DTYPES[i % 4]);
        gw_rule_options rule = rule_variant(i / 4);
        rule.weight_decay = rule.initial_accumulator = 0;
        const twins both =
            twins_create(self->world, options, rule,
                         LAYERS({DTYPES[i % 4], 301, 1}, {DTYPES[i % 4], 40, 4, GW_SPARSE}));
        for (uint64_t step = 0; step < 2; step++)
            twins_step(both, extreme_value, step, -1);
        twins_finish(both);
    }
}

/* Row r comes repeats[r] times, in turn with the others. */
static gw_tensor *popular_rows(const layer *plan, const int *repeats) {
    int rows = 0, most = 0;
    for (int r = 0; r < plan->height; r++) {
        rows += repeats[r];
        most = repeats[r] > most ? repeats[r] : most;
    }
    const int count = rows * (int)plan->width;
    int64_t *indices = test_allocate(rows, sizeof *indices), *next = indices;
    double *values = test_allocate(count, sizeof *values);
    for (int turn = 0; turn < most * plan->height; turn++)
        if (turn / plan->height < repeats[turn % plan->height])
            *next++ = turn % plan->height;
    for (int i = 0; i < count; i++)
        values[i] = plain_value(0, i);
    gw_tensor *sparse = sparse_of(plan->dtype, plan->height, rows, indices, count, values);
    free(indices);
    free(values);
    return sparse;
}

RANK_TEST(popular_rows_are_summed_in_the_order_of_the_host, ALONE) {
    static const int repeats[] = {128, 127, 1, 129, 0, 700, 3, 256, 257};
    static const int64_t widths[] = {16, 3, 131};
    for (int i = 0; i < COUNT(DTYPES) * COUNT(widths); i++) {
        const layer plan = {DTYPES[i % 4], COUNT(repeats), widths[i / 4], GW_SPARSE};
        expect_note("dtype %d, width %d", plan.dtype, (int)plan.width);
        const twins both =
            twins_create(self->world, optimizer_defaults(), rule_of(GW_SGD, 1), 1, &plan);
        learner_give(both.host, 0, popular_rows(&plan, repeats));
        learner_give(both.gpu, 0, gpu_take(popular_rows(&plan, repeats), 0));
        EACH_TWIN(both, twin)
        OK(learner_step(twin));
        twins_finish(both);
    }
}

static double size_of_values;

static double sized_value(uint64_t seed, int64_t index) {
    return plain_value(seed, index) * size_of_values;
}

RANK_TEST(the_norm_neither_overflows_nor_vanishes, ALONE) {
    static const struct {
        gw_dtype dtype;
        double size;
    } cases[] = {{GW_FLOAT32, 1e38}, {GW_FLOAT32, 1e-40},  {GW_BFLOAT16, 1e30}, {GW_FLOAT16, 3e4},
                 {GW_FLOAT32, 0},    {GW_FLOAT64, 1e-300}, {GW_FLOAT64, 1e300}};
    gw_optimizer_options options = optimizer_defaults();
    options.max_gradient_norm = 1;
    for (int i = 0; i < COUNT(cases); i++) {
        enum { ELEMENTS = 35001 };
        expect_note("dtype %d, values near %g", cases[i].dtype, cases[i].size);
        const twins both = twins_create(self->world, options, rule_of(GW_SGD, 1),
                                        LAYERS({cases[i].dtype, ELEMENTS, 1}));
        size_of_values = cases[i].size;
        twins_step(both, sized_value, 0, -1);
        /* Values spread evenly from -2 to 2 have a mean square of 4/3. */
        const double wanted = cases[i].size * sqrt(ELEMENTS * 4.0 / 3);
        EXPECT_NEAR(optimizer_report(both.gpu->optimizer).gradient_norm, wanted, wanted / 100);
        twins_finish(both);
    }
}

RANK_TEST(every_rule_follows_its_formula, ALONE) {
    enum { HEIGHT = 35, WIDTH = 6, STEPS = 3 };
    for (int variant = 0; variant < VARIANTS; variant++) {
        expect_note("rule variant %d", variant);
        const gw_rule_options rule = rule_variant(variant);
        learner *gpu =
            learner_follow(learner_create(self->world, true, optimizer_defaults(), plain_value,
                                          LAYERS({GW_FLOAT64, HEIGHT, WIDTH})),
                           rule);
        model_element model[HEIGHT * WIDTH];
        double gradient[HEIGHT * WIDTH];
        for (int i = 0; i < COUNT(model); i++)
            model[i] = (model_element){.weight = plain_value(1, i)};
        for (int step = 1; step <= STEPS; step++) {
            for (int i = 0; i < COUNT(model); i++)
                gradient[i] = plain_value(9 + (uint64_t)step, i);
            for (int i = 0; i < COUNT(model); i += WIDTH)
                formula_step(&rule, step, WIDTH, gradient + i, model + i);
            learner_give(gpu, 0, learner_gradient(gpu, 0, plain_value, 9 + (uint64_t)step));
            OK(gw_optimizer_step(gpu->optimizer, GW_STREAM_NONE, NULL));
        }
        gw_tensor *weights = host_copy_of(gpu->weights[0]);
        for (int i = 0; i < COUNT(model); i++)
            EXPECT_NEAR(tensor_get(weights, i), model[i].weight, 1e-12);
        RELEASE(weights);
        learner_free(gpu);
    }
}

static void expect_everywhere(learner *gpu, double master, double weight) {
    for (int i = 0; i < gpu->count; i++) {
        gw_tensor *state = optimizer_state(gpu->optimizer, i, "master");
        EXPECT_ON_GPU(expect_all, state, master, 5e-6);
        EXPECT_ON_GPU(expect_all, gpu->weights[i], weight, 5e-5);
        RELEASE(state);
    }
}

static double one(uint64_t seed, int64_t index) {
    (void)seed;
    return seed_value(1, index);
}

RANK_TEST(every_element_of_every_working_copy_is_refreshed, ALONE) {
    static const int64_t lengths[] = {1 << 20, 1025};
    for (int i = 0; i < COUNT(lengths); i++) {
        const layer plan = {GW_FLOAT16, lengths[i], 1};
        learner *gpu = learner_follow(
            learner_create(self->world, true, optimizer_defaults(), one, LAYERS(plan, plan)),
            rule_of(GW_ADAM, 0.01));
        learner_feed(gpu, seed_value, 1, -1);
        OK(learner_step(gpu));
        expect_everywhere(gpu, 0.99, 0.9902);
        learner_feed(gpu, seed_value, 2, -1);
        OK(learner_step(gpu));
        expect_everywhere(gpu, 0.98035, 0.9805);
        learner_free(gpu);
    }
}

RANK_TEST(hundreds_of_tensors_share_a_few_launches, ALONE) {
    layer layers[300];
    for (int i = 0; i < COUNT(layers); i++)
        layers[i] = (layer){DTYPES[i % 4], i % 50, 1 + i % 3, .shift = i % 5};
    gw_optimizer_options options = optimizer_defaults();
    options.max_gradient_norm = 1;
    const twins both =
        twins_create(self->world, options, rule_of(GW_ADAMW, 0.1), COUNT(layers), layers);
    twins_step(both, plain_value, 0, -1);
    /* All later parts move up in the device's table. */
    EACH_TWIN(both, twin) {
        learner_give(twin, 7, NULL);
        OK(learner_step(twin));
    }
    if (gpu_is_simulated("count launches")) {
        const test_device_counts before = gpu_controls()->counts();
        EACH_TWIN(both, twin) {
            const gw_rule_options slower = rule_of(GW_ADAMW, 0.05);
            OK(gw_optimizer_set_rule(twin->optimizer, 0, &slower));
            OK(learner_step(twin));
        }
        const test_device_counts after = gpu_controls()->counts();
        /* The new rule, measuring, judging, float64 and the rest. */
        EXPECT_EQUAL(after.launches - before.launches, 5);
        EXPECT_EQUAL(after.allocations, before.allocations);
    }
    twins_finish(both);
}
