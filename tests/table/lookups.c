/* Scenarios of look-ups and their gradients. */
#include "tests/table/scenarios.h"

#include <math.h>

/* Every type, widths on either side of a vector's, and tables that leave some ranks no row. */
static const table_recipe SHAPES[] = {
    {FORMS({GW_FLOAT32, 301, 64}, {GW_BFLOAT16, 50, 17}, {GW_FLOAT64, 2, 3}, {GW_FLOAT16, 97, 100},
           {GW_FLOAT32, 1, 17})},
    {FORMS({GW_FLOAT64, 120, 100}, {GW_FLOAT16, 3, 1}, {GW_BFLOAT16, 84, 64}, {GW_FLOAT32, 43, 3},
           {GW_FLOAT64, 200, 1})}};

void look_up_at_random(const table_site *site, int rounds) {
    for (int shapes = 0; shapes < COUNT(SHAPES); shapes++) {
        table_model model = tables_create(site, SHAPES[shapes]);
        uint64_t state =
            mix((uint64_t)shapes + 2 * (uint64_t)model.ranks, site->stream == GW_STREAM_NONE);
        for (int round = 0; round < rounds; round++) {
            expect_note("shapes %d, round %d", shapes, round);
            tables_random_pass(&model, &state);
            tables_finish(&model);
            for (int32_t table = 0; table < model.recipe.count; table++)
                tables_clear(&model, table);
        }
        tables_expect_weights(&model);
        tables_free(&model);
    }
}

void rescale_rows(const table_site *site, bool offload) {
    /* About half of the rows are over these limits. */
    static const struct {
        double p, most;
    } norms[] = {{1, 17}, {2, 4.8}, {3, 3.3}, {INFINITY, 1.9}};
    table_recipe recipe = {FORMS({GW_FLOAT32, 90, 17}, {GW_BFLOAT16, 91, 17}, {GW_FLOAT64, 92, 17},
                                 {GW_FLOAT16, 93, 17}),
                           .options = sharded_options()};
    recipe.options.offload = offload;
    table_model model = tables_create(site, recipe);
    uint64_t state = 1;
    for (int round = 0; round < COUNT(norms); round++) {
        expect_note("round %d", round);
        batch batches[MOST_BATCHES];
        const int count = 4 * model.ranks;
        for (int i = 0; i < count; i++) {
            const int table = i % 4, rank = i / 4;
            batches[i] = batch_draw(&state, recipe.forms[table], (rank + round) % 4);
            batches[i].rank = rank;
            batches[i].table = table;
            batches[i].options.norm_type = norms[(table + round) % 4].p;
            batches[i].options.max_norm = norms[(table + round) % 4].most;
        }
        tables_pass(&model, count, batches);
        EXPECT(!tables_step(&model, &state));
        batches_free(count, batches);
    }
    tables_free(&model);
}

/* As a model does that looks up layer by layer, and has several micro-batches in flight. */
void overlap_look_ups(const table_site *site) {
    enum { CALLS = 6 };
    table_model model = tables_create(site, (table_recipe){FORMS({GW_FLOAT16, 60, 17})});
    uint64_t state = 2;
    batch batches[MOST_BATCHES];
    posed_lookup posed[CALLS];
    const int count = CALLS * model.ranks;
    for (int i = 0; i < count; i++) {
        batch *ids = &batches[i];
        *ids = batch_even(&state, model.recipe.forms[0], i % 3 ? GW_POOL_SUM : GW_POOL_MAX, 6, 3);
        ids->options.trains_sample_weights = i % 3 != 0;
        ids->weights = i % 3 ? draw_values(&state, ids->length) : NULL;
        mirror_add_gradient(&model.mirrors[0], ids);
    }
    const batch *own = batches + CALLS * model.rank;
    for (int i = 0; i < CALLS; i++) {
        posed[i] = tables_pose(&model, &own[i]);
        OK(gw_sharding_look_up(model.sharding, 1, &posed[i].lookup, site->stream));
    }
    for (int i = 0; i < CALLS; i++) {
        tables_expect_output(&model, &own[i], posed[i]);
        tables_backward(&model, &own[i], posed[i]);
        RELEASE(posed[i].lookup, posed[i].output);
    }
    EXPECT(!tables_step(&model, &state));
    batches_free(count, batches);
    tables_free(&model);
}

/* Of a forward pass, and of its gradients. */
static void count_for(table_model *model, int tables, int64_t counts[2]) {
    uint64_t state = 1;
    batch batches[MOST_BATCHES];
    const int count = tables * model->ranks;
    for (int i = 0; i < count; i++) {
        batches[i] = batch_even(&state, model->recipe.forms[i % tables], GW_POOL_SUM, 5, 4);
        batches[i].rank = i / tables;
        batches[i].table = i % tables;
    }
    /* A barrier lets the collectives before it complete, and so be counted. */
    int64_t marks[3];
    for (int i = 0; i < 3; i++) {
        if (i == 1)
            tables_pass(model, count, batches);
        if (i == 2)
            tables_finish(model);
        OK(gw_barrier(model->site.group, NULL));
        marks[i] = site_counters(&model->site).collectives - i;
    }
    counts[0] = marks[1] - marks[0];
    counts[1] = marks[2] - marks[1];
    batches_free(count, batches);
}

void count_collectives(const table_site *site) {
    table_model model = tables_create(site, SHAPES[0]);
    int64_t one[2], many[2];
    count_for(&model, 1, one);
    count_for(&model, model.recipe.count, many);
    EXPECT_EQUAL(one[0], model.is_single_copy ? 0 : 2);
    EXPECT_EQUAL(many[0], one[0]);
    EXPECT(one[1] > 0);
    EXPECT_EQUAL(many[1], one[1]);
    tables_free(&model);
}
