/* A scenario in which one rank's ids or offsets are out of range. */
#include "tests/table/scenarios.h"

#include <stdio.h>
#include <stdlib.h>

enum { ROWS = 30, BAGS = 4, EACH = 3 };

static const struct {
    bool is_offset;
    int64_t at, value;
    const char *complaint;
} FAULTS[] = {
    {false, 7, ROWS, "id 30 "}, {false, 0, -1, "id -1 "},  {false, 11, 1LL << 32, "id 4294967296 "},
    {true, 0, 1, "offset 0 "},  {true, 2, 2, "offset 2 "}, {true, 3, 13, "offset 3 "}};

/* How the others learn of it. In a single copy they do so only in the last two cases. */
typedef enum { PLAINLY, IN_TRAINING, WITH_MAX_NORM } manner;

static void expect_unwritten(const table_model *model, gw_tensor *output) {
    double *got = site_read(&model->site, output);
    for (int64_t i = 0; i < tensor_info(output).elements; i++)
        EXPECT_EQUAL(got[i], UNWRITTEN);
    free(got);
}

static void fail_once(table_model *model, uint64_t *state, int fault, manner how, int culprit) {
    batch batches[2];
    posed_lookup posed[2];
    for (int table = 0; table < 2; table++) {
        batch *ids = &batches[table];
        *ids = batch_even(state, model->recipe.forms[table], GW_POOL_SUM, BAGS, EACH);
        ids->table = table;
        ids->has_offsets = true;
        ids->options.is_training = how == IN_TRAINING;
        ids->options.max_norm = how == WITH_MAX_NORM ? 0.1 : 0;
        if (table == 1 && model->rank == culprit)
            (FAULTS[fault].is_offset ? ids->starts : ids->ids)[FAULTS[fault].at] =
                FAULTS[fault].value;
        posed[table] = tables_pose(model, ids);
    }
    char rank[32];
    (void)snprintf(rank, sizeof rank, "rank %d", culprit);
    gw_lookup *lookups[] = {posed[0].lookup, posed[1].lookup};
    const gw_stream stream = model->site.stream;
    if (model->rank == culprit || !model->is_single_copy || how == WITH_MAX_NORM) {
        FAILS(gw_sharding_look_up(model->sharding, 2, lookups, stream), GW_ERROR_ARGUMENT,
              "\"table 1\"", FAULTS[fault].complaint, rank);
        expect_unwritten(model, posed[0].output);
        expect_unwritten(model, posed[1].output);
        if (how != WITH_MAX_NORM) { /* the sound one has not been used up */
            OK(gw_sharding_look_up(model->sharding, 1, lookups, stream));
            tables_expect_output(model, &batches[0], posed[0]);
        }
    } else {
        OK(gw_sharding_look_up(model->sharding, 2, lookups, stream));
        tables_expect_output(model, &batches[1], posed[1]);
    }
    if (how == IN_TRAINING && model->is_single_copy)
        FAILS(gw_accumulator_finish(model->accumulator, stream), GW_ERROR_ARGUMENT, "\"table 1\"",
              FAULTS[fault].complaint, rank);
    RELEASE(posed[0].lookup, posed[0].output, posed[1].lookup, posed[1].output);
    batches_free(2, batches);
}

void survive_bad_ids(const table_site *site) {
    table_model model =
        tables_create(site, (table_recipe){FORMS({GW_FLOAT32, 50, 3}, {GW_BFLOAT16, ROWS, 17}),
                                           .layer = REDUCED_LAYER});
    uint64_t state = 7;
    for (manner how = PLAINLY; how <= WITH_MAX_NORM; how++) {
        tables_random_pass(&model, &state); /* whose gradients must outlast the failures */
        for (int fault = 0; fault < COUNT(FAULTS); fault++) {
            expect_note("manner %d, fault %d", how, fault);
            fail_once(&model, &state, fault, how, fault % model.ranks);
        }
        tables_expect_weights(&model);
        tables_train(&model, &state, 1);
    }
    tables_free(&model);
}
