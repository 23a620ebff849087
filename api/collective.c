#include "api/arguments.h"

#include "core/collective/tensors.h"

static gw_status check_parts(gw_group *group, gw_tensor *input, gw_tensor *output, int32_t ranks,
                             bool has_counts) {
    GWI_REQUIRE_HANDLE(group, group);
    GWI_REQUIRE_HANDLE(input, tensor);
    GWI_REQUIRE_HANDLE(output, tensor);
    if (ranks != (has_counts ? group->size : 0))
        return GWI_FAIL(GW_ERROR_ARGUMENT,
                        "ranks is %d, but must be the group's size, %d, with counts and 0 without",
                        ranks, group->size);
    return GW_OK;
}

gw_status gw_all_reduce(gw_group *group, gw_tensor *tensor, gw_reduction reduction,
                        gw_stream stream, gw_request **request) {
    GWI_REQUIRE_HANDLE(group, group);
    GWI_REQUIRE_HANDLE(tensor, tensor);
    return gwi_all_reduce(group, tensor, reduction, stream, request);
}

gw_status gw_reduce_scatter(gw_group *group, gw_tensor *input, gw_tensor *output,
                            gw_reduction reduction, int32_t ranks, const int64_t *counts,
                            gw_stream stream, gw_request **request) {
    GWI_TRY(check_parts(group, input, output, ranks, counts));
    return gwi_reduce_scatter(group, input, output, reduction, counts, stream, request);
}

gw_status gw_all_gather(gw_group *group, gw_tensor *input, gw_tensor *output, int32_t ranks,
                        const int64_t *counts, gw_stream stream, gw_request **request) {
    GWI_TRY(check_parts(group, input, output, ranks, counts));
    return gwi_all_gather(group, input, output, counts, stream, request);
}

gw_status gw_all_to_all(gw_group *group, gw_tensor *input, gw_tensor *output, int32_t ranks,
                        const int64_t *input_counts, const int64_t *output_counts, gw_stream stream,
                        gw_request **request) {
    GWI_TRY(check_parts(group, input, output, ranks, input_counts || output_counts));
    return gwi_all_to_all(group, input, output, input_counts, output_counts, stream, request);
}

gw_status gw_broadcast(gw_group *group, gw_tensor *tensor, int32_t root, gw_stream stream,
                       gw_request **request) {
    GWI_REQUIRE_HANDLE(group, group);
    GWI_REQUIRE_HANDLE(tensor, tensor);
    return gwi_broadcast(group, tensor, root, stream, request);
}

gw_status gw_barrier(gw_group *group, gw_request **request) {
    GWI_REQUIRE_HANDLE(group, group);
    return gwi_named_barrier(group, "barrier", NULL, request);
}

gw_status gw_named_barrier(gw_group *group, const char *name, gw_tensor *flags,
                           gw_request **request) {
    GWI_REQUIRE_HANDLE(group, group);
    GWI_REQUIRE(name);
    if (flags)
        GWI_TRY(gwi_object_check(flags, &gwi_tensor_kind, "flags"));
    return gwi_named_barrier(group, name, flags, request);
}
