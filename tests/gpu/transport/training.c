/* A whole step of a model with a sparse table and a dense layer. */
#include "tests/gpu/transport/ways.h"

#include <stdlib.h>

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

enum { NARROW_ELEMENTS = 70001 };

static float narrow_term(int rank, int64_t at) {
    return (float)(mix((uint64_t)rank, (uint64_t)at) % 100000) / 777;
}

static float as_bfloat16(float value) {
    uint16_t bits;
    element_set(GW_BFLOAT16, &bits, 0, value);
    return (float)element_get(GW_BFLOAT16, &bits, 0);
}

/* Each host's sum is rounded once, and so is the sum of those. */
static void cross_as_bfloat16(const test_way *way) {
    const test_rank *self = way->self;
    gw_parameters *list = NULL;
    gw_reducer *reducer = NULL;
    gw_tensor *layer = gpu_take(tensor_zeros(GW_FLOAT32, INTS(NARROW_ELEMENTS)), way->card),
              *own = tensor_zeros(GW_FLOAT32, INTS(NARROW_ELEMENTS));
    double *expected = test_allocate(NARROW_ELEMENTS, sizeof *expected);
    for (int64_t at = 0; at < NARROW_ELEMENTS; at++) {
        float hosts[MOST_HOSTS] = {0}, sum = 0;
        for (int rank = 0; rank < self->ranks; rank++)
            hosts[self->host_of[rank]] += narrow_term(rank, at) * (float)(1.0 / self->ranks);
        for (int host = 0; host < self->hosts; host++)
            sum += as_bfloat16(hosts[host]);
        expected[at] = as_bfloat16(sum);
        ((float *)tensor_data(own))[at] = narrow_term(self->rank, at);
    }
    OK(gw_parameters_create(way->group, &list));
    OK(gw_parameters_set_wire_dtype(list, GW_BFLOAT16));
    OK(gw_parameters_add(list, "layer", layer, GW_DENSE, NULL));
    OK(gw_parameters_commit(list));
    OK(gw_reducer_create(list, NULL, &reducer));
    gw_tensor *gradient = way_take(way, own);
    OK(gw_reducer_submit(reducer, 1, NULL, &gradient, way->stream.handle));
    OK(gw_reducer_finish(reducer, way->stream.handle, NULL));
    gpu_finish(way->stream);
    EXPECT_GPU_DENSE(gradient, NARROW_ELEMENTS, expected);
    RELEASE(gradient, reducer, list, layer);
    free(expected);
}

RANK_TEST(a_wire_type_is_summed_in_float32, .placements = {"01", "001", "0011"}) {
    each_way(self, cross_as_bfloat16);
}
