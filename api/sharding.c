#include "api/arguments.h"

#include "core/reducer/accumulator.h"

static const gw_sharding_options defaults = {.device = GW_DEVICE_CPU};

gw_status gw_sharding_options_init(gw_sharding_options *options, uint64_t size) {
    return GWI_WRITE_STRUCT(options, size, &defaults, offload);
}

gw_status gw_sharding_create(gw_group *group, const gw_sharding_options *options,
                             gw_sharding **sharding) {
    GWI_NAME_THIS_CALL;
    GWI_REQUIRE_HANDLE(group, group);
    GWI_REQUIRE(sharding);
    gw_sharding_options known = defaults;
    GWI_TRY(GWI_READ_STRUCT(options, &known, offload));
    return gwi_sharding_create(group, &known, sharding);
}

gw_status gw_sharding_describe(const gw_sharding *sharding, gw_sharding_info *info) {
    GWI_REQUIRE_HANDLE(sharding, sharding);
    GWI_REQUIRE(info);
    const gw_sharding_info known = {.ranks = sharding->owners->size,
                                    .is_single_copy = sharding->is_single_copy};
    return GWI_WRITE_STRUCT(info, info->size, &known, is_single_copy);
}

gw_status gw_sharding_add_unit(gw_sharding *sharding, const char *name, int32_t *unit) {
    GWI_REQUIRE_HANDLE(sharding, sharding);
    GWI_REQUIRE(name);
    return gwi_sharding_add_unit(sharding, name, unit);
}

gw_status gw_sharding_add_tensor(gw_sharding *sharding, gw_dtype dtype, int32_t dimensions,
                                 const int64_t *shape, const int64_t *strides, int32_t *tensor) {
    GWI_REQUIRE_HANDLE(sharding, sharding);
    GWI_REQUIRE_ARRAY(shape, dimensions);
    gw_tensor *made;
    GWI_TRY(gwi_tensor_create_bare(dtype, GW_DENSE, dimensions, shape, strides, &made));
    GWI_SCOPED_RELEASE gw_tensor *form = made;
    return gwi_sharding_add_tensor(sharding, form, tensor);
}

gw_status gw_sharding_commit(gw_sharding *sharding) {
    GWI_NAME_THIS_CALL;
    GWI_REQUIRE_HANDLE(sharding, sharding);
    return gwi_sharding_commit(sharding);
}

gw_status gw_sharding_gather(gw_sharding *sharding, int32_t unit, gw_stream stream) {
    GWI_NAME_THIS_CALL;
    GWI_REQUIRE_HANDLE(sharding, sharding);
    return gwi_sharding_gather(sharding, unit, stream);
}

gw_status gw_sharding_weights(gw_sharding *sharding, int32_t tensor, gw_tensor **weights) {
    GWI_REQUIRE_HANDLE(sharding, sharding);
    GWI_REQUIRE(weights);
    return gwi_sharding_weights(sharding, tensor, weights);
}

gw_status gw_sharding_drop(gw_sharding *sharding, int32_t unit, gw_stream stream) {
    GWI_REQUIRE_HANDLE(sharding, sharding);
    return gwi_sharding_drop(sharding, unit, stream);
}

gw_status gw_sharding_commit_writes(gw_sharding *sharding, int32_t count, const int32_t *tensors,
                                    int32_t root, gw_stream stream) {
    GWI_NAME_THIS_CALL;
    GWI_REQUIRE_HANDLE(sharding, sharding);
    return gwi_sharding_commit_writes(sharding, count, tensors, root, stream);
}

gw_status gw_parameters_add_sharded(gw_parameters *parameters, const char *name,
                                    gw_sharding *sharding, int32_t tensor,
                                    gw_layout gradient_layout, int32_t *index) {
    GWI_REQUIRE_HANDLE(parameters, parameters);
    GWI_REQUIRE(name);
    GWI_REQUIRE_HANDLE(sharding, sharding);
    return gwi_parameters_add_sharded(parameters, name, sharding, tensor, gradient_layout, index);
}

gw_status gw_accumulator_create(gw_parameters *parameters, int32_t count, const int32_t *indices,
                                gw_accumulator **accumulator) {
    GWI_NAME_THIS_CALL;
    GWI_REQUIRE_HANDLE(parameters, parameters);
    GWI_REQUIRE(accumulator);
    return gwi_accumulator_create(parameters, count, indices, accumulator);
}

gw_status gw_accumulator_add(gw_accumulator *accumulator, int32_t index, gw_tensor *gradient) {
    GWI_REQUIRE_HANDLE(accumulator, accumulator);
    GWI_REQUIRE_HANDLE(gradient, tensor);
    return gwi_accumulator_add(accumulator, index, NULL, gradient);
}

gw_status gw_accumulator_flush(gw_accumulator *accumulator, gw_stream stream) {
    GWI_NAME_THIS_CALL;
    GWI_REQUIRE_HANDLE(accumulator, accumulator);
    return gwi_accumulator_flush(accumulator, stream);
}

gw_status gw_accumulator_end_pass(gw_accumulator *accumulator, gw_stream stream) {
    GWI_NAME_THIS_CALL;
    GWI_REQUIRE_HANDLE(accumulator, accumulator);
    return gwi_accumulator_end_pass(accumulator, stream);
}

gw_status gw_accumulator_finish(gw_accumulator *accumulator, gw_stream stream) {
    GWI_NAME_THIS_CALL;
    GWI_REQUIRE_HANDLE(accumulator, accumulator);
    return gwi_accumulator_finish(accumulator, stream);
}

gw_status gw_accumulator_shard(gw_accumulator *accumulator, int32_t index, gw_tensor **shard) {
    GWI_REQUIRE_HANDLE(accumulator, accumulator);
    GWI_REQUIRE(shard);
    return gwi_accumulator_shard(accumulator, index, shard);
}

gw_status gw_accumulator_clear(gw_accumulator *accumulator, int32_t count, const int32_t *indices) {
    GWI_REQUIRE_HANDLE(accumulator, accumulator);
    return gwi_accumulator_clear(accumulator, count, indices);
}
