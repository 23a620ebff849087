#include "api/arguments.h"

#include "core/reducer/accumulator.h"

static const gw_lookup_options defaults = {.padding_index = -1, .norm_type = 2};

static gw_status check_optional(const gw_tensor *tensor, const char *name) {
    return tensor ? gwi_object_check(tensor, &gwi_tensor_kind, name) : GW_OK;
}

gw_status gw_sharding_add_table(gw_sharding *sharding, const char *name, gw_dtype dtype,
                                int64_t rows, int64_t width, int32_t *unit, int32_t *table) {
    GWI_REQUIRE_HANDLE(sharding, sharding);
    GWI_REQUIRE(name);
    gw_tensor *made;
    GWI_TRY(gwi_tensor_create_bare(dtype, GW_DENSE, 2, (int64_t[]){rows, width}, NULL, &made));
    GWI_SCOPED_RELEASE gw_tensor *form = made;
    return gwi_sharding_add_table(sharding, name, form, unit, table);
}

gw_status gw_sharding_write_rows(gw_sharding *sharding, int32_t table, int64_t first,
                                 gw_tensor *values, int32_t root, gw_stream stream) {
    GWI_NAME_THIS_CALL;
    GWI_REQUIRE_HANDLE(sharding, sharding);
    GWI_TRY(check_optional(values, "values"));
    return gwi_sharding_write_rows(sharding, table, first, values, root, stream);
}

gw_status gw_sharding_own_rows(const gw_sharding *sharding, int32_t table, gw_tensor **ids) {
    GWI_REQUIRE_HANDLE(sharding, sharding);
    GWI_REQUIRE(ids);
    return gwi_sharding_own_rows(sharding, table, ids);
}

gw_status gw_lookup_options_init(gw_lookup_options *options, uint64_t size) {
    return GWI_WRITE_STRUCT(options, size, &defaults, trains_sample_weights);
}

gw_status gw_lookup_create(gw_sharding *sharding, int32_t table, gw_tensor *ids, gw_tensor *offsets,
                           gw_tensor *sample_weights, gw_tensor *output,
                           const gw_lookup_options *options, gw_lookup **lookup) {
    GWI_REQUIRE_HANDLE(sharding, sharding);
    GWI_REQUIRE_HANDLE(ids, tensor);
    GWI_TRY(check_optional(offsets, "offsets"));
    GWI_TRY(check_optional(sample_weights, "sample_weights"));
    GWI_REQUIRE_HANDLE(output, tensor);
    GWI_REQUIRE(lookup);
    gw_lookup_options known = defaults;
    GWI_TRY(GWI_READ_STRUCT(options, &known, trains_sample_weights));
    return gwi_lookup_create(sharding, table, (gwi_id_tensors){0, ids, offsets, sample_weights},
                             output, &known, lookup);
}

gw_status gw_sharding_look_up(gw_sharding *sharding, int32_t count, gw_lookup *const *lookups,
                              gw_stream stream) {
    GWI_NAME_THIS_CALL;
    GWI_REQUIRE_HANDLE(sharding, sharding);
    GWI_REQUIRE_ARRAY(lookups, count);
    for (int32_t i = 0; i < count; i++)
        GWI_TRY(gwi_object_check(lookups[i], &gwi_lookup_kind, "an entry of lookups"));
    return gwi_sharding_look_up(sharding, count, lookups, stream);
}

gw_status gw_accumulator_add_lookup(gw_accumulator *accumulator, int32_t index, gw_lookup *lookup,
                                    gw_tensor *output_gradient) {
    GWI_REQUIRE_HANDLE(accumulator, accumulator);
    GWI_REQUIRE_HANDLE(lookup, lookup);
    GWI_REQUIRE_HANDLE(output_gradient, tensor);
    return gwi_accumulator_add(accumulator, index, lookup, output_gradient);
}

gw_status gw_lookup_gradients(gw_lookup *lookup, gw_tensor *output_gradient,
                              gw_tensor *table_gradient, gw_tensor *sample_weight_gradient,
                              gw_stream stream) {
    GWI_NAME_THIS_CALL;
    GWI_REQUIRE_HANDLE(lookup, lookup);
    GWI_REQUIRE_HANDLE(output_gradient, tensor);
    GWI_TRY(check_optional(table_gradient, "table_gradient"));
    GWI_TRY(check_optional(sample_weight_gradient, "sample_weight_gradient"));
    return gwi_lookup_gradients(lookup, output_gradient, table_gradient, sample_weight_gradient,
                                stream);
}
