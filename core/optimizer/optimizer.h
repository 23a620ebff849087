/* An optimizer: groups of parameters, each with a rule, and their state. */
#pragma once

#include "core/collective/host/fused.h"
#include "core/device/block.h"
#include "core/optimizer/rule.h"
#include "core/optimizer/scaler.h"
#include "core/parameters/parameters.h"
#include "core/tensor/merge.h"
#include "kernels/device_step.h"

extern const gwi_kind gwi_optimizer_kind;

typedef struct {
    gw_rule_options rule;
    int arrays; /* of state, which were settled when the group was added */
    gwi_formula formula;
    gwi_storage *storage, *device_storage; /* the state of all its parameters */
    gwi_coefficients coefficients; /* kept, since most of its parameters are at the same step */
    int64_t coefficient_step;      /* the step that they are for, or 0 */
    bool is_local;                 /* all of its parameters are, so each rank sets its own rule */
} gwi_rule_group;

/* What an optimizer keeps for one parameter of its list. */
typedef struct {
    bool member;
    bool touched;     /* a step, a caller or a load may have written its state */
    bool has_stepped; /* in this process */
    int group;
    int64_t steps;
    gwi_shard_spec shards;    /* over one rank unless sharded */
    gwi_interval slice;       /* this rank's */
    const gw_group *owners;   /* the ranks of `shards`; the list or `sharding` keeps it alive */
    gw_sharding *sharding;    /* that its weights were in when it joined; retained */
    size_t row_width;         /* if it is updated by rows, on which `shards` then falls; else 0 */
    const gwi_device *device; /* that has its state and updates it, or null for the host */
    void *master, *state[GWI_MOST_ARRAYS]; /* of the slice */
    bool is_packed;                        /* if so, it has `packed` and not those */
    void *packed;
    gwi_block other_encoding; /* while a load brings the state in the one that it does not have */
    gwi_merge merge;          /* scratch for a sparse gradient's repeated rows */
    gwi_block merged_rows;
    gwi_device_block device_rows;
    gwi_device_block direction; /* under Muon: of the slice, beside the weights and in their type */
} gwi_trained;

/* How many weights one element of state stands for. */
static inline size_t gwi_state_span(const gwi_rule_group *group, const gwi_trained *trained) {
    return gwi_rule_of(group->rule.rule)->state_is_per_row ? GWI_MAX(trained->row_width, 1) : 1;
}

/* Those of kernels/packed.h. Without packing, they are arrays. */
static inline int gwi_state_planes(const gwi_rule_group *group, const gw_tensor *weights) {
    return group->arrays + (gwi_dtype_size(weights->dtype) == 2);
}

struct gw_optimizer {
    gwi_object object;
    gw_parameters *list;
    gw_optimizer_options options;
    bool sharded;             /* over more than one rank */
    gwi_step_outcome outcome; /* of the last step that the host knows of */
    gw_tensor *loss_scale;    /* the outcome's, for the caller; made on demand */

    gwi_rule_group *groups;
    gwi_trained *trained; /* by index in the list */
    int group_count, trained_count;
    size_t blocks;       /* of the norm, in those parameters */
    uint64_t membership; /* a digest of which parameter is in which group */
    bool has_16_bit, has_local, has_replicated_on_device, has_muon;

    struct gwi_device_state *on_device; /* null unless the list has a device */
    struct gwi_offload *offload;        /* made by the first step that needs it */
    struct gwi_muon *muon;              /* the same */
    gwi_counterparts counterparts;
    gwi_block group_memory, trained_memory, part_memory, source_memory, operand_memory;
};

/* Whether ranks keep different slices of a parameter's state. */
static inline bool gwi_is_sharded(const gw_optimizer *optimizer, const gwi_parameter *parameter) {
    return optimizer->sharded && !parameter->local;
}

/* Whether the norm is a sum over the list's ranks, which otherwise each have all of it. */
static inline bool gwi_norm_is_shared(const gw_optimizer *optimizer) {
    return optimizer->sharded || optimizer->has_local;
}

/* Where tied stages, replicas or a grid hold copies of one gradient, only the first counts. */
static inline bool gwi_counts_in_norm(const gw_optimizer *optimizer,
                                      const gwi_parameter *parameter) {
    if (parameter->holders && parameter->holders->rank != 0)
        return false;
    if (parameter->sharding && parameter->sharding->replicas)
        return parameter->sharding->replicas->rank == 0;
    return !optimizer->has_local || optimizer->sharded || parameter->local ||
           optimizer->list->group->rank == 0;
}

gw_status gwi_optimizer_create(gw_parameters *list, const gw_optimizer_options *options,
                               gw_optimizer **optimizer);
gw_status gwi_optimizer_add_group(gw_optimizer *optimizer, const gw_rule_options *rule,
                                  int32_t count, const int32_t *indices, int32_t *group);
/* Tells a member that this optimizer has taken it on, with a `change` of 1, or let it go. */
void gwi_optimizer_count_in(const gw_optimizer *optimizer, int32_t index, int change);
/* Gives the members of a group that is being added their state. On failure, release its storage. */
gw_status gwi_state_create(gw_optimizer *optimizer, gwi_rule_group *group, int32_t count,
                           const int32_t *indices);
gw_status gwi_optimizer_get_rule(const gw_optimizer *optimizer, int32_t group,
                                 gw_rule_options *rule);
/* Whether gwi_optimizer_set_rule() would succeed. */
gw_status gwi_optimizer_check_rule(const gw_optimizer *optimizer, int32_t group,
                                   const gw_rule_options *rule);
gw_status gwi_optimizer_set_rule(gw_optimizer *optimizer, int32_t group,
                                 const gw_rule_options *rule);
gw_status gwi_optimizer_get_steps(gw_optimizer *optimizer, int32_t index, int64_t *steps);
gw_status gwi_optimizer_set_steps(gw_optimizer *optimizer, int32_t index, int64_t steps);

/* Fails unless a parameter of the list is in one of the groups. */
gw_status gwi_optimizer_require_member(const gw_optimizer *optimizer, int32_t index);
/* Fails if the parameter's weights are fully sharded, and the optimizer is not sharded alike. */
gw_status gwi_optimizer_check_sharding(const gw_optimizer *optimizer, int32_t index);
/* Fails if the optimizer is sharded and the parameter has no reducer. */
gw_status gwi_optimizer_require_reducer(const gw_optimizer *optimizer, int32_t index);

gw_status gwi_optimizer_set_scaler(gw_optimizer *optimizer, gwi_scaler scaler);
gw_status gwi_optimizer_loss_scale(gw_optimizer *optimizer, gw_tensor **loss_scale);

gw_status gwi_optimizer_report(gw_optimizer *optimizer, gw_step_report *report);
gw_status gwi_optimizer_step(gw_optimizer *optimizer, gw_stream stream, gw_request **request);
