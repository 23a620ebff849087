/* Weights that several stages hold get one gradient. Each rank here is a stage. */
#include "tests/pipe/support.h"

/* A stage's list of `count` tables of `height` x 1, each under a name of the stage's own. */
static gw_parameters *stage_list(test_rank *self, int count, int64_t height, gw_layout layout) {
    gw_group *alone = NULL;
    gw_parameters *list = NULL;
    OK(gw_group_split(self->world, self->rank, 0, &alone));
    OK(gw_parameters_create(alone, &list));
    for (int i = 0; i < count; i++) {
        gw_tensor *weights = tensor_zeros(GW_FLOAT32, INTS(height, 1));
        OK(gw_parameters_add(list, (char[]){(char)('a' + self->rank), (char)('0' + i), 0}, weights,
                             layout, NULL));
        RELEASE(weights);
    }
    OK(gw_parameters_commit(list));
    RELEASE(alone);
    return list;
}

static gw_tensor *column(double first, double second) {
    gw_tensor *tensor = tensor_zeros(GW_FLOAT32, INTS(2, 1));
    element_set(GW_FLOAT32, tensor_data(tensor), 0, first);
    element_set(GW_FLOAT32, tensor_data(tensor), 1, second);
    return tensor;
}

static void give(gw_parameters *list, int32_t index, gw_tensor *gradient) {
    OK(gw_parameters_set_gradients(list, 1, &index, &gradient));
    RELEASE(gradient);
}

/* The list keeps it alive. */
static gw_tensor *gradient_of(gw_parameters *list, int32_t index) {
    gw_tensor *gradient = NULL;
    OK(gw_parameters_gradient(list, index, &gradient));
    RELEASE(gradient);
    return gradient;
}

static double norm_over_stages(test_rank *self, gw_parameters *list) {
    gw_optimizer_options options;
    gw_rule_options rule;
    gw_optimizer *optimizer = NULL;
    gw_step_report report = {.size = sizeof report};
    OK(gw_optimizer_options_init(&options, sizeof options));
    options.max_gradient_norm = 1;
    options.stages = self->world;
    OK(gw_rule_options_init(&rule, sizeof rule, GW_SGD));
    OK(gw_optimizer_create(list, &options, &optimizer));
    OK(gw_optimizer_add_group(optimizer, &rule, 1, NULL, NULL));
    OK(gw_optimizer_step(optimizer, GW_STREAM_NONE, NULL));
    OK(gw_optimizer_report(optimizer, &report));
    RELEASE(optimizer);
    return report.gradient_norm;
}

static void dense_copies_share_their_sum(test_rank *self) {
    gw_parameters *list = stage_list(self, 1, 2, GW_DENSE);
    OK(gw_parameters_tie(list, 0, self->world));
    FAILS(gw_parameters_tie(list, 0, self->world), GW_ERROR_STATE, "tied already");
    give(list, 0, self->rank ? column(0, 4) : column(3, 0));
    OK(gw_parameters_sum_tied(list, GW_STREAM_NONE));
    EXPECT_DENSE(gradient_of(list, 0), VALUES(3, 4));
    EXPECT_EQUAL(norm_over_stages(self, list), 5);

    /* Stage 1 has no gradient from here on, and says so only once. */
    give(list, 0, NULL);
    for (int step = 1; step <= 2; step++) {
        if (self->rank == 0)
            give(list, 0, column(step, 7));
        OK(gw_parameters_sum_tied(list, GW_STREAM_NONE));
        EXPECT_DENSE(gradient_of(list, 0), VALUES(step, 7));
    }
    if (self->rank == 0)
        give(list, 0, NULL);
    OK(gw_parameters_sum_tied(list, GW_STREAM_NONE));
    EXPECT(!gradient_of(list, 0));
    RELEASE(list);
}

