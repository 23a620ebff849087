/* Reducer and optimizer together: known steps, and N ranks against one process. */
#include "tests/support/model.h"
#include "tests/support/suite.h"

#include <math.h>
#include <string.h>

static gw_optimizer *optimizer_for(test_model *model, gw_rule formula, double rate, double decay) {
    gw_optimizer *optimizer = NULL;
    gw_rule_options rule;
    OK(gw_rule_options_init(&rule, sizeof rule, formula));
    rule.learning_rate = rate;
    rule.weight_decay = decay;
    OK(gw_optimizer_create(model->parameters, NULL, &optimizer));
    OK(gw_optimizer_add_group(optimizer, &rule, model->count, NULL, NULL));
    return optimizer;
}

static void expect_same_weights_on_all_ranks(test_rank *self, const test_model *model) {
    for (int i = 0; i < model->count; i++) {
        static float all[MOST_RANKS * 1024];
        const gw_tensor_info info = tensor_info(model->weights[i]);
        EXPECT(info.elements <= 1024);
        rank_exchange(self, info.data, info.elements * (int64_t)sizeof(float), all);
        EXPECT_BITS(GW_FLOAT32, info.data, all, info.elements);
    }
}

static void one_optimizer_steps_a_table_and_a_layer(test_rank *self) {
    static const int64_t bags[] = {1, 2, 4, 5, 4, 3, 2, 9};
    test_model model = model_create(
        self->world, NULL,
        PARAMETERS({"table", GW_FLOAT32, GW_SPARSE, 10, 3}, {"layer", GW_FLOAT32, GW_DENSE, 1, 0}));
    gw_optimizer *optimizer = optimizer_for(&model, GW_ADAM, 0.5, 0);
    double upstream[3 * COUNT(bags)];
    for (int i = 0; i < COUNT(upstream); i++)
        upstream[i] = self->rank ? 3 : 1;
    gw_tensor *gradients[] = {
        sparse_of(GW_FLOAT32, 10, COUNT(bags), bags, COUNT(upstream), upstream),
        vector_of(GW_FLOAT32, VALUES(self->rank ? -3 : 1))};
    OK(gw_reducer_submit(model.reducer, 2, NULL, gradients, GW_STREAM_NONE));
    OK(model_finish(&model));
    EXPECT_ROWS(gradients[0], INTS(1, 2, 3, 4, 5, 9),
                VALUES(2, 2, 2, 4, 4, 4, 2, 2, 2, 4, 4, 4, 2, 2, 2, 2, 2, 2));
    OK(gw_optimizer_step(optimizer, GW_STREAM_NONE, NULL));
    for (int i = 0; i < 30; i++)
        EXPECT_NEAR(tensor_get(model.weights[0], i), strchr("123459", '0' + i / 3) ? -0.5 : 0,
                    1e-6);
    EXPECT_NEAR(tensor_get(model.weights[1], 0), 0.5, 1e-6);
    expect_same_weights_on_all_ranks(self, &model);
    RELEASE(gradients[0], gradients[1], optimizer);
    model_free(&model);
}

static void unread_rows_and_tables_do_not_decay(test_rank *self) {
    test_model model = model_create(
        self->world, NULL,
        PARAMETERS({"read", GW_FLOAT32, GW_SPARSE, 2, 1}, {"unread", GW_FLOAT32, GW_SPARSE, 2, 1}));
    gw_optimizer *optimizer = optimizer_for(&model, GW_ADAMW, 0.1, 0.1);
    gw_tensor *gradient = sparse_of(GW_FLOAT32, 2, INTS(0), VALUES(1)), *moment = NULL;
    tensor_fill(model.weights[0], 1);
    tensor_fill(model.weights[1], 1);
    OK(model_submit(&model, 0, gradient));
    OK(model_finish(&model));
    OK(gw_optimizer_step(optimizer, GW_STREAM_NONE, NULL));
    EXPECT_NEAR(tensor_get(model.weights[0], 0), 0.89, 1e-6);
    EXPECT_EQUAL(tensor_get(model.weights[0], 1), 1);
    EXPECT_DENSE(model.weights[1], VALUES(1, 1));
    int64_t steps = -1;
    OK(gw_optimizer_get_steps(optimizer, 1, &steps));
    OK(gw_optimizer_state(optimizer, 1, "exp_avg", &moment));
    EXPECT_EQUAL(steps, 0);
    EXPECT_DENSE(moment, VALUES(0, 0));
    RELEASE(gradient, moment, optimizer);
    model_free(&model);
}

RANK_TEST(steps_have_their_known_values, .ranks = {2}) {
    one_optimizer_steps_a_table_and_a_layer(self);
    unread_rows_and_tables_do_not_decay(self);
}

/* A regression on bags of words: the prediction is layer . (sum of the bag's rows of the table). */
enum { WORDS = 120, WIDTH = 6, BAG = 3, BATCH = 4, STEPS = 12, TABLE = WORDS * WIDTH };
static const double RATE = 0.01, DECAY = 0.1;

typedef struct {
    int64_t words[BAG];
    double row[WIDTH], layer[WIDTH]; /* the gradient of each of its words' rows, and the layer's */
} example;

/* The last rank runs out of data three steps early. */
static bool has_data(int step, int rank, int ranks) {
    return ranks == 1 || rank != ranks - 1 || step < STEPS - 3;
}

