#include "core/pipe/grid.h"

#include "core/collective/collective.h"

static gw_status agree_on_depth(gw_group *group, int depth) {
    const void *all;
    GWI_TRY(gwi_group_gather(group, "grid", &depth, sizeof depth, &all));
    const int *depths = all;
    for (int rank = 1; rank < group->size; rank++)
        if (depths[rank] != depths[0])
            return GWI_FAIL(GW_ERROR_MISMATCH,
                            "ranks disagree on a grid's depth: rank %d has %d, but rank %d has %d",
                            group->members[0].job_rank, depths[0], group->members[rank].job_rank,
                            depths[rank]);
    if (depth < 1 || group->size % depth)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "depth is %d, but must divide the group's %d ranks",
                        depth, group->size);
    return GW_OK;
}

gw_status gwi_group_grid(gw_group *group, int depth, gw_group **pipeline, gw_group **replicas) {
    GWI_TRY(agree_on_depth(group, depth));
    gw_group *stages;
    GWI_TRY(gwi_group_split(group, group->rank / depth, 0, &stages));
    const gw_status status = gwi_group_split(group, group->rank % depth, 0, replicas);
    if (status == GW_OK)
        *pipeline = stages;
    else
        gwi_release(stages);
    return status;
}
