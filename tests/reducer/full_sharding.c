/* Full sharding on one host, where the ranks map a single copy. */
#include "tests/support/heaps.h"
#include "tests/support/model.h"
#include "tests/support/suite.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { COUNT_OF_WEIGHTS = 4, ROUNDS = 12 };
static const int64_t LENGTHS[COUNT_OF_WEIGHTS] = {0, 5, 70001, 2200000};

typedef struct {
    test_model model;
    gw_sharding *sharding;
    gw_accumulator *accumulator;
    gw_optimizer *optimizer;
} trainer;

static gw_sharding *sharding_of(gw_group *group, int count, const int64_t *lengths) {
    gw_sharding *sharding;
    OK(gw_sharding_create(group, NULL, &sharding));
    OK(gw_sharding_add_unit(sharding, "all", NULL));
    for (int i = 0; i < count; i++)
        OK(gw_sharding_add_tensor(sharding, GW_FLOAT32, 1, &lengths[i], NULL, NULL));
    return sharding;
}

/* SGD with a rate of 1, on zeros. */
static trainer trainer_create(gw_group *group, int count, const int64_t *lengths, bool shard) {
    trainer made = {.model = {.count = count}, .sharding = sharding_of(group, count, lengths)};
    OK(gw_sharding_commit(made.sharding));
    OK(gw_parameters_create(group, &made.model.parameters));
    for (int i = 0; i < count; i++) {
        OK(gw_sharding_weights(made.sharding, i, &made.model.weights[i]));
        OK(gw_parameters_add_sharded(made.model.parameters, (char[]){(char)('a' + i), 0},
                                     made.sharding, i, GW_DENSE, NULL));
    }
    OK(gw_parameters_commit(made.model.parameters));
    OK(gw_accumulator_create(made.model.parameters, count, NULL, &made.accumulator));
    gw_optimizer_options options;
    gw_rule_options rule;
    OK(gw_optimizer_options_init(&options, sizeof options));
    OK(gw_rule_options_init(&rule, sizeof rule, GW_SGD));
    options.shard = shard;
    rule.learning_rate = 1;
    OK(gw_optimizer_create(made.model.parameters, &options, &made.optimizer));
    OK(gw_optimizer_add_group(made.optimizer, &rule, count, NULL, NULL));
    return made;
}

static void trainer_free(trainer *self) {
    RELEASE(self->accumulator, self->optimizer, self->sharding);
    model_free(&self->model);
}

static void add(trainer *self, int index, double value) {
    gw_tensor *term =
        tensor_zeros(GW_FLOAT32, INTS(tensor_info(self->model.weights[index]).elements));
    tensor_fill(term, value);
    OK(gw_accumulator_add(self->accumulator, index, term));
    RELEASE(term);
}

static gw_status step(trainer *self) {
    OK(gw_accumulator_finish(self->accumulator, GW_STREAM_NONE));
    return gw_optimizer_step(self->optimizer, GW_STREAM_NONE, NULL);
}

static void expect_all(const gw_tensor *tensor, float wanted) {
    const gw_tensor_info info = tensor_info(tensor);
    int64_t same = 0;
    for (int64_t i = 0; i < info.elements; i++)
        same += ((const float *)info.data)[i] == wanted;
    EXPECT_EQUAL(same, info.elements);
}

/* Every rank draws every rank's terms, adds its own, and sums all by pass and then by rank. */
static void make_passes(test_rank *self, trainer *model, uint64_t *state, float *sums) {
    int passes[MOST_RANKS];
    for (int rank = 0; rank < self->ranks; rank++)
        passes[rank] = (int)random_below(state, 3);
    for (int pass = 0; pass < 2; pass++) {
        for (int rank = 0; rank < self->ranks; rank++) {
            const int first = (int)random_below(state, COUNT_OF_WEIGHTS);
            for (int i = 0; i < COUNT_OF_WEIGHTS && pass < passes[rank]; i++) {
                const int index = (first + i) % COUNT_OF_WEIGHTS;
                const float term = (float)random_below(state, 1 << 20) / 7;
                if (random_below(state, 3) == 0)
                    continue;
                const volatile float share = term * (float)(1.0 / self->ranks); /* never fused */
                sums[index] += share;
                if (rank == self->rank)
                    add(model, index, term);
            }
        }
        if (pass < passes[self->rank])
            OK(gw_accumulator_end_pass(model->accumulator, GW_STREAM_NONE));
    }
}

RANK_TEST(terms_are_summed_by_pass_and_rank_in_any_order, .ranks = {1, 2, 3, 5}, .shm_only = true,
          .one_host = true) {
    trainer model = trainer_create(self->world, COUNT_OF_WEIGHTS, LENGTHS, true);
    float weights[COUNT_OF_WEIGHTS] = {0}, sums[COUNT_OF_WEIGHTS] = {0};
    uint64_t state = 17;
    for (int round = 0; round < ROUNDS; round++) {
        expect_note("round %d", round);
        for (int32_t index = 0; index < COUNT_OF_WEIGHTS; index++) {
            if (random_below(&state, 3) == 0)
                continue;
            OK(gw_accumulator_clear(model.accumulator, 1, &index));
            sums[index] = 0;
        }
        make_passes(self, &model, &state, sums);
        if (random_below(&state, 4) == 0) { /* a window that is given up */
            OK(gw_accumulator_clear(model.accumulator, COUNT_OF_WEIGHTS, NULL));
            for (int i = 0; i < COUNT_OF_WEIGHTS; i++)
                sums[i] = 0;
            continue;
        }
        OK(step(&model));
        for (int i = 0; i < COUNT_OF_WEIGHTS; i++)
            expect_all(model.model.weights[i], weights[i] -= sums[i]);
    }
    trainer_free(&model);
}

