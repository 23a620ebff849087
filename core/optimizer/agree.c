#include "core/optimizer/agree.h"

#include "core/base/hash.h"
#include "core/collective/collective.h"

#include <math.h>

/* Each stage chooses the last two for itself. */
static const char *const term_names[] = {
    "max_gradient_norm",    "loss_scale",     "min_loss_scale",
    "growth_factor",        "backoff_factor", "growth_interval",
    "dynamic_loss_scale",   "finite_check",   "max_skips",
    "the number of stages", "shard",          "the number of groups"};
enum { TERMS = sizeof term_names / sizeof *term_names, STAGES_OWN_TERMS = 2 };

typedef struct {
    int64_t failed;
    double terms[TERMS];
    uint64_t rules;
    gwi_ballot ballot;
} paper;

static paper fill_in(const gw_optimizer *optimizer, gw_status status, const gwi_ballot *ballot) {
    const gw_optimizer_options *o = &optimizer->options;
    paper mine = {.failed = status != GW_OK,
                  .terms = {o->max_gradient_norm,
                            ballot->scale_is_on_device ? NAN : optimizer->scaler.loss_scale,
                            o->min_loss_scale, o->growth_factor, o->backoff_factor,
                            o->growth_interval, o->dynamic_loss_scale, o->finite_check,
                            o->max_skips, o->stages ? o->stages->size : 1, (double)o->shard,
                            optimizer->group_count},
                  .rules = optimizer->membership,
                  .ballot = *ballot};
    for (int i = 0; i < optimizer->group_count; i++)
        if (!optimizer->groups[i].is_local)
            mine.rules = gwi_hash(mine.rules, &optimizer->groups[i].rule, sizeof(gw_rule_options));
    return mine;
}

/* NaN stands for a value that a rank does not know. */
static gw_status compare_terms(const gw_group *group, int rank, const char *subject,
                               const char *const *names, int count, const double *first,
                               const double *other) {
    for (int i = 0; i < count; i++)
        if (islessgreater(first[i], other[i]))
            return GWI_FAIL(GW_ERROR_MISMATCH,
                            "ranks disagree on %s: %s is %.17g on rank %d, but %.17g on rank %d",
                            subject, names[i], first[i], group->members[0].job_rank, other[i],
                            group->members[rank].job_rank);
    return GW_OK;
}

/* All ranks saw the digests differ, so all come here to find the values. Collective. */
static gw_status compare_rules(const gw_optimizer *optimizer, gw_group *group, int rank) {
    static const char *const names[] = {"rule",
                                        "maximize",
                                        "learning_rate",
                                        "beta1",
                                        "beta2",
                                        "epsilon",
                                        "weight_decay",
                                        "momentum",
                                        "dampening",
                                        "learning_rate_decay",
                                        "initial_accumulator",
                                        "nesterov",
                                        "amsgrad"};
    enum { COUNT = sizeof names / sizeof *names };
    for (int i = 0; i < optimizer->group_count; i++) {
        const gw_rule_options *r = &optimizer->groups[i].rule;
        double mine[COUNT] = {r->rule,
                              r->maximize,
                              r->learning_rate,
                              r->beta1,
                              r->beta2,
                              r->epsilon,
                              r->weight_decay,
                              r->momentum,
                              r->dampening,
                              r->learning_rate_decay,
                              r->initial_accumulator,
                              r->nesterov,
                              r->amsgrad};
        for (int term = 0; optimizer->groups[i].is_local && term < COUNT; term++)
            mine[term] = NAN;
        const void *all;
        GWI_TRY(gwi_group_gather(group, "comparing hyperparameters", mine, sizeof mine, &all));
        gwi_text subject = {0};
        gwi_text_add(&subject, "the hyperparameters of group %d", i);
        GWI_TRY(compare_terms(group, rank, subject.data, names, COUNT, all,
                              (const double *)all + (size_t)rank * COUNT));
    }
    return GW_OK;
}

static gw_status compare(const gw_optimizer *optimizer, gw_group *group, const paper *papers,
                         int rank, bool replicas) {
    const paper *first = papers, *other = &papers[rank];
    GWI_TRY(compare_terms(group, rank, "the optimizer", term_names,
                          replicas ? TERMS : TERMS - STAGES_OWN_TERMS, first->terms, other->terms));
    const bool same_rules = first->rules == other->rules;
    if (!replicas || (same_rules && first->ballot.work == other->ballot.work))
        return GW_OK;
    bool same_groups = true;
    for (int each = 0; each < group->size; each++)
        same_groups &= papers[each].terms[TERMS - 1] == first->terms[TERMS - 1];
    if (!same_rules && same_groups)
        GWI_TRY(compare_rules(optimizer, group, rank));
    return GWI_FAIL(GW_ERROR_MISMATCH,
                    "ranks disagree on the optimizer: rank %d and rank %d have different %s",
                    group->members[0].job_rank, group->members[rank].job_rank,
                    same_rules ? "parameters, rules or gradients to shard" : "parameter groups");
}

static void count(const paper *other, bool replicas, bool has_other_part, gwi_ballot *ballot) {
    const gwi_ballot *theirs = &other->ballot;
    if (has_other_part)
        gwi_exact_merge(&ballot->squares, &theirs->squares);
    else
        ballot->squares.non_finite |= theirs->squares.non_finite;
    ballot->moved |= theirs->moved;
    if (replicas)
        gwi_ballot_blame(ballot, theirs->non_finite);
}

static gw_status vote(const gw_optimizer *optimizer, gw_group *group, bool replicas,
                      const char *name, gw_status status, gwi_ballot *ballot) {
    if (!group || group->size == 1)
        return status;
    const paper mine = fill_in(optimizer, status, ballot);
    const void *all;
    GWI_TRY(gwi_group_gather(group, name, &mine, sizeof mine, &all));
    const paper *papers = all;
    for (int rank = 0; rank < group->size; rank++)
        if (papers[rank].failed)
            return gwi_group_agree(group, name, status);
    for (int rank = 1; rank < group->size; rank++)
        GWI_TRY(compare(optimizer, group, papers, rank, replicas));
    GWI_EACH_PEER (group, rank)
        count(&papers[rank], replicas, !replicas || gwi_norm_is_shared(optimizer), ballot);
    return GW_OK;
}

gw_status gwi_vote_replicas(const gw_optimizer *optimizer, const char *name, gw_status status,
                            gwi_ballot *ballot) {
    return vote(optimizer, optimizer->list->group, true, name, status, ballot);
}

gw_status gwi_vote_stages(const gw_optimizer *optimizer, gw_status status, gwi_ballot *ballot) {
    return vote(optimizer, optimizer->options.stages, false, "optimizer_step over stages", status,
                ballot);
}
