/* A scenario in which tables and their state move between numbers of ranks, and places. */
#include "tests/checkpoint/files.h"
#include "tests/table/scenarios.h"

#include <stdlib.h>
#include <string.h>

/* The first is over a checkpoint's block long, with rows that straddle the blocks. */
static const table_recipe TABLES = {
    FORMS({GW_FLOAT64, 1403, 100}, {GW_BFLOAT16, 61, 17}, {GW_FLOAT32, 2, 3}, {GW_FLOAT16, 24, 1})};

static void share(test_rank *self, void *data, int64_t bytes) {
    gw_tensor *tensor;
    OK(gw_tensor_wrap(data, GW_UINT8, INTS(bytes), NULL, NULL, &tensor));
    OK(gw_broadcast(self->world, tensor, 0, GW_STREAM_NONE, NULL));
    RELEASE(tensor);
}

static void load(table_model *model, gw_checkpoint *checkpoint, const test_path *folder,
                 const mirror *saved) {
    OK(gw_checkpoint_load(checkpoint, folder->text));
    for (int i = 0; i < TABLES.count; i++) {
        memcpy(model->mirrors[i].elements, saved[i].elements,
               (size_t)(saved[i].form.rows * saved[i].form.width) * sizeof(model_element));
        model->mirrors[i].steps = saved[i].steps;
    }
    tables_expect_weights(model);
    tables_expect_state(model);
    for (int i = 0; i < TABLES.count; i++)
        EXPECT_BITS(GW_FLOAT64, model->mirrors[i].stored, saved[i].stored,
                    saved[i].form.rows * saved[i].form.width);
}

static void run_stage(const table_site *site, table_recipe recipe, const test_path *folder,
                      mirror *saved) {
    table_model model = tables_create(site, recipe);
    gw_checkpoint *checkpoint;
    OK(gw_checkpoint_create(site->group, &checkpoint));
    OK(gw_checkpoint_add_parameters(checkpoint, "", model.list));
    OK(gw_checkpoint_add_optimizer(checkpoint, "", model.optimizer));
    if (recipe.seed)
        load(&model, checkpoint, folder, saved);
    /* The same rows in every stage, so that each step depends on the state that was loaded. */
    uint64_t state = 11;
    batch batches[MOST_TABLES];
    for (int i = 0; i < TABLES.count; i++) {
        batches[i] = batch_even(&state, TABLES.forms[i], GW_POOL_SUM, 20, 5);
        batches[i].rank = i % model.ranks;
        batches[i].table = i;
    }
    tables_pass(&model, TABLES.count, batches);
    EXPECT(!tables_step(&model, &state));
    OK(gw_checkpoint_save(checkpoint, folder->text));
    for (int i = 0; i < TABLES.count; i++) {
        const mirror before = saved[i];
        saved[i] = model.mirrors[i];
        model.mirrors[i] = before;
    }
    batches_free(TABLES.count, batches);
    RELEASE(checkpoint);
    tables_free(&model);
}

static void move_under(gw_rule rule, const table_site *site, int count, const table_stage *stages) {
    const test_path folder = folder_create(site->self);
    mirror saved[MOST_TABLES];
    for (int i = 0; i < TABLES.count; i++)
        saved[i] = mirror_create(TABLES.forms[i], 0);
    for (int at = 0; at < count; at++) {
        expect_note("rule %d, stage %d", rule, at);
        table_recipe recipe = TABLES;
        recipe.seed = (uint64_t)at;
        recipe.rule = rule_of(rule, 0.05);
        recipe.rule.epsilon = 0.05;
        recipe.is_plain = stages[at].is_plain;
        recipe.tables_stay_on_host = stages[at].on_host;
        recipe.options = recipe.is_plain ? optimizer_defaults() : sharded_options();
        recipe.options.offload = stages[at].offload;
        table_site part = *site;
        part.group = first_ranks(site->self, stages[at].ranks);
        if (part.group)
            run_stage(&part, recipe, &folder, saved);
        RELEASE(part.group);
        for (mirror *table = saved; table < saved + TABLES.count; table++) {
            const int64_t elements = table->form.rows * table->form.width;
            share(site->self, table->elements, elements * (int64_t)sizeof(model_element));
            share(site->self, table->stored, elements * (int64_t)sizeof(double));
            share(site->self, &table->steps, sizeof table->steps);
        }
    }
    for (int i = 0; i < TABLES.count; i++)
        mirror_free(&saved[i]);
    folder_remove(site->self, &folder);
}

void move_checkpoints(const table_site *site, int count, const table_stage *stages) {
    move_under(GW_ADAM, site, count, stages);
    move_under(GW_ROWWISE_ADAGRAD, site, count, stages);
}