/* As under gVisor, whose kernel has none. */
static void hide_page_map(void) {
    int found = 0;
    for (int descriptor = 3; descriptor < 256; descriptor++) {
        char link[32], target[64] = {0};
        snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
        if (readlink(link, target, sizeof target - 1) > 0 && strstr(target, "/pagemap"))
            found += dup2(open("/dev/null", O_RDONLY), descriptor) == descriptor;
    }
    EXPECT_EQUAL(found, 1);
}

RANK_TEST(a_write_to_sharded_weights_counts_once, .ranks = {1, 2, 3}, .shm_only = true,
          .one_host = true) {
    trainer model = trainer_create(self->world, INTS(3000), true);
    if (self->ranks == 2)
        hide_page_map();
    gw_tensor *weights = model.model.weights[0], *plain = tensor_zeros(GW_FLOAT32, INTS(3000));
    const int last = self->ranks - 1;
    tensor_fill(weights, 5 + self->rank);
    add(&model, 0, self->ranks);
    FAILS(step(&model), GW_ERROR_STATE, "\"a\"", "has written");
    OK(gw_sharding_commit_writes(model.sharding, 1, NULL, last, GW_STREAM_NONE));
    expect_all(weights, (float)(5 + last));
    tensor_fill(weights, 9);
    OK(gw_sharding_commit_writes(model.sharding, 1, NULL, -1, GW_STREAM_NONE));
    tensor_fill(weights, 5 + last); /* which changes nothing */
    OK(step(&model));
    expect_all(weights, 4);

    FAILS(gw_sharding_commit_writes(model.sharding, 1, &(int32_t){1}, 0, GW_STREAM_NONE),
          GW_ERROR_ARGUMENT, "tensor 1");
    FAILS(gw_parameters_set_gradients(model.model.parameters, 1, NULL, &plain), GW_ERROR_STATE,
          "\"a\"", "accumulator");
    FAILS(gw_reducer_create(model.model.parameters, NULL, &model.model.reducer), GW_ERROR_STATE,
          "\"a\"", "accumulator");
    add(&model, 0, 1);
    FAILS(gw_optimizer_step(model.optimizer, GW_STREAM_NONE, NULL), GW_ERROR_STATE, "\"a\"",
          "not been averaged");
    RELEASE(plain);
    trainer_free(&model);
}

RANK_TEST(full_sharding_refuses_what_it_cannot_do, .ranks = {2}, .shm_only = true,
          .one_host = true) {
    gw_sharding *uneven = sharding_of(self->world, INTS(3 + self->rank));
    FAILS(gw_sharding_add_tensor(uneven, GW_FLOAT32, INTS(3), (int64_t[]){2}, NULL),
          GW_ERROR_UNSUPPORTED, "no gaps");
    FAILS(gw_sharding_commit(uneven), GW_ERROR_MISMATCH, "the sharded weights");
    FAILS(gw_sharding_gather(uneven, 0, GW_STREAM_NONE), GW_ERROR_STATE, "gw_sharding_commit()");
    RELEASE(uneven);
    trainer model = trainer_create(self->world, INTS(3), false);
    add(&model, 0, 1);
    FAILS(step(&model), GW_ERROR_STATE, "\"a\"", "only a sharded optimizer");
    expect_all(model.model.weights[0], 0);
    trainer_free(&model);
}

RANK_TEST(sharded_weights_last_until_no_rank_has_them, .ranks = {3}, .shm_only = true,
          .one_host = true) {
    enum { BYTES = 32 << 20 };
    gw_tensor *weights;
    gw_sharding *sharding = sharding_of(self->world, INTS(BYTES / 4));
    OK(gw_sharding_commit(sharding));
    OK(gw_sharding_weights(sharding, 0, &weights));
    tensor_fill(weights, 7);
    OK(gw_sharding_commit_writes(sharding, 1, NULL, 0, GW_STREAM_NONE));
    RELEASE(sharding);
    EXPECT(heaps_find().total_bytes > BYTES && heaps_find().total_bytes < 2L * BYTES);
    rank_meet(self);
    if (self->rank != 1)
        RELEASE(weights);
    rank_meet(self);
    if (self->rank == 1) {
        expect_all(weights, 7);
        RELEASE(weights);
    }
    rank_meet(self);
    EXPECT(heaps_find().total_bytes < BYTES);
}

RANK_TEST(a_rank_that_dies_before_its_turn_is_an_error, .ranks = {2}, .shm_only = true,
          .one_host = true) {
    trainer model = trainer_create(self->world, INTS(3), true);
    rank_meet(self);
    if (self->rank == 0)
        rank_kill(0);
    add(&model, 0, 1);
    FAILS(gw_accumulator_finish(model.accumulator, GW_STREAM_NONE), GW_ERROR_PEER, "rank 0");
    trainer_free(&model);
}
