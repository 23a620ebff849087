#include "core/collective/agree.h"

#include "core/collective/collective.h"

gw_status gwi_group_gather(gw_group *group, const char *name, const void *mine, size_t bytes,
                           const void **all) {
    const size_t ranks = (size_t)group->size;
    gwi_operand records = {
        .element_bytes = bytes, .shards = {ranks, 1, group->size, 0}, .own = (char *)mine};
    gwi_call call;
    gwi_call_init(&call, group, name, 0, bytes,
                  &(gwi_op){.kind = GWI_ALL_GATHER, .operands = &records, .count = 1});
    GWI_TRY(gwi_group_status(group));
    gwi_block *gathered = &group->team->gathered;
    if (gwi_block_reserve(gathered, ranks, bytes + 1, name) != GW_OK)
        (void)gwi_group_fail(group, GW_ERROR_MEMORY); /* which the call then reports */
    *all = records.data = gathered->data;
    return gwi_call_submit(&call, GW_STREAM_NONE, NULL, NULL, NULL);
}

gw_status gwi_group_agree(gw_group *group, const char *name, gw_status status) {
    gwi_error mine = {0};
    if (status != GW_OK)
        gwi_error_save(&mine, status);
    const void *all;
    GWI_TRY(gwi_group_gather(group, name, &mine, sizeof mine, &all));
    return gwi_error_first(all, group->size);
}

int gwi_first_to_differ(const gw_group *group, const void *field, size_t bytes, size_t stride) {
    for (int rank = 1; rank < group->size; rank++)
        if (memcmp(field, (const char *)field + (size_t)rank * stride, bytes) != 0)
            return rank;
    return 0;
}

gw_status gwi_refuse_difference(const gw_group *group, const char *subject, const char *first,
                                int rank, const char *other) {
    return GWI_FAIL(GW_ERROR_MISMATCH, "ranks disagree on %s: rank %d has %s, but rank %d has %s",
                    subject, group->members[0].job_rank, first, group->members[rank].job_rank,
                    other);
}

gw_status gwi_group_compare(gw_group *group, const char *name, const char *subject,
                            const gwi_text *mine) {
    const void *all;
    GWI_TRY(gwi_group_gather(group, name, mine, sizeof *mine, &all));
    const gwi_text *texts = all;
    const int rank = GWI_FIRST_TO_DIFFER(group, texts, data);
    return rank ? gwi_refuse_difference(group, subject, texts->data, rank, texts[rank].data)
                : GW_OK;
}