/* `weights` is the table and then the layer. Gradients are divided by `batch`. */
static example backward(const double *weights, int step, int number, int batch) {
    example made = {0};
    uint64_t state = mix((uint64_t)step, (uint64_t)number);
    double hidden[WIDTH] = {0}, error = (double)random_below(&state, 2) * 4 - 2;
    for (int i = 0; i < BAG; i++) {
        const int64_t word = random_below(&state, WORDS);
        made.words[i] = word >> random_below(&state, 3);
        for (int column = 0; column < WIDTH; column++)
            hidden[column] += weights[made.words[i] * WIDTH + column];
    }
    for (int column = 0; column < WIDTH; column++)
        error += hidden[column] * weights[TABLE + column];
    for (int column = 0; column < WIDTH; column++) {
        made.row[column] = error * weights[TABLE + column] / batch;
        made.layer[column] = error * hidden[column] / batch;
    }
    return made;
}

/* One process, the joined batch and lazy AdamW, in double. */
static void train_reference(double *weights, int ranks) {
    double mean[TABLE + WIDTH] = {0}, square[TABLE + WIDTH] = {0};
    for (int step = 0; step < STEPS; step++) {
        double gradient[TABLE + WIDTH] = {0};
        bool touched[WORDS + 1] = {[WORDS] = true};
        const int batch = BATCH * (has_data(step, ranks - 1, ranks) ? ranks : ranks - 1);
        for (int number = 0; number < batch; number++) {
            const example e = backward(weights, step, number, batch);
            for (int column = 0; column < WIDTH; column++) {
                gradient[TABLE + column] += e.layer[column];
                for (int i = 0; i < BAG; i++) {
                    gradient[e.words[i] * WIDTH + column] += e.row[column];
                    touched[e.words[i]] = true;
                }
            }
        }
        for (int i = 0; i < TABLE + WIDTH; i++) {
            if (!touched[i / WIDTH])
                continue;
            mean[i] = 0.9 * mean[i] + 0.1 * gradient[i];
            square[i] = 0.999 * square[i] + 0.001 * gradient[i] * gradient[i];
            const double spread = sqrt(square[i] / (1 - pow(0.999, step + 1))) + 1e-8;
            weights[i] -= RATE * (DECAY * weights[i] + mean[i] / (1 - pow(0.9, step + 1)) / spread);
        }
    }
}

static double weight_of(const test_model *model, int i) {
    return i < TABLE ? tensor_get(model->weights[0], i) : tensor_get(model->weights[1], i - TABLE);
}

/* Each example is a backward pass of its own, so the window accumulates. */
static void run_window(test_model *model, int step, int rank) {
    double weights[TABLE + WIDTH];
    for (int i = 0; i < COUNT(weights); i++)
        weights[i] = weight_of(model, i);
    for (int number = 0; number < BATCH; number++) {
        const example e = backward(weights, step, rank * BATCH + number, BATCH);
        double rows[BAG * WIDTH];
        for (int i = 0; i < COUNT(rows); i++)
            rows[i] = e.row[i % WIDTH];
        gw_tensor *gradients[] = {sparse_of(GW_FLOAT32, WORDS, BAG, e.words, COUNT(rows), rows),
                                  vector_of(GW_FLOAT32, WIDTH, e.layer)};
        OK((number == BATCH - 1 ? gw_reducer_submit : gw_reducer_accumulate)(
            model->reducer, 2, NULL, gradients, GW_STREAM_NONE));
        RELEASE(gradients[0], gradients[1]);
    }
    OK(model_finish(model));
}

RANK_TEST(ranks_train_as_one_process_does_on_the_joined_batch, EVERY_SIZE) {
    gw_reducer_options options = reducer_defaults();
    options.divisor = GW_DIVIDE_BY_ACTIVE;
    test_model model = model_create(self->world, &options,
                                    PARAMETERS({"table", GW_FLOAT32, GW_SPARSE, WORDS, WIDTH},
                                               {"layer", GW_FLOAT32, GW_DENSE, WIDTH, 0}));
    uint64_t state = (uint64_t)self->rank;
    for (int i = 0; i < TABLE + WIDTH; i++)
        element_set(GW_FLOAT32, tensor_data(model.weights[i >= TABLE]), i % TABLE,
                    (double)random_below(&state, 2000) / 2000 - 0.5);
    OK(gw_parameters_broadcast(model.parameters, 0, GW_STREAM_NONE, NULL));
    double wanted[TABLE + WIDTH];
    for (int i = 0; i < COUNT(wanted); i++)
        wanted[i] = weight_of(&model, i);
    train_reference(wanted, self->ranks);

    gw_optimizer *optimizer = optimizer_for(&model, GW_ADAMW, RATE, DECAY);
    for (int step = 0; step < STEPS; step++) {
        if (has_data(step, self->rank, self->ranks))
            run_window(&model, step, self->rank);
        else
            OK(gw_reducer_join(model.reducer, GW_STREAM_NONE, NULL));
        OK(gw_optimizer_step(optimizer, GW_STREAM_NONE, NULL));
    }
    for (int i = 0; i < COUNT(wanted); i++) {
        expect_note("weight %d", i);
        EXPECT_NEAR(weight_of(&model, i), wanted[i], 2e-6);
    }
    expect_same_weights_on_all_ranks(self, &model);
    RELEASE(optimizer);
    model_free(&model);
}
