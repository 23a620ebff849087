#include "api/arguments.h"

#include "core/parameters/parameters.h"

gw_status gw_parameters_create(gw_group *group, gw_parameters **parameters) {
    GWI_REQUIRE_HANDLE(group, group);
    GWI_REQUIRE(parameters);
    return gwi_parameters_create(group, parameters);
}

static gw_status add(gw_parameters *parameters, const char *name, gw_tensor *weights,
                     gw_layout gradient_layout, bool local, int32_t *index) {
    GWI_REQUIRE_HANDLE(parameters, parameters);
    GWI_REQUIRE(name);
    GWI_REQUIRE_HANDLE(weights, tensor);
    return gwi_parameters_add(parameters, name, weights, gradient_layout, local, index);
}

gw_status gw_parameters_add(gw_parameters *parameters, const char *name, gw_tensor *weights,
                            gw_layout gradient_layout, int32_t *index) {
    return add(parameters, name, weights, gradient_layout, false, index);
}

gw_status gw_parameters_add_local(gw_parameters *parameters, const char *name, gw_tensor *weights,
                                  gw_layout gradient_layout, int32_t *index) {
    return add(parameters, name, weights, gradient_layout, true, index);
}

gw_status gw_parameters_set_wire_dtype(gw_parameters *parameters, gw_dtype dtype) {
    GWI_REQUIRE_HANDLE(parameters, parameters);
    return gwi_parameters_set_wire_dtype(parameters, dtype);
}

gw_status gw_parameters_commit(gw_parameters *parameters) {
    GWI_NAME_THIS_CALL;
    GWI_REQUIRE_HANDLE(parameters, parameters);
    return gwi_parameters_commit(parameters);
}

gw_status gw_parameters_count(const gw_parameters *parameters, int32_t *count) {
    GWI_REQUIRE_HANDLE(parameters, parameters);
    GWI_REQUIRE(count);
    *count = parameters->count;
    return GW_OK;
}

gw_status gw_parameters_find(const gw_parameters *parameters, const char *name, int32_t *index) {
    GWI_REQUIRE_HANDLE(parameters, parameters);
    GWI_REQUIRE(name);
    GWI_REQUIRE(index);
    const int found = gwi_parameters_find(parameters, name);
    if (found < 0)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "the list has no parameter \"%s\"", name);
    *index = found;
    return GW_OK;
}

gw_status gw_parameters_broadcast(gw_parameters *parameters, int32_t root, gw_stream stream,
                                  gw_request **request) {
    GWI_REQUIRE_HANDLE(parameters, parameters);
    return gwi_parameters_broadcast(parameters, root, stream, request);
}

gw_status gw_parameters_set_gradients(gw_parameters *parameters, int32_t count,
                                      const int32_t *indices, gw_tensor *const *gradients) {
    GWI_REQUIRE_HANDLE(parameters, parameters);
    GWI_REQUIRE_ARRAY(gradients, count);
    return gwi_parameters_bind(parameters, count, indices, (gwi_binding){.tensors = gradients});
}

gw_status gw_parameters_bind(gw_parameters *parameters, int32_t count, const int32_t *indices,
                             void *const *weights, void *const *gradients) {
    GWI_REQUIRE_HANDLE(parameters, parameters);
    return gwi_parameters_bind(parameters, count, indices,
                               (gwi_binding){.weights = weights, .addresses = gradients});
}

gw_status gw_parameters_place_gradients(gw_parameters *parameters, int32_t count,
                                        const int32_t *indices, gw_tensor *const *gradients,
                                        void *const *addresses, gw_placement placement) {
    GWI_REQUIRE_HANDLE(parameters, parameters);
    return gwi_parameters_bind(parameters, count, indices,
                               (gwi_binding){NULL, gradients, addresses, &placement});
}

gw_status gw_parameters_checksums(gw_parameters *parameters, int32_t count, const int32_t *indices,
                                  uint64_t sample, gw_stream stream, uint64_t *weights,
                                  uint64_t *gradients) {
    GWI_REQUIRE_HANDLE(parameters, parameters);
    GWI_REQUIRE_ARRAY(weights, count);
    return gwi_parameters_checksums(parameters, count, indices, sample, stream, weights, gradients);
}

gw_status gw_parameters_gradient(gw_parameters *parameters, int32_t index, gw_tensor **gradient) {
    GWI_REQUIRE_HANDLE(parameters, parameters);
    GWI_REQUIRE(gradient);
    return gwi_parameters_gradient(parameters, index, gradient);
}

gw_status gw_parameters_tie(gw_parameters *parameters, int32_t index, gw_group *holders) {
    GWI_NAME_THIS_CALL;
    GWI_REQUIRE_HANDLE(parameters, parameters);
    GWI_REQUIRE_HANDLE(holders, group);
    return gwi_parameters_tie(parameters, index, holders);
}

gw_status gw_parameters_sum_tied(gw_parameters *parameters, gw_stream stream) {
    GWI_REQUIRE_HANDLE(parameters, parameters);
    return gwi_parameters_sum_tied(parameters, stream);
}
