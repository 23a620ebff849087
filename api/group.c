#include "api/arguments.h"

#include "core/membership/membership.h"

gw_status gw_group_rank(const gw_group *group, int32_t *rank) {
    GWI_REQUIRE_HANDLE(group, group);
    GWI_REQUIRE(rank);
    *rank = group->rank;
    return GW_OK;
}

gw_status gw_group_size(const gw_group *group, int32_t *ranks) {
    GWI_REQUIRE_HANDLE(group, group);
    GWI_REQUIRE(ranks);
    *ranks = group->size;
    return GW_OK;
}

gw_status gw_group_job_rank(const gw_group *group, int32_t rank, int32_t *job_rank) {
    GWI_REQUIRE_HANDLE(group, group);
    GWI_REQUIRE(job_rank);
    if (rank < 0 || rank >= group->size)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "rank %d is not in a group of %d", rank, group->size);
    *job_rank = group->members[rank].job_rank;
    return GW_OK;
}

gw_status gw_group_shrink(gw_group *group, gw_group **survivors) {
    GWI_REQUIRE_HANDLE(group, group);
    GWI_REQUIRE(survivors);
    return gwi_group_shrink(group, survivors);
}

gw_status gw_group_split(gw_group *group, int32_t color, int32_t key, gw_group **part) {
    GWI_NAME_THIS_CALL;
    GWI_REQUIRE_HANDLE(group, group);
    GWI_REQUIRE(part);
    return gwi_group_split(group, color, key, part);
}

gw_status gw_group_grid(gw_group *group, int32_t depth, gw_group **pipeline, gw_group **replicas) {
    GWI_NAME_THIS_CALL;
    GWI_REQUIRE_HANDLE(group, group);
    GWI_REQUIRE(pipeline);
    GWI_REQUIRE(replicas);
    return gwi_group_grid(group, depth, pipeline, replicas);
}

gw_status gw_group_close(gw_group *group) {
    GWI_NAME_THIS_CALL;
    GWI_REQUIRE_HANDLE(group, group);
    return gwi_group_close(group);
}

gw_status gw_group_abort(gw_group *group, const char *reason) {
    GWI_REQUIRE_HANDLE(group, group);
    gwi_group_abort(group->context, group, reason);
    return GW_OK;
}
