#include "api/arguments.h"

#include "core/reducer/reducer.h"

static const gw_reducer_options defaults = {.bucket_bytes = 25 << 20};

gw_status gw_reducer_options_init(gw_reducer_options *options, uint64_t size) {
    return GWI_WRITE_STRUCT(options, size, &defaults, require_all);
}

gw_status gw_reducer_create(gw_parameters *parameters, const gw_reducer_options *options,
                            gw_reducer **reducer) {
    GWI_NAME_THIS_CALL;
    GWI_REQUIRE_HANDLE(parameters, parameters);
    return gw_reducer_create_for(parameters, options, parameters->count, NULL, reducer);
}

gw_status gw_reducer_create_for(gw_parameters *parameters, const gw_reducer_options *options,
                                int32_t count, const int32_t *indices, gw_reducer **reducer) {
    GWI_NAME_THIS_CALL;
    GWI_REQUIRE_HANDLE(parameters, parameters);
    GWI_REQUIRE(reducer);
    gw_reducer_options known = defaults;
    GWI_TRY(GWI_READ_STRUCT(options, &known, require_all));
    return gwi_reducer_create(parameters, &known, count, indices, reducer);
}

gw_status gw_reducer_buffer(gw_reducer *reducer, int32_t index, gw_tensor **buffer) {
    GWI_REQUIRE_HANDLE(reducer, reducer);
    GWI_REQUIRE(buffer);
    return gwi_reducer_buffer(reducer, index, buffer);
}

gw_status gw_reducer_accumulate(gw_reducer *reducer, int32_t count, const int32_t *indices,
                                gw_tensor *const *gradients, gw_stream stream) {
    GWI_REQUIRE_HANDLE(reducer, reducer);
    return gwi_reducer_give(reducer, count, indices, gradients, false, stream);
}

gw_status gw_reducer_submit(gw_reducer *reducer, int32_t count, const int32_t *indices,
                            gw_tensor *const *gradients, gw_stream stream) {
    GWI_NAME_THIS_CALL;
    GWI_REQUIRE_HANDLE(reducer, reducer);
    return gwi_reducer_give(reducer, count, indices, gradients, true, stream);
}

gw_status gw_reducer_expect(gw_reducer *reducer, int32_t count, const int32_t *indices,
                            int32_t is_last, gw_stream stream) {
    GWI_NAME_THIS_CALL;
    GWI_REQUIRE_HANDLE(reducer, reducer);
    return gwi_reducer_expect(reducer, count, indices, is_last != 0, stream);
}

gw_status gw_reducer_finish(gw_reducer *reducer, gw_stream stream, gw_request **request) {
    GWI_NAME_THIS_CALL;
    GWI_REQUIRE_HANDLE(reducer, reducer);
    return gwi_reducer_finish(reducer, false, stream, request);
}

gw_status gw_reducer_join(gw_reducer *reducer, gw_stream stream, gw_request **request) {
    GWI_NAME_THIS_CALL;
    GWI_REQUIRE_HANDLE(reducer, reducer);
    return gwi_reducer_finish(reducer, true, stream, request);
}

gw_status gw_reducer_active(const gw_reducer *reducer, int32_t *ranks) {
    GWI_REQUIRE_HANDLE(reducer, reducer);
    GWI_REQUIRE(ranks);
    GWI_TRY(gwi_parameters_require_settled(reducer->list, "count the active ranks"));
    *ranks = reducer->active;
    return GW_OK;
}

gw_status gw_reducer_used(const gw_reducer *reducer, int32_t count, uint8_t *used) {
    GWI_REQUIRE_HANDLE(reducer, reducer);
    GWI_REQUIRE_ARRAY(used, count);
    GWI_TRY(gwi_reducer_check_indices(reducer, count, NULL));
    GWI_TRY(gwi_parameters_require_settled(reducer->list, "tell which parameters were used"));
    for (int32_t i = 0; i < count; i++)
        used[i] = reducer->entries[i].used;
    return GW_OK;
}

gw_status gw_reducer_clear(gw_reducer *reducer) {
    GWI_REQUIRE_HANDLE(reducer, reducer);
    return gwi_reducer_clear(reducer);
}
