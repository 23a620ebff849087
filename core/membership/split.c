/* Making groups from a healthy one, and closing it. */
#include "core/membership/membership.h"

#include "core/base/hash.h"
#include "core/collective/agree.h"
#include "core/collective/device/watchdog.h"

gw_status gwi_group_close(gw_group *group) {
    if (group->closed)
        return GW_OK;
    /* No rank may exit while another's NCCL kernels still need it. */
    gwi_watchdogs_await(group->context);
    const void *none;
    GWI_TRY(gwi_group_gather(group, "close", NULL, 0, &none));
    group->closed = true;
    return GW_OK;
}

typedef struct {
    int color, key, rank;
} choice;

static int by_key(const void *left, const void *right) {
    const choice *a = left, *b = right;
    return a->key != b->key ? (a->key > b->key) - (a->key < b->key) : a->rank - b->rank;
}

static gw_status open_part(gw_group *group, const choice *all, int color, gw_group **part) {
    GWI_SCOPED_FREE choice *chosen = gwi_allocate((size_t)group->size, sizeof *chosen, "a group");
    GWI_SCOPED_FREE int *job_ranks = gwi_allocate((size_t)group->size, sizeof(int), "a group");
    if (!chosen || !job_ranks)
        return GW_ERROR_MEMORY;
    int size = 0;
    for (int rank = 0; rank < group->size; rank++)
        if (all[rank].color == color)
            chosen[size++] = all[rank];
    qsort(chosen, (size_t)size, sizeof *chosen, by_key);
    for (int rank = 0; rank < size; rank++)
        job_ranks[rank] = group->members[chosen[rank].rank].job_rank;
    const uint64_t id = gwi_hash_number(gwi_hash_number(group->id, group->splits), (uint64_t)color);
    return gwi_group_open(group->context, id, size, job_ranks, part);
}

gw_status gwi_group_split(gw_group *group, int color, int key, gw_group **part) {
    const choice mine = {color, key, group->rank};
    const void *all;
    GWI_TRY(gwi_group_gather(group, "split", &mine, sizeof mine, &all));
    group->splits++;
    gw_group *made = NULL;
    const gw_status status =
        gwi_group_agree(group, "split", color < 0 ? GW_OK : open_part(group, all, color, &made));
    return GWI_KEEP_IF_OK(status, made, part);
}

gw_status gwi_group_duplicate(gw_group *group, gw_group **copy) {
    GWI_TRY(gwi_group_split(group, 0, 0, copy));
    gwi_group_set_parent(*copy, group);
    return GW_OK;
}

gw_status gwi_group_grid(gw_group *group, int depth, gw_group **pipeline, gw_group **replicas) {
    const gwi_text mine = gwi_text_of("%d", depth);
    GWI_TRY(gwi_group_compare(group, "grid", "a grid's depth", &mine));
    if (depth < 1 || group->size % depth)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "depth is %d, but must divide the group's %d ranks",
                        depth, group->size);
    gw_group *stages;
    GWI_TRY(gwi_group_split(group, group->rank / depth, 0, &stages));
    return GWI_KEEP_IF_OK(gwi_group_split(group, group->rank % depth, 0, replicas), stages,
                          pipeline);
}
