#include "api/arguments.h"

#include "core/parameters/sharded_weights.h"
#include "core/reducer/accumulator.h"

gw_status gw_tensor_create_sharded(gw_group *group, gw_dtype dtype, int32_t dimensions,
                                   const int64_t *shape, gw_tensor **tensor) {
    GWI_REQUIRE_HANDLE(group, group);
    GWI_REQUIRE_ARRAY(shape, dimensions);
    GWI_REQUIRE(tensor);
    return gwi_tensor_create_sharded(group, dtype, dimensions, shape, tensor);
}

gw_status gw_tensor_commit_writes(gw_group *group, gw_tensor *tensor, int32_t root) {
    GWI_REQUIRE_HANDLE(group, group);
    GWI_REQUIRE_HANDLE(tensor, tensor);
    return gwi_tensor_commit_writes(group, tensor, root);
}

gw_status gw_accumulator_create(gw_parameters *parameters, int32_t count, const int32_t *indices,
                                gw_accumulator **accumulator) {
    GWI_REQUIRE_HANDLE(parameters, parameters);
    GWI_REQUIRE(accumulator);
    return gwi_accumulator_create(parameters, count, indices, accumulator);
}

gw_status gw_accumulator_add(gw_accumulator *accumulator, int32_t index, gw_tensor *gradient) {
    GWI_REQUIRE_HANDLE(accumulator, accumulator);
    GWI_REQUIRE_HANDLE(gradient, tensor);
    return gwi_accumulator_add(accumulator, index, gradient);
}

gw_status gw_accumulator_end_pass(gw_accumulator *accumulator) {
    GWI_REQUIRE_HANDLE(accumulator, accumulator);
    return gwi_accumulator_end_pass(accumulator);
}

gw_status gw_accumulator_clear(gw_accumulator *accumulator, int32_t count, const int32_t *indices) {
    GWI_REQUIRE_HANDLE(accumulator, accumulator);
    return gwi_accumulator_clear(accumulator, count, indices);
}

gw_status gw_accumulator_finish(gw_accumulator *accumulator) {
    GWI_REQUIRE_HANDLE(accumulator, accumulator);
    return gwi_accumulator_finish(accumulator);
}
