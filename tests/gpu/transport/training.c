/* A whole step of a model with a sparse table and a dense layer. */
#include "tests/gpu/transport/ways.h"

static void reach_their_owners(const test_way *way) {
    const bool first = way->self->rank == 0;
    gw_parameters *list = NULL;
    gw_reducer *reducer = NULL;
    gw_optimizer *optimizer = NULL;
    gw_rule_options rule;
    gw_tensor *table = gpu_take(tensor_zeros(GW_FLOAT32, INTS(4, 1)), way->card),
              *layer = gpu_take(tensor_zeros(GW_FLOAT32, INTS(2)), way->card);
    OK(gw_parameters_create(way->group, &list));
    OK(gw_parameters_add(list, "table", table, GW_SPARSE, NULL));
    OK(gw_parameters_add(list, "layer", layer, GW_DENSE, NULL));
    OK(gw_parameters_commit(list));
    OK(gw_reducer_create(list, NULL, &reducer));
    OK(gw_optimizer_create(list, NULL, &optimizer));
    OK(gw_rule_options_init(&rule, sizeof rule, GW_SGD));
    rule.learning_rate = 0.5;
    OK(gw_optimizer_add_group(optimizer, &rule, 2, NULL, NULL));

    gw_tensor *gradients[] = {
        way_take(way, first ? sparse_of(GW_FLOAT32, 4, INTS(0, 3), VALUES(2, 4))
                            : sparse_of(GW_FLOAT32, 4, INTS(3), VALUES(6))),
        way_take(way, vector_of(GW_FLOAT32, VALUES(first ? 1 : 3, first ? 2 : 6)))};
    OK(gw_reducer_submit(reducer, 2, NULL, gradients, way->stream.handle));
    OK(gw_reducer_finish(reducer, way->stream.handle, NULL));
    EXPECT_GPU_ROWS(gradients[0], INTS(0, 3), VALUES(1, 5));
    EXPECT_GPU_DENSE(gradients[1], VALUES(2, 4));
    OK(gw_optimizer_step(optimizer, way->stream.handle, NULL));
    gpu_finish(way->stream);
    EXPECT_GPU_DENSE(table, VALUES(-0.5, 0, 0, -2.5));
    EXPECT_GPU_DENSE(layer, VALUES(-1, -2));
    RELEASE(gradients[0], gradients[1], optimizer, reducer, list, table, layer);
}

RANK_TEST(averaged_gradients_reach_their_owners_and_the_weights, .ranks = {2}, .shm_only = true) {
    each_way(self, reach_their_owners);
}