static void sparse_copies_stay_sparse(test_rank *self) {
    gw_parameters *list = stage_list(self, 2, 9, GW_SPARSE);
    for (int i = 0; i < 2; i++)
        OK(gw_parameters_tie(list, i, self->world));
    give(list, 0, sparse_of(GW_FLOAT32, 9, INTS(7, self->rank), VALUES(1, 2)));
    give(list, 1, self->rank ? NULL : sparse_of(GW_FLOAT32, 9, INTS(4), VALUES(5)));
    OK(gw_parameters_sum_tied(list, GW_STREAM_NONE));
    EXPECT_ROWS(gradient_of(list, 0), INTS(0, 1, 7), VALUES(2, 2, 2));
    EXPECT_ROWS(gradient_of(list, 1), INTS(4), VALUES(5));
    RELEASE(list);
}

static void a_sparse_embedding_ties_to_a_dense_head(test_rank *self) {
    gw_parameters *list = stage_list(self, 1, 2, self->rank ? GW_DENSE : GW_SPARSE);
    OK(gw_parameters_tie(list, 0, self->world));
    give(list, 0, self->rank ? column(0, 4) : sparse_of(GW_FLOAT32, 2, INTS(0, 0), VALUES(1, 2)));
    OK(gw_parameters_sum_tied(list, GW_STREAM_NONE));
    if (self->rank)
        EXPECT_DENSE(gradient_of(list, 0), VALUES(3, 4));
    else
        EXPECT_ROWS(gradient_of(list, 0), INTS(0, 1), VALUES(3, 4));
    RELEASE(list);
}

static void copies_that_differ_are_named(test_rank *self) {
    gw_parameters *list = stage_list(self, 1, 2 + self->rank, GW_DENSE);
    gw_group *holders = rank_new_group(self);
    OK(gw_parameters_tie(list, 0, holders));
    FAILS(gw_parameters_sum_tied(list, GW_STREAM_NONE), GW_ERROR_MISMATCH, "\"a0\"", "[2, 1]",
          "\"b0\"", "[3, 1]");
    RELEASE(list, holders);
}

static void copies_with_other_values_are_named(test_rank *self, int equal_steps) {
    gw_group *alone = NULL, *holders = rank_new_group(self);
    gw_parameters *list = NULL;
    gw_tensor *weights = column(1, 2);
    OK(gw_group_split(self->world, self->rank, 0, &alone));
    OK(gw_parameters_create(alone, &list));
    OK(gw_parameters_add(list, self->rank ? "head" : "table", weights, GW_DENSE, NULL));
    OK(gw_parameters_commit(list));
    OK(gw_parameters_tie(list, 0, holders));
    for (int step = 0; step < equal_steps; step++)
        OK(gw_parameters_sum_tied(list, GW_STREAM_NONE));
    element_set(GW_FLOAT32, tensor_data(weights), 1, 2 + self->rank);
    FAILS(gw_parameters_sum_tied(list, GW_STREAM_NONE), GW_ERROR_MISMATCH, "\"table\"", "\"head\"",
          "other values");
    RELEASE(list, weights, holders, alone);
}

RANK_TEST(tied_gradients_are_summed_across_stages, .ranks = {2}) {
    dense_copies_share_their_sum(self);
    sparse_copies_stay_sparse(self);
    a_sparse_embedding_ties_to_a_dense_head(self);
    copies_that_differ_are_named(self);
    copies_with_other_values_are_named(self, 0);
    copies_with_other_values_are_named(self, 2);
}

/* Each stage ties first to the next and then to the previous one: a cycle, if summed in that order.
 */
RANK_TEST(a_ring_of_ties_does_not_deadlock, .ranks = {3}) {
    gw_parameters *list = stage_list(self, 2, 2, GW_DENSE);
    gw_group *pairs[3];
    for (int left_out = 0; left_out < 3; left_out++)
        OK(gw_group_split(self->world, self->rank == left_out ? -1 : 0, 0, &pairs[left_out]));
    for (int i = 0; i < 2; i++) {
        OK(gw_parameters_tie(list, i, pairs[(self->rank + 2 - i) % 3]));
        give(list, i, column(1 << self->rank, 1));
    }
    OK(gw_parameters_sum_tied(list, GW_STREAM_NONE));
    for (int i = 0; i < 2; i++)
        EXPECT_DENSE(gradient_of(list, i), VALUES(7 - (1 << (self->rank + 2 - i) % 3), 2));
    RELEASE(list, pairs[0], pairs[1], pairs[2]);
}
