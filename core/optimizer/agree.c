#include "core/optimizer/agree.h"

#include "core/base/hash.h"
#include "core/collective/agree.h"

/* What ranks must have alike. Each pipeline stage chooses the last two for itself. */
static const char *const setting_names[] = {
    "max_gradient_norm",    "loss_scale",     "min_loss_scale",
    "growth_factor",        "backoff_factor", "growth_interval",
    "dynamic_loss_scale",   "finite_check",   "max_skips",
    "the number of stages", "shard",          "the number of groups"};
enum { SETTINGS = sizeof setting_names / sizeof *setting_names, LOSS_SCALE = 1, STAGES_OWN = 2 };

typedef struct {
    int64_t failed;
    double settings[SETTINGS];
    uint64_t rules; /* a digest of the groups and their hyperparameters */
    gwi_norm_exchange norm;
} record;

static record record_of(const gw_optimizer *optimizer, gw_status status,
                        const gwi_norm_exchange *norm) {
    const gw_optimizer_options *o = &optimizer->options;
    /* Adding zero turns -0 into 0, so that bytes can be compared. */
    record mine = {.failed = status != GW_OK,
                   .settings = {o->max_gradient_norm + 0.0, optimizer->outcome.scaler.loss_scale,
                                o->min_loss_scale + 0.0, o->growth_factor, o->backoff_factor,
                                o->growth_interval, o->dynamic_loss_scale, o->finite_check,
                                o->max_skips, o->stages ? o->stages->size : 1, o->shard,
                                optimizer->group_count},
                   .rules = optimizer->membership,
                   .norm = *norm};
    for (int i = 0; i < optimizer->group_count; i++)
        if (!optimizer->groups[i].is_local)
            mine.rules = gwi_hash(mine.rules, &optimizer->groups[i].rule, sizeof(gw_rule_options));
    return mine;
}

/* `number` lies in the first of the gathered records, which are `stride` bytes apart. */
static gw_status compare_number(const gw_group *group, const char *subject, const char *name,
                                const double *number, size_t stride) {
    const int rank = gwi_first_to_differ(group, number, sizeof *number, stride);
    if (!rank)
        return GW_OK;
    return GWI_FAIL(GW_ERROR_MISMATCH,
                    "ranks disagree on %s: %s is %.17g on rank %d, but %.17g on rank %d", subject,
                    name, *number, group->members[0].job_rank,
                    number[(size_t)rank * stride / sizeof *number], group->members[rank].job_rank);
}

/* All ranks saw the digests differ, so all come here to find the values. Collective. */
static gw_status compare_rules(const gw_optimizer *optimizer, gw_group *group) {
#define NAME(field, kind)  , #field
#define VALUE(field, kind) , rule.field
    static const char *const names[] = {"rule" GWI_HYPERPARAMETERS(NAME)};
    for (int i = 0; i < optimizer->group_count; i++) {
        const gw_rule_options rule =
            optimizer->groups[i].is_local ? (gw_rule_options){0} : optimizer->groups[i].rule;
        const double mine[] = {rule.rule GWI_HYPERPARAMETERS(VALUE)};
        const void *all;
        GWI_TRY(gwi_group_gather(group, "comparing hyperparameters", mine, sizeof mine, &all));
        /* A group that is local on some rank has no rule to compare. */
        bool is_local = false;
        for (int rank = 0; rank < group->size; rank++)
            is_local |= ((const double *)all)[(size_t)rank * sizeof mine / sizeof *mine] == 0;
        gwi_text subject = gwi_text_of("the hyperparameters of group %d", i);
        for (size_t at = 0; !is_local && at < sizeof names / sizeof *names; at++)
            GWI_TRY(compare_number(group, subject.data, names[at], (const double *)all + at,
                                   sizeof mine));
    }
    return GW_OK;
}

static gw_status compare(const gw_optimizer *optimizer, gw_group *group, const record *records,
                         bool replicas) {
    bool scale_is_known = true;
    for (int rank = 0; rank < group->size; rank++)
        scale_is_known &= !records[rank].norm.device_decides;
    for (int i = 0; i < (replicas ? SETTINGS : SETTINGS - STAGES_OWN); i++)
        if (i != LOSS_SCALE || scale_is_known)
            GWI_TRY(compare_number(group, "the optimizer", setting_names[i], &records->settings[i],
                                   sizeof *records));
    const int other_rules = GWI_FIRST_TO_DIFFER(group, records, rules),
              other = other_rules ? other_rules : GWI_FIRST_TO_DIFFER(group, records, norm.work);
    if (!replicas || !other)
        return GW_OK;
    if (other_rules)
        GWI_TRY(compare_rules(optimizer, group));
    return GWI_FAIL(GW_ERROR_MISMATCH,
                    "ranks disagree on the optimizer: rank %d and rank %d have different %s",
                    group->members[0].job_rank, group->members[other].job_rank,
                    other_rules ? "parameter groups" : "parameters, rules or gradients to shard");
}

static gw_status exchange(const gw_optimizer *optimizer, gw_group *group, bool replicas,
                          const char *name, gw_status status, gwi_norm_exchange *norm) {
    if (!group || group->size == 1)
        return status;
    const record mine = record_of(optimizer, status, norm);
    const void *all;
    GWI_TRY(gwi_group_gather(group, name, &mine, sizeof mine, &all));
    const record *records = all;
    for (int rank = 0; rank < group->size; rank++)
        if (records[rank].failed)
            return gwi_group_agree(group, name, status);
    GWI_TRY(compare(optimizer, group, records, replicas));
    GWI_EACH_PEER (group, rank) {
        const gwi_norm_exchange *theirs = &records[rank].norm;
        if (!replicas || gwi_norm_is_shared(optimizer))
            gwi_exact_merge(&norm->squares, &theirs->squares);
        else
            norm->squares.non_finite |= theirs->squares.non_finite;
        norm->moved |= theirs->moved;
        if (!replicas)
            continue;
        gwi_note_non_finite(norm, theirs->non_finite);
        norm->measures |= theirs->measures;
        norm->may_differ |= theirs->may_differ;
        norm->device_decides &= theirs->device_decides;
    }
    return GW_OK;
}

gw_status gwi_exchange_with_replicas(const gw_optimizer *optimizer, const char *name,
                                     gw_status status, gwi_norm_exchange *norm) {
    return exchange(optimizer, optimizer->list->group, true, name, status, norm);
}

gw_status gwi_exchange_with_stages(const gw_optimizer *optimizer, gw_status status,
                                   gwi_norm_exchange *norm) {
    return exchange(optimizer, optimizer->options.stages, false, "optimizer_step over stages",
                    status, norm);
}
