/* Scenarios of whole steps. */
#include "tests/table/scenarios.h"

#include <math.h>

static table_recipe recipe_under(gw_rule rule, bool offload) {
    table_recipe recipe = {FORMS({GW_FLOAT32, 61, 17}, {GW_BFLOAT16, 35, 64}, {GW_FLOAT64, 50, 3},
                                 {GW_FLOAT16, 2, 100}),
                           .rule = rule_of(rule, 0.05), .options = sharded_options()};
    recipe.options.offload = offload;
    recipe.rule.weight_decay = rule == GW_SPARSE_ADAM ? 0 : 0.1;
    recipe.rule.momentum = rule == GW_SGD ? 0.8 : 0;
    if (recipe.rule.epsilon > 0) /* so that a gradient near 0 does not magnify its rounding */
        recipe.rule.epsilon = 0.05;
    return recipe;
}

void train_under_every_rule(const table_site *site, bool offload) {
    for (gw_rule rule = GW_ADAM; rule <= GW_LION; rule++) {
        expect_note("rule %d", rule);
        table_model model = tables_create(site, recipe_under(rule, offload));
        uint64_t state = mix((uint64_t)rule, (uint64_t)model.ranks);
        tables_train(&model, &state, site->place ? 2 : 4);
        tables_free(&model);
    }
}

void finish_and_clear(const table_site *site) {
    table_model model = tables_create(site, recipe_under(GW_ADAM, false));
    uint64_t state = (uint64_t)model.ranks;
    for (const char *plan = "fsppfpfsp0p1fp2spf3fsp01pf23pps"; *plan; plan++) {
        expect_note("at \"%s\"", plan);
        if (*plan == 'p')
            tables_random_pass(&model, &state);
        else if (*plan == 'f')
            tables_finish(&model);
        else if (*plan == 's')
            EXPECT(!tables_step(&model, &state));
        else
            tables_clear(&model, *plan - '0');
        site_wait(site); /* a clear frees gradients, which the stream must have filled */
    }
    tables_free(&model);
}

void clip_with_a_layer(const table_site *site, bool tables_stay_on_host, bool offload) {
    for (layer_kind layer = REDUCED_LAYER; layer <= SHARDED_LAYER; layer++) {
        expect_note("layer %d", layer);
        table_recipe recipe = recipe_under(GW_SGD, offload);
        recipe.forms[2].dtype = GW_FLOAT32; /* float64 would notice the others' rounded norm */
        recipe.layer = layer;
        recipe.tables_stay_on_host = tables_stay_on_host;
        recipe.options.max_gradient_norm = 10;
        table_model model = tables_create(site, recipe);
        uint64_t state = layer;
        tables_train(&model, &state, 2);
        EXPECT(optimizer_report(model.optimizer).gradient_norm > 10);
        tables_free(&model);
    }
}

void skip_steps(const table_site *site, bool offload) {
    table_recipe recipe = recipe_under(GW_ADAMW, offload);
    recipe.layer = REDUCED_LAYER;
    recipe.options.loss_scale = 8;
    recipe.options.dynamic_loss_scale = 1;
    table_model model = tables_create(site, recipe);
    uint64_t state = 3;
    for (int table = 1; table < recipe.count; table += 2) {
        expect_note("table %d", table);
        /* It reaches one row, so only that row's owner meets it. */
        batch spoiled = batch_even(&state, recipe.forms[table], GW_POOL_NONE, 3, 1);
        spoiled.rank = model.ranks - 1;
        spoiled.table = table;
        spoiled.gradient[5] = INFINITY;
        tables_random_pass(&model, &state);
        tables_pass(&model, 1, &spoiled);
        EXPECT(tables_step(&model, &state));
        EXPECT_EQUAL(optimizer_report(model.optimizer).non_finite, table);
        batches_free(1, &spoiled);
        tables_train(&model, &state, 1);
    }
    EXPECT_EQUAL(model.loss_scale, 2);
    tables_free(&model);
}
