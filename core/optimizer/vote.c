#include "core/optimizer/vote.h"

#include "core/base/hash.h"
#include "core/collective/collective.h"

/* Each stage chooses the last for itself. */
static const char *const term_names[] = {"max_gradient_norm",    "loss_scale",
                                         "growth_factor",        "backoff_factor",
                                         "growth_interval",      "dynamic_loss_scale",
                                         "finite_check",         "max_skips",
                                         "the number of stages", "shard"};
enum { TERMS = sizeof term_names / sizeof *term_names };

typedef struct {
    int64_t failed;
    double terms[TERMS];
    uint64_t rules;
    gwi_ballot ballot;
} paper;

static paper fill_in(const gw_optimizer *optimizer, gw_status status, const gwi_ballot *ballot) {
    const gw_optimizer_options *o = &optimizer->options;
    paper mine = {.failed = status != GW_OK,
                  .terms = {o->max_gradient_norm, optimizer->scaler.loss_scale, o->growth_factor,
                            o->backoff_factor, o->growth_interval, o->dynamic_loss_scale,
                            o->finite_check, o->max_skips, o->stages ? o->stages->size : 1,
                            (double)o->shard},
                  .rules = optimizer->membership,
                  .ballot = *ballot};
    for (int i = 0; i < optimizer->group_count; i++)
        mine.rules = gwi_hash(mine.rules, &optimizer->groups[i].rule, sizeof(gw_rule_options));
    return mine;
}

static gw_status compare(const gw_group *group, const paper *papers, int rank, bool replicas) {
    const paper *first = papers, *other = &papers[rank];
    const int first_rank = group->members[0].job_rank, other_rank = group->members[rank].job_rank;
    for (int i = 0; i < TERMS - !replicas; i++)
        if (first->terms[i] != other->terms[i])
            return GWI_FAIL(
                GW_ERROR_MISMATCH,
                "ranks disagree on the optimizer: %s is %.17g on rank %d, but %.17g on rank %d",
                term_names[i], first->terms[i], first_rank, other->terms[i], other_rank);
    if (replicas && (first->rules != other->rules || first->ballot.work != other->ballot.work))
        return GWI_FAIL(GW_ERROR_MISMATCH,
                        "ranks disagree on the optimizer: rank %d and rank %d have different %s",
                        first_rank, other_rank,
                        first->rules != other->rules ? "parameter groups or hyperparameters"
                                                     : "parameters, rules or gradients to shard");
    return GW_OK;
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
        GWI_TRY(compare(group, papers, rank, replicas));
    GWI_EACH_PEER (group, rank)
        count(&papers[rank], replicas, !replicas || optimizer->sharded, ballot);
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
