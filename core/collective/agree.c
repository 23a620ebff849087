/* Small blocking collectives with which the library's own collective calls keep ranks in step. */
#include "core/collective/collective.h"

typedef struct {
    gwi_collective collective;
    const void *mine;
    size_t bytes;
} gathering;

static size_t pack(gwi_collective *collective, int rank, void *payload) {
    (void)rank;
    const gathering *self = (gathering *)collective;
    return gwi_copy(payload, self->mine, self->bytes);
}

static gw_status keep_own(gwi_collective *collective) {
    const gathering *self = (gathering *)collective;
    gw_group *group = collective->group;
    GWI_TRY(gwi_block_reserve(&group->gathered, (size_t)group->size, self->bytes,
                              collective->header.name));
    gwi_copy((char *)group->gathered.data + (size_t)group->rank * self->bytes, self->mine,
             self->bytes);
    return GW_OK;
}

static gw_status unpack(gwi_collective *collective) {
    const size_t bytes = ((gathering *)collective)->bytes;
    gw_group *group = collective->group;
    GWI_TRY(keep_own(collective));
    GWI_EACH_PEER (group, rank) {
        gwi_copy((char *)group->gathered.data + (size_t)rank * bytes, group->members[rank].payload,
                 bytes);
    }
    return GW_OK;
}

static gw_status run(gwi_collective *collective) {
    return gwi_exchange_equal(collective->group, collective->group->gathered.data,
                              ((gathering *)collective)->bytes);
}

gw_status gwi_group_gather(gw_group *group, const char *name, const void *mine, size_t bytes,
                           const void **all) {
    static const gwi_algorithm small = {pack, unpack, NULL}, large = {NULL, keep_own, run};
    gathering self = {.mine = mine, .bytes = bytes};
    gwi_collective_init(&self.collective, group, gwi_fits_header(group, bytes) ? &small : &large,
                        name, 0, bytes);
    GWI_TRY(gwi_collective_submit(&self.collective, sizeof self, NULL, NULL, NULL));
    *all = group->gathered.data;
    return GW_OK;
}

gw_status gwi_group_agree(gw_group *group, const char *name, gw_status status) {
    gwi_error mine = {0};
    if (status != GW_OK)
        gwi_error_save(&mine, status);
    const void *all;
    GWI_TRY(gwi_group_gather(group, name, &mine, sizeof mine, &all));
    return gwi_error_first(all, group->size);
}
