/* An optimizer: groups of parameters, each with a rule, and their state. */
#ifndef GWI_OPTIMIZER_H
#define GWI_OPTIMIZER_H

#include "core/optimizer/rule.h"
#include "core/parameters.h"
#include "core/sparse/merge.h"

extern const gwi_kind gwi_optimizer_kind;

typedef struct {
    gw_rule_options rule;
    gwi_storage *storage;          /* the state of all its parameters */
    gwi_coefficients coefficients; /* kept, since most of its parameters are at the same step */
    int64_t coefficient_step;      /* the step that they are for, or 0 */
} gwi_rule_group;

/* What an optimizer keeps for one parameter of its list. */
typedef struct {
    bool member;
    int group;
    int64_t steps;
    void *master, *state[GWI_STATE_SLOTS]; /* laid out as the weights */
    gwi_merge merge;                       /* scratch for a sparse gradient's repeated rows */
    gwi_block merged_rows;
} gwi_trained;

typedef struct {
    double loss_scale;
    int32_t steps_since_growth, skips_in_a_row;
} gwi_scaler;

struct gw_optimizer {
    gwi_object object;
    gw_parameters *list;
    gw_optimizer_options options;
    gwi_scaler scaler;
    gwi_rule_group *groups;
    gwi_trained *trained; /* by index in the list */
    int group_count, trained_count;
    gwi_block group_memory, trained_memory, update_memory;
};

gw_status gwi_optimizer_create(gw_parameters *list, gw_optimizer **optimizer);
gw_status gwi_optimizer_add_group(gw_optimizer *optimizer, const gw_rule_options *rule,
                                  int32_t count, const int32_t *indices, int32_t *group);
gw_status gwi_optimizer_get_rule(const gw_optimizer *optimizer, int32_t group,
                                 gw_rule_options *rule);
/* Whether gwi_optimizer_set_rule() would succeed. */
gw_status gwi_optimizer_check_rule(const gw_optimizer *optimizer, int32_t group,
                                   const gw_rule_options *rule);
gw_status gwi_optimizer_set_rule(gw_optimizer *optimizer, int32_t group,
                                 const gw_rule_options *rule);
gw_status gwi_optimizer_state(gw_optimizer *optimizer, int32_t index, const char *name,
                              gw_tensor **state);
gw_status gwi_optimizer_get_steps(const gw_optimizer *optimizer, int32_t index, int64_t *steps);
gw_status gwi_optimizer_set_steps(gw_optimizer *optimizer, int32_t index, int64_t steps);

/* Whether these values may be assigned to an optimizer's `scaler`. */
gw_status gwi_scaler_check(const gwi_scaler *scaler);

gw_status gwi_optimizer_step(gw_optimizer *optimizer, gw_request **request);

#endif
