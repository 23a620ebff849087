/* Gradients that cross between hosts as bfloat16. */
#include "tests/support/model.h"
#include "tests/support/suite.h"

enum { ELEMENTS = (1 << 20) + 3 };

static test_model narrow_model(gw_group *group, gw_dtype wire) {
    test_model model = model_declare(group, PARAMETERS({"w", GW_FLOAT32, GW_DENSE, ELEMENTS, 0}));
    OK(gw_parameters_set_wire_dtype(model.parameters, wire));
    return model;
}

static float term(int rank, int64_t at) {
    return (float)(mix((uint64_t)rank, (uint64_t)at % 1009) % 100000) / 777;
}

static bool is_long(const test_rank *self) {
    return self->ranks > 8;
}

/* Each host adds its ranks' terms in float32, and what leaves it is rounded: past 8 nodes, only the
 * result. */
static double expected(const test_rank *self, int64_t at) {
    float sum = 0;
    uint16_t narrow;
    for (int rank = 0; rank < self->ranks; rank++) {
        sum += term(rank, at) * (float)(1.0 / self->ranks);
        const bool is_last = rank == self->ranks - 1;
        if (self->hosts > 1 &&
            (is_last || (!is_long(self) && self->host_of[rank] != self->host_of[rank + 1]))) {
            element_set(GW_BFLOAT16, &narrow, 0, sum);
            sum = (float)element_get(GW_BFLOAT16, &narrow, 0);
        }
    }
    return sum;
}

RANK_TEST(half_the_bytes_cross_and_all_ranks_get_the_same_bits,
          .placements = {"0000", "01", "0011", "00011222", "0101010101"}) {
    test_model model = narrow_model(self->world, GW_BFLOAT16);
    OK(gw_parameters_commit(model.parameters));
    OK(gw_reducer_create(model.parameters, NULL, &model.reducer));
    gw_tensor *gradient = tensor_zeros(GW_FLOAT32, INTS(ELEMENTS));
    float *values = tensor_data(gradient);
    for (int64_t at = 0; at < ELEMENTS; at++)
        values[at] = term(self->rank, at);
    rank_meet(self);
    const int64_t before = network_bytes_sent();
    rank_meet(self);
    OK(model_submit(&model, 0, gradient));
    OK(model_finish(&model));
    rank_meet(self);
    if (self->host_of[self->rank] == 0 && !is_long(self))
        EXPECT_NEAR((double)(network_bytes_sent() - before) / ELEMENTS, self->hosts > 1 ? 2 : 0,
                    0.4);
    for (int64_t at = 0; at < ELEMENTS; at++)
        EXPECT_NEAR(values[at], expected(self, at), 0);
    RELEASE(gradient);
    model_free(&model);
}

RANK_TEST(a_wire_type_is_bfloat16_for_all_ranks_and_from_the_start, .ranks = {2}) {
    test_model model = narrow_model(self->world, self->rank ? GW_BFLOAT16 : GW_FLOAT32);
    FAILS(gw_parameters_set_wire_dtype(model.parameters, GW_FLOAT16), GW_ERROR_ARGUMENT,
          "wire_dtype");
    FAILS(gw_parameters_commit(model.parameters), GW_ERROR_MISMATCH, "wire_dtype", "bfloat16");
    OK(gw_parameters_set_wire_dtype(model.parameters, GW_BFLOAT16));
    OK(gw_parameters_commit(model.parameters));
    FAILS(gw_parameters_set_wire_dtype(model.parameters, GW_FLOAT32), GW_ERROR_STATE, "committed");
    model_free(&model);
}
