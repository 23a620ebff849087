/* Tables with their accumulator and optimizer, beside mirrors that every result is held against. */
#pragma once

#include "tests/optimizer/trainer.h"
#include "tests/table/mirror.h"
#include "tests/table/site.h"

enum { MOST_TABLES = 6, MOST_BATCHES = 64 };

/* Stands for two initializers: a count and an array. */
#define FORMS(...) .count = COUNT(((table_form[]){__VA_ARGS__})), .forms = {__VA_ARGS__}

typedef enum { NO_LAYER, REDUCED_LAYER, SHARDED_LAYER } layer_kind;

typedef struct {
    int count;
    table_form forms[MOST_TABLES];
    gw_rule_options rule;         /* by default SGD */
    gw_optimizer_options options; /* by default only `shard` */
    layer_kind layer;             /* dense weights, which come after the tables */
    bool tables_stay_on_host;
    bool is_plain; /* ordinary parameters, whose gradients are the mirrors' */
    uint64_t seed; /* of the weights */
} table_recipe;

/* Parameter i is tensor i of its sharding, and is called "table i". */
typedef struct {
    table_recipe recipe;
    table_site site, layer_site;
    int rank, ranks, parameters;
    bool is_single_copy;
    gw_sharding *sharding, *layer_sharding;
    gw_tensor *plain[MOST_TABLES + 1];
    gw_parameters *list;
    gw_accumulator *accumulator, *layer_accumulator;
    gw_reducer *reducer;
    gw_optimizer *optimizer;
    mirror mirrors[MOST_TABLES + 1];
    double loss_scale;
} table_model;

/* ---- model.c ---- */

table_model tables_create(const table_site *site, table_recipe recipe);
void tables_free(table_model *self);
/* Gathers all weights, and compares them. */
void tables_expect_weights(table_model *self);
void expect_estimates(const char *what, gw_dtype dtype, const double *got, const estimate *wanted,
                      int64_t count);

/* ---- passes.c ---- */

typedef struct {
    gw_lookup *lookup;
    gw_tensor *output;
} posed_lookup;

posed_lookup tables_pose(const table_model *self, const batch *ids);
void tables_expect_output(const table_model *self, const batch *ids, posed_lookup posed);
/* Checks this rank's own gradients, and gives the table's to the accumulator. */
void tables_backward(table_model *self, const batch *ids, posed_lookup posed);
/* Runs this rank's batches in one call, forward and backward. All or none have a max_norm. */
void tables_pass(table_model *self, int count, const batch *batches);
/* Each rank has up to `most` batches, in tables of its own choice. Returns how many there are. */
int tables_draw(const table_model *self, uint64_t *state, int most, batch *batches);
void tables_random_pass(table_model *self, uint64_t *state);

/* ---- steps.c ---- */

/* Also compares this rank's shards of the gradients. */
void tables_finish(table_model *self);
void tables_clear(table_model *self, int32_t table);
/* Finishes, steps and clears, and compares report, weights and state. Says if it was skipped. */
bool tables_step(table_model *self, uint64_t *state);
void tables_expect_state(table_model *self);
/* Each step has one or two random passes. */
void tables_train(table_model *self, uint64_t *state, int steps);
